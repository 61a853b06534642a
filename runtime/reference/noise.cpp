#include "runtime/reference/noise.h"

#include <bit>
#include <cmath>

#include "runtime/reference/error_bounds.h"

namespace frit::reference {
namespace {

// In [-1, 1), by SplitMix64's finalizer.
double uniform(uint64_t seed, double value) {
  uint64_t bits = std::bit_cast<uint64_t>(value) + seed * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return static_cast<double>(static_cast<int64_t>(bits ^ (bits >> 31))) * 0x1p-63;
}

bool does_arithmetic(const Node& node) {
  using enum ScalarOp;
  if (const auto* map = as<Map>(node)) {
    const ScalarOp op = map->op;
    return op == add || op == sub || op == mul || op == div || op == sqrt || is_approximate(op);
  }
  const std::optional<Combiner> combiner = traits_of(node).combiner;
  return combiner == Combiner::sum || combiner == Combiner::prod;
}

// An f64 has no more bits to show that it was rounded, but a short one most likely was not.
bool is_exact(double value, DType dtype) {
  if (dtype == f32) return static_cast<float>(value) == value;
  if (dtype != f64) return to_double(convert(value, dtype)) == value;
  return is_exact(value, f32) || (value == std::trunc(value) && std::abs(value) < 0x1p53);
}

void refuse_a_race(const Node& node, const Operands& operands, const SizeValues& sizes,
                   const Array& result) {
  const auto* op = as<Put>(node);
  if (op == nullptr || op->combiner || op->unique) return;
  if (reduce(own_error(node, operands, result, sizes), {}, Combiner::max).real(0) > 0)
    fail("any of the values that meet may win");
}

}  // namespace

void add_noise(const Node& node, const Operands& operands, const SizeValues& sizes, uint64_t seed,
               Array& result) {
  refuse_a_race(node, operands, sizes, result);
  if (!is_floating(result.dtype()) || !does_arithmetic(node)) return;
  const Array most = own_error(node, operands, result, sizes);
  // A polynomial's errors, or a sum's, need not average out over a loop, so a part is shared.
  const double bias = uniform(seed, 0) / 8;
  for (int64_t at = 0; at < result.count(); ++at) {
    const double value = result.real(at);
    const double reach = most.real(at);
    if (!std::isfinite(reach)) fail("its error has no bound");
    if (reach > 0)
      result.set(at, value + std::copysign(reach, value) * (uniform(~seed, value) / 2 + bias));
  }
  add_rounding_noise(seed, result);
}

void add_rounding_noise(uint64_t seed, Array& result) {
  if (!is_floating(result.dtype())) return;
  const double reach = 2 * unit_roundoff(result.dtype());
  for (int64_t at = 0; at < result.count(); ++at) {
    const double value = result.real(at);
    if (std::isfinite(value) && !is_exact(value, result.dtype()))
      result.set(at, value + value * reach * uniform(seed, value));
  }
}

}  // namespace frit::reference
