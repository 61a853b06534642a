#include "runtime/reference/looseness.h"

#include <algorithm>
#include <cmath>

namespace frit::reference {
namespace {

double typical_magnitude(const Estimate& wanted) {
  std::vector<double> known;
  bool all_zero = true;
  for (int64_t at = 0; at < wanted.value.count(); ++at) {
    const double size = std::abs(wanted.value.real(at));
    all_zero = all_zero && to_double(convert(wanted.value[at], wanted.value.dtype())) == 0;
    if (std::isnormal(size) && allowance(wanted, at) <= loosest_judged * size)
      known.push_back(size);
  }
  if (all_zero) return 1;
  if (known.empty()) return 0;
  const auto middle = known.begin() + std::ssize(known) / 2;
  std::ranges::nth_element(known, middle);
  return *middle;
}

}  // namespace

double allowance(const Estimate& wanted, int64_t at) {
  return (is_floating(wanted.value.dtype()) ? 2 : 1) * wanted.error.real(at);
}

std::vector<double> looseness(const Estimate& wanted) {
  const double typical = typical_magnitude(wanted);
  std::vector<double> ratios(wanted.value.count());
  for (int64_t at = 0; at < wanted.value.count(); ++at) {
    const double allowed = allowance(wanted, at);
    const double value = wanted.value.real(at);
    if (std::isinf(allowed)) {
      ratios[at] = allowed;
    } else if (allowed > 0 && std::isfinite(value)) {
      ratios[at] = allowed / std::max(std::abs(value), typical);
    }
  }
  return ratios;
}

}  // namespace frit::reference
