#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "frit/embedding.h"

namespace frit::python {

/// While one lives, other threads may run Python. A long call takes the GIL back ten times a second
/// to run the signal handlers. It ends with what one raises, and otherwise goes on where it was.
class ReleasedGil final : Watcher {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ~ReleasedGil() { take_back(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

 private:
  void look() override;
  void take_back();

  PyThreadState* thread_;
  /// In milliseconds; 0 until the first look.
  int64_t next_look_ = 0;
};

}  // namespace frit::python
