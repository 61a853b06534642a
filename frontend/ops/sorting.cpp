// Ops that put elements in order, or rely on it.

#include <bit>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

// The first `count` along an axis, or all.
std::vector<Value> sorted(const Value& x, int axis, std::optional<Dim> count, bool descending) {
  const bool is_scalar = reduced_axes(axis, x.type()).empty();
  const Value rows = is_scalar ? unsqueeze(x, 0) : x;
  const Dim length = rows.size(axis);
  for (const Condition& fits : {at_least(count.value_or(0), is_scalar && count ? 1 : 0),
                                at_least(length, count.value_or(0))})
    module_of(x).require(fits, "k is {}, but axis {} of {} has {} elements", count.value_or(0),
                         axis, x, length);
  const Value keys = transpose(is_floating(x.dtype()) ? widen(rows) : cast(rows, i64), axis, -1);
  const Value places =
      transpose(sorted_positions(keys, count.value_or(length), descending), axis, -1);
  if (is_scalar) return {x, reshape(places, {})};
  return {gather(x, axis, places), places};
}

struct Sort {
  static constexpr auto signature = "sort(x, axis=-1, descending=false, stable=true)";
  static constexpr auto summary = "The sorted values, and their positions. It is always stable.";
  Value x;
  int axis;
  bool descending, stable;

  std::vector<Value> expand() const { return sorted(x, axis, {}, descending); }
};

struct Argsort {
  static constexpr auto signature = "argsort(x, axis=-1, descending=false, stable=true)";
  static constexpr auto summary = "The positions that sort gives.";
  Value x;
  int axis;
  bool descending, stable;

  Value expand() const { return sorted(x, axis, {}, descending)[1]; }
};

struct Topk {
  static constexpr auto signature = "topk(x, k, axis=-1, largest=true, sorted=true)";
  static constexpr auto summary = "The k largest values, always in order, and their positions.";
  Value x;
  Dim k;
  int axis;
  bool largest, in_order;

  std::vector<Value> expand() const { return sorted(x, axis, k, largest); }
};

struct SearchSorted {
  static constexpr auto signature = "searchsorted(sorted_sequence, values, right=false)";
  static constexpr auto summary =
      "How many of a sorted row are below each value, or with right, not above it.";
  Value sequence;
  Operand values;
  bool right;

  // A binary search, with one step for each bit of the answer, so that it is one kernel.
  Value expand(Module& module) const {
    const DType dtype = result_type({sequence, values});
    const Value wanted = to_value(module, values, dtype);
    if (sequence.rank() == 0 || (sequence.rank() > 1 && wanted.rank() != sequence.rank()))
      fail("cannot search {} for {}: it must be a vector, or have a row for each of theirs",
           sequence, wanted);
    if (sequence.rank() > 1)
      require_shape("values", wanted,
                    with_size(sequence.shape(), wanted.rank() - 1, wanted.size(-1)), sequence);
    const Dim length = sequence.size(-1);
    const int bits = std::bit_width<uint64_t>(length.constant().value_or(UINT32_MAX));
    if (!length.constant())
      module.require(at_least(int64_t{UINT32_MAX}, length), "the rows of {} are too long to search",
                     sequence);
    std::vector<Value> at =
        sequence.rank() > 1 ? coordinates(module, wanted.shape()) : std::vector<Value>(1);
    Value count = filled(module, int64_t{0}, {i64, wanted.shape()});
    for (int bit = bits; bit-- > 0;) {
      const int64_t step = int64_t{1} << bit;
      at.back() = count + (step - 1);
      const Value inside = at.back() < length;
      const Value met = cast(take_at(sequence, at, inside), dtype);
      Value passes = right ? met <= wanted : met < wanted;
      if (is_floating(dtype)) passes = passes | ne(wanted, wanted);
      count = where(inside & passes, count + step, count);
    }
    return count;
  }
};

}  // namespace

std::vector<Value> sort(Value x, int axis, bool descending) {
  return build<std::vector<Value>>(Sort{x, axis, descending, true});
}

Value argsort(Value x, int axis, bool descending) {
  return build(Argsort{x, axis, descending, true});
}

std::vector<Value> topk(Value x, Dim k, int axis, bool largest) {
  return build<std::vector<Value>>(Topk{x, k, axis, largest, true});
}

Value searchsorted(Value sorted_sequence, Operand values, bool right) {
  return build(SearchSorted{sorted_sequence, values, right});
}

}  // namespace frit
