#pragma once

#include <llvm/ADT/SmallVector.h>

#include <vector>

#include "codegen/arguments.h"
#include "frontend/sizes/size_program.h"
#include "fusion/kernel/kernel.h"

namespace frit {

/// Sizes that the host computes at each launch, with no symbolic work and no allocation.
class SizeList {
 public:
  using Values = llvm::SmallVector<int64_t, 64>;

  SizeList() = default;
  SizeList(std::span<const Dim> symbols, std::span<const Dim> sizes);
  /// In terms of a kernel's `sizes`, with any strides that `lay_out` has appended to them.
  SizeList(const Kernel& kernel, std::span<const Dim> sizes);

  /// Overflow is an Error.
  Values evaluate(const Arguments& arguments) const;

 private:
  SizeProgram program_;
  size_t symbols_ = 0;
  std::vector<int> results_;
  std::vector<size_t> strides_;  ///< How many each buffer has among the symbols, if any has.
};

}  // namespace frit
