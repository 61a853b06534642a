#pragma once

// Machine code that is kept on disk, for later processes.

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace frit::cache {

/// What `compile` gives, which must depend only on the `recipe` and on this build of frit, LLVM
/// included. If the cache lacks it, `compile` is called, and 1 is added to `compiles`. The
/// environment is read each time, and a setting that makes no sense is an Error.
std::string find_or_compile(const std::function<std::vector<std::string>()>& recipe,
                            const std::function<std::string()>& compile,
                            std::atomic<int64_t>& compiles);

}  // namespace frit::cache
