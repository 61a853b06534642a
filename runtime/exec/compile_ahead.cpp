// The part of Call that shares the compiling of a first call among threads.

#include <algorithm>
#include <set>

#include "runtime/cpu/threads.h"
#include "runtime/exec/call.h"
#include "runtime/exec/side_by_side.h"

namespace frit {
namespace {

using Job = std::pair<KernelVariants*, int>;

// A call can be stopped only between batches, when no thread is left that holds a lock.
constexpr size_t jobs_per_thread = 8;

}  // namespace

std::optional<BufferArgument> Call::foresee(int buffer) const {
  const Slot& slot = slots_[buffer];
  const Buffer& declared = plan_.slots[buffer].buffer;
  if (slot.tensor != nullptr) return slot.dense ? std::optional(slot.argument) : std::nullopt;
  if (declared.role == Buffer::Role::made || given_for(declared) != nullptr) return {};
  return BufferArgument{};
}

std::optional<Job> Call::missing_variant(const step::Launch& launch, const cpu::Grid* grid) const {
  llvm::SmallVector<BufferArgument, 16> buffers;
  for (const int buffer : launch.buffers) {
    if (const auto argument = foresee(buffer)) buffers.push_back(*argument);
  }
  if (buffers.size() < launch.buffers.size()) return {};
  llvm::SmallVector<int64_t, 32> sizes;
  if (grid != nullptr) {
    const auto first = Block<int64_t>{0, 0, grid->rows, 0, grid->columns, grid->stride}.listed();
    sizes.append(first.begin(), first.end());
  }
  for (const Register size : launch.sizes) sizes.push_back(registers_[size]);
  KernelVariants* const kernel = runnable_.kernels[launch.kernel];
  const int variant = kernel->find({sizes, buffers, true});
  if (variant == none || kernel->is_ready(variant)) return {};
  return Job{kernel, variant};
}

void Call::compile_ahead() {
  const auto threads = static_cast<size_t>(cpu::likely_thread_count());
  if (threads == 1 || next_step_ <= looked_ahead_to_ || options_.deterministic) return;
  std::vector<Job> jobs;
  std::set<Job> seen;
  const auto add = [&](const step::Launch& launch, const cpu::Grid* grid = nullptr) {
    if (const auto job = missing_variant(launch, grid); job && seen.insert(*job).second)
      jobs.push_back(*job);
  };
  for (looked_ahead_to_ = next_step_ - 1; looked_ahead_to_ < plan_.steps.size();
       ++looked_ahead_to_) {
    const Step& any = plan_.steps[looked_ahead_to_];
    if (std::holds_alternative<step::Evaluate>(any)) break;
    if (const auto* adopt = std::get_if<step::Adopt>(&any))
      looked_ahead_to_ +=
          adopt->possible && (!adopt->parts || registers_[*adopt->parts] == 1) ? 2 : 0;
    if (const auto* launch = std::get_if<step::Launch>(&any)) add(*launch);
    const auto* tile = std::get_if<step::Tile>(&any);
    const std::optional<cpu::Grid> grid = tile != nullptr ? cut(*tile) : std::nullopt;
    if (!grid && (tile == nullptr || !can_sweep(*tile))) continue;
    if (tile->mask) add(tile->mask->probe);
    for (const step::Tile::Sweep& sweep : tile->sweeps) {
      const Job job{runnable_.kernels[sweep.launch.kernel], variant_of(sweep)};
      if (!job.first->is_ready(job.second) && seen.insert(job).second) jobs.push_back(job);
    }
    for (const step::Tile::Stage& stage : tile->stages) {
      if (const auto* body = std::get_if<step::Launch>(&stage); body != nullptr && grid)
        add(*body, &*grid);
    }
    looked_ahead_to_ = end_of(*tile, looked_ahead_to_ + 1) - 1;
  }
  for (std::span<const Job> rest = jobs; !rest.empty();) {
    const std::span batch = rest.first(std::min(rest.size(), threads * jobs_per_thread));
    side_by_side(batch.size(), threads,
                 [&](size_t at) { batch[at].first->compile(batch[at].second, options_.stream); });
    rest = rest.subspan(batch.size());
    if (!rest.empty() && !is_updating_) context_.check_cancelled();
  }
}

}  // namespace frit
