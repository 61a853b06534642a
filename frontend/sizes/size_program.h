#pragma once

// Sizes compiled to straight-line integer code, so that a call does no symbolic work.

#include <span>
#include <unordered_map>
#include <vector>

#include "frontend/sizes/polynomial.h"

namespace frit {

class SizeProgram {
 public:
  SizeProgram() = default;
  /// Register i holds `given[i]`, and the caller sets it.
  explicit SizeProgram(std::span<const Dim> given);

  /// The register that holds `size`, adding the instructions for it at the end.
  int add(Dim size);
  int registers() const { return registers_; }
  /// How many instructions there are so far.
  int end() const { return static_cast<int>(code_.size()); }

  /// Runs instructions [from, to). Overflow is an Error.
  void run(int64_t* registers, int from, int to) const;
  void run(int64_t* registers) const { run(registers, 0, end()); }

 private:
  struct Step {
    enum class Kind : uint8_t { constant, multiply, multiply_add, atom };
    Kind kind;
    Atom::Kind atom;
    int a, b;
    int64_t number;
  };
  int append(Step step);
  int compile(Dim size);

  std::vector<Step> code_;
  std::unordered_map<Dim, int> known_;
  int registers_ = 0;
};

}  // namespace frit
