#include "codegen/cpu/vector/arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>

#include "codegen/cpu/vector/half.h"
#include "codegen/cpu/vector/instructions.h"
#include "codegen/cpu/vector/math.h"
#include "support/fail.h"

namespace frit::cpu {
namespace {

Reg number(Reg like, int64_t value) { return like.builder->constant(like.dtype, value); }
std::optional<int64_t> known(Reg x) { return x.builder->known(x); }
Reg instruction_on(ScalarOp op, Reg a, Reg b) { return instruction(op, std::array{a, b}); }

bool is_absent(const Input& x) { return !x.literal && !x.reg; }

Reg float_to_i64(Reg x) {
  Builder& builder = *x.builder;
  const Reg fits = abs(x) < 0x1p63;
  const Reg limit = select(x > 0, builder.constant(i64, highest(i64)),
                           select(x < 0, builder.constant(i64, lowest(i64)), builder.integer(0)));
  return select(fits, convert_in_range(x, i64), limit);
}

// The hardware traps on a zero divisor, and on the lowest number over -1.
Reg divide(ScalarOp op, Reg a, Reg b) {
  if (!is_signed(b.dtype)) return instruction_on(op, a, maximum(b, 1));
  const Reg negates = equal(b, -1);
  const Reg result = instruction_on(op, a, select(negates | equal(b, 0), number(b, 1), b));
  return op == ScalarOp::trunc_div ? select(negates, -a, result) : result;
}

Reg shift(ScalarOp op, Reg x, Reg count) {
  const int bits = 8 * static_cast<int>(size_of(x.dtype));
  const Reg fits = equal(count & -bits, 0);
  if (op == ScalarOp::shift_right && is_signed(x.dtype)) {
    return instruction_on(op, x, select(fits, count, number(x, bits - 1)));
  }
  return select(fits, instruction_on(op, x, count), number(x, 0));
}

// The operand that an integer or bool op comes to, if the other is a constant that decides it.
Reg fold_identity(ScalarOp op, Reg a, Reg b) {
  const int64_t ones = std::get<int64_t>(convert(int64_t{-1}, a.dtype));
  const auto either_way = [&](int64_t neutral, std::optional<int64_t> absorbing) -> Reg {
    if (known(b) == neutral || (absorbing && known(a) == absorbing)) return a;
    if (known(a) == neutral || (absorbing && known(b) == absorbing)) return b;
    return {};
  };
  switch (op) {
    case ScalarOp::add:
    case ScalarOp::bit_xor: return either_way(0, std::nullopt);
    case ScalarOp::sub: return known(b) == 0 ? a : Reg{};
    case ScalarOp::mul: return either_way(1, 0);
    case ScalarOp::bit_and: return either_way(ones, 0);
    case ScalarOp::bit_or: return either_way(0, ones);
    default: return {};
  }
}

// On operands that are not halves.
Reg compute(ScalarOp op, std::span<const Reg> x) {
  using enum ScalarOp;
  const bool on_floats = is_floating(x[0].dtype);
  if (!on_floats && x.size() == 2) {
    if (const Reg same = fold_identity(op, x[0], x[1])) {
      return same.builder->splat(same, std::max(x[0].lanes, x[1].lanes));
    }
  }
  switch (op) {
    case exp: return math::exp(x[0]);
    case expm1: return math::expm1(x[0]);
    case log: return math::log(x[0]);
    case log1p: return math::log1p(x[0]);
    case sin: return math::sin(x[0]);
    case cos: return math::cos(x[0]);
    case tanh: return math::tanh(x[0]);
    case erf: return math::erf(x[0]);
    case pow: return math::pow(x[0], x[1]);
    case fmod: return on_floats ? math::fmod(x[0], x[1]) : divide(op, x[0], x[1]);
    case trunc_div: return divide(op, x[0], x[1]);
    case shift_left:
    case shift_right: return shift(op, x[0], x[1]);
    case minimum:
    case maximum: return on_floats ? float_extremum(op, x[0], x[1]) : instruction(op, x);
    case neg:
    case abs:
    case add:
    case sub:
    case mul:
    case div:
    case copysign:
    case sqrt:
    case floor:
    case ceil:
    case round:
    case trunc:
    case bit_not:
    case bit_and:
    case bit_or:
    case bit_xor:
    case eq:
    case ne:
    case lt:
    case le: return instruction(op, x);
    case cast:
    case select: break;
  }
  broken("casts and selects are not computed in one dtype");
}

// Whether the op, done on halves in f32, always gives a half.
bool needs_no_rounding(ScalarOp op) {
  using enum ScalarOp;
  constexpr std::array exact = {neg,      abs,   fmod, minimum, maximum,
                                copysign, floor, ceil, round,   trunc};
  return std::ranges::find(exact, op) != exact.end();
}

template <class Source>
Reg shuffled(Reg a, Reg b, int lanes, Source source) {
  std::vector<int> from(lanes);
  for (int lane = 0; lane < lanes; ++lane) from[lane] = source(lane);
  return a.builder->shuffle(a, b, from);
}

std::vector<Reg> square(std::span<const Reg> rows) {
  ensure(std::has_single_bit(rows.size()), "the row count is a power of two");
  std::vector<Reg> result;
  for (const Reg row : rows) result.push_back(row.builder->splat(row, rows.size()));
  return result;
}

}  // namespace

Reg apply(ScalarOp op, DType result, std::span<const Reg> operands) {
  if (op == ScalarOp::cast) return cast(operands[0], result);
  if (op == ScalarOp::select) return select(operands[0], operands[1], operands[2]);
  const DType dtype = operands[0].dtype;
  if (dtype != operands.back().dtype) {
    broken(fmt::format("{} of {} and {}", name_of(op), name_of(dtype),
                       name_of(operands.back().dtype)));
  }
  if (!is_half(dtype)) return compute(op, operands);
  std::vector<Reg> wide;
  for (const Reg x : operands) wide.push_back(cast(x, f32));
  const Reg value = compute(op, wide);
  if (value.dtype == boolean) return value;
  return needs_no_rounding(op) ? reinterpret(value, dtype) : round_to_half(value, dtype);
}

Reg cast(Reg x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (is_half(x.dtype)) return cast(reinterpret(x, f32), dtype);
  if (is_half(dtype)) return round_to_half(cast(x, f32), dtype);
  if (dtype == boolean) return binary(ScalarOp::ne, x, 0);
  if (is_floating(x.dtype) && is_integer(dtype)) return cast(float_to_i64(x), dtype);
  return convert_in_range(x, dtype);
}

Reg select(Reg condition, Reg a, Reg b) {
  ensure(a.dtype == b.dtype, "both sides of a select have one dtype");
  if (const auto value = condition ? known(condition) : 1) {
    return a.builder->splat(*value != 0 ? a : b, std::max({condition.lanes, a.lanes, b.lanes}));
  }
  return instruction(ScalarOp::select, std::array{condition, a, b});
}

Reg exp_nonpositive(Reg x) {
  return cast(math::exp_nonpositive(cast(x, compute_dtype(x.dtype))), x.dtype);
}

Reg combine(Combiner combiner, Reg a, Reg b) {
  return binary(scalar_op_of(combiner, a.dtype), a, b);
}

Reg fold_lanes(Combiner combiner, Reg x, int lanes) {
  while (x.lanes > lanes) {
    const int half = x.lanes / 2;
    const Reg low = shuffled(x, {}, half, [](int lane) { return lane; });
    const Reg high = shuffled(x, {}, half, [&](int lane) { return lane + half; });
    x = combine(combiner, low, high);
  }
  return x;
}

Reg fold_rows(Combiner combiner, std::span<const Reg> rows) {
  // The same tree as fold_lanes, so a row's result does not depend on which of the two merged it.
  std::vector<Reg> x = square(rows);
  const int lanes = static_cast<int>(x.size());
  for (int gap = lanes / 2; gap > 0; gap /= 2) {
    const auto row_start = [&](int lane) { return (lane & gap) != 0 ? lanes : 0; };
    for (int i = 0; i < gap; ++i) {
      const Reg own = shuffled(x[i], x[i + gap], lanes, [&](int j) { return row_start(j) + j; });
      const Reg partner =
          shuffled(x[i], x[i + gap], lanes, [&](int j) { return row_start(j) + (j ^ gap); });
      x[i] = combine(combiner, own, partner);
    }
  }
  return x[0];
}

std::vector<Reg> transpose(std::span<const Reg> rows) {
  // Each round swaps one bit of the row number with the same bit of the lane number.
  std::vector<Reg> x = square(rows);
  const int lanes = static_cast<int>(x.size());
  for (int gap = lanes / 2; gap > 0; gap /= 2) {
    const auto source = [&](int lane) { return (lane & gap) != 0 ? lanes + lane - gap : lane; };
    for (int i = 0; i < lanes; ++i) {
      if ((i & gap) != 0) continue;
      const Reg a = x[i];
      const Reg b = x[i + gap];
      x[i] = shuffled(a, b, lanes, source);
      x[i + gap] = shuffled(a, b, lanes, [&](int lane) { return source(lane) + gap; });
    }
  }
  return x;
}

Reg scan_lanes(Combiner combiner, Reg x) {
  // Adding +0 would lose the sign of -0.
  const Reg neutral = x.builder->constant(
      x.dtype, combiner == Combiner::sum ? Number(-0.0) : identity_of(combiner, x.dtype));
  for (int gap = 1; gap < x.lanes; gap *= 2) {
    const auto source = [&](int lane) { return lane < gap ? x.lanes : lane - gap; };
    x = combine(combiner, x, shuffled(x, neutral, x.lanes, source));
  }
  return x;
}

Reg floor_divide(Reg a, Reg b, bool nonnegative) {
  const int64_t divisor = known(b).value_or(0);
  if (divisor > 0 && std::has_single_bit<uint64_t>(divisor)) {
    const int count = std::countr_zero<uint64_t>(divisor);
    return instruction_on(ScalarOp::shift_right, a, b.builder->splat(number(b, count), b.lanes));
  }
  const Reg by_zero = equal(b, 0);
  if (nonnegative) return select(by_zero, number(a, 0), unsigned_divide(a, maximum(b, 1)));
  const Reg quotient = divide(ScalarOp::trunc_div, a, b);
  const Reg rest = a - quotient * b;
  const Reg rounded_up = ~equal(rest, 0) & ((rest ^ b) < 0);
  return select(by_zero, number(a, 0), quotient - cast(rounded_up, a.dtype));
}

Reg floor_modulo(Reg a, Reg b, bool nonnegative) {
  const int64_t divisor = known(b).value_or(0);
  if (divisor > 0 && std::has_single_bit<uint64_t>(divisor)) return a & (b - 1);
  return a - floor_divide(a, b, nonnegative) * b;
}

Reg binary(ScalarOp op, const Input& a, const Input& b) {
  const Reg like = a.literal ? b.reg : a.reg;
  ensure(static_cast<bool>(like), "an operator needs a register");
  return apply(op, like.dtype, std::array{a.beside(like), b.beside(like)});
}

Reg Input::beside(Reg other) const {
  return literal ? other.builder->constant(other.dtype, *literal) : reg;
}

Reg operator&(Input a, Input b) {
  if (is_absent(a)) return b.reg;
  return is_absent(b) ? a.reg : binary(ScalarOp::bit_and, a, b);
}

Reg operator|(Input a, Input b) {
  return is_absent(a) || is_absent(b) ? Reg{} : binary(ScalarOp::bit_or, a, b);
}

}  // namespace frit::cpu
