#pragma once

// Kernels are never edited: a pass builds a new one, instruction by instruction.

#include <functional>
#include <unordered_map>

#include "frontend/sizes/facts.h"
#include "fusion/kernel/kernel.h"

namespace frit {

/// Appends instructions, sharing equal ones and filling in what is derived.
class KernelBuilder {
 public:
  /// Takes everything from `frame` but its code.
  explicit KernelBuilder(Kernel frame);

  int add(Instruction in);
  int constant(Number number, DType dtype);
  int index(Dim size);
  int test(Dim size);
  int map(ScalarOp op, std::vector<int> operands);
  int cast(int value, DType dtype);
  /// The conjunction of two predicates, either of which may be `none`.
  int both(int a, int b);

  /// Appends what `add_one` makes of each instruction of `source`. It gets a copy that reads this
  /// builder's instructions, with the position that it had, and gives what stands for it.
  void append(const Kernel& source, const std::function<int(Instruction, int at)>& add_one);

  /// The reference lasts until the next instruction is added.
  const Instruction& operator[](int at) const { return kernel_.code[at]; }
  Kernel& kernel() { return kernel_; }

 private:
  Kernel kernel_;
  std::unordered_multimap<size_t, int> positions_;
  std::unordered_map<const Atom*, int> binds_;
};

/// An instruction of a kernel under construction.
struct Scalar {
  KernelBuilder* builder;
  int at;

  const Instruction* operator->() const { return &(*builder)[at]; }
  Scalar operand(int i) const { return {builder, (*this)->operands[i]}; }
};

/// Copies the instructions that a sink depends on. `visit` gives what should stand for each copy.
Kernel rebuild(const Kernel& kernel, const std::function<Scalar(Scalar)>& visit = {});

/// Copies a kernel onto other axes, with `change` applied to the sizes of each instruction.
Kernel with_axes(const Kernel& kernel, std::vector<Axis> axes,
                 const std::function<void(Instruction&)>& change = {});

/// Applies `change` to each size of `in` that can mention an axis.
void map_sizes(Instruction& in, const std::function<Dim(Dim)>& change);

/// The ranges of a kernel's axes.
Scope scope_of(const std::vector<Axis>& axes);

}  // namespace frit
