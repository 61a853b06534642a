#include <limits>

#include "frontend/ir/op.h"
#include "frontend/ops/unlisted.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

// `reduce` and not `max`, since an empty axis is no error here.
Value along(int axis, Combiner combiner, Value x) {
  return reduce(x, reduced_axes(axis, x.type()), combiner);
}

Type softmax_type(const Value& x, int axis) {
  reduced_axes(axis, x.type());
  return floating(x);
}

struct Softmax {
  static constexpr auto signature = "softmax(x, axis=-1)";
  static constexpr auto summary = "exp(x), scaled to sum to 1 along an axis.";
  Value x;
  int axis;

  Type type() const { return softmax_type(x, axis); }

  Value decompose() const {
    const Value e = exp(widen(x) - along(axis, Combiner::max, widen(x)));
    return e * (1 / along(axis, Combiner::sum, e));
  }

  Gradients gradient(Value dy, Value y) const {
    return {{x, widen(y) * (widen(dy) - along(axis, Combiner::sum, widen(dy) * widen(y)))}};
  }
};

struct SafeSoftmax {
  static constexpr auto signature = "safe_softmax(x, axis=-1)";
  static constexpr auto summary = "softmax, but zeros where all are minus infinity.";
  Value x;
  int axis;

  Type type() const { return softmax_type(x, axis); }

  Value decompose() const {
    const Value top = along(axis, Combiner::max, widen(x));
    return where(eq(top, -std::numeric_limits<double>::infinity()), 0,
                 Softmax{x, axis}.decompose());
  }

  Gradients gradient(Value dy, Value y) const { return Softmax{x, axis}.gradient(dy, y); }
};

struct LogSoftmax {
  static constexpr auto signature = "log_softmax(x, axis=-1)";
  static constexpr auto summary = "The logarithm of softmax, computed without overflow.";
  Value x;
  int axis;

  Type type() const { return softmax_type(x, axis); }

  Value decompose() const {
    const Value shifted = widen(x) - along(axis, Combiner::max, widen(x));
    return shifted - log(along(axis, Combiner::sum, exp(shifted)));
  }

  Gradients gradient(Value dy, Value y) const {
    return {{x, widen(dy) - exp(widen(y)) * along(axis, Combiner::sum, widen(dy))}};
  }
};

}  // namespace

Value softmax(Value x, int axis) { return build(Softmax{x, axis}); }
Value safe_softmax(Value x, int axis) { return build(SafeSoftmax{x, axis}); }
Value log_softmax(Value x, int axis) { return build(LogSoftmax{x, axis}); }

}  // namespace frit
