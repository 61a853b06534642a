#include "fusion/rewrite/driver.h"

#include <fmt/ranges.h>

namespace frit {

std::string RewriteReport::verdict() const {
  const char* how = end == End::converged     ? "converged"
                    : end == End::sweep_limit ? "stopped at the limit on sweeps"
                                              : "stopped at the limit on rewrites";
  std::string text = fmt::format("{}: {} rewrites in {} sweeps\n", how, rewrites, sweeps);
  if (!restless.empty()) text += fmt::format("still firing: {}\n", fmt::join(restless, ", "));
  return text;
}

std::string RewriteReport::str() const {
  std::string text = verdict();
  for (const Count& count : counts) {
    if (count.fired > 0) text += fmt::format("{:>8}  {}\n", count.fired, count.rule);
  }
  return text;
}

}  // namespace frit
