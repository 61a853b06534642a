#include "fusion/kernel/empty_rows.h"

#include <algorithm>

#include "fusion/kernel/bounds.h"
#include "fusion/kernel/builder.h"

namespace frit {
namespace {

// What a row's own stores read, other than through a reduction.
std::vector<bool> needed_by_rows(const Kernel& kernel) {
  std::vector<bool> needed(kernel.code.size());
  for (size_t at = kernel.code.size(); at-- > 0;) {
    const Instruction& in = kernel.code[at];
    if (!in.per_row && (!needed[at] || in.is_reduction())) continue;
    for (const int input : in.inputs) needed[input] = true;
  }
  return needed;
}

}  // namespace

Kernel guard_empty_rows(const Kernel& kernel, const Facts& facts) {
  const Dim last = kernel.extent(kernel.reduced_axes()) - 1;
  if (plainly_nonnegative(last)) return kernel;
  const std::vector<bool> needed = needed_by_rows(kernel);
  KernelBuilder builder(kernel);
  builder.append(kernel, [&](Instruction in, int at) {
    // Anything follows from the range of an axis of size 0, so a layout may yet drop any index.
    const bool is_early = !needed[at] && (last == -1 || !kernel.varies_in_row(in));
    const bool checks = in.opcode == Opcode::check_index || in.opcode == Opcode::check_divisor;
    const auto may_stray = [&] { return last == -1 || !bounds_gap(kernel, at, facts).empty(); };
    if (is_early && (checks || (in.opcode == Opcode::load && may_stray())))
      in.predicate = builder.both(in.predicate, builder.test(last));
    return builder.add(std::move(in));
  });
  return std::move(builder.kernel());
}

}  // namespace frit
