#include "runtime/cuda/gpu.h"

#include <atomic>
#include <limits>
#include <map>
#include <utility>

#include "frontend/fail.h"
#include "fusion/kernel/kernel.h"
#include "runtime/cuda/foreign_memory.h"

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

  void* record = nullptr;
  check(api.cuMemHostAlloc(&record, sizeof(Fault), CU_MEMHOSTALLOC_DEVICEMAP), "pin host memory");
  fault_ = new (record) Fault{};
  check(api.cuMemHostGetDevicePointer(&fault_address_, record, 0), "map host memory");
}

Gpu::Current::Current(const Gpu& gpu) {
  check(driver().cuCtxPushCurrent(gpu.context_), "select the GPU");
}

Gpu::Current::~Current() {
  CUcontext ours = nullptr;
  driver().cuCtxPopCurrent(&ours);
}

std::shared_ptr<void> Gpu::allocate(size_t bytes, Stream stream) {
  if (const auto* foreign = ForeignMemory::current()) return (*foreign)(std::max<size_t>(bytes, 1));
  const Driver& api = driver();
  const Current current(*this);
  CUdeviceptr address = 0;
  const auto attempt = [&] {
    return api.cuMemAllocFromPoolAsync(&address, std::max<size_t>(bytes, 1), pool_,
                                       static_cast<CUstream>(stream));
  };
  CUresult result = attempt();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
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

  // A deleter cannot report. It fails only once the context is lost or the process is ending.
  return {reinterpret_cast<void*>(address), [context = context_, stream](void* data) {
            const Driver& api = driver();
            if (api.cuCtxPushCurrent(context) != CUDA_SUCCESS) return;
            api.cuMemFreeAsync(address_of(data), static_cast<CUstream>(stream));
            CUcontext ours = nullptr;
            api.cuCtxPopCurrent(&ours);
          }};
}

// The pool can release only the frees that the host has seen complete.
void Gpu::empty_pool() {
  const Current current(*this);
  check(driver().cuCtxSynchronize(), "finish its work");
  check(driver().cuMemPoolTrimTo(pool_, 0), "release memory");
}

void Gpu::wait(Stream stream) {
  const Current current(*this);
  check(driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "finish its work");
}

// The rest of the failed call may fail too, so it must end before the record is cleared.
void Gpu::collect_fault() {
  if (std::atomic_ref(fault_->ready).load(std::memory_order_acquire) == 0) return;
  const Current current(*this);
  check(driver().cuCtxSynchronize(), "finish its work");
  if (fault_message_.empty()) {
    fault_message_ = fault_message(*reinterpret_cast<const Kernel*>(fault_->kernel),
                                   static_cast<int>(fault_->number), fault_->value, fault_->size);
  }
  std::atomic_ref(fault_->ready).store(0);
  std::atomic_ref(fault_->claimed).store(0);
}

void Gpu::raise_known_fault() {
  const std::scoped_lock lock(fault_mutex_);
  collect_fault();
  if (!fault_message_.empty()) throw Error(std::exchange(fault_message_, ""));
}

void Gpu::retire_launches() {
  const Current current(*this);
  check(driver().cuCtxSynchronize(), "finish its work");
  const std::scoped_lock lock(fault_mutex_);
  collect_fault();
}

}  // namespace frit::cuda
