// Ops that steer gradients and sizes rather than compute.

#include "frontend/ir/op.h"
#include "frontend/ops/unlisted.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

struct StopGradient {
  static constexpr auto signature = "stop_gradient(x)";
  static constexpr auto summary = "x, treated as a constant when differentiating.";
  Value x;

  Type type() const { return x.type(); }
  Value decompose() const { return x; }
  Gradients gradient(Value /*dy*/, Value /*y*/) const { return {}; }
};

// Equal ops are one node, so only a tag can tell one use of a value from another.
struct Watch {
  static constexpr auto signature = "watch(x, tag)";
  static constexpr auto summary = "x as a value of its own for each tag, to take gradients by.";
  Value x;
  int64_t tag;

  Type type() const { return x.type(); }
  Value decompose() const { return x; }
  Gradients gradient(Value dy, Value /*y*/) const { return {{x, dy}}; }
};

// x is never computed, so it may be any expression that has the wanted derivative.
struct StraightThrough {
  static constexpr auto signature = "straight_through(x, value)";
  static constexpr auto summary = "value in x's shape and dtype, whose gradient goes to x instead.";
  Value x, value;

  Type type(Module& module) const {
    module.require_broadcasts_to(value.shape(), x.shape());
    return floating(x);
  }
  Value decompose() const { return broadcast_to(cast(value, x.dtype()), x.shape()); }
  Gradients gradient(Value dy, Value /*y*/) const { return {{x, dy}}; }
};

struct RefuseGradient {
  static constexpr auto signature = "refuse_gradient(x, why, sources=[])";
  static constexpr auto summary =
      "x, whose gradient by what it or the sources come from is an error.";
  Value x;
  std::string why;
  std::vector<Value> sources;

  Type type() const { return x.type(); }
  Value decompose() const { return x; }
  Gradients gradient(Value /*dy*/, Value y) const {
    fail("{}{}", node_of(y).origin->prefix(), why);
  }
};

// Only the text form and Python build it, by name.
[[maybe_unused]] const OpDef* const straight_through = &reflect::definition<StraightThrough>;

struct SumToShape {
  static constexpr auto signature = "sum_to_shape(x, shape)";
  static constexpr auto summary = "Undoes a broadcast from shape, by summing.";
  Value x;
  Shape shape;

  Type type(Module& module) const {
    if (x.dtype() == boolean) fail("the dtype bool is not supported");
    module.require_broadcasts_to(shape, x.shape());
    return {x.dtype(), shape};
  }

  // By now it is known which sizes are 1.
  Value decompose(Module& module) const {
    const int added = x.rank() - static_cast<int>(shape.size());
    const auto is_one = [&](Dim size) { return module.facts().same(size, 1); };
    std::vector<int> axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis < added || (is_one(shape[axis - added]) && !is_one(x.size(axis))))
        axes.push_back(axis);
    }
    return reshape(axes.empty() ? x : reduce(x, axes, Combiner::sum), shape);
  }

  Gradients gradient(Value dy, Value /*y*/) const { return {{x, dy}}; }
};

struct NewSize {
  static constexpr auto signature = "to_size(x)";
  static constexpr auto summary = "A new symbol, whose value is the one integer in x.";
  Value x;

  Dim expand(Module& module) const {
    if (!is_integer(x.dtype()) || x.numel() != 1) fail("expected one integer, got {}", x);
    const Value scalar = cast(x.rank() == 0 ? x : reshape(x, {}), i64);
    for (int id = id_of(scalar); id < module.size(); ++id) {
      const auto* earlier = as<ToSize>(module.node(id));
      if (earlier != nullptr && identical(earlier->x, scalar)) return earlier->symbol;
    }
    const Dim symbol = module.sizes().fresh_symbol();
    add_primitive(module, ToSize{scalar, symbol});
    return symbol;
  }
};

}  // namespace

Value watch(Value x, int64_t tag) { return build(Watch{x, tag}); }
Value refuse_gradient(Value x, const std::string& why, const std::vector<Value>& sources) {
  return build(RefuseGradient{x, why, sources});
}
Value stop_gradient(Value x) { return build(StopGradient{x}); }
Value sum_to_shape(Value x, const Shape& shape) { return build(SumToShape{x, shape}); }
Dim to_size(Value x) { return build<Dim>(NewSize{x}); }

}  // namespace frit
