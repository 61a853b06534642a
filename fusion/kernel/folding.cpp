#include "fusion/kernel/folding.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace frit {
namespace {

using Result = std::optional<Scalar>;

bool is_constant(Scalar x) { return x->opcode == Opcode::constant; }
Scalar beside(Scalar x, int at) { return {x.builder, at}; }

// Value integers wrap and sizes do not, so only arithmetic that cannot come near 2^63 converts.
bool is_modest(Dim size) {
  constexpr int64_t limit = int64_t{1} << 24;
  const auto small = [](int64_t x) { return -limit < x && x < limit; };
  return small(offset_of(size)) && terms_of(size).size() <= 8 &&
         std::ranges::all_of(terms_of(size), [&](const Term& term) {
           return small(term.coefficient) && term.factors.size() <= 3;
         });
}

Result cast_of_constant(Scalar x) {
  if (!x->is(ScalarOp::cast) || !is_constant(x.operand(0))) return {};
  return beside(x, x.builder->constant(x.operand(0)->number, x->dtype));
}

// A check is made only if something reads it.
bool holds_a_check(Scalar predicate) {
  if (!predicate->is(ScalarOp::bit_and)) return predicate->opcode == Opcode::check_index;
  return holds_a_check(predicate.operand(0)) || holds_a_check(predicate.operand(1));
}

Result known_choice(Scalar x) {
  if (!x->is(ScalarOp::select)) return {};
  if (x->operands[1] == x->operands[2] && !holds_a_check(x.operand(0))) return x.operand(1);
  if (!is_constant(x.operand(0))) return {};
  return x.operand(to_double(x.operand(0)->number) != 0 ? 1 : 2);
}

Result choice_of_true_or_false(Scalar x) {
  if (!x->is(ScalarOp::select) || x->dtype != boolean || !is_constant(x.operand(1)) ||
      !is_constant(x.operand(2)))
    return {};
  return to_double(x.operand(1)->number) > to_double(x.operand(2)->number) ? Result(x.operand(0))
                                                                           : std::nullopt;
}

Result known_logic(Scalar x) {
  if (x->dtype != boolean || (!x->is(ScalarOp::bit_and) && !x->is(ScalarOp::bit_or))) return {};
  for (const int side : {0, 1}) {
    if (!is_constant(x.operand(side))) continue;
    const bool neutral = (to_double(x.operand(side)->number) != 0) == x->is(ScalarOp::bit_and);
    return x.operand(neutral ? 1 - side : side);
  }
  return {};
}

Result load_never_made(Scalar x) {
  if (x->opcode != Opcode::load || x->predicate == none || !is_constant(beside(x, x->predicate)))
    return {};
  return beside(x, x.builder->constant(int64_t{0}, x->dtype));
}

// A load is already 0 where its predicate fails.
Result select_of_masked_load(Scalar x) {
  if (!x->is(ScalarOp::select) || !is_constant(x.operand(2))) return {};
  const double other = to_double(x.operand(2)->number);
  const Scalar load = x.operand(1);
  if (other != 0 || std::signbit(other) || load->opcode != Opcode::load ||
      load->predicate != x->operands[0])
    return {};
  return load;
}

// Both are then exact in every floating dtype, so the two round alike.
Result division_by_power_of_two(Scalar x) {
  constexpr int most_exponent = 14;
  if (!x->is(ScalarOp::div) || !is_constant(x.operand(1))) return {};
  const double divisor = to_double(x.operand(1)->number);
  int exponent = 0;
  if (std::abs(std::frexp(divisor, &exponent)) != 0.5 || std::abs(exponent - 1) > most_exponent)
    return {};
  const int dividend = x->operands[0];
  return beside(
      x, x.builder->map(ScalarOp::mul, {dividend, x.builder->constant(1 / divisor, x->dtype)}));
}

Result known_divisor(Scalar x) {
  if (x->opcode != Opcode::check_divisor || !is_constant(x.operand(0))) return {};
  if (to_double(x.operand(0)->number) == 0) return {};
  return beside(x, x.builder->constant(int64_t{1}, boolean));
}

std::optional<Dim> as_size(const Kernel& kernel, int at, int depth) {
  const Instruction& in = kernel.code[at];
  if (in.dtype != i64 || depth > 8) return {};
  if (in.opcode == Opcode::index) return in.size;
  if (in.opcode == Opcode::constant) return Dim(std::get<int64_t>(in.number));
  if (in.opcode != Opcode::map || in.op < ScalarOp::add || in.op > ScalarOp::mul) return {};
  const std::optional<Dim> a = as_size(kernel, in.operands[0], depth + 1);
  const std::optional<Dim> b = as_size(kernel, in.operands[1], depth + 1);
  if (!a || !b || !is_modest(*a) || !is_modest(*b)) return {};
  return in.op == ScalarOp::mul ? *a * *b : in.op == ScalarOp::add ? *a + *b : *a - *b;
}

constexpr double unbounded = std::numeric_limits<double>::infinity();

// A sum that has no bound on one side may wrap, and so has none on the other.
std::pair<double, double> bounds_of(const Kernel& kernel, int at, int depth) {
  constexpr double largest = 1 << 30;
  const std::pair unknown(-unbounded, unbounded);
  const Instruction& in = kernel.code[at];
  if (in.dtype != i64 || depth > 8) return unknown;
  if (in.opcode == Opcode::constant) {
    const double value = to_double(in.number);
    return std::abs(value) < largest ? std::pair(value, value) : unknown;
  }
  if (in.opcode != Opcode::map || in.operands.size() < 2) return unknown;
  const auto [a_least, a_most] = bounds_of(kernel, in.operands.end()[-2], depth + 1);
  const auto [b_least, b_most] = bounds_of(kernel, in.operands.back(), depth + 1);
  const bool may_wrap = std::isinf(a_most - a_least + b_most - b_least);
  switch (in.op) {
    case ScalarOp::minimum: return {std::min(a_least, b_least), std::min(a_most, b_most)};
    case ScalarOp::maximum: return {std::max(a_least, b_least), std::max(a_most, b_most)};
    case ScalarOp::select: return {std::min(a_least, b_least), std::max(a_most, b_most)};
    case ScalarOp::add: return may_wrap ? unknown : std::pair(a_least + b_least, a_most + b_most);
    case ScalarOp::sub: return may_wrap ? unknown : std::pair(a_least - b_most, a_most - b_least);
    default: return unknown;
  }
}

std::optional<Scalar> known_order(Scalar x) {
  if (!x->is(ScalarOp::lt) && !x->is(ScalarOp::le)) return {};
  const std::optional<Extremes> a = extremes_of(x.builder->kernel(), x->operands[0]);
  const std::optional<Extremes> b = extremes_of(x.builder->kernel(), x->operands[1]);
  const int64_t gap = x->is(ScalarOp::lt) ? 1 : 0;
  if (!a || !b || (a->most + gap > b->least && a->least + gap <= b->most)) return {};
  return Scalar{x.builder, x.builder->constant(int64_t{a->most + gap <= b->least}, boolean)};
}

}  // namespace

std::optional<Extremes> extremes_of(const Kernel& kernel, int at) {
  const auto [least, most] = bounds_of(kernel, at, 0);
  if (std::isinf(most - least)) return {};
  return Extremes{static_cast<int64_t>(least), static_cast<int64_t>(most)};
}

std::optional<Dim> as_size(const Kernel& kernel, int at) {
  const std::optional<Dim> size = as_size(kernel, at, 0);
  return size && (kernel.code[at].opcode == Opcode::index || is_modest(*size)) ? size
                                                                               : std::nullopt;
}

RewriteReport simplify(Kernel& kernel, const RewriteLimits& limits) {
  static const std::vector<Rule<Scalar>> rules = {
      {"cast_of_constant", cast_of_constant},
      {"known_choice", known_choice},
      {"choice_of_true_or_false", choice_of_true_or_false},
      {"known_logic", known_logic},
      {"known_order", known_order},
      {"load_never_made", load_never_made},
      {"select_of_masked_load", select_of_masked_load},
      {"division_by_power_of_two", division_by_power_of_two},
      {"known_divisor", known_divisor},
  };
  return rewrite(kernel, static_cast<int64_t>(kernel.code.size()), rules, limits);
}

}  // namespace frit
