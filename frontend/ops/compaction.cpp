// Ops that pack the places where a mask holds, in row-major order.

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

Value flat_flags(Value mask) { return cast(viewed(mask, {mask.numel()}), i64); }

Dim count_of(Value mask) { return to_size(reduce(flat_flags(mask), {0}, Combiner::sum)); }

// Where each place of `mask` goes when packed, in `shape`. It means nothing where the mask is
// false.
Value packed_position(Value mask, const Shape& shape) {
  return viewed(scan(flat_flags(mask), 0) - 1, shape);
}

// `mask` before any broadcasts, with `rank` axes.
Value unbroadcast(Value mask, size_t rank) {
  while (const auto* repeated = as<Expand>(mask)) mask = repeated->x;
  Shape shape = mask.shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return viewed(mask, shape);
}

struct CompactRows {
  static constexpr auto signature = "compact_rows(x, mask, count)";
  static constexpr auto summary = "The count rows of the matrix x at which the 1-d mask holds.";
  Value x, mask;
  Dim count;

  Type type(Module& module) const {
    if (x.rank() != 2) fail("expected a matrix, got {}", x);
    check_bool("mask", mask);
    require_shape("mask", mask, {x.size(0)}, x);
    module.require(at_least(count, 0), "the count {} is negative", count);
    return {x.dtype(), {count, x.size(1)}};
  }

  // Only row numbers are scattered, so that the rows themselves are read inside their consumer.
  Value decompose(Module& module) const {
    const Value rows =
        put_at(filled(module, int64_t{0}, {i64, {count}}), {packed_position(mask, mask.shape())},
               mask, iota(module, x.size(0)), {}, true);
    return take_at(x, {unsqueeze(rows, 1), coordinate(module, x.shape(), 1)});
  }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Value row = packed_position(mask, {x.size(0), 1});
    return {{x, take_at(dy, {row, coordinate(module_of(x), x.shape(), 1)}, unsqueeze(mask, 1))}};
  }
};

struct MaskedSelect {
  static constexpr auto signature = "masked_select(x, mask)";
  static constexpr auto summary = "The elements where the mask holds, as a vector of a new size.";
  Value x, mask;

  Value expand(Module& module) const {
    check_bool("mask", mask);
    const Shape shape = module.broadcast(x.shape(), mask.shape());
    const Value own = unbroadcast(mask, shape.size());

    // The last axes, along which the mask repeats, make up rows that are taken whole. Earlier ones
    // along which it repeats multiply the count.
    int lead = own.rank();
    while (lead > 0 && own.size(lead - 1) == 1) --lead;
    Shape counted = own.shape();
    Shape places = own.shape();
    Dim repeats = 1;
    for (int axis = 0; axis < lead; ++axis) {
      places[axis] = shape[axis];
      if (own.size(axis) == 1) {
        repeats = repeats * shape[axis];
      } else {
        counted[axis] = shape[axis];
      }
    }
    const Dim count = count_of(spread(own, counted)) * repeats;
    const Dim width = product(Shape(shape.begin() + lead, shape.end()));
    const Value rows = build(CompactRows{viewed(spread(x, shape), {product(places), width}),
                                         viewed(spread(own, places), {product(places)}), count});
    return reshape(rows, {count * width});
  }
};

struct MaskedScatter {
  static constexpr auto signature = "masked_scatter(x, mask, source)";
  static constexpr auto summary = "x, with source's elements in turn where the mask holds.";
  Value x, mask, source;

  Value expand(Module& module) const {
    check_bool("mask", mask);
    check_same_dtype("source", source, x);
    const Value places = spread(mask, module.broadcast(x.shape(), mask.shape()));
    const Value position = packed_position(places, places.shape());
    return where(places, take_at(flatten(source), {position}, places), x);
  }
};

struct Nonzero {
  static constexpr auto signature = "nonzero(x)";
  static constexpr auto summary = "The coordinates of each element that is not zero, one to a row.";
  Value x;

  Value expand(Module& module) const {
    const Value mask = cast(x, boolean);
    Value zeros = filled(module, int64_t{0}, {i64, {count_of(mask), x.rank()}});
    if (x.rank() == 0) return zeros;
    const Value places = unsqueeze(mask, -1);
    const Value axis = iota(module, x.rank());
    Value values = coordinate(module, places.shape(), 0);
    for (int at = 1; at < x.rank(); ++at) {
      values = where(eq(axis, at), coordinate(module, places.shape(), at), values);
    }
    return put_at(zeros, {packed_position(mask, places.shape()), axis}, places, values, {}, true);
  }
};

}  // namespace

Value masked_select(Value x, Value mask) { return build(MaskedSelect{x, mask}); }
Value masked_scatter(Value x, Value mask, Value source) {
  return build(MaskedScatter{x, mask, source});
}
Value nonzero(Value x) { return build(Nonzero{x}); }

}  // namespace frit
