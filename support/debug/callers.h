#pragma once

// Finds the line of a C++ program that called the library.

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace frit {

/// The innermost return addresses outside the library. The first may lie in one of its headers.
using Callers = std::array<uintptr_t, 3>;

Callers current_callers();

/// "file:line" for those whose code has debug information, by `addr2line` if that is installed.
std::map<Callers, std::string> places_of(const std::set<Callers>& all);

}  // namespace frit
