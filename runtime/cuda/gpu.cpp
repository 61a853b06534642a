#include "runtime/cuda/gpu.h"

#include <cstring>
#include <limits>
#include <map>
#include <utility>

#include "frit/embedding.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

Mutex gpus_mutex;

std::map<int, Gpu*>& gpus() {
  static auto& all = *new std::map<int, Gpu*>;
  return all;
}

int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, attribute, device), "query the GPU");
  return value;
}

// Whether the driver knows the memory, and so would read it only when the stream gets there.
bool is_pinned(const void* data) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* result = &type;
  check(driver().cuPointerGetAttributes(1, &attribute, &result, address_of(data)),
        "inspect an address");
  return type != 0;
}

// Unlike a copy, a memset carries its value with it.
void write_by_memsets(CUdeviceptr to, const unsigned char* from, size_t bytes, CUstream stream) {
  for (size_t at = 0; at < bytes;) {
    uint32_t word = 0;
    const size_t width =
        (to + at) % sizeof word == 0 && bytes - at >= sizeof word ? sizeof word : 1;
    std::memcpy(&word, from + at, width);
    check(width == 1 ? driver().cuMemsetD8Async(to + at, from[at], 1, stream)
                     : driver().cuMemsetD32Async(to + at, word, 1, stream),
          "write to the GPU");
    at += width;
  }
}

// For a current context. The legacy stream counts while a capture keeps it from being used.
bool captures(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status);
  return result == CUDA_SUCCESS ? status != CU_STREAM_CAPTURE_STATUS_NONE
                                : result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

}  // namespace

Gpu& Gpu::at(int index) {
  const std::scoped_lock lock(gpus_mutex);
  Gpu*& gpu = gpus()[index];
  if (gpu == nullptr) gpu = new Gpu(index);
  return *gpu;
}

Gpu* Gpu::started(int index) {
  const std::scoped_lock lock(gpus_mutex);
  return gpus()[index];
}

Gpu::Gpu(int index) : index_(index) {
  const Driver& api = driver();
  int count = 0;
  check(api.cuDeviceGetCount(&count), "count the GPUs");
  if (index < 0 || index >= count)
    fail("there is no cuda:{}: the driver sees {} GPU{}", index, count, count == 1 ? "" : "s");
  CUdevice device = 0;
  check(api.cuDeviceGet(&device, index), "find the GPU");
  capability_ = 10 * attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                attribute_of(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (attribute_of(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0)
    fail("cuda:{} does not support stream-ordered memory, which frit needs", index);
  check(api.cuDevicePrimaryCtxRetain(&context_, device), "start the GPU");
  const Current current(*this);

  // A pool of our own can keep its memory across waits, and leaves the caller's default pool alone.
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = index;
  check(api.cuMemPoolCreate(&pool_, &properties), "create a memory pool");
  cuuint64_t threshold = std::numeric_limits<cuuint64_t>::max();
  check(api.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold),
        "configure the memory pool");
  faults_.start();
}

Gpu::Current::Current(const Gpu& gpu) {
  check(driver().cuCtxPushCurrent(gpu.context_), "select the GPU");
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

Gpu::Current::~Current() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext ours = nullptr;
  driver().cuCtxPopCurrent(&ours);
}

std::shared_ptr<void> Gpu::allocate(size_t bytes, Stream stream) {
  if (auto foreign = ForeignMemory::allocate(Device::cuda(index_), u8, bytes)) return foreign;
  const Driver& api = driver();
  const Current current(*this);
  const bool in_graph = captures(stream);
  CUdeviceptr address = 0;
  const auto attempt = [&] {
    return api.cuMemAllocFromPoolAsync(&address, std::max<size_t>(bytes, 1), pool_,
                                       static_cast<CUstream>(stream));
  };
  CUresult result = attempt();
  if (result == CUDA_ERROR_OUT_OF_MEMORY && !in_graph) {
    empty_pool();
    result = attempt();
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    size_t free = 0;
    size_t total = 0;
    check(api.cuMemGetInfo(&free, &total), "measure free memory");
    fail("out of memory on cuda:{}: {} bytes are needed, and {} of {} are free", index_, bytes,
         free, total);
  }
  check(result, "allocate memory");
  return {reinterpret_cast<void*>(address),
          [this, stream, in_graph](void* data) { free(data, stream, in_graph); }};
}

void Gpu::free(void* data, Stream stream, bool in_graph) {
  try {
    const Current current(*this);
    // A graph can free only what a graph has allocated.
    if (!in_graph && captures(stream))
      return release_after({stream}, [data] { driver().cuMemFree(address_of(data)); });
    driver().cuMemFreeAsync(address_of(data), static_cast<CUstream>(stream));
  } catch (const Error&) {
    // The context is lost or the process is ending, and the memory goes with it.
    return;
  }
}

// The pool can release only the frees that the host has seen complete.
void Gpu::empty_pool() {
  const Current current(*this);
  finish({});
  check(driver().cuMemPoolTrimTo(pool_, 0), "release memory");
}

void Gpu::upload(void* to, const void* from, size_t bytes, Stream stream) {
  constexpr size_t most_captured = 1024;
  const Current current(*this);
  if (bytes > sizeof(int64_t) && !captures(stream)) {
    check(driver().cuMemcpyHtoDAsync(address_of(to), from, bytes, static_cast<CUstream>(stream)),
          "copy to the GPU");
    if (is_pinned(from)) finish(stream);
    return;
  }
  if (bytes > most_captured) {
    fail("a CUDA graph cannot capture a copy of {} bytes from the host: put them on the GPU first",
         bytes);
  }
  write_by_memsets(address_of(to), static_cast<const unsigned char*>(from), bytes,
                   static_cast<CUstream>(stream));
}

bool Gpu::is_capturing(Stream stream) const {
  const Current current(*this);
  return captures(stream);
}

void Gpu::expect_no_capture(Stream stream) const {
  if (is_capturing(stream))
    fail("the host cannot wait for a stream that is being captured in a CUDA graph");
}

void Gpu::wait(Stream stream) {
  expect_no_capture(stream);
  const Current current(*this);
  finish(stream);
}

void Gpu::finish(std::optional<Stream> stream) {
  const uint64_t earlier = next_leftover_;
  const CUresult result = stream ? driver().cuStreamSynchronize(static_cast<CUstream>(*stream))
                                 : driver().cuCtxSynchronize();
  // The record says more than the driver does.
  if (result == CUDA_ERROR_ASSERT) faults_.raise();
  check(result, "finish its work");
  // This one handle stands for another stream in each thread.
  if (stream == CU_STREAM_PER_THREAD) return;

  std::list<Leftover> idle;
  std::unique_lock lock(leftovers_mutex_);
  for (auto next = leftovers_.begin(); next != leftovers_.end() && next->number < earlier;) {
    const auto at = next++;
    if (stream) at->streams.erase(*stream);
    if (!stream || at->streams.empty()) idle.splice(idle.end(), leftovers_, at);
  }
  lock.unlock();
  for (const Leftover& leftover : idle) leftover.release();
}

void Gpu::release_after(std::set<Stream> streams, std::function<void()> release) {
  const std::scoped_lock lock(leftovers_mutex_);
  leftovers_.push_back({next_leftover_++, std::move(streams), std::move(release)});
}

void Gpu::limit_leftovers(Stream stream) {
  constexpr size_t most = 64;
  std::unique_lock lock(leftovers_mutex_);
  if (leftovers_.size() < most) return;
  lock.unlock();
  if (!is_capturing(stream)) wait(stream);
}

// Raising takes a wait, which would spoil a capture. The fault is still there afterwards.
void Gpu::raise_known_fault(Stream stream) {
  if (!faults_.any()) return;
  const Current current(*this);
  if (!captures(stream)) faults_.raise();
}

}  // namespace frit::cuda
