// The memcpy and memset families. Each waits only where the driver manual's page "API
// synchronization behavior" promises that it does.
#include <cstring>

#include "tests/standin/driver/state.h"

namespace standin {
namespace {

enum class Side { device, host, either };
enum class Mode { synchronous, asynchronous };

uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// Checks a range when the call is made. Returns null for pageable host memory.
const Allocation* check_range(uint64_t address, uint64_t bytes, Side side) {
  const Allocation* found = state().memory.find(address);
  bool on_device = Memory::is_device_address(address);
  if (!address || (side == Side::host && on_device)) {
    fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the kind of pointer that this call takes",
         address);
  }
  if (!found && !on_device && side != Side::device) return nullptr;
  if (!found || found->released) {
    fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is freed or was never allocated", address);
  }
  if (!found->holds(address, bytes)) {
    fail(CUDA_ERROR_INVALID_VALUE,
         "out of bounds: {} bytes at offset {} of an allocation of {} bytes", bytes,
         address - found->address, found->size);
  }
  return found;
}

bool on_host(const Allocation* allocation) {
  return !allocation || allocation->kind == Allocation::Kind::host;
}

// A range at the time when its stream uses it.
struct Range {
  Range(uint64_t address, uint64_t bytes, bool pageable)
      : allocation(pageable ? nullptr
                            : &state().memory.resolve(address, bytes, Memory::any_device)),
        offset(pageable ? 0 : address - allocation->address),
        data(pageable ? reinterpret_cast<std::byte*>(address) : allocation->data + offset) {}

  Allocation* allocation;
  uint64_t offset;
  std::byte* data;
};

// Within the device, a copy carries along which bytes are initialised. The host must see none that
// are not.
void transfer(const Range& to, const Range& from, uint64_t bytes) {
  for (uint64_t at = 0; at < bytes;) {
    const Shadow* source = on_host(from.allocation) ? nullptr : &from.allocation->shadow;
    uint64_t good = source ? source->run(from.offset + at, bytes - at, true) : bytes;
    uint64_t bad = source ? source->run(from.offset + at + good, bytes - at - good, false) : 0;
    std::memcpy(to.data + at, from.data + at, good);
    if (!on_host(to.allocation)) {
      to.allocation->shadow.set(to.offset + at, good, true);
      to.allocation->shadow.set(to.offset + at + good, bad, false);
    } else if (bad) {
      fail(CUDA_ERROR_ILLEGAL_ADDRESS,
           "uninitialised global read: {} bytes at offset {} of an allocation of {} bytes", bad,
           from.offset + at + good, from.allocation->size);
    }
    at += good + bad;
  }
}

CUresult copy(const char* call, uint64_t to, Side to_side, uint64_t from, Side from_side,
              size_t bytes, Mode mode, CUstream on = nullptr) {
  return entry(call, [&] {
    current_context();
    Stream& stream = stream_of(on);
    if (bytes == 0) return;
    const Allocation* target = check_range(to, bytes, to_side);
    const Allocation* source = check_range(from, bytes, from_side);
    if (to < from + bytes && from < to + bytes)
      fail(CUDA_ERROR_INVALID_VALUE, "the ranges overlap");
    bool synchronous = mode == Mode::synchronous;
    bool waits = synchronous ? on_host(target) || (source && on_host(source))
                             : on_host(target) && on_host(source) && !stream.capture;
    if (!synchronous && (!target || !source)) ++state().stats.pageable_copies;

    // A pageable source is staged, so the call returns before the bytes have arrived. A graph
    // keeps only its address, and reads it at each launch.
    std::vector<std::byte> staged;
    if (!source && !waits && !stream.capture) {
      if (synchronous) {
        stream.submit({});
        wait_for(stream.end());
      }
      const auto* first = reinterpret_cast<const std::byte*>(from);
      staged.assign(first, first + bytes);
    }
    stream.submit({call, [=, staged = std::move(staged)] {
                     Range origin(staged.empty() ? from : address_of(staged.data()), bytes,
                                  !source);
                     transfer(Range(to, bytes, !target), origin, bytes);
                   }});
    if (waits) wait_for(stream.end());
  });
}

template <class T>
CUresult fill(const char* call, uint64_t to, T value, size_t count, Mode mode,
              CUstream on = nullptr) {
  return entry(call, [&] {
    current_context();
    Stream& stream = stream_of(on);
    if (count == 0) return;
    if (to % sizeof(T))
      fail(CUDA_ERROR_INVALID_VALUE, "misaligned: {}-byte values at {:#x}", sizeof(T), to);
    uint64_t bytes = std::min<uint64_t>(count, UINT64_MAX / sizeof(T)) * sizeof(T);
    bool waits = on_host(check_range(to, bytes, Side::device)) && mode == Mode::synchronous;
    stream.submit({call, [=] {
                     Range range(to, bytes, false);
                     if (value == 0) {
                       range.allocation->zero(range.offset, bytes);
                     } else {
                       std::fill_n(reinterpret_cast<T*>(range.data), count, value);
                     }
                     range.allocation->shadow.set(range.offset, bytes, true);
                   }});
    if (waits) wait_for(stream.end());
  });
}

}  // namespace
}  // namespace standin

using namespace standin;
using enum Side;
using enum Mode;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy(__func__, to, either, from, either, bytes, synchronous);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(__func__, to, either, from, either, bytes, asynchronous, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return copy(__func__, to, device, address_of(from), host, bytes, synchronous);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(__func__, to, device, address_of(from), host, bytes, asynchronous, stream);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return copy(__func__, address_of(to), host, from, device, bytes, synchronous);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(__func__, address_of(to), host, from, device, bytes, asynchronous, stream);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy(__func__, to, device, from, device, bytes, synchronous);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(__func__, to, device, from, device, bytes, asynchronous, stream);
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes) {
  return copy(__func__, to, device, from, device, bytes, synchronous);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes,
                           CUstream stream) {
  return copy(__func__, to, device, from, device, bytes, asynchronous, stream);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return fill(__func__, to, value, count, synchronous);
}

CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  return fill(__func__, to, value, count, synchronous);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return fill(__func__, to, value, count, synchronous);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(__func__, to, value, count, asynchronous, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return fill(__func__, to, value, count, asynchronous, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(__func__, to, value, count, asynchronous, stream);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
