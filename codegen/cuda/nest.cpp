#include "codegen/cuda/nest.h"

#include <algorithm>
#include <map>

#include "fusion/kernel/builder.h"
#include "fusion/kernel/cost.h"

namespace frit::cuda {
namespace {

Kernel with_reduced_axis(const Kernel& kernel) {
  if (kernel.reduced_axes() != 0) return kernel;
  std::vector<Axis> axes = kernel.axes;
  if (kernel.has(Opcode::total)) axes.push_back({index_symbol("r0"), 1});
  axes.back().reduced = true;
  return with_axes(kernel, std::move(axes), [](Instruction& in) { in.per_row = false; });
}

}  // namespace

Nest::Nest(const Kernel& laid_out, Memory memory)
    : kernel(with_reduced_axis(laid_out)), memory(memory), order(schedule(kernel)) {
  // Each column has its own accumulators, so its vectors cannot shift from one step to the next.
  if (memory == Memory::aligned || (memory == Memory::ragged && !has_columns())) choose_width();
  if (has_partial_vectors() && !has_totals()) choose_lead();
}

Nest::Nest(const Kernel& rewritten, const Nest& like)
    : kernel(with_reduced_axis(rewritten)),
      memory(like.memory),
      order(schedule(kernel)),
      width(like.width),
      vector_bytes(like.vector_bytes) {
  if (like.lead != none) choose_lead();
}

bool Nest::cooperates() const {
  return std::ranges::any_of(kernel.code, &Instruction::accumulates_in_row);
}

int Nest::most_across() const { return has_columns() ? std::min(32, 128 / vector_bytes) : 1; }

bool Nest::is_contiguous(const Instruction& in) const {
  if (!in.is_access() || in.collides || (in.opcode == Opcode::store && in.combiner)) return false;
  // A vector may take in elements that are not wanted, which another thread must not be writing.
  if (in.opcode == Opcode::load && kernel.buffers[in.buffer].written) return false;
  return slope_in(in.size, last().index) == Dim(1) && !kernel.is_gathered(in, last_axis());
}

Dim Nest::count(size_t axis) const {
  const Dim extent = kernel.axes[axis].extent;
  if (axis + 1 < kernel.axes.size()) return extent;
  const int overhang = (width - 1) * (lead != none ? 2 : 1);
  return (extent + overhang) / width;
}

Dim Nest::count_among(AxisSet axes) const {
  Dim result = 1;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    if ((axes >> axis & 1) != 0) result = result * count(axis);
  }
  return result;
}

// Vectors spread the other accesses of a warp apart, so they must carry most of the traffic.
void Nest::choose_width() {
  std::map<int, double, std::greater<>> by_element_size;
  double contiguous = 0;
  double scattered = 0;
  for (const Instruction& in : kernel.code) {
    if (!in.is_access() || (in.axes & last_axis()) == 0) continue;
    const double bytes = footprint(kernel, in);
    if (is_contiguous(in)) by_element_size[static_cast<int>(size_of(in.dtype))] += bytes;
    (is_contiguous(in) ? contiguous : scattered) += bytes;
  }
  if (contiguous <= 2 * scattered) return;
  const int element = std::ranges::max_element(by_element_size, {}, [](const auto& entry) {
                        return entry.second;
                      })->first;
  width = std::min(8, 16 / element);
  if (const auto length = last().extent.constant()) {
    while (*length % width != 0 && *length < int64_t{8} * width) width /= 2;
  }
  vector_bytes = width * element;
}

// A skewed store costs more than a skewed load.
void Nest::choose_lead() {
  double most = 0;
  for (size_t at = 0; at < kernel.code.size(); ++at) {
    const Instruction& in = kernel.code[at];
    if (!is_contiguous(in) || kernel.is_gathered(in)) continue;
    const double weight = footprint(kernel, in) * (in.is_sink() ? 2 : 1);
    if (weight <= most) continue;
    most = weight;
    lead = static_cast<int>(at);
  }
}

}  // namespace frit::cuda
