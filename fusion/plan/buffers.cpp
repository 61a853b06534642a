#include "fusion/plan/buffers.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "fusion/kernel/in_place.h"
#include "fusion/kernel/verify.h"

namespace frit {
namespace {

std::span<Handover> handovers_of(Step& any) {
  if (auto* host = std::get_if<step::Host>(&any)) return host->operands;
  auto* results = std::get_if<step::Return>(&any);
  return results != nullptr ? std::span(results->values) : std::span<Handover>();
}

int parameter_of(const step::Launch& launch, int buffer) {
  return static_cast<int>(std::ranges::find(launch.buffers, buffer) - launch.buffers.begin());
}

// Steps are numbered as they come, before any is added.
class Assigner {
 public:
  Assigner(Plan plan, const Roots& roots)
      : plan_(std::move(plan)), roots_(roots), lives_(plan_.slots.size()) {
    for (int at = 0; at < plan_.steps.size(); ++at) {
      for (const int buffer : buffers_used_by(plan_.steps[at])) lives_[buffer].uses.push_back(at);
      for (const Handover& handover : handovers_of(plan_.steps[at])) {
        lives_[handover.buffer].uses.push_back(at);
        lives_[handover.buffer].is_handed_over = true;
      }
    }
  }

  Plan run() {
    for (const Update& update : roots_.updates) place(update);
    std::vector<Step> steps;
    for (int at = 0; at < plan_.steps.size(); ++at) {
      if (!dropped_.contains(at)) add_with_memory(at, steps);
    }
    for (const auto& [input, port, kind, is_dense] : roots_.updates) {
      const int output = static_cast<int>(plan_.inputs) + port;
      if (plan_.slots[output].home != none || kind == Update::Kind::wanted) continue;
      if (!std::exchange(has_begun_, true)) steps.emplace_back(step::BeginUpdates{});
      steps.emplace_back(step::CopyBack{output, input});
    }
    std::vector<Plan::KernelInfo> kernels;
    const auto renumber = [&](step::Launch* launch) {
      if (launch != nullptr)
        kernels.push_back(std::move(plan_.kernels[std::exchange(launch->kernel, kernels.size())]));
    };
    for (Step& any : steps) renumber(std::get_if<step::Launch>(&any));
    for (Step& any : steps) {
      auto* tile = std::get_if<step::Tile>(&any);
      if (tile == nullptr) continue;
      if (tile->mask) renumber(&tile->mask->probe);
      for (step::Tile::Sweep& sweep : tile->sweeps) renumber(&sweep.launch);
      for (step::Tile::Stage& stage : tile->stages) renumber(std::get_if<step::Launch>(&stage));
    }
    plan_.steps = std::move(steps);
    plan_.kernels = std::move(kernels);
    return std::move(plan_);
  }

 private:
  struct Life {
    std::vector<int> uses;
    // A loop or an array may then hold it for longer than its steps show.
    bool is_handed_over = false;
    bool is_updated = false;
    bool is_allocated = false;

    int last() const { return uses.empty() ? none : uses.back(); }
  };

  const step::Launch* launch_at(int at) const {
    return std::get_if<step::Launch>(&plan_.steps[at]);
  }
  const Kernel& kernel_of(const step::Launch& launch) const {
    return *plan_.kernels[launch.kernel].kernel;
  }

  bool change(const step::Launch& launch, const std::function<bool(Kernel&)>& how) {
    Kernel kernel = kernel_of(launch);
    if (!how(kernel)) return false;
    verify(kernel);
    plan_.kernels[launch.kernel].kernel = std::make_shared<const Kernel>(std::move(kernel));
    return true;
  }

  bool writes(int at, int buffer) const {
    if (const step::Launch* launch = launch_at(at))
      return kernel_of(*launch).buffers[parameter_of(*launch, buffer)].written;
    if (const auto* sort = std::get_if<step::Sort>(&plan_.steps[at]))
      return sort->positions == buffer;
    const auto* product = std::get_if<step::Multiply>(&plan_.steps[at]);
    return product != nullptr && product->result.buffer == buffer;
  }

  // Whether the first step of `to` only copies `from`, which nothing uses afterwards.
  bool succeeds(int to, int from) const {
    const int at = lives_[to].uses[0];
    const auto* adopt = std::get_if<step::Adopt>(&plan_.steps[at - 1]);
    return adopt != nullptr && !adopt->parts && adopt->from == from && lives_[from].last() == at &&
           !lives_[from].is_handed_over;
  }

  void place(const Update& update) {
    std::vector<int> versions = roots_.versions_of(update);
    const auto is_a_gap = [&](int later, int earlier) { return !succeeds(later, earlier); };
    if (const auto gap = std::ranges::adjacent_find(versions, is_a_gap); gap != versions.end())
      versions.erase(gap + 1, versions.end());
    lives_[update.input].is_updated = true;
    const bool starts_as_input = succeeds(versions.back(), update.input);
    if (const char* reason = claim(update, versions, starts_as_input)) {
      plan_.not_in_place[versions[0]] = reason;
      return;
    }
    for (const int buffer : versions) {
      plan_.slots[buffer].home = update.input;
      std::vector<int>& uses = lives_[buffer].uses;
      if (buffer != versions.back() || starts_as_input) dropped_.insert({uses[0] - 1, uses[0]});
      for (const int at : uses) {
        const step::Launch* launch = launch_at(at);
        if (launch == nullptr || buffer == versions[0]) continue;
        change(*launch, [&](Kernel& kernel) {
          return kernel.buffers[parameter_of(*launch, buffer)].external = true;
        });
      }
    }
  }

  // Gives the reason if the versions cannot have the input's memory. A scatter into what starts as
  // the input has had its indices checked already.
  const char* claim(const Update& update, const std::vector<int>& versions, bool starts_as_input) {
    const Life& input = lives_[update.input];
    if (update.kind == Update::Kind::copied) return "the input shares its memory with another";
    if (plan_.slots[update.input].buffer.type != plan_.slots[versions[0]].buffer.type)
      return "the two are not known to have one type";
    if (input.is_handed_over) return "a loop, a branch or an array takes the input";
    if (starts_as_input) return nullptr;
    for (const int buffer : versions) {
      const auto may_fail = [&](int at) {
        return launch_at(at) != nullptr && writes(at, buffer) &&
               (kernel_of(*launch_at(at)).has(Opcode::check_index) ||
                kernel_of(*launch_at(at)).has(Opcode::check_divisor));
      };
      if (std::ranges::any_of(lives_[buffer].uses, may_fail))
        return "a bad index or divisor could stop its kernel midway";
    }
    const int first = lives_[versions.back()].uses[0];
    if (input.last() < first) return nullptr;
    if (input.last() > first) return "a later step reads the input";
    const step::Launch* launch = launch_at(first);
    const auto pairs = [&](Kernel& kernel) {
      return allow_in_place(
          kernel, {parameter_of(*launch, update.input), parameter_of(*launch, versions.back())});
    };
    return launch != nullptr && change(*launch, pairs)
               ? nullptr
               : "its step does not read each element of the input just before it writes that one";
  }

  // Whether a buffer may be the call's own, and is of no use after a step.
  bool dies_at(int id, int at) const {
    const auto& [buffer, shape, home] = plan_.slots[id];
    const bool callers =
        buffer.role == Buffer::Role::input && !Module::of(roots_.graph).is_region();
    return !callers && home == none && !buffer.escapes() && lives_[id].last() == at;
  }

  int donor_for(int buffer, int at) {
    const step::Launch* launch = launch_at(at);
    if (launch == nullptr || plan_.slots[buffer].home != none) return none;
    for (int read = 0; read < launch->buffers.size(); ++read) {
      const InPlace pair{read, parameter_of(*launch, buffer)};
      if (dies_at(launch->buffers[read], at) && may_pair(kernel_of(*launch), pair) &&
          change(*launch, [&](Kernel& kernel) { return allow_in_place(kernel, pair); }))
        return launch->buffers[read];
    }
    return none;
  }

  // A buffer goes back to the pool after its last use, so that a later one can have its memory.
  bool ends_at(int buffer, int at) {
    Life& life = lives_[buffer];
    if (life.last() != at || life.is_updated ||
        plan_.slots[buffer].buffer.role == Buffer::Role::output)
      return false;
    life.uses.clear();
    return true;
  }

  void add_with_memory(int at, std::vector<Step>& steps) {
    Step any = plan_.steps[at];
    if (auto* adopt = std::get_if<step::Adopt>(&any))
      adopt->possible = dies_at(adopt->from, at + 1) && plan_.slots[adopt->to].home == none;
    const std::vector<int> used = buffers_used_by(any);
    for (const int buffer : used) {
      if (!plan_.slots[buffer].buffer.is_given() &&
          !std::exchange(lives_[buffer].is_allocated, true))
        steps.emplace_back(step::Allocate{buffer, donor_for(buffer, at)});
    }
    const auto updates = [&](int buffer) {
      return plan_.slots[buffer].home != none && writes(at, buffer);
    };
    if (std::ranges::any_of(used, updates) && !std::exchange(has_begun_, true))
      steps.emplace_back(step::BeginUpdates{});
    for (Handover& handover : handovers_of(any) | std::views::reverse)
      handover.last = ends_at(handover.buffer, at);
    steps.push_back(std::move(any));
    for (const int buffer : used | std::views::reverse) {
      if (ends_at(buffer, at)) steps.emplace_back(step::Free{buffer});
    }
  }

  Plan plan_;
  const Roots& roots_;
  std::vector<Life> lives_;  // By buffer.
  std::set<int> dropped_;    // The copies from one version of an input to the next.
  bool has_begun_ = false;
};

}  // namespace

Plan assign_buffers(Plan plan, const Roots& roots) {
  return Assigner(std::move(plan), roots).run();
}

}  // namespace frit
