#pragma once

// Builds a chain's work on one block of rows. In a block, a value with rows has them as its first
// axis, followed by its other axes in order.

#include "fusion/tiles/ignored.h"

namespace frit::streaming {

/// Which of the chain's rows a block holds.
struct Selection {
  Dim length;
  /// Their numbers, as i64[length].
  Value numbers;
  /// Set if they are consecutive.
  std::optional<Dim> start;
  /// If defined, only the rows where this bool[length] holds count.
  Value kept{};
};

class Block {
 public:
  /// `outside` has each node that is no member, in the graph that is being built.
  Block(const Chain& chain, Selection selection, const std::vector<Value>& outside)
      : chain_(chain), selection_(std::move(selection)), outside_(outside) {}

  /// Computes every member.
  void run();
  const Value& value_of(const Value& member) const { return values_.at(id_of(member)); }
  /// What the loop holds for an exit before the first block.
  static Value initial(Module& module, const Value& exit, const RowForm& form);
  /// That, with this block's share of the exit.
  Value updated(const Value& state, const Value& exit);
  /// The exit, from what the loop holds after the last block.
  static Value finished(const Value& state, const Value& exit, const RowForm& form);

  /// Which of the block's rows the mask keeps, as a vector.
  Value kept_by(const RowMask& mask);

 private:
  /// This block of `v`, which broadcasts to `domain`. It has one row if all rows are alike.
  Value read(const Value& v, const Rows& rows, const Shape& domain, bool gathers = false);
  /// Where the block's rows are in a slice.
  struct Places {
    Value numbers;
    Value inside;  ///< Undefined if all are.
  };
  Places places_in(const SlicePtr& slice);
  /// `block` in the rows that are in a slice and count, and `otherwise` in the rest.
  Value within(const SlicePtr& slice, const Value& block, const Value& otherwise);
  Value whole(const Value& v, bool gathers = false);
  Value compute(const Value& v, const RowForm& form);
  Value compute_reduction(const Value& v, const RowForm& form, Value x);
  Value compute_indexed(const Value& v, const RowForm& form);
  Value compute_product(const Matmul& op, const RowForm& form);
  /// `block` with a row for each of the selection's, if it has only one.
  Value all_rows(const Value& block) const;

  const Chain& chain_;
  Selection selection_;
  const std::vector<Value>& outside_;
  Module& module_ = module_of(selection_.numbers);
  std::map<int, Value> values_;
};

}  // namespace frit::streaming
