#pragma once

#include <fmt/core.h>

#include <utility>

#include "frit/error.h"

namespace frit::cli {

/// For a user's mistake, or a failure of the machine.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace frit::cli
