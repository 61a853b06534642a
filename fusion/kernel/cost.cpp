#include "fusion/kernel/cost.h"

#include <algorithm>

namespace frit {

double footprint(const Kernel& kernel, const Instruction& access) {
  const Parameter& buffer = kernel.buffers[access.buffer];
  const AxisSet axes = access.opcode == Opcode::total ? kernel.reduced_axes() : access.axes;
  return std::min(nominal_bytes({access.dtype, {kernel.extent(axes)}}),
                  nominal_bytes({buffer.dtype, buffer.shape}));
}

double traffic(const Kernel& kernel) {
  double bytes = 0;
  for (const Instruction& in : kernel.code) {
    if (in.is_access()) bytes += footprint(kernel, in);
  }
  return bytes;
}

int orders_walked(const Kernel& kernel) {
  return static_cast<int>(std::ranges::count_if(kernel.axes, [&](const Axis& axis) {
    return std::ranges::any_of(kernel.code, [&](const Instruction& in) {
      return in.is_access() && in.axes == kernel.all_axes() &&
             slope_in(in.size, axis.index) == Dim(1);
    });
  }));
}

}  // namespace frit
