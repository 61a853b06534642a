#pragma once

// Compiled kernels are kept on disk, for later processes. FRIT_CACHE_DIR names the folder, and
// FRIT_CACHE_SIZE caps it; a size of 0 turns the cache off.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace frit {

#pragma GCC visibility push(default)

/// Deletes the cache's entries, and nothing else in their folder. Running programs are not
/// affected.
void clear_cache();

/// A framework may keep results of its own there, each under all that it depends on besides this
/// build of frit. One that was damaged, or that another user could have written, is missing.
std::optional<std::string> read_cache(const std::vector<std::string>& recipe);
void write_cache(const std::vector<std::string>& recipe, std::string_view contents);

#pragma GCC visibility pop

}  // namespace frit
