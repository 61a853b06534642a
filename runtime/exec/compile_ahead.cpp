// The part of Call that shares the compiling of a first call among threads.

#include <algorithm>
#include <atomic>
#include <future>
#include <set>

#include "runtime/cpu/threads.h"
#include "runtime/exec/call.h"

namespace frit {
namespace {

using Job = std::pair<KernelVariants*, int>;

// A call can be stopped only between batches, when no thread is left that holds a lock.
constexpr size_t jobs_per_thread = 8;

// The threads are not OpenMP's, which ends the process if it cannot start one.
void compile_batch(std::span<const Job> jobs, size_t threads, Stream stream) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t at = next++; at < jobs.size(); at = next++)
      jobs[at].first->compile(jobs[at].second, stream);
  };
  std::vector<std::future<void>> helpers(std::min(threads, jobs.size()) - 1);
  for (std::future<void>& helper : helpers)
    helper = std::async(std::launch::async | std::launch::deferred, work);
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

std::optional<BufferArgument> Call::foresee(int buffer) const {
  const Slot& slot = slots_[buffer];
  const Buffer& declared = plan_.slots[buffer].buffer;
  if (slot.tensor != nullptr) return slot.dense ? std::optional(slot.argument) : std::nullopt;
  if (declared.role == Buffer::Role::made || given_for(declared) != nullptr) return {};
  return BufferArgument{};
}

void Call::compile_ahead() {
  const auto threads = static_cast<size_t>(cpu::likely_thread_count());
  if (threads == 1 || next_step_ <= looked_ahead_to_ || options_.deterministic) return;
  std::vector<Job> jobs;
  std::set<Job> seen;
  for (looked_ahead_to_ = next_step_ - 1; looked_ahead_to_ < plan_.steps.size();
       ++looked_ahead_to_) {
    const Step& any = plan_.steps[looked_ahead_to_];
    if (std::holds_alternative<step::Evaluate>(any)) break;
    if (const auto* adopt = std::get_if<step::Adopt>(&any))
      looked_ahead_to_ +=
          adopt->possible && (!adopt->parts || registers_[*adopt->parts] == 1) ? 2 : 0;
    const auto* launch = std::get_if<step::Launch>(&any);
    if (launch == nullptr) continue;
    std::vector<BufferArgument> buffers;
    for (const int buffer : launch->buffers) {
      if (const auto argument = foresee(buffer)) buffers.push_back(*argument);
    }
    if (buffers.size() < launch->buffers.size()) continue;
    KernelVariants* const kernel = runnable_.kernels[launch->kernel];
    const Job job{kernel, kernel->find({values_of(launch->sizes), buffers, true})};
    if (job.second != none && !kernel->is_ready(job.second) && seen.insert(job).second)
      jobs.push_back(job);
  }
  for (std::span<const Job> rest = jobs; !rest.empty();) {
    const std::span batch = rest.first(std::min(rest.size(), threads * jobs_per_thread));
    compile_batch(batch, threads, options_.stream);
    rest = rest.subspan(batch.size());
    if (!rest.empty() && !is_updating_) context_.check_cancelled();
  }
}

}  // namespace frit
