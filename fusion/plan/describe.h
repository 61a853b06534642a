#pragma once

// Groups, plans and kernels in words, for dumps.

#include <set>

#include "fusion/plan/plan.h"

namespace frit {

struct Summary {
  std::string title;
  std::vector<std::string> roots;
  std::set<int> reads, writes;  ///< Buffers.
};

/// One for each group.
std::vector<Summary> summarize(const Groups& groups, const Plan& plan);

/// Each group with its roots and buffers, and the reason for each refused merge.
std::string describe_groups(const Groups& groups, const Plan& plan);
/// The same for Graphviz.
std::string draw_groups(const Groups& groups, const Plan& plan);

std::string describe_plan(const Plan& plan);
/// Where each buffer's memory comes from.
std::string describe_buffers(const Plan& plan);
/// Each tile kernel, and why what borders on a product is not in one. It may be empty.
std::string describe_tiles(const Groups& groups, const Plan& plan);

/// Its form, which of its accesses are proved in bounds, and its rewrites.
std::string describe_kernel(const Plan::KernelInfo& info, const Facts& facts);

}  // namespace frit
