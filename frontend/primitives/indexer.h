#pragma once

// Follows index maps (traits.h) from symbolic positions. A view moves no data: it is only such a
// map.

#include <optional>
#include <span>

#include "frontend/primitives/primitives.h"

namespace frit {

/// One coordinate for each axis.
using Position = std::vector<Dim>;

/// The row-major offset.
Dim flatten(std::span<const Dim> position, std::span<const Dim> shape);
/// Element i is `shape[axes[i]]`.
Shape permuted(const Shape& shape, const std::vector<int>& axes);

/// Index arithmetic within the ranges of some indices.
class Indexer {
 public:
  Indexer(const Facts& facts, Scope scope) : facts_(facts), scope_(std::move(scope)) {}

  Scope& scope() { return scope_; }
  Dim simplify(Dim size) const { return facts_.simplify(size, scope_); }
  bool proves(const Condition& condition) const { return facts_.proves(condition, scope_); }

  /// The same row-major place in a shape with as many elements.
  Position regroup(const Position& position, const Shape& from, const Shape& to) const;
  /// Where an operand of shape `to` is read for this position of a result of shape `from`.
  Position unbroadcast(const Position& position, const Shape& from, const Shape& to) const;
  /// Where an operand is read for this position of a domain.
  Position in_operand(const OperandMap& how, Position position, const Shape& domain,
                      const Shape& operand) const;
  /// Where the operand of `view` is read.
  Position through(const Value& view, const Position& position) const;

 private:
  const Facts& facts_;
  Scope scope_;
};

/// `offset + sum(strides[i] * position[i])`.
struct Affine {
  Dim offset;
  Shape strides;
};

/// A value that is a view of another, with a fixed stride for each axis.
struct StridedView {
  Affine dense;  ///< The offset in the base, if that is row-major.
  /// The coordinate along each axis of the base's buffer, if they are all affine too.
  std::optional<std::vector<Affine>> by_axis;
};

/// Reads `value` in place, from `base`, which is under its views and is stored with `shape`.
std::optional<StridedView> strided_view(Value value, const Value& base, const Shape& shape);

/// A view each of whose axes joins several that have fixed strides, as the rows and the terms of a
/// convolution's patches do.
struct NestedView {
  struct Level {
    Dim extent, stride;
  };
  Dim offset;
  std::vector<std::vector<Level>> axes;  ///< Outermost first.
};

/// Reads `value` in place, from a row-major `base`.
std::optional<NestedView> nested_view(const Value& value, const Value& base);

}  // namespace frit
