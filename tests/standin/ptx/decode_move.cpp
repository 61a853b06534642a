// mov, selp and cvt.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/standin/half.h"
#include "tests/standin/ptx/builder.h"

namespace standin {
namespace {

template <class F>
Op by_real(Reg value, F choose) {
  return value.bytes == 4 ? choose(float{}) : choose(double{});
}

template <class F>
Op by_integer(Type type, F choose) {
  if (type.width == 64) return type.is_signed() ? choose(int64_t{}) : choose(uint64_t{});
  return type.is_signed() ? choose(int32_t{}) : choose(uint32_t{});
}

// NaN gives 0 from f32 to a narrow integer, and otherwise only the top bit.
template <class I, class T>
I to_integer(T x) {
  using Limits = std::numeric_limits<I>;
  if (std::isnan(x)) return sizeof(I) == 4 && sizeof(T) == 4 ? 0 : I(I{1} << (sizeof(I) * 8 - 1));
  if (x <= T(Limits::min())) return Limits::min();
  return x >= T(Limits::max()) ? Limits::max() : static_cast<I>(x);
}

Reg round_to_integer(Builder& b, Reg value, std::string_view mode) {
  Op chosen = by_real(value, [&]<class T>(T) {
    if (mode == "rni") return op([](T a) { return std::rint(a); });
    if (mode == "rzi") return op([](T a) { return std::trunc(a); });
    if (mode == "rmi") return op([](T a) { return std::floor(a); });
    return op([](T a) { return std::ceil(a); });
  });
  return b.apply(chosen, {value});
}

Reg clamp_integer(Builder& b, Reg value, bool is_signed, Type to) {
  value = b.resize(value, 8, is_signed);
  if (is_signed) {
    uint64_t lowest = to.is_signed() ? ~uint64_t{0} << (to.width - 1) : 0;
    value = b.apply(op([](int64_t a, int64_t low) { return a < low ? low : a; }),
                    {value, b.constant(lowest, 8)});
    if (to.width == 64) return value;
  }
  Op at_most = is_signed ? op([](int64_t a, int64_t high) { return a > high ? high : a; })
                         : op([](uint64_t a, uint64_t high) { return a > high ? high : a; });
  return b.apply(at_most, {value, b.constant(~uint64_t{0} >> (64 - to.width + to.is_signed()), 8)});
}

int required_rounding(Statement& s) {
  int mode = s.take_rounding();
  if (mode < 0) reject("this cvt needs a rounding modifier");
  return mode;
}

Reg integer_to_real(Builder& b, Statement& s, Type to, Type from) {
  int mode = required_rounding(s);
  Op chosen = by_integer(from, [&]<class I>(I) {
    return to == f32 ? op([](I a) { return static_cast<float>(a); })
                     : op([](I a) { return static_cast<double>(a); });
  });
  Reg value = b.apply(chosen, {b.read_extended(s[1], from)}, mode);
  if (s.take("sat")) value = saturate(b, value);
  return to.is_half() ? narrow_half(b, value, to, mode) : value;
}

Reg read_real(Builder& b, const Operand& operand, Type type, bool flushes) {
  if (type.packed) reject("cvt from a packed pair is not supported");
  Reg value = b.read(operand, type);
  if (type.is_half()) return widen_half(b, value, type);
  return flushes && type == f32 ? flush(b, value) : value;
}

Reg real_to_integer(Builder& b, Statement& s, Type to, Type from) {
  s.take("sat");  // It always saturates.
  Reg value = read_real(b, s[1], from, s.take("ftz"));
  value = round_to_integer(b, value, s.take_required({"rzi", "rni", "rmi", "rpi"}));
  Op chosen = by_real(value, [&]<class T>(T) {
    return by_integer(to, []<class I>(I) { return op([](T a) { return to_integer<I>(a); }); });
  });
  value = b.apply(chosen, {value});
  return to.width < 32 ? b.resize(clamp_integer(b, value, to.is_signed(), to), 4) : value;
}

Reg real_to_real(Builder& b, Statement& s, Type to, Type from) {
  bool flushes = s.take("ftz");
  bool saturates = s.take("sat");
  bool rectifies = to.is_half() && s.take("relu");
  std::string_view whole = to == from ? s.take_any({"rni", "rzi", "rmi", "rpi"}) : "";
  bool narrows = to.is_half() ? !from.is_half() : to.width < from.width;
  int mode = narrows ? required_rounding(s) : std::max(s.take_rounding(), FE_TONEAREST);
  auto convert = [&](const Operand& operand) {
    Reg value = read_real(b, operand, from, flushes);
    if (!whole.empty()) value = round_to_integer(b, value, whole);
    if (saturates) value = saturate(b, value);
    if (rectifies) value = b.apply(op([](float a) { return a <= 0 ? 0 : a; }), {value});
    if (to.is_half()) return narrow_half(b, value, to, mode);
    value = convert_real(b, value, to.storage(), mode);
    return flushes && to == f32 ? flush(b, value) : value;
  };
  Reg first = convert(s[1]);
  return to.packed ? pack_halves(b, convert(s[2]), first) : first;
}

// Rounds to 10 bits of fraction. Ties go away from zero for .rna, and to even for .rn.
void convert_to_tf32(Builder& b, Statement& s) {
  bool away = s.take_required({"rna", "rn"}) == "rna";
  b.require_target(s, away ? 80 : 90);
  s.take_required({"f32"});
  s.expect_operands(2);
  Op round = op([](float a, uint32_t ties_away) {
    auto bits = std::bit_cast<uint32_t>(a);
    return (std::isnan(a) ? 0x7fffffff : bits + 0xfff + ((bits >> 13 | ties_away) & 1)) & ~0x1fffu;
  });
  b.write(s[0], b.apply(round, {b.read(s[1], f32), b.constant(away)}));
}

void convert(Builder& b, Statement& s) {
  if (s.take("tf32")) return convert_to_tf32(b, s);
  Type from = s.take_type();
  Type to = s.take_type();
  s.expect_operands(to.packed ? 3 : 2);
  Reg value;
  if (from.is_real()) {
    value = to.is_real() ? real_to_real(b, s, to, from) : real_to_integer(b, s, to, from);
  } else if (to.is_real()) {
    value = integer_to_real(b, s, to, from);
  } else {
    value = b.read_extended(s[1], from);
    if (s.take("sat")) value = clamp_integer(b, value, from.is_signed(), to);
    value = b.extend(b.resize(value, to.storage(), from.is_signed()), to);
  }
  b.write(s[0], value, to.is_signed());
}

// The width of each part of a vector that packs into `whole`.
Type part_type(Type whole, const Operand& vector) {
  size_t count = vector.items.size();
  if (count != 2 && count != 4) reject("mov packs 2 or 4 values, not {}", count);
  return {Type::bits, static_cast<uint8_t>(whole.width / count)};
}

void move(Builder& b, Statement& s) {
  Type type = s.take_type();
  s.expect_operands(2);
  if (s[0].kind == Operand::list) {
    Type part = part_type(type, s[0]);
    Op field = type.width == 64 ? op([](uint64_t a, uint32_t n) { return uint32_t(a >> (n & 63)); })
                                : op([](uint32_t a, uint32_t n) { return a >> (n & 31); });
    Reg whole = b.read(s[1], type);
    for (size_t i = 0; i < s[0].items.size(); ++i) {
      b.write(s[0].items[i], b.apply(field, {whole, b.constant(i * part.width)}));
    }
  } else if (s[1].kind == Operand::list) {
    Type part = part_type(type, s[1]);
    Op append = type.width == 64
                    ? op([](uint64_t a, uint32_t low, uint32_t n) { return a << (n & 63) | low; })
                    : op([](uint32_t a, uint32_t low, uint32_t n) { return a << (n & 31) | low; });
    Reg whole = b.resize(b.read(s[1].items.back(), part), type.storage());
    for (size_t i = s[1].items.size() - 1; i-- > 0;) {
      Reg low = b.read_extended(s[1].items[i], part);
      whole = b.apply(append, {whole, low, b.constant(part.width)});
    }
    b.write(s[0], whole);
  } else {
    b.write(s[0], b.read(s[1], type));
  }
}

}  // namespace

Reg widen_half(Builder& b, Reg value, Type type) {
  return b.apply(type.kind == Type::bfloat ? op([](uint32_t a) { return a << 16; })
                                           : op([](uint32_t a) { return Half::decode(a); }),
                 {value});
}

Reg narrow_half(Builder& b, Reg value, Type type, int rounding) {
  Op chosen = type.kind == Type::bfloat ? op([](double a) { return BFloat::encode(a); })
                                        : op([](double a) { return Half::encode(a); });
  return b.apply(chosen, {convert_real(b, value, 8)}, rounding);
}

Reg convert_real(Builder& b, Reg value, uint32_t bytes, int rounding) {
  if (value.bytes == bytes) return value;
  if (bytes == 8) return b.apply(op([](float a) { return double{a}; }), {value});
  return b.apply(op([](double a) { return static_cast<float>(a); }), {value}, rounding);
}

Reg flush(Builder& b, Reg value) {
  auto choose = []<class T>(T) { return op([](T a) { return flush_subnormal(a); }); };
  return b.apply(by_real(value, choose), {value});
}

Reg saturate(Builder& b, Reg value) {
  auto choose = []<class T>(T) { return op([](T a) { return a > 0 ? (a < 1 ? a : 1) : 0; }); };
  return b.apply(by_real(value, choose), {value});
}

Reg high_half(Builder& b, Reg value) {
  return b.apply(op([](uint32_t a) { return a >> 16; }), {value});
}

Reg pack_halves(Builder& b, Reg low, Reg high) {
  return b.apply(op([](uint32_t x, uint32_t y) { return (x & 0xffff) | y << 16; }), {low, high});
}

bool decode_move(Builder& b, Statement& s) {
  if (s.opcode == "mov") {
    move(b, s);
  } else if (s.opcode == "cvt") {
    convert(b, s);
  } else if (s.opcode == "selp") {
    Type type = s.take_type();
    s.expect_operands(4);
    b.write(s[0], b.select(b.read(s[3], pred), b.read(s[1], type), b.read(s[2], type)));
  } else {
    return false;
  }
  return true;
}

}  // namespace standin
