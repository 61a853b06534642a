#include "codegen/cpu/emit/walks.h"

#include <algorithm>

namespace frit::cpu {
namespace {

// In vector instructions.
constexpr int expensive = 12;
constexpr int keeping = 4;

class PassPlanner {
 public:
  explicit PassPlanner(const Loops& loops)
      : loops_(loops),
        code_(loops.kernel.code),
        vector_axis_(loops.across ? loops.tile_axis : loops.last_reduced),
        cost_afresh_(code_.size()) {
    for (int at = 0; at < code_.size(); ++at) {
      if (!varies(at) || (code_[at].axes >> vector_axis_ & 1) == 0) continue;
      int cost = cost_of(at);
      for (const int input : code_[at].inputs) cost += cost_afresh_[input];
      cost_afresh_[at] = std::min(cost, expensive);
    }
  }

  std::vector<std::vector<Pass>> run() {
    for (const std::vector<int>& body : loops_.order.passes) {
      std::array<std::vector<int>, 2> goals;
      for (const int at : body) {
        const Instruction& in = code_[at];
        if (in.is_sink() || in.is_reduction())
          goals.at(in.is_sink() || in.opcode == Opcode::reduce ? 0 : 1).push_back(at);
      }
      std::vector<Pass> walks;
      for (const std::vector<int>& some : goals) {
        if (!some.empty()) walks.push_back(walk_for(some));
      }
      passes_.push_back(std::move(walks));
    }
    add_prefetches();
    return std::move(passes_);
  }

 private:
  bool varies(int at) const { return loops_.kernel.varies_in_row(code_[at]); }

  // A stride that is unknown is most often 1.
  bool is_contiguous(int at) const {
    const Instruction& in = code_[at];
    const bool direct = std::ranges::none_of(
        in.inputs, [&](int input) { return code_[input].opcode == Opcode::bind; });
    const std::optional<Dim> step = slope_in(in.size, loops_.kernel.axes[vector_axis_].index);
    return direct && step && (*step == 1 || has_unknown_stride(at));
  }

  bool has_unknown_stride(int at) const {
    return loops_.is_general() && loops_.kernel.buffers[code_[at].buffer].external;
  }

  int cost_of(int at) const {
    const Instruction& in = code_[at];
    if (in.opcode == Opcode::load) {
      if (!is_contiguous(at)) return expensive;
      return has_unknown_stride(at) && loops_.is_stream(in) ? keeping
             : size_of(in.dtype) < 4                        ? 2
                                                            : 0;
    }
    if (in.opcode == Opcode::sum_exp) return expensive;
    if (in.opcode != Opcode::map) return 0;
    const bool rounds = is_half(in.dtype) && in.op != ScalarOp::select;
    return is_expensive(in.op) ? expensive : rounds ? 6 : in.op == ScalarOp::cast ? 0 : 1;
  }

  // Has an earlier walk keep a value, if one computes it and that is cheaper than doing so again.
  bool keep(int at) {
    if (std::ranges::count(loops_.transposed, at) > 0) return true;
    if (cost_afresh_[at] < keeping || !loops_.keeps_values()) return false;
    for (std::vector<Pass>& earlier : passes_) {
      for (Pass& walk : earlier) {
        if (!std::ranges::binary_search(walk.body, at)) continue;
        if (std::ranges::count(walk.keeps, at) == 0) walk.keeps.push_back(at);
        return true;
      }
    }
    return false;
  }

  Pass walk_for(const std::vector<int>& goals) {
    Pass walk;
    std::vector<bool> needed(code_.size());
    for (int at = static_cast<int>(code_.size()) - 1; at >= 0; --at) {
      if (!std::ranges::binary_search(goals, at) && (!needed[at] || !varies(at) || keep(at)))
        continue;
      walk.body.push_back(at);
      for (const int input : code_[at].inputs) needed[input] = true;
    }
    std::ranges::reverse(walk.body);
    return walk;
  }

  // Memory would sit idle while later walks work in cache, so one of them requests the next item. A
  // walk that is alone, and may be long, reads ahead of itself.
  void add_prefetches() {
    std::vector<Pass*> walks;
    for (std::vector<Pass>& pass : passes_) {
      if (loops_.has_phases()) walks.clear();
      for (Pass& walk : pass) walks.push_back(&walk);
      if (loops_.has_phases() || &pass == &passes_.back()) add_prefetches(walks);
    }
  }

  // `walks` are those of one trip through memory.
  void add_prefetches(const std::vector<Pass*>& walks) {
    if (walks.empty()) return;
    const auto heavy = std::ranges::find_if(walks, [&](const Pass* walk) {
      return std::ranges::any_of(walk->body,
                                 [&](int at) { return varies(at) && cost_of(at) == expensive; });
    });
    const bool light = heavy == walks.end();
    const bool alone = walks.size() == 1;
    const bool is_long = loops_.variant > Variant::short_rows;
    // A walk that only waits for memory is best left to the processor's own prefetcher.
    if (light && is_long && (loops_.across ? !alone : alone) && loops_.transposed.empty()) return;
    Pass& host = light ? *walks.back() : **heavy;
    host.halves_prefetches =
        light && loops_.variant == Variant::resident && !loops_.across && !alone;
    const bool reads_ahead = alone && is_long && (loops_.accumulates || !loops_.transposed.empty());
    for (int at = 0; at < code_.size(); ++at) {
      const auto has_it = [&](const Pass* walk) {
        return std::ranges::binary_search(walk->body, at);
      };
      if (loops_.is_stream(code_[at]) && is_contiguous(at) && std::ranges::any_of(walks, has_it))
        (reads_ahead ? host.read_aheads : host.prefetches).push_back(at);
    }
  }

  const Loops& loops_;
  const std::vector<Instruction>& code_;
  int vector_axis_;
  std::vector<int> cost_afresh_;  // Of computing each value from memory, up to `expensive`.
  std::vector<std::vector<Pass>> passes_;
};

}  // namespace

std::vector<std::vector<Pass>> plan_passes(const Loops& loops) { return PassPlanner(loops).run(); }

}  // namespace frit::cpu
