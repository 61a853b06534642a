#include "runtime/backend.h"

#include "support/fail.h"

namespace frit {

Backend& backend_for(Device device) {
  if (device.kind == Device::Kind::cuda) return cuda::backend(device.index);
  if (device.index != 0) fail("the CPU is device 0, not {}", device.index);
  return cpu::backend();
}

}  // namespace frit
