// Resizes the axes after the first two, one after the other. Places are found with PyTorch's own
// floating arithmetic, since its rounding decides which neighbour is nearest.

#include <bit>
#include <cmath>

#include "frontend/ir/op.h"
#include "frontend/ops/windows.h"

namespace frit {
namespace {

// floor(size * factor). A size that is a symbol takes the factor as the nearest simple fraction.
Dim scaled(Dim size, double factor) {
  constexpr int64_t most = 1 << 16;
  if (!(factor > 0 && factor <= most))
    fail("scale_factor must be above 0 and at most {}, got {}", most, factor);
  if (size.constant()) return static_cast<int64_t>(static_cast<double>(*size.constant()) * factor);
  for (int64_t below = 1; below <= most; ++below) {
    const double above = std::round(factor * static_cast<double>(below));
    if (above / static_cast<double>(below) == factor)
      return size * static_cast<int64_t>(above) / below;
  }
  fail("scale_factor {} is no simple fraction, so it cannot scale the size {}; give size instead",
       factor, size);
}

Value selected(const Value& x, int axis, const Value& places) {
  std::vector<Value> at = coordinates(module_of(places), x.shape());
  at[axis] = places;
  return take_at(x, at);
}

struct Interpolate {
  static constexpr auto signature =
      "interpolate(x, size=none, scale_factor=none, mode=\"nearest\", align_corners=none)";
  static constexpr auto summary =
      "Resizes the axes after the first two: \"nearest\", \"nearest-exact\", \"linear\" or "
      "\"bilinear\".";
  Value x;
  Argument size, scale_factor;
  std::string mode;
  std::optional<bool> align_corners;

  bool is_nearest() const { return mode.starts_with("nearest"); }

  Value along(Module& module, const Value& v, int axis, Dim count,
              std::optional<double> factor) const {
    const Dim length = v.size(axis);
    if (is_nearest() && factor && *factor == std::floor(*factor) &&
        std::has_single_bit(static_cast<uint64_t>(*factor)))
      return repeat_interleave(v, static_cast<int64_t>(*factor), axis);
    const DType real = mode != "nearest" && x.dtype() == f64 ? f64 : f32;
    const auto number = [&](const Operand& n) { return to_value(module, n, real); };
    const Value to = number(coordinate(module, with_size(v.shape(), axis, count), axis));
    const Value ratio = factor ? number(1 / *factor) : number(length) / number(count);
    const auto clipped = [&](const Value& place) { return minimum(cast(place, i64), length - 1); };
    if (is_nearest())
      return selected(v, axis, clipped((mode == "nearest" ? to : to + 0.5) * ratio));
    const Value from = align_corners == true ? to * (number(length - 1) / number(max(count - 1, 1)))
                                             : maximum(ratio * (to + 0.5) - 0.5, 0);
    const Value low = clipped(from);
    const Value share = minimum(from - number(low), 1);
    return (1 - share) * selected(v, axis, low) + share * selected(v, axis, clipped(low + 1));
  }

  Value expand(Module& module) const {
    check_choice("mode", mode, {"nearest", "nearest-exact", "linear", "bilinear", "trilinear"});
    const int rank = x.rank() - 2;
    const int wanted = mode == "linear"      ? 1
                       : mode == "bilinear"  ? 2
                       : mode == "trilinear" ? 3
                                             : std::max(rank, 1);
    if (rank != wanted)
      fail("the mode \"{}\" takes an input with {} axes, got {}", mode, wanted + 2, x);
    if (is_nearest() && align_corners == true) fail("align_corners is for the linear modes");
    if (size.is<Argument::None>() == scale_factor.is<Argument::None>())
      fail("give either size or scale_factor");
    std::vector<double> factors;
    Shape counts;
    if (size.is<Argument::None>()) {
      factors = scale_factor.is<Argument::List>()
                    ? unpacked<std::vector<double>>(scale_factor)
                    : std::vector(rank, unpacked<double>(scale_factor));
      if (factors.size() != rank)
        fail("got {} scale factors for the {} axes of {}", factors.size(), rank, x);
      for (int i = 0; i < rank; ++i) counts.push_back(scaled(x.size(i + 2), factors[i]));
    }
    counts = for_each_axis(module, "the new size", factors.empty() ? size : pack(counts), rank, 1);
    Value y = is_nearest() ? x : cast(x, compute_dtype(floating(x).dtype));
    for (int i = rank; i-- > 0;) {
      module.require(at_least(x.size(i + 2), 1), "axis {} of {} is empty", i + 2, x);
      y = along(module, y, i + 2, counts[i],
                factors.empty() ? std::nullopt : std::optional(factors[i]));
    }
    return cast(y, x.dtype());
  }
};

}  // namespace

Value interpolate(Value x, const InterpolateOptions& options) {
  const std::vector<double>& factors = options.scale_factor;
  return build(Interpolate{x, options.size ? pack(*options.size) : Argument(),
                           factors.empty()       ? Argument()
                           : factors.size() == 1 ? pack(factors[0])
                                                 : pack(factors),
                           options.mode, options.align_corners});
}

}  // namespace frit
