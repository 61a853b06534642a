// Ops that join views.

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

struct Stack {
  static constexpr auto signature = "stack(values, axis=0)";
  static constexpr auto summary = "Joins tensors of one shape along a new axis.";
  std::vector<Value> values;
  int axis;

  Value expand() const {
    if (values.empty()) fail("needs at least one tensor");
    std::vector<Value> layers;
    layers.reserve(values.size());
    for (const Value& value : values) {
      require_shape("tensor", value, values[0].shape(), values[0]);
      layers.push_back(unsqueeze(value, axis));
    }
    return concat(layers, axis);
  }
};

struct Roll {
  static constexpr auto signature = "roll(x, shifts, axis=none)";
  static constexpr auto summary = "Shifts axes around; with no axis, the flattened tensor.";
  Value x;
  OneOrMany shifts;
  Axes axis;

  Value expand() const {
    if (shifts.list.size() != std::max<size_t>(axis.list.size(), 1))
      fail("got {} shifts for {} axes", shifts.list.size(), axis.list.size());
    if (axis.list.empty()) return viewed(rolled(flatten(x), shifts.list[0], 0), x.shape());
    Value result = x;
    for (size_t i = 0; i < axis.list.size(); ++i) {
      result = rolled(result, shifts.list[i], axis.list[i]);
    }
    return result;
  }

  static Value rolled(Value v, Dim shift, int along) {
    const Dim size = v.size(along);
    // The prover cannot bound a remainder by an unknown size, but it can bound this.
    const Dim tail = facts_of(v).simplify(min(max(shift % size, 0), size));
    return concat({window(v, along, size - tail, tail), window(v, along, 0, size - tail)}, along);
  }
};

struct Pad {
  static constexpr auto signature = "pad(x, widths, mode=\"constant\", value=0)";
  static constexpr auto summary = "Pads by pairs (before, after), from the last axis backward.";
  Value x;
  Shape widths;
  std::string mode;
  Operand value;

  Value expand(Module& module) const {
    check_choice("mode", mode, {"constant", "reflect", "replicate", "circular"});
    if (widths.size() % 2 != 0 || widths.size() / 2 > x.rank())
      fail("the widths {} must be pairs, at most one for each axis of {}", to_string(widths), x);
    Value result = x;
    for (size_t pair = 0; pair < widths.size() / 2; ++pair) {
      result = padded(module, result, x.rank() - 1 - pair, widths[2 * pair], widths[2 * pair + 1]);
    }
    return result;
  }

  // A negative width crops.
  Value padded(Module& module, Value v, int axis, Dim before, Dim after) const {
    const auto positive = [&](Dim d) { return module.facts().simplify(max(d, 0)); };
    const Dim kept = v.size(axis) - positive(-before) - positive(-after);
    module.require(at_least(kept, 0), "the widths {} crop more than axis {} of {} has", widths,
                   axis, x);
    std::vector<Value> parts{kept == v.size(axis) ? v : window(v, axis, positive(-before), kept)};
    if (positive(before) != 0)
      parts.insert(parts.begin(), border(module, v, axis, positive(before), true));
    if (positive(after) != 0) parts.push_back(border(module, v, axis, positive(after), false));
    return parts.size() == 1 ? parts[0] : concat(parts, axis);
  }

  Value border(Module& module, Value v, int axis, Dim width, bool front) const {
    const Shape shape = with_size(v.shape(), axis, width);
    if (mode == "constant") return broadcast_to(to_value(module, value, v.dtype()), shape);
    const Dim size = v.size(axis);
    const Dim needed = mode == "reflect" ? width + 1 : mode == "circular" ? width : 1;
    module.require(at_least(size, needed), "axis {} of {} is too short for {} padding of {}", axis,
                   x, mode, width);
    if (mode == "reflect") return window(v, axis, front ? width : size - 2, width, -1);
    if (mode == "circular") return window(v, axis, front ? size - width : 0, width);
    return broadcast_to(window(v, axis, front ? 0 : size - 1, 1), shape);
  }
};

}  // namespace

Value stack(const std::vector<Value>& values, int axis) { return build(Stack{values, axis}); }
Value roll(Value x, Dim shift, const Axes& axis) { return build(Roll{x, {{shift}, true}, axis}); }

Value roll(Value x, const Shape& shifts, const Axes& axis) {
  return build(Roll{x, {shifts, false}, axis});
}

Value pad(Value x, const Shape& widths, const std::string& mode, Operand value) {
  return build(Pad{x, widths, mode, value});
}

}  // namespace frit
