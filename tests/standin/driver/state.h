// The driver's state, and the frame around every entry point. One lock guards all of it.
#pragma once

#include <array>
#include <chrono>
#include <map>
#include <mutex>

#include "tests/standin/driver/capture.h"
#include "tests/standin/driver/stream.h"
#include "tests/standin/memory.h"
#include "tests/standin/ptx/module.h"

namespace standin {

// An H100's.
namespace limits {
constexpr int devices = 2;
constexpr int multiprocessors = 132;
constexpr uint64_t memory = uint64_t{80} << 30;
constexpr uint32_t block_threads = 1024;
constexpr std::array<uint32_t, 3> block{1024, 1024, 64};
constexpr std::array<uint32_t, 3> grid{0x7fffffff, 65535, 65535};
constexpr uint32_t shared = 48 << 10;
constexpr uint32_t multiprocessor_threads = 2048;
constexpr uint32_t multiprocessor_blocks = 32;
}  // namespace limits

// Objects by handle. No handle is used twice, so a stale one is always caught.
template <class Handle, class T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<T> object) {
    auto handle = reinterpret_cast<Handle>(next_ += 16);
    objects_[handle] = std::move(object);
    return handle;
  }

  const std::shared_ptr<T>& operator[](Handle handle) const {
    auto found = objects_.find(handle);
    if (found == objects_.end()) {
      fail(CUDA_ERROR_INVALID_HANDLE, "{} is not a live {}", static_cast<void*>(handle), kind_);
    }
    return found->second;
  }

  std::shared_ptr<T> remove(Handle handle) {
    std::shared_ptr<T> object = (*this)[handle];
    objects_.erase(handle);
    return object;
  }

  size_t size() const { return objects_.size(); }

 private:
  const char* kind_;
  uintptr_t next_ = 0x10000;
  std::map<Handle, std::shared_ptr<T>> objects_;
};

struct Event {
  Context* context;
  unsigned flags;
  Point point;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;  // Of the latest record.
};

struct LoadedModule {
  Context* context;
  Module module;
  std::map<const Kernel*, CUfunction> functions;
  bool unloaded = false;
};

struct KernelFunction {
  std::shared_ptr<LoadedModule> owner;
  const Kernel* kernel;
  uint32_t max_dynamic_shared;
  int carveout = -1;
};

struct Pool {
  int device;
  std::map<CUmemPool_attribute, uint64_t> attributes;
};

struct State {
  std::recursive_mutex mutex;
  bool initialised = false;
  Memory memory;
  uint64_t memory_limit = limits::memory;
  std::array<Context, limits::devices> contexts;
  std::array<CUmemoryPool, limits::devices> default_pools{};
  Handles<CUstream, Stream> streams{"stream"};
  Handles<CUevent, Event> events{"event"};
  Handles<CUmodule, LoadedModule> modules{"module"};
  Handles<CUfunction, KernelFunction> functions{"function"};
  Handles<CUmemoryPool, Pool> pools{"memory pool"};
  Handles<CUgraph, Graph> graphs{"graph"};
  Handles<CUgraphExec, ExecutableGraph> executable_graphs{"executable graph"};
  std::map<uint64_t, std::weak_ptr<Graph>> graph_memory;
  StandinStats stats{};
  std::deque<StandinLaunch> launches;
  std::string last_fault;
};

// Never destroyed, because static destructors call the driver.
State& state();

// 13000 for CUDA 13.0. The variable STANDIN_DRIVER_VERSION sets it.
int driver_version();

// 86 for sm_86. The variable STANDIN_COMPUTE_CAPABILITY sets it, and with it the sizes below.
int compute_capability();
// The most shared memory that a block can ask for.
uint32_t shared_opt_in();
// What the driver takes for itself in each block.
uint32_t shared_reserved();
uint32_t multiprocessor_shared();

Context& context_of(CUdevice device);
Context& current_context();
// Resolves the default streams, which need a current context.
Stream& stream_of(CUstream handle);

// Prints and counts a fault.
void report(const char* call, const std::string& text);
void record_launch(const StandinLaunch& launch);

// Where an entry point puts a result.
template <class T>
T& out(T* pointer) {
  if (!pointer) fail(CUDA_ERROR_INVALID_VALUE, "a pointer argument is null");
  return *pointer;
}

template <class F>
CUresult entry(const char* call, F&& body) {
  std::scoped_lock lock(state().mutex);
  try {
    if (!state().initialised) fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    body();
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    if (!fault.text.empty()) report(call, fault.text);
    return fault.code;
  }
}

}  // namespace standin
