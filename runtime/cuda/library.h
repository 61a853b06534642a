#pragma once

// Shared libraries that are loaded at run time, and stay loaded.

#include <array>
#include <span>
#include <string>
#include <vector>

#include "frit/embedding.h"

namespace frit::cuda {

class Library {
 public:
  /// Opens the first of `names` that loads.
  explicit Library(const std::vector<std::string>& names);

  bool loaded() const { return handle_ != nullptr; }
  /// Why the first name did not load.
  const std::string& problem() const { return problem_; }
  /// A missing symbol is an Error.
  void* symbol(const char* name) const;

 private:
  void* handle_ = nullptr;
  std::string name_;
  std::string problem_;
};

/// The major versions of the CUDA toolkit that frit works with, best first.
inline constexpr std::array known_toolkit_versions = {13, 12};

/// The names to try for a library of the CUDA toolkit, such as "nvrtc": for each version, wherever
/// the system looks, and then the toolkit that frit was built with.
std::vector<std::string> toolkit_names(const std::string& library, std::span<const int> versions);

}  // namespace frit::cuda

#define FRIT_QUOTED(name) #name
/// Declares a member for a function of `library`. NVIDIA's headers define many names as macros for
/// a versioned one, and that is the one looked up, so it always has the signature declared.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define FRIT_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.symbol(FRIT_QUOTED(name)))
// NOLINTEND(bugprone-macro-parentheses)
