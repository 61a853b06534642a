// The state, and the calls of standin.h that show it.
#include "tests/standin/driver/state.h"

#include <cstdio>

namespace standin {
namespace {

constexpr size_t launches_kept = 4096;

void accumulate(StandinTraffic& total, const StandinTraffic& part) {
  total.requests += part.requests;
  total.bytes += part.bytes;
  total.sectors += part.sectors;
  for (size_t i = 0; i < std::size(part.bytes_by_width); ++i) {
    total.bytes_by_width[i] += part.bytes_by_width[i];
  }
}

}  // namespace

State& state() {
  static State& instance = *new State;
  return instance;
}

void report(const char* call, const std::string& text) {
  ++state().stats.faults;
  state().last_fault = fmt::format("{}: {}", call, text);
  std::fprintf(stderr, "stand-in CUDA driver: %s\n", state().last_fault.c_str());
}

void record_launch(const StandinLaunch& launch) {
  StandinCounters& total = state().stats.total;
  accumulate(total.loads, launch.counters.loads);
  accumulate(total.stores, launch.counters.stores);
  for (auto field : {&StandinCounters::atomics, &StandinCounters::shared_requests,
                     &StandinCounters::bank_conflicts, &StandinCounters::local_bytes,
                     &StandinCounters::instructions, &StandinCounters::blocks,
                     &StandinCounters::matrix_instructions}) {
    total.*field += launch.counters.*field;
  }
  ++state().stats.launches;
  state().launches.push_back(launch);
  if (state().launches.size() > launches_kept) state().launches.pop_front();
}

}  // namespace standin

using namespace standin;

void standin_stats(StandinStats* stats) {
  std::scoped_lock lock(state().mutex);
  *stats = state().stats;
  for (const Context& context : state().contexts) {
    stats->live_bytes += context.used_bytes;
    for (const auto& stream : context.streams) stats->pending += stream->pending.size();
  }
  for (const auto& [address, allocation] : state().memory.allocations()) {
    if (allocation.released || allocation.kind == Allocation::Kind::variable) continue;
    ++(allocation.kind == Allocation::Kind::host ? stats->live_host_allocations
                                                 : stats->live_allocations);
  }
  stats->peak_bytes = std::max(stats->peak_bytes, stats->live_bytes);
  stats->live_modules = state().modules.size();
  stats->live_streams = state().streams.size();
  stats->live_events = state().events.size();
}

void standin_reset() {
  std::scoped_lock lock(state().mutex);
  state().stats = {};
  for (const Context& context : state().contexts) state().stats.peak_bytes += context.used_bytes;
  state().launches.clear();
  state().last_fault.clear();
  for (auto& [address, allocation] : state().memory.allocations()) {
    allocation.loads = allocation.stores = {};
  }
}

int standin_launch(int64_t index, StandinLaunch* launch) {
  std::scoped_lock lock(state().mutex);
  uint64_t age = index == -1 ? 0 : state().stats.launches - 1 - index;
  if (age >= state().launches.size()) return 0;
  *launch = state().launches[state().launches.size() - 1 - age];
  return 1;
}

int standin_buffer_traffic(uint64_t address, StandinTraffic* loads, StandinTraffic* stores) {
  std::scoped_lock lock(state().mutex);
  const Allocation* allocation = state().memory.find(address);
  if (!allocation) return 0;
  *loads = allocation->loads;
  *stores = allocation->stores;
  return 1;
}

const char* standin_last_fault() {
  std::scoped_lock lock(state().mutex);
  thread_local std::string copy;
  copy = state().last_fault;
  return copy.c_str();
}

void standin_set_memory_limit(uint64_t bytes) {
  std::scoped_lock lock(state().mutex);
  state().memory_limit = bytes ? bytes : limits::memory;
}
