#include "fusion/kernel/keeping.h"

#include <algorithm>

namespace frit {

std::vector<Walk> plan_walks(const Kernel& kernel, const std::vector<std::vector<int>>& goals,
                             const KeepingCosts& costs) {
  std::vector<int> afresh;  // Up to the cost of keeping.
  for (const Instruction& in : kernel.code) {
    int cost = kernel.varies_in_row(in) ? costs.compute(in) : 0;
    for (const int input : in.inputs) cost += afresh[input];
    afresh.push_back(kernel.varies_in_row(in) ? std::min(cost, costs.keep) : 0);
  }

  std::vector<Walk> walks;
  const auto is_kept = [&](int at) {
    if (std::ranges::count(costs.given, at) > 0) return true;
    const auto keeper = std::ranges::find_if(
        walks, [&](const Walk& walk) { return std::ranges::binary_search(walk.body, at); });
    if (afresh[at] < costs.keep || keeper == walks.end()) return false;
    if (std::ranges::count(keeper->keeps, at) == 0) keeper->keeps.push_back(at);
    return true;
  };
  walks.reserve(goals.size());
  for (const std::vector<int>& some : goals) walks.push_back({kernel.needed_for(some, is_kept)});
  return walks;
}

}  // namespace frit
