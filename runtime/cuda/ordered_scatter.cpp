#include "runtime/cuda/ordered_scatter.h"

#include <bit>

#include "runtime/cuda/launcher.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

int bits_for(int64_t entries) { return static_cast<int>(std::bit_width<uint64_t>(entries - 1)); }

void run(const Function& function, const Launch& like, std::span<const BufferArgument> buffers,
         std::span<const int64_t> sizes) {
  function.launch({like.kernel, sizes, buffers, true, like.stream, nullptr});
}

}  // namespace

OrderedScatter::OrderedScatter(Gpu& gpu, const Kernel& kernel, const std::string& arch,
                               Target target, std::atomic<int64_t>& compiles)
    : gpu_(gpu) {
  const auto load = [&](Source source) {
    return std::make_unique<Function>(gpu, std::move(source), target, compiles);
  };
  const auto [logging, logs] = log_scatters(kernel);
  logging_ = std::make_shared<const Kernel>(logging);
  launcher_ = make_launcher(gpu.index(), logging_, arch, compiles);
  sort_ = load(emit_sort());
  for (const ScatterLog& log : logs) {
    const Parameter& buffer = kernel.buffers[log.buffer];
    std::vector<Dim> sizes{log.entries, log.width};
    sizes.insert(sizes.end(), buffer.shape.begin(), buffer.shape.end());
    replays_.push_back(
        {log.buffer, {kernel.sizes, sizes}, load(emit_replay(buffer, log.combiner))});
  }
}

void OrderedScatter::launch(const Launch& launch) const {
  std::vector<BufferArgument> buffers(launch.buffers.begin(), launch.buffers.end());
  std::vector<std::shared_ptr<void>> held;
  for (const Replay& log : replays_) {
    const SizeList::Values sizes = log.sizes.evaluate(launch.arguments());
    const size_t entry_bytes = sizes[1] * size_of(logging_->buffers[log.buffer].dtype);
    for (const size_t bytes : {sizeof(int64_t), entry_bytes}) {
      held.push_back(gpu_.allocate(sizes[0] * bytes, launch.stream));
      buffers.push_back({held.back().get(), nullptr});
    }
  }
  // Kernels that share this code differ in their messages.
  std::shared_ptr<const Kernel> kernel = logging_;
  if (kernel->faults != launch.kernel->faults) {
    Kernel renamed = *logging_;
    renamed.faults = launch.kernel->faults;
    kernel = std::make_shared<const Kernel>(std::move(renamed));
  }
  launcher_->launch({kernel, launch.sizes, buffers, launch.dense, launch.stream, launch.variant,
                     false, launch.fatal_faults});
  if (launch.variant != nullptr) *launch.variant += "_ordered";
  for (size_t i = 0; i < replays_.size(); ++i)
    replay(launch, replays_[i], std::span(buffers).subspan(launch.buffers.size() + 2 * i, 2));
}

void OrderedScatter::sort(const Launch& launch, void* places, int64_t entries) const {
  const auto step = [&](int64_t length, int64_t gap) {
    run(*sort_, launch, std::array{BufferArgument{places, nullptr}},
        std::array<int64_t, 4>{entries, bits_for(entries), length, gap});
  };
  step(2, 1);
  for (int64_t length = int64_t{4} * sort_threads; length / 2 < entries; length *= 2) {
    for (int64_t gap = length / 2; gap >= sort_threads; gap /= 2) step(length, gap);
  }
}

void OrderedScatter::replay(const Launch& launch, const Replay& log,
                            std::span<const BufferArgument> logged) const {
  const SizeList::Values sizes = log.sizes.evaluate(launch.arguments());
  const int64_t entries = sizes[0];
  const int64_t width = sizes[1];
  if (entries == 0 || width == 0) return;

  const BufferArgument& target = launch.buffers[log.buffer];
  const bool strided = !launch.dense && logging_->buffers[log.buffer].external;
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
  sort(launch, logged[0].data, entries);
  run(*log.function, launch, std::array{logged[0], logged[1], target}, arguments);
}

}  // namespace frit::cuda
