#pragma once

#include <stdexcept>

namespace frit {

#pragma GCC visibility push(default)

/// A mistake in a program or in its inputs, or a failure of the machine. The message names the
/// cause. The object that threw stays usable.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bug in frit itself. Please report it.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

#pragma GCC visibility pop

}  // namespace frit
