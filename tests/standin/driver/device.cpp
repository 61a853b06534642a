// Initialisation, devices, contexts and error names.
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/standin/driver/state.h"

namespace standin {
namespace {

// Newer than any architecture that NVRTC knows, so a caller has to bring PTX.
constexpr int default_compute_capability = 990;

// Plain data, so that it outlives the destructors of other thread-local objects.
struct ContextStack {
  std::array<Context*, 64> items;
  size_t depth;
};
thread_local ContextStack stack;

CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }

void push(CUcontext handle) {
  for (Context& context : state().contexts) {
    if (handle != handle_of(&context) || !context.retained) continue;
    if (stack.depth == stack.items.size()) {
      fail(CUDA_ERROR_INVALID_CONTEXT, "{} contexts are pushed and not popped", stack.depth);
    }
    stack.items[stack.depth++] = &context;
    return;
  }
  fail(CUDA_ERROR_INVALID_CONTEXT, "{} is not a retained context", static_cast<void*>(handle));
}

// The last release destroys the context, so what is still allocated in it has leaked.
void destroy(Context& context) {
  context.drain();
  context.fault.reset();
  size_t leaks = std::erase_if(state().memory.allocations(), [&](const auto& item) {
    return item.second.device == context.device && item.second.kind != Allocation::Kind::variable;
  });
  uint64_t bytes = std::exchange(context.used_bytes, 0);
  if (leaks) {
    fail(CUDA_ERROR_ILLEGAL_STATE,
         "leak: {} allocations with {} bytes of device {} were never freed", leaks, bytes,
         context.device);
  }
}

int device_attribute(CUdevice_attribute attribute) {
  switch (static_cast<int>(attribute)) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return compute_capability() / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return compute_capability() % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return limits::multiprocessors;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return warp_size;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return limits::block_threads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return limits::block[0];
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return limits::block[1];
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return limits::block[2];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return limits::grid[0];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y: return limits::grid[1];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return limits::grid[2];
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return limits::shared;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return shared_opt_in();
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return shared_reserved();
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return multiprocessor_shared();
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return limits::multiprocessor_threads;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return limits::multiprocessor_blocks;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY: return 65536;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1980000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2619000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: return 0;
    default: fail(CUDA_ERROR_INVALID_VALUE, "attribute {} is not modelled", int{attribute});
  }
}

struct ErrorText {
  CUresult code;
  const char* name;
  const char* meaning;
};

#define ERROR_TEXT(code, meaning) {code, #code, meaning}
constexpr ErrorText error_texts[] = {
    ERROR_TEXT(CUDA_SUCCESS, "no error"),
    ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR_TEXT(CUDA_ERROR_DEINITIALIZED, "driver shutting down"),
    ERROR_TEXT(CUDA_ERROR_STUB_LIBRARY, "CUDA driver is a stub library"),
    ERROR_TEXT(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR_TEXT(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR_TEXT(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR_TEXT(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for the device"),
    ERROR_TEXT(CUDA_ERROR_INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
    ERROR_TEXT(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR_TEXT(CUDA_ERROR_NOT_READY, "device not ready"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
    ERROR_TEXT(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    ERROR_TEXT(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    ERROR_TEXT(CUDA_ERROR_ASSERT, "device-side assert triggered"),
    ERROR_TEXT(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is from an unsupported toolchain"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted while a stream is capturing"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    ERROR_TEXT(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef ERROR_TEXT

CUresult error_text(CUresult code, const char* ErrorText::* which, const char** text) {
  if (!text) return CUDA_ERROR_INVALID_VALUE;
  *text = nullptr;
  for (const ErrorText& known : error_texts) {
    if (known.code == code) *text = known.*which;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

int driver_version() {
  const char* text = std::getenv("STANDIN_DRIVER_VERSION");
  return text ? static_cast<int>(std::strtol(text, nullptr, 10)) : CUDA_VERSION;
}

int compute_capability() {
  const char* text = std::getenv("STANDIN_COMPUTE_CAPABILITY");
  return text ? static_cast<int>(std::strtol(text, nullptr, 10)) : default_compute_capability;
}

// A capability that no card has takes after the one before it. A caller must bring PTX for it.
uint32_t shared_opt_in() {
  constexpr std::pair<int, uint32_t> kilobytes_from[] = {
      {75, 64}, {80, 163}, {86, 99},  {87, 163},
      {89, 99}, {90, 227}, {120, 99}, {default_compute_capability, 227}};
  uint32_t bytes = limits::shared;
  for (auto [capability, kilobytes] : kilobytes_from) {
    if (capability <= compute_capability()) bytes = kilobytes << 10;
  }
  return bytes;
}

uint32_t multiprocessor_shared() { return shared_opt_in() + shared_reserved(); }

uint32_t shared_reserved() { return compute_capability() >= 80 ? 1 << 10 : 0; }

Context& context_of(CUdevice device) {
  if (device < 0 || device >= limits::devices) answer(CUDA_ERROR_INVALID_DEVICE);
  return state().contexts[device];
}

Context& current_context() {
  if (stack.depth == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  Context& context = *stack.items[stack.depth - 1];
  if (!context.retained) fail(CUDA_ERROR_INVALID_CONTEXT, "the current context has been released");
  return context;
}

}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuInit(unsigned flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  std::scoped_lock lock(state().mutex);
  if (std::exchange(state().initialised, true)) return CUDA_SUCCESS;
  for (int device = 0; device < limits::devices; ++device) {
    Context& context = state().contexts[device];
    context.device = device;
    context.streams = {std::make_shared<Stream>(context, CU_STREAM_DEFAULT)};
    state().default_pools[device] = state().pools.add(std::make_shared<Pool>(Pool{device}));
  }
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  if (!version) return CUDA_ERROR_INVALID_VALUE;
  *version = driver_version();
  return CUDA_SUCCESS;
}

// NVRTC asks any driver it finds for private tables, and crashes if this symbol is missing.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetErrorName(CUresult code, const char** text) {
  return error_text(code, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult code, const char** text) {
  return error_text(code, &ErrorText::meaning, text);
}

CUresult cuDeviceGetCount(int* count) {
  return entry(__func__, [&] { out(count) = limits::devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return entry(__func__, [&] { out(device) = context_of(ordinal).device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return entry(__func__, [&] {
    context_of(device);
    if (length <= 0) fail(CUDA_ERROR_INVALID_VALUE, "the length is {}", length);
    std::snprintf(&out(name), length, "frit stand-in (emulated)");
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return entry(__func__, [&] {
    context_of(device);
    out(value) = device_attribute(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return entry(__func__, [&] {
    context_of(device);
    out(bytes) = state().memory_limit;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return entry(__func__, [&] {
    out(context) = handle_of(&context_of(device));
    ++context_of(device).retained;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return entry(__func__, [&] {
    Context& context = context_of(device);
    if (!context.retained) fail(CUDA_ERROR_INVALID_CONTEXT, "device {} is not retained", device);
    if (--context.retained == 0) destroy(context);
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return entry(__func__, [&] { context_of(device).flags = flags; });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return entry(__func__, [&] {
    out(flags) = context_of(device).flags;
    out(active) = context_of(device).retained > 0;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return entry(__func__, [&] { push(context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return entry(__func__, [&] {
    if (stack.depth == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    --stack.depth;
    if (context) *context = handle_of(stack.items[stack.depth]);
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return entry(__func__, [&] {
    if (stack.depth > 0) --stack.depth;
    if (context) push(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return entry(__func__, [&] {
    out(context) = stack.depth ? handle_of(stack.items[stack.depth - 1]) : nullptr;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return entry(__func__, [&] { out(device) = current_context().device; });
}

CUresult cuCtxSynchronize() {
  return entry(__func__, [&] {
    Context& context = current_context();
    check_no_captures(context);
    ++state().stats.host_waits;
    context.drain();
    context.raise_fault();
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
