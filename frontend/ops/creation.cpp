// Ops that make a tensor from sizes and positions.

#include <cmath>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

struct Full {
  static constexpr auto signature = "full(shape, value, dtype=none)";
  static constexpr auto summary =
      "One value everywhere; by default bool, i64 or f32, as the value.";
  Shape shape;
  Operand value;
  std::optional<DType> dtype;

  Value expand(Module& module) const {
    const Value scalar = to_value(module, value, dtype.value_or(result_type({value})));
    if (scalar.rank() != 0) fail("the value must be 0-d, got {}", scalar);
    return shape.empty() ? scalar : broadcast_to(scalar, shape);
  }
};

struct FullLike {
  static constexpr auto signature = "full_like(x, value, dtype=none)";
  static constexpr auto summary = "One value everywhere, in x's shape and by default its dtype.";
  Value x;
  Operand value;
  std::optional<DType> dtype;

  Value expand(Module& module) const {
    return build(module, Full{x.shape(), value, dtype.value_or(x.dtype())});
  }
};

template <int Fill, Text Signature, Text Summary>
struct ConstantLike {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Value x;
  std::optional<DType> dtype;

  Value expand() const { return full_like(x, Fill, dtype); }
};

template <int Fill, Text Signature, Text Summary>
struct Constants {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  OneOrMany shape;
  DType dtype;

  Value expand(Module& module) const { return build(module, Full{shape.list, Fill, dtype}); }
};

struct Eye {
  static constexpr auto signature = "eye(n, m=none, dtype=f32)";
  static constexpr auto summary = "n rows of m, or of n, with ones on the diagonal.";
  Dim n;
  std::optional<Dim> m;
  DType dtype;

  Value expand(Module& module) const {
    const Shape shape{n, m.value_or(n)};
    return cast(eq(coordinate(module, shape, 0), coordinate(module, shape, 1)), dtype);
  }
};

struct Linspace {
  static constexpr auto signature = "linspace(start, end, steps, dtype=f32)";
  static constexpr auto summary = "So many evenly spaced values, with both ends among them.";
  Operand start, end;
  Dim steps;
  DType dtype;

  // Each half counts from its own end, which is then exact.
  Value expand(Module& module) const {
    const Value first = to_value(module, start, f64);
    const Value last = to_value(module, end, f64);
    if (first.rank() + last.rank() > 0) fail("the ends must be 0-d, got {} and {}", first, last);
    const Value at = iota(module, steps);
    const Value step = (last - first) / max(steps - 1, 1);
    return cast(where(at * 2 < steps, first + step * at, last - step * (steps - 1 - at)), dtype);
  }
};

struct Arange {
  static constexpr auto signature = "arange(start, end=none, step=1, dtype=none)";
  static constexpr auto summary = "start, start + step, ... up to end; arange(n) counts from 0.";
  Operand start;
  std::optional<Operand> end;
  Operand step;
  std::optional<DType> dtype;

  Value expand(Module& module) const {
    const Argument from = end ? pack(start) : pack(0);
    const Argument to = pack(end.value_or(start));
    const Argument by = pack(step);
    const bool real = from.is<double>() || to.is<double>() || by.is<double>();
    Value result = iota(module, real ? count_of_reals(from, to, by) : count(module, from, to, by));
    if (real) result = cast(result, f64);
    if (by != pack(1)) result = result * step;
    if (from != pack(0)) result = start + result;
    return cast(result, dtype.value_or(real ? f32 : i64));
  }

  static Dim count(Module& module, const Argument& from, const Argument& to, const Argument& by) {
    const auto first = unpacked<Dim>(from), last = unpacked<Dim>(to);
    const auto stride = unpacked<int64_t>(by);
    if (stride == 0) fail("the step must not be 0");
    const Dim span = stride > 0 ? last - first : first - last;
    module.require(at_least(span, 0), "steps of {} do not lead from {} to {}", stride, first, last);
    const Dim length = stride > 0 ? Dim(stride) : -Dim(stride);
    return (span + length - 1) / length;
  }

  static Dim count_of_reals(const Argument& from, const Argument& to, const Argument& by) {
    const auto first = unpacked<double>(from), last = unpacked<double>(to);
    const auto stride = unpacked<double>(by);
    const double steps = (last - first) / stride;
    if (!(steps >= 0 && steps < 0x1p62))
      fail("steps of {} do not lead from {} to {}", stride, first, last);
    return static_cast<int64_t>(std::ceil(steps));
  }
};

struct OneHot {
  static constexpr auto signature = "one_hot(x, num_classes)";
  static constexpr auto summary = "A new last axis, of i64, with 1 at each index and 0 elsewhere.";
  Value x;
  Dim num_classes;

  Value expand(Module& module) const {
    if (!is_integer(x.dtype())) fail("expected integers, got {}", x);
    module.require(at_least(num_classes, 1), "needs at least one class, got {}", num_classes);
    const Value classes = iota(module, num_classes);
    // Looking an index up among the classes makes one out of range an error.
    const Value checked = take_at(classes, {cast(unsqueeze(x, -1), i64)});
    return cast(eq(checked, classes), i64);
  }
};

template <bool Lower, Text Signature, Text Summary>
struct Triangle {
  static constexpr const char* signature = Signature.chars;
  static constexpr const char* summary = Summary.chars;
  Value x;
  Dim diagonal;

  Value expand(Module& module) const {
    if (x.rank() < 2) fail("expected 2 or more axes, got {}", x);
    const Shape matrix{x.size(-2), x.size(-1)};
    const Value offset = coordinate(module, matrix, 1) - coordinate(module, matrix, 0);
    return where(Lower ? offset <= diagonal : offset >= diagonal, x, false);
  }
};

}  // namespace

Value full(Graph& graph, const Shape& shape, Operand value, std::optional<DType> dtype) {
  return build(Module::of(graph), Full{shape, value, dtype});
}

Value full_like(Value x, Operand value, std::optional<DType> dtype) {
  return build(FullLike{x, value, dtype});
}

Value arange(Graph& graph, Operand start, std::optional<Operand> end, Operand step,
             std::optional<DType> dtype) {
  return build(Module::of(graph), Arange{start, std::move(end), step, dtype});
}

Value eye(Graph& graph, Dim n, std::optional<Dim> m, DType dtype) {
  return build(Module::of(graph), Eye{n, m, dtype});
}

Value linspace(Graph& graph, Operand start, Operand end, Dim steps, DType dtype) {
  return build(Module::of(graph), Linspace{start, end, steps, dtype});
}

Value one_hot(Value x, Dim num_classes) { return build(OneHot{x, num_classes}); }

// clang-format off
Value zeros(Graph& graph, const Shape& shape, DType dtype) { return build(Module::of(graph), Constants<0, "zeros(shape, dtype=f32)", "Zeros.">{{shape}, dtype}); }
Value ones(Graph& graph, const Shape& shape, DType dtype) { return build(Module::of(graph), Constants<1, "ones(shape, dtype=f32)", "Ones.">{{shape}, dtype}); }
Value zeros_like(Value x, std::optional<DType> dtype) { return build(ConstantLike<0, "zeros_like(x, dtype=none)", "Zeros in x's shape.">{x, dtype}); }
Value ones_like(Value x, std::optional<DType> dtype) { return build(ConstantLike<1, "ones_like(x, dtype=none)", "Ones in x's shape.">{x, dtype}); }
Value tril(Value x, Dim diagonal) { return build(Triangle<true, "tril(x, diagonal=0)", "Zeroes each matrix above a diagonal.">{x, diagonal}); }
Value triu(Value x, Dim diagonal) { return build(Triangle<false, "triu(x, diagonal=0)", "Zeroes each matrix below a diagonal.">{x, diagonal}); }
// clang-format on

}  // namespace frit
