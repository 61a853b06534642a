#pragma once

// The table of reductions. Back ends read its rows, and know none of them by name.
//
// A back end cuts a kernel's row into *parts*, reduces each, and merges the results in any order.
// Some reductions are taken *about* others of the same operand, their *partners*: the sum of
// `exp(x - max)` is about the max. A part is then reduced about its own partners, and its result is
// *moved* to those of the whole that it joins. So a reduction shares a pass with its partners.
//
//   state    its value, its partners' values, and the count of elements
//   initial  the identity of `combiner`
//   step     value = combiner(value, term), once the partners have taken the same elements
//   merge    value = combiner(moved(a), moved(b)), once the partners have been merged
//   finish   what the kernel computes from the state of the whole row

#include <algorithm>
#include <functional>
#include <limits>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "fusion/kernel/builder.h"

namespace frit {

/// Scalar arithmetic on a reduction's operands and states. Numbers and counts have its dtype.
struct Formula {
  enum class Kind : uint8_t {
    number,
    operand,  ///< The element of operand `position`.
    part,     ///< The reduction called `name`, or else the count, over the part being moved.
    whole,    ///< The same, over the whole that the element or the part joins.
    /// `op` of the operands. An `exp` is of no positive number, and adds to a sum that is at least
    /// 1, so a back end may use a cheaper form.
    map,
    /// The operand, raised to `number` or the least finite value. This keeps a part that is empty,
    /// or all minus infinity, from making NaN. A program that spells the term out has no guards.
    guard,
  };
  Kind kind;
  Number number{};
  int position = 0;
  std::string_view name{};
  ScalarOp op{};
  std::vector<Formula> operands{};

  bool is_costly() const {
    return is_expensive(op) || std::ranges::any_of(operands, &Formula::is_costly);
  }
};

struct Reduction {
  std::string_view name;
  Combiner combiner;
  /// They reduce its first operand. The term may read only those that have no partners themselves.
  std::vector<std::string_view> partners{};
  Formula term{Formula::Kind::operand};
  Formula moved{.kind = Formula::Kind::part, .name = name};
  Formula finish{.kind = Formula::Kind::whole, .name = name};
};

/// The row with this name. Each Combiner's name is one.
const Reduction& reduction_named(std::string_view name);

/// Adds a `reduce` of `operands` by `row`, with its partners, and gives its finished value.
int add_reduction(KernelBuilder& builder, const Reduction& row, std::vector<int> operands,
                  DType dtype);

/// For rows too long to keep: saves a pass wherever the kernel spells out a reduction that has
/// partners, such as a sum of exponentials after a max, or a variance after a mean.
Kernel merge_passes(Kernel kernel);

/// Whether the instruction is `exp(x - max(x))`.
bool is_exp_below_max(const Kernel& kernel, const Instruction& in);

/// The `reduce` at position `at` or the partner of it that has this name, and otherwise `none`.
int member_named(const Kernel& kernel, int at, std::string_view name);

/// How a target spells formulas, with values of type T.
template <class T>
struct Speller {
  /// An operand, or a reduction over the part or the whole. Where `at` is `none`, their count.
  std::function<T(Formula::Kind kind, int at)> leaf;
  std::function<T(Number, DType)> constant;
  /// The dtype is that of the last operand.
  std::function<T(ScalarOp, DType, std::span<const T>)> map;
  /// If not, counts need no guard.
  bool has_empty_parts = true;

  /// One of the formulas of the `reduce` instruction at position `at`.
  T operator()(const Kernel& kernel, int at, const Formula& formula) const {
    return spell(kernel, at, formula).first;
  }

 private:
  std::pair<T, DType> spell(const Kernel& kernel, int at, const Formula& formula) const {
    using Kind = Formula::Kind;
    DType dtype = kernel.code[at].dtype;
    if (formula.kind == Kind::number)
      return {constant(convert(formula.number, dtype), dtype), dtype};
    if (formula.operands.empty()) {
      const int read = formula.kind == Kind::operand ? kernel.code[at].operands[formula.position]
                                                     : member_named(kernel, at, formula.name);
      if (read != none) dtype = kernel.code[read].dtype;
      return {leaf(formula.kind, read), dtype};
    }
    std::vector<T> values(formula.operands.size());
    for (size_t i = 0; i < values.size(); ++i)
      std::tie(values[i], dtype) = spell(kernel, at, formula.operands[i]);
    if (formula.kind == Kind::guard) {
      if (!has_empty_parts && formula.operands[0].name == "count") return {values[0], dtype};
      const double least = dtype == f32 ? std::numeric_limits<float>::lowest()
                                        : std::numeric_limits<double>::lowest();
      values.push_back(constant(std::max(to_double(formula.number), least), dtype));
    }
    return {map(formula.op, dtype, values), is_comparison(formula.op) ? boolean : dtype};
  }
};

}  // namespace frit
