#pragma once

#include <string>
#include <vector>

namespace frit::bench {

std::vector<std::string> tile_cases();

/// Prints the table of attention on tensor cores, for the cases in `names` or else all, and gives
/// whether each meets its targets.
bool report_tiles(const std::vector<std::string>& names);

}  // namespace frit::bench
