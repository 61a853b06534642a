// Ops that give all of a tensor's elements another shape.

#include <numeric>
#include <ranges>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

// As `checked_axis`, where a 0-d tensor counts as having one axis.
int lenient_axis(int axis, const Value& x) {
  return x.rank() == 0 && (axis == 0 || axis == -1) ? 0 : checked_axis(axis, x.type());
}

struct View {
  static constexpr auto signature = "view(x, shape)";
  static constexpr auto summary = "The same as reshape.";
  Value x;
  Shape shape;

  Value expand() const { return reshape(x, shape); }
};

struct Flatten {
  static constexpr auto signature = "flatten(x, start_axis=0, end_axis=-1)";
  static constexpr auto summary = "Merges the axes from start_axis to end_axis, both included.";
  Value x;
  int start_axis, end_axis;

  Value expand() const {
    const int first = lenient_axis(start_axis, x);
    const int last = lenient_axis(end_axis, x);
    if (first > last) fail("axis {} of {} comes after axis {}", first, x, last);
    Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
    for (int axis = first + 1; axis <= last; ++axis) shape[first] = shape[first] * shape[axis];
    shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
    return viewed(x, shape);
  }
};

struct Squeeze {
  static constexpr auto signature = "squeeze(x, axis=none)";
  static constexpr auto summary = "Drops axes of size 1. A named axis of unknown size must be 1.";
  Value x;
  Axes axis;

  // The rank cannot depend on a call, so an unknown size goes if it is named and stays if not.
  Value expand(Module& module) const {
    Shape shape = x.shape();
    const std::vector<int> axes = reduced_axes(axis, x.type());
    for (const int at : axes | std::views::reverse) {
      const Condition is_one = equal(shape[at], 1);
      if (axis.list.empty() ? !module.facts().proves(is_one) : module.facts().refutes(is_one)) {
        continue;
      }
      module.require(is_one, "axis {} of {} must have size 1", at, x);
      shape.erase(shape.begin() + at);
    }
    return viewed(x, shape);
  }
};

struct Unsqueeze {
  static constexpr auto signature = "unsqueeze(x, axis)";
  static constexpr auto summary = "Inserts an axis of size 1.";
  Value x;
  int axis;

  Value expand() const {
    if (axis < -x.rank() - 1 || axis > x.rank())
      fail("axis {} is out of range for a new axis of {}", axis, x);
    Shape shape = x.shape();
    shape.insert(shape.begin() + (axis < 0 ? axis + x.rank() + 1 : axis), 1);
    return reshape(x, shape);
  }
};

struct Transpose {
  static constexpr auto signature = "transpose(x, axis0, axis1)";
  static constexpr auto summary = "Swaps two axes.";
  Value x;
  int axis0, axis1;

  Value expand() const {
    const int a = lenient_axis(axis0, x);
    const int b = lenient_axis(axis1, x);
    if (a == b) return x;
    std::vector<int> axes(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes[a], axes[b]);
    return permute(x, axes);
  }
};

struct ExpandKeeping {
  static constexpr auto signature = "expand(x, shape)";
  static constexpr auto summary = "As broadcast_to, where -1 keeps a size.";
  Value x;
  Shape shape;

  Value expand() const {
    Shape target = shape;
    for (int back = 1; back <= std::min<int>(x.rank(), shape.size()); ++back) {
      if (shape[shape.size() - back] == -1) target[shape.size() - back] = x.size(-back);
    }
    return broadcast_to(x, target);
  }
};

struct ExpandAs {
  static constexpr auto signature = "expand_as(x, other)";
  static constexpr auto summary = "x broadcast to the shape of other.";
  Value x, other;

  Value expand() const { return broadcast_to(x, other.shape()); }
};

struct Tile {
  static constexpr auto signature = "tile(x, repeats)";
  static constexpr auto summary = "Repeats x end to end; the repeats line up with the last axes.";
  Value x;
  Shape repeats;

  Value expand(Module& module) const {
    Shape sizes = x.shape();
    Shape times = repeats;
    const size_t rank = std::max(sizes.size(), times.size());
    sizes.insert(sizes.begin(), rank - sizes.size(), 1);
    times.insert(times.begin(), rank - times.size(), 1);
    Shape single, repeated, merged;
    for (size_t axis = 0; axis < rank; ++axis) {
      module.require(at_least(times[axis], 0), "the repeats {} must not be negative", repeats);
      if (times[axis] != 1) {
        single.emplace_back(1);
        repeated.push_back(times[axis]);
      }
      single.push_back(sizes[axis]);
      repeated.push_back(sizes[axis]);
      merged.push_back(times[axis] * sizes[axis]);
    }
    return viewed(broadcast_to(viewed(x, single), repeated), merged);
  }
};

}  // namespace

Value view(Value x, const Shape& shape) { return build(View{x, shape}); }
Value flatten(Value x, int start_axis, int end_axis) {
  return build(Flatten{x, start_axis, end_axis});
}
Value squeeze(Value x, const Axes& axis) { return build(Squeeze{x, axis}); }
Value unsqueeze(Value x, int axis) { return build(Unsqueeze{x, axis}); }
Value transpose(Value x, int axis0, int axis1) { return build(Transpose{x, axis0, axis1}); }
Value expand(Value x, const Shape& shape) { return build(ExpandKeeping{x, shape}); }
Value expand_as(Value x, Value other) { return build(ExpandAs{x, other}); }
Value tile(Value x, const Shape& repeats) { return build(Tile{x, repeats}); }

}  // namespace frit
