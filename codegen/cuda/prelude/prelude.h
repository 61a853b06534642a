#pragma once

// The device functions that kernels call. A source carries only those that it mentions.

#include <span>
#include <string>
#include <vector>

namespace frit::cuda {

/// Source text and the names that it defines. It may mention only the definitions before it.
struct Definition {
  std::vector<std::string> names;
  std::string text;
};

/// These need the type `Index`.
std::span<const Definition> arithmetic_definitions();
/// These need `LANE` too.
std::span<const Definition> memory_definitions();
/// These need `ACROSS`, `THREAD` and `WARP` too, and the shared array `scratch`.
std::span<const Definition> team_definitions();
/// These need `THREADS` too.
std::span<const Definition> tile_definitions();

/// `code`, after the definitions that it needs. `settings` define the names that the lists above
/// leave open, and `own` come last.
std::string with_prelude(const std::string& code, std::span<const Definition> settings,
                         std::span<const Definition> own);

}  // namespace frit::cuda
