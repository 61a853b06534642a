#pragma once

// The two ways to fail: `fail` for a user's mistake, `ensure` for an invariant of our own.

#include <fmt/core.h>

#include <source_location>
#include <string_view>
#include <utility>

#include "frit/error.h"

namespace frit {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] inline void broken(std::string_view invariant,
                                std::source_location where = std::source_location::current()) {
  const std::string_view file = where.file_name();
  throw InternalError(fmt::format("internal error at {}:{}: {}", file.substr(file.rfind('/') + 1),
                                  where.line(), invariant));
}

inline void ensure(bool holds, std::string_view invariant,
                   std::source_location where = std::source_location::current()) {
  if (!holds) broken(invariant, where);
}

}  // namespace frit
