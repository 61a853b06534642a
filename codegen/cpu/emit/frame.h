#pragma once

// What all the code of one function shares: its arguments and its scratch memory.

#include <unordered_map>

#include "codegen/cpu/loops.h"
#include "codegen/cpu/vector/arithmetic.h"

namespace frit::cpu {

/// Scratch begins with the value and the size of a failed check, as two i64s.
constexpr int64_t fault_bytes = 64;

class Frame {
 public:
  Frame(Builder& builder, const Loops& loops);

  Builder& b;
  const Loops& loops;
  const Kernel& kernel;
  const int lanes;

  Reg control(Control which);
  Pointer workspace(DType dtype);
  Pointer buffer(int parameter);
  /// Makes `buffer` give another address from here on.
  void redirect(int parameter, Pointer base);
  /// A size that mentions no index. The host computes it.
  Reg size(Dim size);
  Reg extent(int axis) { return size(kernel.axes[axis].extent); }
  /// Scratch for this many elements.
  Pointer reserve(DType dtype, int64_t count);

  /// Whether an instruction's value is plain, as half.h defines that.
  bool is_plain(int at) const { return plain_[at]; }

  const std::vector<Dim>& sizes() const { return sizes_; }
  int64_t reserved_bytes() const { return reserved_; }

 private:
  std::vector<bool> plain_;
  std::vector<Dim> sizes_;
  std::unordered_map<int, Reg> integers_;
  std::unordered_map<int, Pointer> buffers_;
  int64_t reserved_ = fault_bytes;
};

}  // namespace frit::cpu
