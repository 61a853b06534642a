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

/// Types and macros that need nothing.
std::span<const Definition> basic_definitions();
/// These need the type `Index`.
std::span<const Definition> arithmetic_definitions();
/// These need `LANE` too.
std::span<const Definition> memory_definitions();
/// These need `ACROSS`, `THREAD` and `WARP` too, and the shared array `scratch`.
std::span<const Definition> team_definitions();

/// `code`, after those of `definitions` that it needs.
std::string with_definitions(std::span<const Definition> definitions, std::string code);

}  // namespace frit::cuda
