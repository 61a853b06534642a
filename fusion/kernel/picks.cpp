#include "fusion/kernel/picks.h"

#include <algorithm>

#include "fusion/kernel/reductions.h"

namespace frit {
namespace {

// The value of the row-level load `picked`, if it is the element at `position` of `row`.
int select_from(KernelBuilder& builder, const Instruction& picked, const Instruction& row,
                Dim index, Dim position) {
  const DType working = compute_dtype(row.dtype);
  const int there = builder.map(ScalarOp::eq, {builder.index(index), builder.index(position)});
  const int element = builder.cast(builder.add(row), working);
  const int selected =
      builder.map(ScalarOp::select, {there, element, builder.constant(lowest(working), working)});
  const int merged = add_reduction(builder, reduction_named("max"), {selected}, working);
  const int value = builder.cast(merged, row.dtype);
  return builder.map(ScalarOp::select,
                     {picked.predicate, value, builder.constant(int64_t{0}, row.dtype)});
}

bool is_checked_against(const Kernel& kernel, const Instruction& bind, Dim size) {
  return std::ranges::all_of(kernel.code, [&](const Instruction& in) {
    return in.opcode != Opcode::check_index || in.operands != bind.operands || in.size == size;
  });
}

}  // namespace

Kernel pick_from_rows(const Kernel& kernel, int only_buffer) {
  const Axis& axis = kernel.axes.back();
  if (kernel.reduced_axes() != AxisSet{1} << (kernel.axes.size() - 1) ||
      std::ranges::none_of(kernel.code, &Instruction::is_reduction)) {
    return kernel;
  }
  Kernel rewritten = rebuild(kernel, [&](Scalar value) -> Scalar {
    KernelBuilder& builder = *value.builder;
    const Instruction picked = builder[value.at];
    if (picked.opcode != Opcode::load || kernel.varies_in_row(picked)) return value;
    if (only_buffer != none && picked.buffer != only_buffer) return value;
    for (const int input : picked.inputs) {
      const Instruction bind = builder[input];
      if (bind.opcode != Opcode::bind || !is_checked_against(builder.kernel(), bind, axis.extent))
        continue;
      const auto row = std::ranges::find_if(kernel.code, [&](const Instruction& in) {
        return in.opcode == Opcode::load && in.buffer == picked.buffer && in.inputs.empty() &&
               substitute(in.size, axis.index, bind.size) == picked.size;
      });
      if (row != kernel.code.end() && picked.predicate != none)
        return {&builder, select_from(builder, picked, *row, axis.index, bind.size)};
    }
    return value;
  });
  rewritten = rebuild(rewritten);
  // The element is now known only after the first pass, which may delay what reads it.
  return schedule(rewritten).passes.size() == schedule(kernel).passes.size() ? rewritten : kernel;
}

}  // namespace frit
