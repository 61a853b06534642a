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
  /// `outside` gives a node that is no member, in the graph that is being built.
  Block(const Chain& chain, Selection selection, std::function<Value(const Value&)> outside);

  /// Computes every member.
  void run();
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
  /// Which rows are in a slice and count, along the first of `rank` axes. Undefined if all do.
  Value counted(const SlicePtr& slice, int rank);
  /// `block` in those rows, and `otherwise` in the rest.
  Value within(const SlicePtr& slice, const Value& block, const Value& otherwise);
  Value whole(const Value& v, bool gathers = false);
  Value compute(const Value& v, const RowForm& form);
  Value compute_indexed(const Value& v, const RowForm& form);
  Value compute_product(const Value& v, const RowForm& form);

  const Chain& chain_;
  Selection selection_;
  std::function<Value(const Value&)> outside_;
  Module& module_;
  std::map<int, Value> values_;
};

}  // namespace frit::streaming
