#include "python/bindings/gil.h"

#include <cxxabi.h>
#include <unistd.h>

#include <ctime>

namespace frit::python {
namespace {

namespace nb = nanobind;

// Taking the GIL from a busy thread means a wait of 5 ms.
constexpr int64_t between_looks = 100;

// This clock is read in a few nanoseconds.
int64_t milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

bool on_main_thread() {
  const nb::object main = nb::module_::import_("threading").attr("main_thread")();
  return nb::cast<unsigned long>(main.attr("ident")) == PyThread_get_thread_ident();
}

}  // namespace

void ReleasedGil::look() {
  const int64_t now = milliseconds();
  if (next_look_ == 0) next_look_ = now + between_looks;
  if (now < next_look_) return;
  take_back();
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    // No other thread runs handlers.
    next_look_ = on_main_thread() ? milliseconds() + between_looks : INT64_MAX;
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  } catch (...) {
    PyEval_SaveThread();
    throw;
  }
  PyEval_SaveThread();
}

void ReleasedGil::take_back() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (const abi::__forced_unwind&) {
    // Python is exiting, and ends this daemon thread. Unwinding it would abort the process.
    for (;;) pause();
  }
}

}  // namespace frit::python
