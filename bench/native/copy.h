#pragma once

#include "frit/tensor.h"

namespace frit::bench {

/// Four times the device's last cache, but from 256 MiB to 2 GiB.
int64_t bytes_beyond_cache(Device device);

/// The bytes read plus written, per second, by a copy of `bytes`, a multiple of 64. On the CPU,
/// that is the better of memcpy and streaming stores, on all of OpenMP's threads.
double copy_bandwidth(Device device, int64_t bytes);

}  // namespace frit::bench
