#pragma once

// Compiled kernels are kept on disk, for later processes. FRIT_CACHE_DIR names the folder, and
// FRIT_CACHE_SIZE caps it; a size of 0 turns the cache off.

namespace frit {

#pragma GCC visibility push(default)

/// Deletes the cached kernels, and nothing else in their folder. Running programs are not affected.
void clear_cache();

#pragma GCC visibility pop

}  // namespace frit
