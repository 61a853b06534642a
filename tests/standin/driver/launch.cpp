// Modules, functions and launches.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tests/standin/driver/state.h"
#include "tests/standin/ptx/machine.h"

namespace standin {
namespace {

constexpr CUresult invalid = CUDA_ERROR_INVALID_VALUE;

// Only the assembler knows a kernel's registers. With this many they never limit occupancy.
constexpr int nominal_registers = 32;

CUmodule load(const char* image) {
  Context& context = current_context();
  std::string_view text = &out(image);
  if (text.starts_with("\177ELF")) {
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "the image is a cubin, and this device takes only PTX");
  }
  if (text.find(".version") == std::string_view::npos) {
    fail(CUDA_ERROR_INVALID_IMAGE, "the image is not PTX");
  }
  check_unsafe_call();
  // CUDA 12 has PTX 8, and CUDA 13 has PTX 9.
  const char* version = text.data() + text.find(".version") + std::strlen(".version");
  if (long major = std::strtol(version, nullptr, 10); major > driver_version() / 1000 - 4)
    fail(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "PTX {} is too new for this driver", major);
  Module module(text, state().memory, context.device);
  for (const auto& [name, kernel] : module.kernels) {
    if (kernel.target <= compute_capability()) continue;
    fail(CUDA_ERROR_INVALID_PTX, "PTX for sm_{} does not run on sm_{}", kernel.target,
         compute_capability());
  }
  return state().modules.add(
      std::make_shared<LoadedModule>(LoadedModule{&context, std::move(module)}));
}

// Fills the error log of cuModuleLoadDataEx, and empties its other log.
void write_logs(unsigned count, const CUjit_option* options, void** values,
                std::string_view error) {
  auto value_of = [&](CUjit_option option) -> void** {
    const CUjit_option* found = std::find(options, options + count, option);
    return found == options + count ? nullptr : &values[found - options];
  };
  auto write = [&](CUjit_option buffer_option, CUjit_option size_option, std::string_view text) {
    void** buffer = value_of(buffer_option);
    void** size = value_of(size_option);
    if (!buffer || !size || !*size) return;
    size_t length = text.copy(static_cast<char*>(*buffer), reinterpret_cast<size_t>(*size) - 1);
    static_cast<char*>(*buffer)[length] = '\0';
    *size = reinterpret_cast<void*>(length);
  };
  write(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, error);
  write(CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "");
}

void check_shape(const KernelFunction& function, const Launch& launch) {
  const Kernel& kernel = *function.kernel;
  for (int axis = 0; axis < 3; ++axis) {
    auto check = [&](const char* what, uint32_t extent, uint32_t limit) {
      if (extent >= 1 && extent <= limit) return;
      fail(invalid, "kernel {}: {} {} is {}, outside 1 to {}", kernel.name, what, "xyz"[axis],
           extent, limit);
    };
    check("grid", launch.grid[axis], limits::grid[axis]);
    check("block", launch.block[axis], limits::block[axis]);
  }
  uint32_t threads = launch.block[0] * launch.block[1] * launch.block[2];
  if (threads > kernel.max_threads) {
    fail(invalid, "kernel {}: {} threads exceed its limit of {}", kernel.name, threads,
         kernel.max_threads);
  }
  if (const auto& shape = kernel.required_block; shape[0] && shape != launch.block) {
    fail(invalid, "kernel {} needs a block of ({}, {}, {})", kernel.name, shape[0], shape[1],
         shape[2]);
  }
  if (launch.dynamic_shared_bytes > function.max_dynamic_shared) {
    fail(invalid, "kernel {}: {} bytes of dynamic shared memory exceed its limit of {}",
         kernel.name, launch.dynamic_shared_bytes, function.max_dynamic_shared);
  }
}

std::vector<std::byte> gather_params(const Kernel& kernel, void** params, void** extra) {
  std::vector<std::byte> bytes(kernel.param_bytes);
  if (params && extra) fail(invalid, "both kernelParams and extra are given");
  if (bytes.empty()) return bytes;
  if (params) {
    for (Extent param : kernel.params) {
      std::memcpy(&bytes[param.offset], &out(static_cast<std::byte*>(*params++)), param.size);
    }
    return bytes;
  }
  const void* buffer = nullptr;
  size_t size = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = out(static_cast<size_t*>(extra[1]));
  }
  if (!buffer || size != bytes.size()) {
    fail(invalid, "kernel {} takes {} bytes of parameters, not {}", kernel.name, bytes.size(),
         size);
  }
  std::memcpy(bytes.data(), buffer, size);
  return bytes;
}

void run(const Kernel& kernel, const Launch& launch) {
  StandinLaunch record{.shared_bytes = kernel.static_shared_bytes + launch.dynamic_shared_bytes,
                       .counters = execute(kernel, launch, state().memory)};
  kernel.name.copy(record.kernel, sizeof record.kernel - 1);
  std::ranges::copy(launch.grid, record.grid);
  std::ranges::copy(launch.block, record.block);
  record_launch(record);
}

int function_attribute(const KernelFunction& function, CUfunction_attribute attribute) {
  const Kernel& kernel = *function.kernel;
  switch (static_cast<int>(attribute)) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return kernel.max_threads;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return kernel.static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return kernel.local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return nominal_registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: return kernel.target;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return function.max_dynamic_shared;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return function.carveout;
    default: fail(invalid, "attribute {} is not modelled", int{attribute});
  }
}

int resident_blocks(const KernelFunction& function, uint32_t threads, size_t dynamic_shared) {
  if (threads > function.kernel->max_threads || dynamic_shared > function.max_dynamic_shared)
    return 0;
  uint32_t warps = (threads + warp_size - 1) / warp_size;
  uint32_t shared = function.kernel->static_shared_bytes + dynamic_shared + shared_reserved();
  return std::min({limits::multiprocessor_blocks,
                   limits::multiprocessor_threads / warp_size / warps,
                   multiprocessor_shared() / std::max(shared, 1u)});
}

}  // namespace
}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return entry(__func__, [&] {
    CUmodule& result = out(module);
    result = load(static_cast<const char*>(image));
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  std::scoped_lock lock(state().mutex);
  CUresult result = cuModuleLoadData(module, image);
  write_logs(count, options, values, result == CUDA_SUCCESS ? "" : state().last_fault);
  return result;
}

// It waits for the device, as NVIDIA's does. A fault that this meets is kept for the next wait.
CUresult cuModuleUnload(CUmodule module) {
  return entry(__func__, [&] {
    current_context();
    check_unsafe_call();
    std::shared_ptr<LoadedModule> loaded = state().modules.remove(module);
    ++state().stats.host_waits;
    loaded->context->drain();
    loaded->unloaded = true;
    for (auto [kernel, function] : loaded->functions) state().functions.remove(function);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return entry(__func__, [&] {
    current_context();
    const auto& owner = state().modules[module];
    auto found = owner->module.kernels.find(&out(name));
    if (found == owner->module.kernels.end()) answer(CUDA_ERROR_NOT_FOUND);
    const Kernel& kernel = found->second;
    CUfunction& handle = owner->functions[&kernel];
    if (!handle) {
      handle = state().functions.add(std::make_shared<KernelFunction>(
          KernelFunction{owner, &kernel, limits::shared - kernel.static_shared_bytes}));
    }
    out(function) = handle;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* pointer, size_t* bytes, CUmodule module, const char* name) {
  return entry(__func__, [&] {
    current_context();
    const auto& variables = state().modules[module]->module.variables;
    auto found = variables.find(&out(name));
    if (found == variables.end()) answer(CUDA_ERROR_NOT_FOUND);
    if (pointer) *pointer = found->second->address;
    if (bytes) *bytes = found->second->size;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return entry(__func__,
               [&] { out(value) = function_attribute(*state().functions[function], attribute); });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return entry(__func__, [&] {
    KernelFunction& function = *state().functions[handle];
    int room = shared_opt_in() - function.kernel->static_shared_bytes;
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      if (value < 0 || value > room) {
        fail(invalid, "{} bytes of dynamic shared memory are outside 0 to {}", value, room);
      }
      function.max_dynamic_shared = value;
    } else if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value >= -1 &&
               value <= 100) {
      function.carveout = value;
    } else {
      fail(invalid, "attribute {} cannot be set to {}", int{attribute}, value);
    }
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t dynamic_shared) {
  return entry(__func__, [&] {
    current_context();
    if (threads <= 0) fail(invalid, "the block size is {}", threads);
    out(blocks) = resident_blocks(*state().functions[function], threads, dynamic_shared);
  });
}

CUresult cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction handle,
                                          CUoccupancyB2DSize shared_for, size_t dynamic_shared,
                                          int limit) {
  return entry(__func__, [&] {
    current_context();
    const KernelFunction& function = *state().functions[handle];
    int most = function.kernel->max_threads;
    int best = out(grid) = out(block) = 0;
    for (int threads = limit > 0 ? std::min(limit, most) : most; threads > 0;
         threads = (threads - 1) / warp_size * warp_size) {
      int blocks =
          resident_blocks(function, threads, shared_for ? shared_for(threads) : dynamic_shared);
      if (blocks * threads <= best) continue;
      best = blocks * threads;
      *grid = blocks * limits::multiprocessors;
      *block = threads;
    }
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream on, void** params, void** extra) {
  return entry(__func__, [&] {
    Context& context = current_context();
    std::shared_ptr<KernelFunction> function = state().functions[handle];
    Stream& stream = stream_of(on);
    if (function->owner->context != &context || &stream.context != &context) {
      fail(CUDA_ERROR_INVALID_HANDLE,
           "kernel {} is of device {} and its stream of device {}, but device {} is current",
           function->kernel->name, function->owner->context->device, stream.context.device,
           context.device);
    }
    Launch launch{{grid_x, grid_y, grid_z},
                  {block_x, block_y, block_z},
                  shared_bytes,
                  gather_params(*function->kernel, params, extra),
                  context.device};
    check_shape(*function, launch);
    stream.submit({"cuLaunchKernel", [function, launch = std::move(launch)] {
                     if (function->owner->unloaded)
                       fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the module of kernel {} is unloaded",
                            function->kernel->name);
                     run(*function->kernel, launch);
                   }});
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
