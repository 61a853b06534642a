// Allocation, memory pools and pointer attributes.
#include "tests/standin/driver/state.h"

namespace standin {
namespace {

using Kind = Allocation::Kind;

Allocation& allocate(Kind kind, Context& context, size_t bytes) {
  if (bytes == 0) fail(CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
  if (kind == Kind::host) {
    if (bytes > limits::memory) answer(CUDA_ERROR_OUT_OF_MEMORY);
    return state().memory.allocate(kind, context.device, bytes);
  }
  if (bytes > state().memory_limit || context.used_bytes + bytes > state().memory_limit) {
    answer(CUDA_ERROR_OUT_OF_MEMORY);
  }
  Allocation& made = state().memory.allocate(kind, context.device, bytes);
  context.used_bytes += bytes;
  uint64_t used = 0;
  for (const Context& each : state().contexts) used += each.used_bytes;
  state().stats.peak_bytes = std::max(state().stats.peak_bytes, used);
  ++state().stats.allocations;
  return made;
}

CUdeviceptr allocate_in_order(size_t bytes, CUmemoryPool pool, Stream& stream) {
  if (bytes == 0) return 0;
  if (!stream.capture) check_unsafe_call();
  Allocation& made = allocate(Kind::pooled, context_of(state().pools[pool]->device), bytes);
  made.pool = pool;
  made.reached = false;
  if (stream.capture) {
    stream.capture->graph->allocations.push_back(made.address);
    state().graph_memory[made.address] = stream.capture->graph;
  }
  // Each launch of a graph gets it anew.
  auto reach = [address = made.address] {
    Allocation* live = state().memory.find(address);
    if (!live) return;
    live->reached = true;
    if (state().graph_memory.contains(address)) live->shadow.set(0, live->size, false);
  };
  stream.submit({.run = reach, .is_bookkeeping = true});
  return made.address;
}

// The bytes are available again at once, as a pool would reuse them in stream order.
Allocation& release(uint64_t address, bool host) {
  Allocation* found = state().memory.find(address);
  if (!found || found->address != address || found->released || found->kind == Kind::variable ||
      (found->kind == Kind::host) != host) {
    fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the start of a live {} allocation", address,
         host ? "host" : "device");
  }
  found->released = true;
  if (!host) context_of(found->device).used_bytes -= found->size;
  return *found;
}

// A graph keeps its addresses for its next launch.
void give_back(uint64_t address) {
  if (state().graph_memory.contains(address)) {
    state().memory.find(address)->reached = false;
  } else {
    state().memory.free(address);
  }
}

void free_now(uint64_t address, bool host) {
  current_context();
  check_unsafe_call();
  if (!address) return;
  Allocation& allocation = release(address, host);
  // A fault that this meets is kept for the next wait, since callers seldom check a free.
  if (allocation.kind != Kind::pooled) {
    ++state().stats.host_waits;
    context_of(allocation.device).drain();
  }
  give_back(address);
}

uint64_t bytes_in_pool(CUmemoryPool pool) {
  uint64_t bytes = 0;
  for (const auto& [address, allocation] : state().memory.allocations()) {
    if (allocation.pool == pool && !allocation.released) bytes += allocation.size;
  }
  return bytes;
}

bool is_reuse_policy(CUmemPool_attribute attribute) {
  return attribute == CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES ||
         attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC ||
         attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
}

template <class T>
void put(void* data, T value) {
  out(static_cast<T*>(data)) = value;
}

// With no allocation, gives the attribute's null value.
void pointer_attribute(void* data, CUpointer_attribute attribute, const Allocation* in,
                       CUdeviceptr pointer) {
  bool host = in && in->kind == Kind::host;
  switch (static_cast<int>(attribute)) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      // A pool belongs to a device and not to a context.
      return put(data, in && !in->pool ? &context_of(in->device) : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put<unsigned>(data, !in ? 0 : host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return put<CUdeviceptr>(data, in ? pointer : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: return put<CUdeviceptr>(data, host ? pointer : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return put<unsigned>(data, 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put<int>(data, in ? in->device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return put<CUdeviceptr>(data, in ? in->address : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return put<size_t>(data, in ? in->size : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return put(data, in ? in->pool : nullptr);
    default: fail(CUDA_ERROR_INVALID_VALUE, "attribute {} is not modelled", int{attribute});
  }
}

const Allocation* find_live(CUdeviceptr pointer) {
  const Allocation* found = state().memory.find(pointer);
  return found && !found->released ? found : nullptr;
}

}  // namespace
}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  return entry(__func__, [&] {
    CUdeviceptr& result = out(pointer);
    check_unsafe_call();
    result = allocate(Kind::device, current_context(), bytes).address;
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return entry(__func__, [&] { free_now(pointer, false); });
}

CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t bytes, CUstream on) {
  return entry(__func__, [&] {
    Stream& stream = stream_of(on);
    CUdeviceptr& result = out(pointer);
    result = allocate_in_order(bytes, state().default_pools[stream.context.device], stream);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* pointer, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  return entry(__func__, [&] {
    CUdeviceptr& result = out(pointer);
    result = allocate_in_order(bytes, pool, stream_of(stream));
  });
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream on) {
  return entry(__func__, [&] {
    Stream& stream = stream_of(on);
    if (!pointer) return;
    auto found = state().graph_memory.find(pointer);
    std::shared_ptr<Graph> graph =
        found != state().graph_memory.end() ? found->second.lock() : nullptr;
    if (!stream.capture) {
      check_unsafe_call();
    } else if (!graph) {
      stream.capture->invalidated = true;
      fail(CUDA_ERROR_INVALID_VALUE, "a capture frees {:#x}, which no graph allocated", pointer);
    } else if (graph == stream.capture->graph) {
      graph = nullptr;
    }
    release(pointer, false);
    stream.submit({.run = [pointer, graph] { give_back(pointer); }, .is_bookkeeping = true});
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return entry(__func__, [&] {
    if (flags &
        ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED)) {
      fail(CUDA_ERROR_INVALID_VALUE, "unknown flags {}", flags);
    }
    void*& result = out(pointer);
    check_unsafe_call();
    result = allocate(Kind::host, current_context(), bytes).data;
  });
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemFreeHost(void* pointer) {
  return entry(__func__, [&] { free_now(reinterpret_cast<uint64_t>(pointer), true); });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* pointer, void* host, unsigned flags) {
  return entry(__func__, [&] {
    current_context();
    if (flags) fail(CUDA_ERROR_INVALID_VALUE, "flags must be 0, not {}", flags);
    const Allocation* found = find_live(reinterpret_cast<uint64_t>(host));
    if (!found || found->kind != Kind::host) {
      fail(CUDA_ERROR_INVALID_VALUE, "{} is not page-locked memory", host);
    }
    out(pointer) = reinterpret_cast<uint64_t>(host);
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return entry(__func__, [&] {
    out(free) = state().memory_limit - std::min(state().memory_limit, current_context().used_bytes);
    out(total) = state().memory_limit;
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr pointer) {
  return entry(__func__, [&] {
    current_context();
    const Allocation* found = find_live(pointer);
    if (!found) answer(CUDA_ERROR_NOT_FOUND);
    if (base) *base = found->address;
    if (size) *size = found->size;
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return entry(__func__, [&] {
    const Allocation* found = find_live(pointer);
    if (!found || (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && found->kind != Kind::host)) {
      answer(CUDA_ERROR_INVALID_VALUE);
    }
    pointer_attribute(data, attribute, found, pointer);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr pointer) {
  return entry(__func__, [&] {
    for (unsigned i = 0; i < count; ++i) {
      pointer_attribute(data[i], attributes[i], find_live(pointer), pointer);
    }
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return entry(__func__, [&] { out(pool) = state().default_pools[context_of(device).device]; });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  return cuDeviceGetDefaultMemPool(pool, device);
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return entry(__func__, [&] {
    if (out(properties).allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
      fail(CUDA_ERROR_INVALID_VALUE, "a pool needs the type PINNED and the location DEVICE");
    }
    int device = context_of(properties->location.id).device;
    out(pool) = state().pools.add(std::make_shared<Pool>(Pool{device}));
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return entry(__func__, [&] {
    if (pool == state().default_pools[state().pools[pool]->device]) {
      fail(CUDA_ERROR_INVALID_VALUE, "a device's default pool cannot be destroyed");
    }
    state().pools.remove(pool);
  });
}

// A pool here keeps nothing in reserve, so there is nothing to trim.
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
  return entry(__func__, [&] { state().pools[pool]; });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return entry(__func__, [&] {
    auto& attributes = state().pools[pool]->attributes;
    if (is_reuse_policy(attribute)) {
      attributes[attribute] = out(static_cast<int*>(value));
    } else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
      attributes[attribute] = out(static_cast<cuuint64_t*>(value));
    } else {
      fail(CUDA_ERROR_INVALID_VALUE, "attribute {} cannot be set", int{attribute});
    }
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return entry(__func__, [&] {
    auto& attributes = state().pools[pool]->attributes;
    if (is_reuse_policy(attribute)) {
      put<int>(value, attributes.try_emplace(attribute, 1).first->second);
    } else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
      put<cuuint64_t>(value, attributes[attribute]);
    } else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ||
               attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) {
      put<cuuint64_t>(value, bytes_in_pool(pool));
    } else {
      fail(CUDA_ERROR_INVALID_VALUE, "attribute {} is not modelled", int{attribute});
    }
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
