#include "runtime/cuda/ordered_scatter.h"

#include <array>
#include <bit>

#include "codegen/cuda/scatter_log.h"
#include "runtime/cuda/launcher.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

struct Replay {
  int buffer;
  /// The log's entries and width, and then the target's shape.
  SizeList sizes;
  std::shared_ptr<const Function> function;
};

int bits_for(int64_t entries) { return static_cast<int>(std::bit_width<uint64_t>(entries - 1)); }

void run(const Function& function, const Launch& like, std::span<const BufferArgument> buffers,
         std::span<const int64_t> sizes) {
  function.launch({like.kernel, sizes, buffers, true, like.stream, nullptr});
}

// `logged` has the log's places and values.
void sort_and_replay(const Launch& launch, const Function& sort, const Replay& log,
                     std::span<const BufferArgument> logged) {
  const SizeList::Values sizes = log.sizes.evaluate(launch.arguments());
  const int64_t entries = sizes[0];
  const int64_t width = sizes[1];
  if (entries == 0 || width == 0) return;

  const BufferArgument& target = launch.buffers[log.buffer];
  const bool strided = !launch.dense && launch.kernel->buffers[log.buffer].external;
  std::vector<int64_t> arguments{entries, bits_for(entries), width, strided ? 1 : 0};
  int64_t elements = 1;
  for (size_t axis = 0; axis + 2 < sizes.size(); ++axis) {
    elements *= sizes[axis + 2];
    arguments.insert(arguments.end(), {sizes[axis + 2], strided ? target.strides[axis] : 0});
  }
  if (std::bit_width<uint64_t>(elements) + bits_for(entries) > 64) {
    fail("a deterministic scatter of {} indices into {} elements is too large to sort", entries,
         elements);
  }
  const auto step = [&](int64_t length, int64_t gap) {
    run(sort, launch, logged.first(1),
        std::array<int64_t, 4>{entries, bits_for(entries), length, gap});
  };
  step(2, 1);
  for (int64_t length = int64_t{4} * sort_threads; length / 2 < entries; length *= 2) {
    for (int64_t gap = length / 2; gap >= sort_threads; gap /= 2) step(length, gap);
  }
  run(*log.function, launch, std::array{logged[0], logged[1], target}, arguments);
}

}  // namespace

OrderedScatter make_ordered_scatter(Gpu& gpu, const Kernel& kernel, const std::string& arch,
                                    Target target, std::atomic<int64_t>& compiles) {
  const auto load = [&](Source source) {
    return std::make_shared<const Function>(gpu, std::move(source), target, compiles);
  };
  const LoggingKernel logged = log_scatters(kernel);
  const auto logging = std::make_shared<const Kernel>(logged.kernel);
  const std::shared_ptr<KernelVariants> launcher =
      make_launcher(gpu.index(), logging, arch, compiles);
  const auto sort = load(emit_sort());
  std::vector<Replay> replays;
  for (const ScatterLog& log : logged.logs) {
    const Parameter& buffer = kernel.buffers[log.buffer];
    std::vector<Dim> sizes{log.entries, log.width};
    sizes.insert(sizes.end(), buffer.shape.begin(), buffer.shape.end());
    replays.push_back({log.buffer, {kernel.sizes, sizes}, load(emit_replay(buffer, log.combiner))});
  }

  return [=, &gpu](const Launch& launch) {
    std::vector<BufferArgument> buffers(launch.buffers.begin(), launch.buffers.end());
    std::vector<std::shared_ptr<void>> held;
    for (const Replay& log : replays) {
      const SizeList::Values sizes = log.sizes.evaluate(launch.arguments());
      const size_t entry_bytes = sizes[1] * size_of(logging->buffers[log.buffer].dtype);
      for (const size_t bytes : {sizeof(int64_t), entry_bytes}) {
        held.push_back(gpu.allocate(sizes[0] * bytes, launch.stream));
        buffers.push_back({held.back().get(), nullptr});
      }
    }
    // Kernels that share this code differ in their messages.
    std::shared_ptr<const Kernel> named = logging;
    if (named->faults != launch.kernel->faults) {
      Kernel renamed = *logging;
      renamed.faults = launch.kernel->faults;
      named = std::make_shared<const Kernel>(std::move(renamed));
    }
    launcher->launch({named, launch.sizes, buffers, launch.dense, launch.stream, launch.variant,
                      false, launch.fatal_faults});
    if (launch.variant != nullptr) *launch.variant += "_ordered";
    for (size_t i = 0; i < replays.size(); ++i)
      sort_and_replay(launch, *sort, replays[i],
                      std::span(buffers).subspan(launch.buffers.size() + 2 * i, 2));
  };
}

}  // namespace frit::cuda
