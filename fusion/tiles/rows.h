#pragma once

// Where a tensor's rows lie, and which ops treat each row by itself.

#include <memory>
#include <optional>

#include "frontend/primitives/primitives.h"

namespace frit::streaming {

/// The rows that remain when one of the row axes is sliced, as in `logits[:, :-1]`. Row number
/// `(o * extent + i) * inner + j` of `whole` becomes `(o * length + i - start) * inner + j`.
struct Slice {
  std::shared_ptr<const Slice> whole;  ///< Null for all the rows of the chain.
  Dim extent, start, length, inner;
};
using SlicePtr = std::shared_ptr<const Slice>;

struct Rows {
  /// Together, in row-major order, these number the rows. They count from the back, and so stay
  /// the same under broadcasting.
  std::vector<int> axes;
  SlicePtr slice;

  bool has(int axis) const;
  /// The sizes along the row axes, and along the others. Missing axes have size 1.
  Shape sizes_in(const Shape& shape) const;
  Shape rest_of(const Shape& shape) const;
  /// Whether `v` is not broadcast along any row axis.
  bool fill(const Value& v) const;
  /// The elements of `v` in each row.
  Dim width_of(const Value& v) const { return product(rest_of(v.shape())); }
};

bool same(const Facts& facts, const SlicePtr& a, const SlicePtr& b);
bool same(const Facts& facts, const Rows& a, const Rows& b);

/// How one node can be computed a few rows at a time.
struct RowForm {
  /// Absent for a *total*, which merges all the rows.
  std::optional<Rows> result;
  /// Absent for one that each row reads whole.
  std::vector<std::optional<Rows>> operands;
};

/// Stands for a node's result, beside the positions of its operands.
constexpr int result_port = Traits::no_operand;

/// The form in which `v` has `known` at `port`. There is none if `v` would mix those rows.
std::optional<RowForm> row_form(const Value& v, int port, const Rows& known);

}  // namespace frit::streaming
