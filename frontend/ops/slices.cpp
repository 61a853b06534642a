// Ops that take parts of an axis.

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"
#include "support/rounding.h"

namespace frit {
namespace {

// Where a bound of a Python slice falls, which may be outside [0, size].
Dim position_of(const Facts& facts, Dim bound, Dim size) {
  if (facts.proves(below(bound, 0))) return bound + size;
  // A bound such as `size - 1` is negative only where counting from the end changes nothing.
  if (facts.proves(at_least(bound, 0)) ||
      facts.proves(at_least(0, bound + size), {.ranges = {}, .conditions = {below(bound, 0)}})) {
    return bound;
  }
  const Dim is_negative = min(max(-bound, 0), 1);
  return bound + size * is_negative;
}

// `count` pieces of `size` elements, cut short where the axis ends.
std::vector<Value> even_pieces(const Value& x, int axis, Dim size, int64_t count) {
  constexpr int64_t most_pieces = 65536;
  if (count > most_pieces) fail("{} pieces are too many; the most is {}", count, most_pieces);
  const auto boundary = [&](int64_t piece) {
    if (piece == count) return x.size(axis);
    return facts_of(x).simplify(min(piece * size, x.size(axis)));
  };
  std::vector<Value> pieces;
  pieces.reserve(count);
  for (int64_t piece = 0; piece < count; ++piece) {
    pieces.push_back(window(x, axis, boundary(piece), boundary(piece + 1) - boundary(piece)));
  }
  return pieces;
}

struct Slice {
  static constexpr auto signature = "slice(x, axis, start=none, end=none, step=1)";
  static constexpr auto summary = "Python's start:end:step along an axis; the step is positive.";
  Value x;
  int axis;
  std::optional<Dim> start, end;
  int64_t step;

  Value expand(Module& module) const {
    if (step <= 0) fail("the step must be positive, got {}; flip reverses an axis", step);
    const Facts& facts = module.facts();
    const Dim size = x.size(axis);
    // No size is this large, so such a bound, which exporters write for "none", stays out of sums.
    constexpr int64_t huge = int64_t{1} << 62;
    const auto position = [&](const std::optional<Dim>& bound, Dim otherwise) {
      if (!bound) return otherwise;
      const int64_t known = bound->constant().value_or(0);
      if (known >= huge || known <= -huge) return known > 0 ? size : 0;
      return position_of(facts, *bound, size);
    };
    const Dim from = position(start, 0);
    const Dim to = min(position(end, size), size);
    const Dim first = facts.simplify(min(max(from, 0), size));
    // `to - first` would name the size twice, and so double with each slice of a slice.
    const Dim span = facts.simplify(max(min(to - from, to), 0));
    if (step >= huge) return window(x, axis, first, min(span, 1));
    return window(x, axis, first, divide_up(span, step), step);
  }
};

struct Split {
  static constexpr auto signature = "split(x, sizes, axis=0)";
  static constexpr auto summary = "Cuts an axis into pieces of one size, or of the listed sizes.";
  Value x;
  OneOrMany sizes;
  int axis;

  std::vector<Value> expand(Module& module) const {
    const Dim total = x.size(axis);
    if (sizes.one) {
      const Dim size = sizes.list[0];
      module.require(at_least(size, min(total, 1)), "cannot cut {} into pieces of size {}", x,
                     size);
      const auto count = module.facts().simplify(-(-total / size)).constant();
      if (!count) {
        fail("the number of pieces of size {} in axis {} of {} is unknown; list their sizes", size,
             axis, x);
      }
      return even_pieces(x, axis, size, std::max<int64_t>(*count, 1));
    }
    for (const Dim size : sizes.list)
      module.require(at_least(size, 0), "the sizes {} must not be negative", sizes.list);
    const Shape starts = module.facts().running_sums(sizes.list);
    module.require(equal(total, starts.back()),
                   "the sizes {} add up to {}, but axis {} of {} has {}", sizes.list, starts.back(),
                   axis, x, total);
    std::vector<Value> pieces(sizes.list.size());
    for (size_t i = 0; i < pieces.size(); ++i)
      pieces[i] = window(x, axis, starts[i], sizes.list[i]);
    return pieces;
  }
};

struct Chunk {
  static constexpr auto signature = "chunk(x, chunks, axis=0)";
  static constexpr auto summary =
      "Cuts an axis into equal pieces, the last ones shorter if need be.";
  Value x;
  int chunks;
  int axis;

  std::vector<Value> expand(Module& module) const {
    if (chunks <= 0) fail("the number of chunks must be positive, got {}", chunks);
    const Dim total = module.facts().simplify(x.size(axis));
    const Dim size = divide_up(total, chunks);
    // PyTorch leaves out empty pieces at the end, which only a static size can tell.
    const bool known = total.constant() && total != 0;
    return even_pieces(x, axis, size, known ? *divide_up(total, size).constant() : chunks);
  }
};

struct Flip {
  static constexpr auto signature = "flip(x, axis=none)";
  static constexpr auto summary = "Reverses axes.";
  Value x;
  Axes axis;

  Value expand() const {
    Value result = x;
    for (const int at : reduced_axes(axis, x.type())) {
      result = window(result, at, x.size(at) - 1, x.size(at), -1);
    }
    return result;
  }
};

}  // namespace

Value slice(Value x, int axis, std::optional<Dim> start, std::optional<Dim> end, int64_t step) {
  return build(Slice{x, axis, start, end, step});
}

std::vector<Value> split(Value x, Dim size, int axis) {
  return build<std::vector<Value>>(Split{x, {{size}, true}, axis});
}

std::vector<Value> split(Value x, const Shape& sizes, int axis) {
  return build<std::vector<Value>>(Split{x, {sizes, false}, axis});
}

std::vector<Value> chunk(Value x, int chunks, int axis) {
  return build<std::vector<Value>>(Chunk{x, chunks, axis});
}

Value flip(Value x, const Axes& axis) { return build(Flip{x, axis}); }

}  // namespace frit
