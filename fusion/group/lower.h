#pragma once

// Builds the kernel for a group of roots, or says why they cannot be one.

#include <span>
#include <variant>

#include "fusion/group/inliner.h"

namespace frit {

struct GroupKernel {
  /// A column sum, which the kernel leaves in parts.
  struct Total {
    int root;
    int parameter;
    Position position;  ///< In the root's value, for each point of the kernel's reduced axes.
  };

  Kernel kernel;
  /// The buffer behind each parameter; `none` for the parts of a total.
  std::vector<int> buffers;
  std::vector<Total> totals;
};

/// `members` are sorted. One root alone is never refused. Matmuls and sizes have no kernel.
std::variant<GroupKernel, Refusal> lower(const Roots& roots, std::span<const int> members);

/// The kernel that merges the parts of `total` into its root's buffer. Parameter 0 is the parts.
GroupKernel lower_merge(const Roots& roots, const Kernel& producer,
                        const GroupKernel::Total& total);

}  // namespace frit
