#include "fusion/kernel/reductions.h"

#include <cmath>
#include <map>

#include "fusion/kernel/folding.h"
#include "support/fail.h"

namespace frit {
namespace {

using Kind = Formula::Kind;

Formula number(double value) { return {.kind = Kind::number, .number = value}; }
Formula part(std::string_view name) { return {.kind = Kind::part, .name = name}; }
Formula whole(std::string_view name) { return {.kind = Kind::whole, .name = name}; }
Formula map(ScalarOp op, std::vector<Formula> operands) {
  return {.kind = Kind::map, .op = op, .operands = std::move(operands)};
}
Formula guard(const Formula& x, double least) {
  return {.kind = Kind::guard, .number = least, .op = ScalarOp::maximum, .operands = {x}};
}
Formula operator+(const Formula& a, const Formula& b) { return map(ScalarOp::add, {a, b}); }
Formula operator-(const Formula& a, const Formula& b) { return map(ScalarOp::sub, {a, b}); }
Formula operator*(const Formula& a, const Formula& b) { return map(ScalarOp::mul, {a, b}); }
Formula operator/(const Formula& a, const Formula& b) { return map(ScalarOp::div, {a, b}); }

std::vector<Reduction> make_table() {
  const Formula x{Kind::operand};

  // About a finite top, a run of minus infinities adds 0 and not NaN.
  const Formula top = guard(whole("max"), -HUGE_VAL);
  const auto weight = [&](const Formula& y) { return map(ScalarOp::exp, {y - top}); };
  // As in two passes, an infinite max gives NaN, unless it is that of no elements.
  const Formula checked_sum =
      map(ScalarOp::select, {map(ScalarOp::eq, {whole("count"), number(0)}), number(0),
                             whole("sum_exp") + (whole("max") - whole("max"))});

  // Each part has a rounded mean of its own. Moving its squares to another without losing their
  // digits takes the sum of its deviations, which is not quite 0.
  const auto mean = [](auto of) { return of("sum") / guard(of("count"), 1); };
  const Formula deviation = x - mean(whole);
  const Formula shift = mean(part) - mean(whole);
  const Formula deviations = part("sum_deviations");

  return {
      {"sum", Combiner::sum},
      {"prod", Combiner::prod},
      {"min", Combiner::min},
      {"max", Combiner::max},
      {.name = "sum_exp",
       .combiner = Combiner::sum,
       .partners = {"max"},
       .term = weight(x),
       .moved = part("sum_exp") * weight(part("max")),
       .finish = checked_sum},
      {.name = "sum_deviations",
       .combiner = Combiner::sum,
       .partners = {"sum"},
       .term = deviation,
       .moved = deviations + part("count") * shift},
      {.name = "sum_squares",
       .combiner = Combiner::sum,
       .partners = {"sum", "sum_deviations"},
       .term = deviation * deviation,
       .moved = part("sum_squares") + shift * (deviations + deviations + part("count") * shift)},
  };
}

const std::vector<Reduction>& table() {
  static const std::vector<Reduction> rows = make_table();
  return rows;
}

// Finds a term in a kernel, and the instruction that stands for each of its operands.
struct Match {
  const Kernel& kernel;
  std::map<int, int> operands{};

  bool binds(int position, int at) { return operands.emplace(position, at).first->second == at; }

  bool is_row_length(const Instruction& in) const {
    const Dim length = kernel.extent(kernel.reduced_axes());
    if (in.opcode == Opcode::constant)
      return length.constant() && in.number == convert(*length.constant(), in.dtype);
    return in.is(ScalarOp::cast) && as_size(kernel, in.operands[0]) == length;
  }

  bool operator()(const Formula& formula, const Instruction& in, int at) {
    switch (formula.kind) {
      case Kind::operand: return binds(formula.position, at);
      case Kind::guard: return (*this)(formula.operands[0], in, at);
      case Kind::number:
        return in.opcode == Opcode::constant && in.number == convert(formula.number, in.dtype);
      case Kind::part:
      case Kind::whole:
        if (formula.name == "count") return is_row_length(in);
        return in.is_reduction() && in.reduction->name == formula.name && binds(0, in.operands[0]);
      case Kind::map: break;
    }
    bool matches = in.is(formula.op);
    for (size_t i = 0; matches && i < in.operands.size(); ++i)
      matches = (*this)(formula.operands[i], kernel.code[in.operands[i]], in.operands[i]);
    return matches;
  }
};

std::optional<Scalar> merge_with_partners(const Reduction& row, Scalar x) {
  const Kernel& kernel = x.builder->kernel();
  Match match{kernel};
  if (!x->reduces(row.combiner) || !match(row.term, kernel.code[x->operands[0]], x->operands[0]))
    return {};
  std::vector<int> operands;
  for (const auto& [position, at] : match.operands) {
    // It could not share its partners' pass.
    if (kernel.code[at].stage > kernel.code[match.operands[0]].stage) return {};
    operands.push_back(at);
  }
  return Scalar{x.builder, add_reduction(*x.builder, row, operands, x->dtype)};
}

int add_state(KernelBuilder& builder, const Reduction& row, std::vector<int> operands,
              DType dtype) {
  const int x = operands[0];
  for (const std::string_view partner : row.partners)
    operands.push_back(add_state(builder, reduction_named(partner), {x}, builder[x].dtype));
  return builder.add({.opcode = Opcode::reduce,
                      .dtype = dtype,
                      .operands = std::move(operands),
                      .combiner = row.combiner,
                      .reduction = &row});
}

}  // namespace

const Reduction& reduction_named(std::string_view name) {
  const auto row = std::ranges::find(table(), name, &Reduction::name);
  ensure(row != table().end(), "a reduction is a row of the table");
  return *row;
}

int member_named(const Kernel& kernel, int at, std::string_view name) {
  const Instruction& in = kernel.code[at];
  for (const int partner : in.partners()) {
    if (kernel.code[partner].reduction->name == name) return partner;
  }
  ensure(name == in.reduction->name || name == "count", "a formula reads its own state");
  return name == "count" ? none : at;
}

int add_reduction(KernelBuilder& builder, const Reduction& row, std::vector<int> operands,
                  DType dtype) {
  const Kernel& kernel = builder.kernel();
  const Speller<int> spell{
      [&](Kind /*kind*/, int at) {
        return at != none
                   ? at
                   : builder.cast(builder.index(kernel.extent(kernel.reduced_axes())), dtype);
      },
      [&](Number value, DType as) { return builder.constant(value, as); },
      [&](ScalarOp op, DType /*dtype*/, std::span<const int> values) {
        return builder.map(op, {values.begin(), values.end()});
      }};
  return spell(kernel, add_state(builder, row, std::move(operands), dtype), row.finish);
}

Kernel merge_passes(Kernel kernel) {
  std::vector<Rule<Scalar>> rules;
  for (const Reduction& row : table()) {
    if (!row.partners.empty())
      rules.push_back(
          {std::string(row.name), [&](Scalar x) { return merge_with_partners(row, x); }});
  }
  rewrite(kernel, static_cast<int64_t>(kernel.code.size()), rules, {});
  return kernel;
}

bool is_exp_below_max(const Kernel& kernel, const Instruction& in) {
  static const Formula& term = reduction_named("sum_exp").term;
  return Match{kernel}(term, in, none);
}

std::span<const int> Instruction::partners() const {
  return std::span(operands).last(is_reduction() ? reduction->partners.size() : 0);
}

}  // namespace frit
