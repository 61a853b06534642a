#pragma once

#include <memory>
#include <vector>

#include "frit/tensor.h"

namespace frit::bench {

/// Seconds, on a clock that all processes share.
double now();

double median(std::vector<double> values);

/// Times work on a device's default stream: by the wall clock on the CPU, and by events on CUDA.
class Stopwatch {
 public:
  static std::unique_ptr<Stopwatch> on(Device device);
  virtual ~Stopwatch() = default;

  /// Does not wait for the device.
  virtual void mark() = 0;
  /// Waits, gives the seconds from each mark to the next, and forgets the marks.
  virtual std::vector<double> laps() = 0;
};

}  // namespace frit::bench
