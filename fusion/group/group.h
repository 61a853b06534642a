#pragma once

// Merges roots into kernels: greedily by bytes saved, while the union fits the kernel form and the
// kernels stay acyclic.

#include <optional>

#include "fusion/group/lower.h"

namespace frit {

struct Group {
  std::vector<int> members;  ///< Roots, sorted.
  /// Absent for what is not a kernel.
  std::optional<GroupKernel> lowered;
};

struct Groups {
  struct Refused {
    int first, second;  ///< Groups.
    std::string reason;
  };

  Roots roots;
  /// In an order in which they can run.
  std::vector<Group> list;
  /// Each pair of groups that share a buffer and were not merged.
  std::vector<Refused> refused;
};

Groups group(const Graph& graph, const CompileOptions& options,
             const std::vector<Update>& updates = {});

}  // namespace frit
