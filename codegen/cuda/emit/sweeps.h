#pragma once

// What a thread does with its few steps of a pass, and which values wait in registers meanwhile.

#include "codegen/cuda/nest.h"

namespace frit::cuda {

/// A thread runs `loads` for all its steps before `rest` for any, to keep many loads in flight.
struct Sweep {
  std::vector<int> loads;
  std::vector<int> rest;
};

/// A sweep that computes `wanted` from memory.
Sweep sweep_for(const Nest& nest, const std::vector<int>& wanted);

/// The passes over a row that stays in registers.
struct Residency {
  std::vector<Sweep> sweeps;
  /// The values that outlive the loop over steps in which they are computed.
  std::vector<int> held;
  /// The most registers that those and the column accumulators take at once, for each step.
  int registers = 0;
};

Residency residency_of(const Nest& nest);

/// Whether it is the exponential of an element less the row's largest, which only that row's sum
/// reads. The sum is then at least 1, so a tiny term need not be exact.
bool is_summed_exp(const Kernel& kernel, int at);

/// Whether a scan reads the result of another, which keeps its row within one block.
bool has_nested_scans(const Kernel& kernel);

}  // namespace frit::cuda
