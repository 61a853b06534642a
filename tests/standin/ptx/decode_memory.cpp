// Loads, stores, atomics, fences and address conversion.
#include <algorithm>

#include "tests/standin/half.h"
#include "tests/standin/ptx/builder.h"

namespace standin {
namespace {

template <class T>
using Stored = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
Stored<T> fetch(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return static_cast<Stored<T>>(+value);
}

template <class T>
void run_load(Warp& warp, const Step& step, Mask mask) {
  Places places;
  locate(warp, step, mask, places);
  for (int i = 0; i < step.results; ++i) {
    auto* result = warp.lanes<Stored<T>>(step.operand[i]);
    for_each_lane(mask, [&](int lane) { result[lane] = fetch<T>(places[lane] + i * sizeof(T)); });
  }
}

// A kernel parameter at an offset that the decoder has checked.
template <class T>
void run_load_param(Warp& warp, const Step& step, Mask mask) {
  const std::byte* place = warp.block->launch.params.data() + step.immediate;
  for (int i = 0; i < step.results; ++i) {
    auto* result = warp.lanes<Stored<T>>(step.operand[i]);
    Stored<T> value = fetch<T>(place + i * sizeof(T));
    if (mask == all_lanes) {
      std::fill_n(result, warp_size, value);
    } else {
      for_each_lane(mask, [&](int lane) { result[lane] = value; });
    }
  }
}

template <class T>
void run_store(Warp& warp, const Step& step, Mask mask) {
  Places places;
  locate(warp, step, mask, places);
  for (int i = 0; i < step.operands - 1; ++i) {
    const auto* source = warp.lanes<Stored<T>>(step.operand[i]);
    for_each_lane(mask, [&](int lane) {
      auto value = static_cast<T>(source[lane]);
      std::memcpy(places[lane] + i * sizeof(T), &value, sizeof value);
    });
  }
}

template <class T>
void run_atomic(Warp& warp, const Step& step, Mask mask) {
  Places places;
  locate(warp, step, mask, places);
  auto operand = [&](int i) { return warp.lanes<Stored<T>>(step.operand[i]); };
  for_each_lane(mask, [&](int lane) {
    Stored<T> old = fetch<T>(places[lane]);
    auto value = static_cast<T>(step.combine(old, T(operand(1)[lane]), T(operand(2)[lane])));
    std::memcpy(places[lane], &value, sizeof value);
    operand(0)[lane] = old;
  });
  warp.block->counters.atomics += std::popcount(mask);
}

void emit_fence(Builder& b) {
  b.emit(Flow::effect, [](Warp& warp, const Step&, Mask) { warp.block->clock.fence(); });
}

template <class F>
Handler by_element(Type type, F choose) {
  if (type.width == 64) return choose(uint64_t{});
  if (type.width == 32) return choose(uint32_t{});
  if (type.width == 16) return type.is_signed() ? choose(int16_t{}) : choose(uint16_t{});
  return type.is_signed() ? choose(int8_t{}) : choose(uint8_t{});
}

// Takes the memory order and its scope. Returns whether the access is strong.
bool take_order(Builder& b, Statement& s) {
  std::string_view order = s.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel"});
  if (order == "release" || order == "acq_rel") emit_fence(b);
  if (order.empty()) s.take("weak");
  s.take_any({"cta", "gpu", "sys"});
  return !order.empty();
}

// No cache is modelled, so hints change nothing.
void take_cache_hints(Statement& s) {
  s.take_any({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  s.take_any({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
              "L1::no_allocate"});
  s.take_any({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  s.take_any({"L2::64B", "L2::128B", "L2::256B"});
  if (s.take("L2::cache_hint") && !s.operands.empty()) s.operands.pop_back();
}

void load_or_store(Builder& b, Statement& s) {
  bool stores = s.opcode == "st";
  Type type = s.take_type();
  Access access{.space = take_space(s), .reads = !stores, .writes = stores};
  access.non_coherent = !stores && access.space == Space::global && s.take("nc");
  std::string_view vector = s.take_any({"v2", "v4", "v8"});
  if (!s.modifiers.empty()) {
    access.strong = take_order(b, s);
    take_cache_hints(s);
  }
  s.expect_operands(2);
  const Operand& data = s[stores ? 1 : 0];
  const Operand& place = s[stores ? 0 : 1];
  std::span<const Operand> items = data.kind == Operand::list ? data.items : std::span(&data, 1);
  size_t count = vector.empty() ? 1 : vector[1] - '0';
  if (items.size() != count) reject("expected {} values, not {}", count, items.size());
  access.width = count * type.width / 8;
  if (access.width > 32) reject("an access of {} bytes is too wide", access.width);
  Address address = read_address(b, s, place, access.space);

  std::vector<Reg> values;
  for (const Operand& item : items) {
    values.push_back(stores ? b.read(item, type) : b.temporary(type.storage()));
  }
  Step* step;
  if (stores) {
    values.push_back(address.base);
    Handler run = by_element(type, []<class T>(T) -> Handler { return run_store<T>; });
    step = &b.emit(Flow::effect, run, {}, values);
  } else if (access.space == Space::param && place.kind != Operand::reg &&
             place.bits < b.kernel().param_bytes && place.bits % access.width == 0 &&
             place.bits + access.width <= b.kernel().param_bytes) {
    Handler run = by_element(type, []<class T>(T) -> Handler { return run_load_param<T>; });
    step = &b.emit(Flow::compute, run, values, {});
  } else {
    Handler run = by_element(type, []<class T>(T) -> Handler { return run_load<T>; });
    step = &b.emit(Flow::effect, run, values, std::span(&address.base, 1));
  }
  step->access = access;
  step->immediate = address.offset;
  for (size_t i = 0; !stores && i < count; ++i) b.write(items[i], values[i], type.is_signed());
}

using Bits = uint64_t;
using Combine = Bits (*)(Bits old, Bits b, Bits c);

template <class Format>
Bits add_halves(Bits old, Bits b, Bits) {
  auto sum = [&](int shift) {
    return Format::encode(double{Format::decode(old >> shift)} + Format::decode(b >> shift));
  };
  return sum(0) | sum(16) << 16;
}

Combine real_addition(Statement& s, Type type, Space space) {
  if (type.is_half()) {
    s.take_required({"noftz"});
    return type.kind == Type::bfloat ? add_halves<BFloat> : add_halves<Half>;
  }
  if (type == f64) {
    return [](Bits old, Bits b, Bits) {
      return std::bit_cast<Bits>(std::bit_cast<double>(old) + std::bit_cast<double>(b));
    };
  }
  static constexpr auto real = [](Bits a) { return std::bit_cast<float>(uint32_t(a)); };
  if (space == Space::shared) {
    return
        [](Bits old, Bits b, Bits) -> Bits { return std::bit_cast<uint32_t>(real(old) + real(b)); };
  }
  // In global memory, f32 atomics flush subnormals.
  return [](Bits old, Bits b, Bits) -> Bits {
    float sum = flush_subnormal(real(old)) + flush_subnormal(real(b));
    return std::bit_cast<uint32_t>(flush_subnormal(sum));
  };
}

template <class T>
Combine extreme(std::string_view name) {
  if (name == "min") return [](Bits old, Bits b, Bits) { return T(b) < T(old) ? b : old; };
  return [](Bits old, Bits b, Bits) { return T(b) > T(old) ? b : old; };
}

Combine integer_update(std::string_view name, Type type) {
  if (name == "add") return [](Bits old, Bits b, Bits) { return old + b; };
  if (name == "and") return [](Bits old, Bits b, Bits) { return old & b; };
  if (name == "or") return [](Bits old, Bits b, Bits) { return old | b; };
  if (name == "xor") return [](Bits old, Bits b, Bits) { return old ^ b; };
  if (name == "exch") return [](Bits, Bits b, Bits) { return b; };
  if (name == "cas") return [](Bits old, Bits b, Bits c) { return old == b ? c : old; };
  if (name == "inc") return [](Bits old, Bits b, Bits) { return old >= b ? 0 : old + 1; };
  if (name == "dec") return [](Bits old, Bits b, Bits) { return !old || old > b ? b : old - 1; };
  if (!type.is_signed()) return extreme<uint64_t>(name);
  return type.width == 64 ? extreme<int64_t>(name) : extreme<int32_t>(name);
}

void atomic(Builder& b, Statement& s) {
  Type type = s.take_type();
  Access access{.space = take_space(s),
                .width = static_cast<uint8_t>(type.width / 8),
                .reads = true,
                .writes = true,
                .strong = true};
  take_order(b, s);
  take_cache_hints(s);
  std::string_view name =
      type.is_real()
          ? s.take_required({"add"})
          : s.take_required({"add", "min", "max", "cas", "exch", "and", "or", "xor", "inc", "dec"});
  if (!type.is_real() && type.width < (name == "cas" ? 16 : 32)) {
    reject("there is no {}-bit atomic {}", type.width, name);
  }
  size_t first = s.opcode == "atom" ? 1 : 0;
  s.expect_operands(first + (name == "cas" ? 3 : 2));
  Address address = read_address(b, s, s[first], access.space);
  Reg x = b.read(s[first + 1], type);
  Reg y = name == "cas" ? b.read(s[first + 2], type) : x;
  Reg old = b.temporary(type.storage());
  Handler run = type.width == 64   ? run_atomic<uint64_t>
                : type.width == 32 ? run_atomic<uint32_t>
                                   : run_atomic<uint16_t>;
  Step& step = b.emit(Flow::effect, run, {old}, {x, y, address.base});
  step.access = access;
  step.immediate = address.offset;
  step.combine = type.is_real() ? real_addition(s, type, access.space) : integer_update(name, type);
  if (first) b.write(s[0], old);
}

void convert_address(Builder& b, Statement& s) {
  Type type = s.take_type();
  s.expect_operands(2);
  uint64_t base = window(take_space(s));
  Reg address = b.read(s[1], type);
  Reg shift = b.constant(s.take("to") ? -base : base, 8);
  b.write(s[0], b.apply(op([](uint64_t x, uint64_t y) { return x + y; }), {address, shift}));
}

void test_space(Builder& b, Statement& s) {
  s.expect_operands(2);
  Op inside = op([](uint64_t x, uint64_t base) { return truth((x ^ base) >> window_shift == 0); });
  b.write(s[0], b.apply(inside, {b.read(s[1], b64), b.constant(window(take_space(s)), 8)}));
}

}  // namespace

// Constants live with the module's other variables, in global memory.
Space take_space(Statement& s) {
  if (s.take("global") || s.take("const")) return Space::global;
  if (s.take("shared") || s.take("shared::cta")) return Space::shared;
  if (s.take("local")) return Space::local;
  return s.take_any({"param", "param::entry", "param::func"}).empty() ? Space::generic
                                                                      : Space::param;
}

Address read_address(Builder& b, const Statement& s, const Operand& operand, Space& space) {
  if (!operand.bracketed) reject("expected an address in brackets");
  auto offset = static_cast<int64_t>(operand.bits);
  if (operand.kind == Operand::reg) {
    if (space == Space::param && s.in_function) space = Space::call;
    return {b.resize(operand.base, 8), offset};
  }
  if (space == Space::generic || (space == Space::param && operand.space == Space::call)) {
    space = operand.space;
  }
  if (operand.space != Space::generic && operand.space != space) {
    reject("the variable is in another state space");
  }
  return {b.constant(0, 8), offset};
}

bool decode_memory(Builder& b, Statement& s) {
  if (s.opcode == "ld" || s.opcode == "st") {
    load_or_store(b, s);
  } else if (s.opcode == "atom" || s.opcode == "red") {
    atomic(b, s);
  } else if (s.opcode == "cvta") {
    convert_address(b, s);
  } else if (s.opcode == "isspacep") {
    test_space(b, s);
  } else if (s.opcode == "membar" || s.opcode == "fence") {
    s.take_any({"sc", "acq_rel"});
    if (s.take_required({"gl", "gpu", "sys", "cta"}) != "cta") emit_fence(b);
  } else if (s.opcode == "prefetch") {
    take_space(s);
    s.take_required({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  } else {
    return false;
  }
  return true;
}

}  // namespace standin
