#include "fusion/kernel/pair_halves.h"

#include <algorithm>

#include "fusion/kernel/builder.h"
#include "fusion/kernel/folding.h"

namespace frit {
namespace {

bool reads_across(const Kernel& kernel, Dim distance) {
  for (const Instruction& a : kernel.code) {
    for (const Instruction& b : kernel.code) {
      if (a.opcode == Opcode::load && b.opcode == Opcode::load && a.buffer == b.buffer &&
          a.predicate != none && a.size - b.size == distance) {
        return true;
      }
    }
  }
  return false;
}

// Appends all of `kernel`, with its last index moved by `shift`, and with the tests settled that
// the builder's axes settle.
void append_shifted(KernelBuilder& builder, const Kernel& kernel, Dim shift) {
  const Dim index = kernel.axes.back().index;
  const Scope scope = scope_of(builder.kernel().axes);
  const Facts facts;
  builder.append(kernel, [&](Instruction in, int /*at*/) {
    in.size = substitute(in.size, index, index + shift);
    std::optional<bool> known;
    if (in.opcode == Opcode::test) {
      if (facts.proves(at_least(in.size, 0), scope)) known = true;
      if (facts.proves(below(in.size, 0), scope)) known = false;
    } else if (in.is(ScalarOp::bit_not) && in.dtype == boolean &&
               builder[in.operands[0]].opcode == Opcode::constant) {
      known = to_double(builder[in.operands[0]].number) == 0;
    }
    return known ? builder.constant(int64_t{*known}, boolean) : builder.add(std::move(in));
  });
}

}  // namespace

Kernel pair_halves(const Kernel& kernel) {
  const Dim half = kernel.axes.back().extent / 2;
  if (kernel.reduced_axes() != 0 || kernel.has(Opcode::bind) || kernel.has(Opcode::total) ||
      2 * half != kernel.axes.back().extent || half == 0 || !reads_across(kernel, half)) {
    return kernel;
  }
  Kernel frame = kernel;
  frame.axes.back().extent = half;
  KernelBuilder builder(std::move(frame));
  for (const Dim shift : {Dim(0), half}) append_shifted(builder, kernel, shift);
  Kernel paired = builder.kernel();
  simplify(paired, {});
  return rebuild(paired);
}

}  // namespace frit
