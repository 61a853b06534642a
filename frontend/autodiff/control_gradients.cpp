// The gradient of a loop is a loop that runs the other way, and that of a branch is a branch.
//
// Where only the call can tell whether a gradient exists, they carry a flag for it too.

#include <algorithm>
#include <map>

#include "frontend/autodiff/region_gradient.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

using Seed = RegionGradient::Seed;

Gradient running_total(Backpropagation& outer, const Value& of) {
  Gradient total = outer.take(of);
  const Type type = total_type(of.type());
  total.value = total.value.defined() ? as_type(total.value, type) : zeros_of(module_of(of), type);
  return total;
}

bool is_complete_always(const Gradient& x) { return x.complete && x.present.is_always(); }

// What flows back into one region of a control op.
struct Inflow {
  Inflow(Backpropagation& outer, const RegionUse& use, int which, const Values& results,
         bool repeats)
      : influence(influence_in(use.region, repeats)), reached(use.operands.size()) {
    for (const Value& result : results) {
      const auto* op = as<Collected>(result);
      if (op != nullptr && op->region != which) continue;
      const int output =
          find_port(use.region.outputs(), op != nullptr ? op->name : as<Result>(result)->name);
      const Gradient& total = outer.total(result);
      if (op != nullptr) {
        ports.collected.push_back({output, is_complete_always(total)});
      } else {
        ports.results.push_back({output, total.present.is_always(), total.complete});
      }
      (op != nullptr ? arrays : cotangents).push_back(total);
      reached |= influence[output];
    }
  }

  Gradient cotangent_of(int output) const {
    Gradient sum;
    for (size_t i = 0; i < cotangents.size(); ++i) {
      if (ports.results[i].output != output) continue;
      const Gradient& term = cotangents[i];
      sum =
          sum.value.defined() ? Gradient{sum.value + term.value, sum.present | term.present} : term;
    }
    return sum;
  }

  Influence influence;
  llvm::BitVector reached;  // By input.
  RegionGradient::Ports ports;
  std::vector<Gradient> cotangents, arrays;
};

class LoopGradient {
 public:
  LoopGradient(Backpropagation& outer, const Value& control, const Values& results)
      : outer_(outer),
        control_(control),
        module_(module_of(control)),
        use_(regions_of(node_of(control))[0]),
        inflow_(outer, use_, 0, results, true),
        ports_{.collected = inflow_.ports.collected} {}

  void add() {
    find_state();
    if (start_.empty()) return;
    differentiate_body();
    Values state;
    for (const Gradient& gradient : start_) state.push_back(gradient.value);
    for (size_t i = 0; i < start_.size(); ++i) {
      const Presence& each_run = body_->gradients()[i].present;
      const bool known = each_run.is_always() || each_run.is_never() ||
                         (!is_carried(i) && start_[i].present.is_always());
      flags_.push_back(known ? -1 : static_cast<int>(state.size()));
      if (!known) state.push_back(start_[i].present.flag(module_));
    }
    const Dim runs = body_->runs();
    state = counted_loop(
        runs, [&](Dim step, const Values& now) { return step_back(runs, step, now); }, state);
    for (size_t i = 0; i < start_.size(); ++i) {
      const bool carried = is_carried(i);
      const Value& operand =
          use_.operands[carried ? ports_.carried[i] : ports_.totalled[i - ports_.carried.size()]];
      const bool complete = carried ? ports_.results[i].complete : is_complete_always(start_[i]);
      outer_.add(operand, {as_type(state[i], total_type(operand.type())),
                           presence_after(runs, i, state), true, complete});
    }
  }

 private:
  bool is_carried(size_t i) const { return i < ports_.carried.size(); }

  void find_state() {
    const Module& body = use_.region;
    std::vector<Gradient> totals;
    for (int input = 0; input < use_.operands.size(); ++input) {
      const std::string& name = body.inputs()[input].name;
      const int output = find_port(body.outputs(), name);
      bool varies = outer_.varies(use_.operands[input]);
      if (output < 0) {
        if (!varies || !inflow_.reached[input]) continue;
        ports_.totalled.push_back(input);
        totals.push_back(running_total(outer_, use_.operands[input]));
        continue;
      }
      Gradient last = inflow_.cotangent_of(output);
      for (size_t i = 0; i < use_.operands.size(); ++i)
        varies |= inflow_.influence[output][i] && outer_.varies(use_.operands[i]);
      if (!varies || !(inflow_.reached[input] || last.value.defined())) continue;
      if (!last.value.defined()) last.value = zeros_of(module_, result_of(control_, name).type());
      ports_.carried.push_back(input);
      ports_.results.push_back({output, last.present.is_always(), last.complete});
      start_.push_back(last);
    }
    start_.insert(start_.end(), totals.begin(), totals.end());
  }

  // What is known of the last run's cotangents is taken to hold in every run, until the body shows
  // that it does not.
  void differentiate_body() {
    for (bool held = false; !std::exchange(held, true);) {
      body_.emplace(control_, 0, ports_);
      for (size_t i = 0; i < ports_.results.size(); ++i) {
        const Gradient& next = body_->gradients()[i];
        Seed& seed = ports_.results[i];
        if (seed.always && !next.present.is_always()) held = seed.always = false;
        if (seed.complete && !next.complete) held = seed.complete = false;
      }
    }
    body_->save();
  }

  Presence presence_after(Dim steps, size_t i, const Values& state) const {
    if (flags_[i] >= 0) return Presence::when(state[flags_[i]]);
    const Presence& first = start_[i].present;
    const Value count = from_size(module_, steps);
    if (body_->gradients()[i].present.is_always()) return first | Presence::when(count > 0);
    return is_carried(i) ? first & Presence::when(eq(count, 0)) : first;
  }

  Values step_back(Dim runs, Dim step, Values state) const {
    std::vector<Gradient> given;
    given.reserve(start_.size() + inflow_.arrays.size());
    for (size_t i = 0; i < start_.size(); ++i)
      given.push_back({state[i], is_carried(i) ? presence_after(step, i, state) : Presence()});
    given.insert(given.begin() + std::ssize(ports_.carried), inflow_.arrays.begin(),
                 inflow_.arrays.end());
    const std::vector<Gradient> found = body_->emit(runs - 1 - step, given);
    for (size_t i = 0; i < found.size(); ++i) {
      state[i] = found[i].value;
      if (flags_[i] < 0) continue;
      const Presence before = is_carried(i) ? Presence() : Presence::when(state[flags_[i]]);
      state[flags_[i]] = (before | found[i].present).flag(module_);
    }
    return state;
  }

  Backpropagation& outer_;
  const Value& control_;
  Module& module_;
  RegionUse use_;
  Inflow inflow_;
  RegionGradient::Ports ports_;
  std::optional<RegionGradient> body_;
  // For each of the carried and then the totalled: how it starts, and its flag in the state or -1.
  std::vector<Gradient> start_;
  std::vector<int> flags_;
};

// The operands of a branch that get gradients. Both of its regions add to one total for each.
struct Targets {
  Values operands;
  std::vector<Gradient> totals;

  // Gives the total for each input that it adds to the ports.
  std::vector<size_t> add(Backpropagation& outer, const RegionUse& use, Inflow& inflow) {
    std::vector<size_t> slots;
    for (int input = 0; input < inflow.reached.size(); ++input) {
      const Value& operand = use.operands[input];
      if (!inflow.reached[input] || !outer.varies(operand)) continue;
      inflow.ports.totalled.push_back(input);
      const auto is_it = [&](const Value& other) { return identical(other, operand); };
      size_t slot = std::ranges::find_if(operands, is_it) - operands.begin();
      // Two inputs of one region cannot share a total.
      if (std::ranges::count(slots, slot) > 0) slot = operands.size();
      if (slots.emplace_back(slot) < operands.size()) continue;
      operands.push_back(operand);
      totals.push_back(running_total(outer, operand));
    }
    return slots;
  }
};

void differentiate_branch(Backpropagation& outer, const Value& control, const Values& results) {
  Module& module = module_of(control);
  const std::vector<RegionUse> uses = regions_of(node_of(control));
  Targets targets;
  // By total: how many of the regions are sure to add a term to it, and a complete one.
  std::map<size_t, int> sure, complete;
  std::vector<Body> bodies;
  for (int which = 0; which < 2; ++which) {
    Inflow inflow(outer, uses[which], which, results, false);
    const std::vector<size_t> slots = targets.add(outer, uses[which], inflow);
    std::optional<RegionGradient> gradient;
    if (!slots.empty()) gradient.emplace(control, which, inflow.ports).save();
    for (size_t i = 0; i < slots.size(); ++i) {
      sure[slots[i]] += gradient->gradients()[i].present.is_always() ? 1 : 0;
      complete[slots[i]] += is_complete_always(gradient->gradients()[i]) ? 1 : 0;
    }
    // Gives the totals, and then whether it added to each.
    bodies.emplace_back([&module, slots, inflow, gradient](Values all) {
      const size_t count = all.size();
      all.resize(2 * count, Presence().flag(module));
      if (!gradient) return all;
      std::vector<Gradient> given = inflow.cotangents;
      given.insert(given.end(), inflow.arrays.begin(), inflow.arrays.end());
      for (const size_t slot : slots) given.push_back({all[slot]});
      const std::vector<Gradient> sums = gradient->emit(0, given);
      for (size_t i = 0; i < slots.size(); ++i) {
        all[slots[i]] = sums[i].value;
        all[count + slots[i]] = sums[i].present.flag(module);
      }
      return all;
    });
  }
  const size_t count = targets.totals.size();
  if (count == 0) return;
  Values sums;
  for (const Gradient& total : targets.totals) sums.push_back(total.value);
  sums = cond(as<Branch>(control)->predicate, bodies[0], bodies[1], sums);
  for (size_t i = 0; i < count; ++i) {
    const Value& operand = targets.operands[i];
    const Gradient& before = targets.totals[i];
    const Presence added = sure[i] == 2 ? Presence::always() : Presence::when(sums[count + i]);
    outer.add(operand, {as_type(sums[i], total_type(operand.type())), before.present | added, true,
                        complete[i] == 2 || is_complete_always(before)});
  }
}

}  // namespace

void differentiate_control(Backpropagation& outer, const Value& control, const Values& results) {
  if (as<Loop>(control) == nullptr) return differentiate_branch(outer, control, results);
  LoopGradient(outer, control, results).add();
}

}  // namespace frit
