#include "runtime/cuda/function.h"

#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

namespace frit::cuda {
namespace {

using Kind = Argument::Kind;

constexpr int64_t largest_grid = std::numeric_limits<int32_t>::max();

// The bytes of one argument.
union Slot {
  int32_t narrow[3];
  int64_t wide[3];
};

Slot indices(bool wide, int64_t a, int64_t b = 0, int64_t c = 0) {
  if (wide) return {.wide = {a, b, c}};
  return {.narrow = {static_cast<int32_t>(a), static_cast<int32_t>(b), static_cast<int32_t>(c)}};
}

Slot address(uint64_t bits) { return indices(true, static_cast<int64_t>(bits)); }

Slot scalar(const Launch& launch, int buffer) {
  Slot slot = address(0);
  if (launch.buffers[buffer].on_host)
    std::memcpy(&slot, launch.buffers[buffer].data, size_of(launch.kernel->buffers[buffer].dtype));
  return slot;
}

// Granlund and Montgomery's division by an invariant integer, for dividends without their top bit.
Slot divisor(bool wide, int64_t value) {
  const int bits = wide ? 64 : 32;
  if (value <= 0) return indices(wide, 0, 0, bits - 1);
  const int shift = std::bit_width<uint64_t>(value - 1);
  const __uint128_t excess = (uint64_t{1} << shift) - value;
  return indices(wide, value, static_cast<int64_t>((excess << bits) / value + 1), shift);
}

}  // namespace

Function::Function(Gpu& gpu, Source source, Target target, std::atomic<int64_t>& compiles)
    : gpu_(gpu), source_(std::move(source)) {
  const std::string image = image_for(source_.text, target, compiles);
  const Driver& api = driver();
  const Gpu::Current current(gpu);
  check(api.cuModuleLoadData(&module_, image.c_str()), "load a kernel");
  CUresult found = api.cuModuleGetFunction(&function_, module_, source_.function.c_str());
  if (found == CUDA_SUCCESS && source_.shared_bytes > 0) {
    found = api.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   source_.shared_bytes);
  }
  if (found != CUDA_SUCCESS) api.cuModuleUnload(module_);
  check(found, "load a kernel");
}

Function::~Function() {
  if (!captured_)
    gpu_.release_after(std::move(streams_),
                       [module = module_] { driver().cuModuleUnload(module); });
}

void Function::note_use(Stream stream) const {
  const bool captures = stream != nullptr && gpu_.is_capturing(stream);
  const std::scoped_lock lock(mutex_);
  captured_ |= captures;
  streams_.insert(stream);
}

bool Function::launch(const Launch& launch, const Kernel* reporter) const {
  const std::vector<Argument>& arguments = source_.arguments;
  const bool wide = source_.wide;
  const Grid grid = source_.grid(launch.arguments());
  const bool split = grid.split_rows > 0;
  const SizeList::Values values = source_.sizes.evaluate(launch.arguments());
  std::vector<std::shared_ptr<void>> partials(split ? arguments.size() : 0);
  for (size_t i = 0; i < partials.size(); ++i) {
    if (arguments[i].kind == Kind::partials)
      partials[i] =
          gpu_.allocate(grid.split_rows * grid.chunks * arguments[i].number, launch.stream);
  }

  // A scalar that the code reads as an array has to be in the GPU's memory.
  std::vector<std::shared_ptr<void>> uploads;
  llvm::SmallVector<void*, 32> data(launch.buffers.size());
  for (int i = 0; i < launch.buffers.size(); ++i) {
    const BufferArgument& buffer = launch.buffers[i];
    data[i] = buffer.on_host ? nullptr : buffer.data;
    const auto carries_it = [&](const Argument& x) {
      return x.kind == Kind::scalar && x.number == i;
    };
    if (!buffer.on_host || std::ranges::any_of(arguments, carries_it)) continue;
    const size_t bytes = size_of(launch.kernel->buffers[i].dtype);
    data[i] = uploads.emplace_back(gpu_.allocate(bytes, launch.stream)).get();
    gpu_.upload(data[i], buffer.data, bytes, launch.stream);
  }

  note_use(launch.stream);
  const Gpu::Current current(gpu_);
  llvm::SmallVector<Slot, 32> slots(arguments.size());
  llvm::SmallVector<void*, 32> pointers(arguments.size());
  const int phases = split ? source_.phases : 1;
  for (int phase = 0; phase < phases; ++phase) {
    const bool merges_only = split && phase + 1 == phases && source_.ends_unsplit;
    const int64_t chunks = merges_only ? 1 : grid.chunks;
    const int64_t blocks = grid.groups * chunks;
    for (size_t i = 0; i < arguments.size(); ++i) {
      Slot& slot = slots[i];
      pointers[i] = &slot;
      switch (arguments[i].kind) {
        case Kind::buffer: slot = address(address_of(data[arguments[i].number])); break;
        case Kind::scalar: slot = scalar(launch, arguments[i].number); break;
        case Kind::size: slot = indices(wide, values[i]); break;
        case Kind::divisor: slot = divisor(wide, values[i]); break;
        case Kind::chunks: slot = divisor(wide, chunks); break;
        case Kind::blocks: slot = indices(wide, blocks); break;
        case Kind::span: slot = indices(wide, grid.span); break;
        case Kind::splits: slot = indices(wide, grid.chunks); break;
        case Kind::phase: slot = indices(wide, split ? phase : -1); break;
        case Kind::partials:
          slot = address(partials.empty() ? 0 : address_of(partials[i].get()));
          break;
        case Kind::fault: slot = address(gpu_.fault_record(launch.fatal_faults)); break;
        case Kind::kernel: slot = address(address_of(reporter)); break;
      }
    }
    // Only the general variant can have more blocks than a grid, and it loops over them.
    const auto [x, y, z] = grid.block;
    check(driver().cuLaunchKernel(function_, std::min(blocks, largest_grid), 1, 1, x, y, z,
                                  source_.shared_bytes, static_cast<CUstream>(launch.stream),
                                  pointers.data(), nullptr),
          "launch a kernel");
  }
  return split;
}

}  // namespace frit::cuda
