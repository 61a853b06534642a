#include "frontend/primitives/overlap.h"

#include "support/rounding.h"

namespace frit {

Dim Sweep::layers() const { return dilation == 1 ? divide_up(size, step) : size; }

Sweep::Cover Sweep::cover(const Value& places, const Value& layer) const {
  const Value distance = dilation == 1 ? places + before : places + before - layer * dilation;
  const Value whole = step == 1 ? distance : trunc_divide(distance, step);
  const Value rest = distance - whole * step;
  const Value window = dilation == 1 ? whole - layer : whole;
  const Value element = dilation == 1 ? rest + layer * step : layer;
  const Value fits = dilation == 1 ? element < size : eq(rest, 0);
  return {window, element, fits & (window >= 0) & (window < count)};
}

Value overlap_add(const Value& windows, int axis, Dim length, const Sweep& sweep) {
  Module& module = module_of(windows);
  const int last = windows.rank() - 1;
  const Shape domain = with_size(with_size(windows.shape(), axis, length), last, sweep.layers());
  const auto layer = [&](const Value& which) {
    std::vector<Value> at = coordinates(module, domain);
    const auto [window, element, exists] = sweep.cover(at[axis], which);
    at[axis] = window;
    at[last] = element;
    return take_at(widen(windows), at, exists);
  };
  // A few layers are added where they are read, with no reduction.
  constexpr int64_t few = 4;
  const int64_t known = sweep.layers().constant().value_or(0);
  const bool unrolls = known > 0 && known <= few;
  Value total =
      layer(unrolls ? constant(module, int64_t{0}, i64) : coordinate(module, domain, last));
  for (int64_t i = 1; unrolls && i < known; ++i) total = total + layer(constant(module, i, i64));
  return reshape(unrolls ? total : reduce(total, {last}, Combiner::sum),
                 {domain.begin(), domain.end() - 1});
}

}  // namespace frit
