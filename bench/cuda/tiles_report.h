#pragma once

#include <string>
#include <vector>

namespace frit::bench {

std::vector<std::string> tile_cases();

/// Prints the table of attention on tensor cores, for the cases in `names` or else all, and gives
/// whether each meets its targets. A quick one has only heads of 128, at a short length.
bool report_tiles(const std::vector<std::string>& names, bool is_quick);

}  // namespace frit::bench
