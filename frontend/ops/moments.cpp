#include "frontend/ops/moments.h"

#include <limits>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

// The corrected two-pass method. A rounded sum misses the mean by a few ULP, which a norm would
// magnify where the spread is as small. The deviations are then exact, and their sum is the miss.
struct TwoPasses {
  static constexpr auto signature = "moments(x, axes)";
  static constexpr auto summary =
      "The mean and the sum of squared deviations from it, with axes merged to size 1.";
  Value x;
  std::vector<int> axes;

  std::vector<Value> expand() const {
    const std::vector<int> along = checked_axes(axes, floating(x));
    const auto total = [&](Value v) { return reduce(v, along, Combiner::sum); };
    const Dim count = count_along(x, along);
    const Value rough = total(widen(x)) / count;
    const Value deviation = widen(x) - rough;
    const Value squares = total(deviation * deviation);

    // The corrections are 0 but for rounding, and so have no gradient.
    const double largest =
        x.dtype() == f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
    const Value residue = total(deviation);
    const Value miss = residue / count;
    // Where the miss accounts for the squares but for their rounding, nothing is left of them.
    const Value share = residue * miss;
    const Value excess = where(squares <= share * (1 + 0x1p-16), squares, share);
    const auto if_finite = [&](Value v) { return stop_gradient(where(abs(v) <= largest, v, 0)); };
    return {rough + if_finite(miss), squares - if_finite(excess)};
  }
};

}  // namespace

Moments moments(Value x, const std::vector<int>& axes) {
  const auto both = build<std::vector<Value>>(TwoPasses{x, axes});
  return {both[0], both[1]};
}

}  // namespace frit
