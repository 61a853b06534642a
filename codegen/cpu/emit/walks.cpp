#include "codegen/cpu/emit/walks.h"

#include <algorithm>
#include <span>

namespace frit::cpu {
namespace {

// In vector instructions.
constexpr int expensive = 12;
constexpr int keeping = 4;

bool has_unknown_stride(const Loops& loops, const Instruction& access) {
  return loops.is_general() && loops.kernel.buffers[access.buffer].external;
}

// A stride that is unknown is most often 1.
bool is_contiguous(const Loops& loops, const Instruction& access) {
  const std::optional<Dim> step = loops.slope(access, loops.vector_axis());
  return !loops.kernel.is_gathered(access) && step &&
         (*step == 1 || has_unknown_stride(loops, access));
}

int cost_of(const Loops& loops, const Instruction& in) {
  if (in.opcode == Opcode::load) {
    if (!is_contiguous(loops, in)) return expensive;
    if (has_unknown_stride(loops, in) && loops.is_stream(in)) return keeping;
    return size_of(in.dtype) < 4 ? 2 : 0;
  }
  if (in.opcode != Opcode::map) return 0;
  const bool rounds = is_half(in.dtype) && in.op != ScalarOp::select;
  return in.is_costly() ? expensive : rounds ? 6 : in.op == ScalarOp::cast ? 0 : 1;
}

// `trip` has the walks of one trip through memory. Memory would sit idle while the later ones work
// in cache, so one of them requests the next item. A walk that is alone, and may be long, reads
// ahead of itself.
void add_prefetches(const Loops& loops, std::span<TileWalk> trip) {
  if (trip.empty()) return;
  const std::vector<Instruction>& code = loops.kernel.code;
  const auto heavy = std::ranges::find_if(trip, [&](const TileWalk& walk) {
    return std::ranges::any_of(walk.body,
                               [&](int at) { return cost_of(loops, code[at]) == expensive; });
  });
  const bool light = heavy == trip.end();
  const bool alone = trip.size() == 1;
  // A walk that only waits for memory is best left to the processor's own prefetcher.
  if (light && loops.is_long() && loops.across != alone && loops.transposed.empty()) return;
  TileWalk& host = light ? trip.back() : *heavy;
  host.halves_prefetches = light && loops.strategy == Strategy::resident && !loops.is_general() &&
                           !loops.across && !alone;
  const bool reads_ahead =
      alone && loops.is_long() && (loops.accumulates || !loops.transposed.empty());
  for (int at = 0; at < code.size(); ++at) {
    const auto has_it = [&](const Walk& walk) { return std::ranges::binary_search(walk.body, at); };
    if (loops.is_stream(code[at]) && is_contiguous(loops, code[at]) &&
        std::ranges::any_of(trip, has_it))
      (reads_ahead ? host.read_aheads : host.prefetches).push_back(at);
  }
}

}  // namespace

std::vector<TileWalk> walks_of(const Loops& loops) {
  std::vector<std::vector<int>> goals;
  std::vector<size_t> passes;
  for (size_t pass = 0; pass < loops.order.goals.size(); ++pass) {
    for (const bool first : {true, false}) {
      const std::vector<int> some = loops.kernel.find_all(
          loops.order.goals[pass],
          [&](const Instruction& in) { return in.partners().empty() == first; });
      if (some.empty()) continue;
      goals.push_back(some);
      passes.push_back(pass);
    }
  }
  // What is the same all along a vector is computed outside the loop, and so costs nothing.
  const auto compute = [&](const Instruction& in) {
    return loops.keeps_values() && (in.axes >> loops.vector_axis() & 1) != 0 ? cost_of(loops, in)
                                                                             : 0;
  };
  std::vector<TileWalk> walks;
  for (const Walk& walk : plan_walks(loops.kernel, goals, {compute, keeping, loops.transposed}))
    walks.push_back({walk, passes[walks.size()]});

  if (!loops.has_phases()) add_prefetches(loops, walks);
  for (size_t pass = 0; loops.has_phases() && pass < loops.order.goals.size(); ++pass)
    add_prefetches(loops, std::ranges::equal_range(walks, pass, {}, &TileWalk::pass));
  return walks;
}

}  // namespace frit::cpu
