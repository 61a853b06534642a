#pragma once

// The sizes that the host computes for a launch, and the bounds that say if 32 bits hold an index.

#include <vector>

#include "frontend/sizes/size_program.h"
#include "fusion/kernel/kernel.h"
#include "fusion/kernel/monomials.h"

namespace frit::cuda {

/// Invariant sizes, ready to be computed at a launch.
class SizeList {
 public:
  SizeList(std::span<const Dim> symbols, std::span<const Dim> sizes);

  using Values = std::vector<int64_t>;
  /// Takes a value for each symbol. Symbols beyond those given are 0.
  Values evaluate(std::span<const int64_t> given) const;

 private:
  SizeProgram program_;
  std::vector<int> results_;
};

/// A size that a `bind` stays below wherever it matters, if checks of its operand give one.
std::optional<Dim> limit_of(const Kernel& kernel, const Instruction& bind);

/// Invariant sizes whose largest bounds the magnitude of every step in computing `sizes`, with each
/// axis up to `slack` outside its range.
std::vector<Dim> bounds_of(const Kernel& kernel, std::span<const Dim> sizes, int slack);

}  // namespace frit::cuda
