#include "fusion/plan/peak.h"

#include <numeric>
#include <utility>

#include "frontend/sizes/nominal.h"

namespace frit {

namespace {

Dim larger(Dim a, Dim b) { return a == 0 || nominal(b) > nominal(a) ? b : a; }

}  // namespace

std::vector<Dim> held_bytes(const Plan& plan) {
  std::vector<Dim> bytes(plan.slots.size());  // By buffer, while it is held.
  Dim held;
  std::vector<Dim> during;
  int adopted = none;
  const auto note = [&](Dim total) { during.back() = larger(during.back(), total); };
  const auto release = [&](int buffer) { held = held - std::exchange(bytes[buffer], 0); };
  const auto allocate = [&](int buffer, int donor) {
    if (adopted != none) donor = std::exchange(adopted, none);
    // What a region makes of its input's memory is counted by the plan around it.
    const bool is_input = (donor != none && bytes[donor] == 0) || plan.slots[buffer].home != none;
    if (donor != none) release(donor);
    const Type& type = plan.slots[buffer].buffer.type;
    bytes[buffer] = is_input || type.nesting != 0 ? 0 : product(type.shape) * size_of(type.dtype);
    note(held = held + bytes[buffer]);
  };
  for (const Step& any : plan.steps) {
    during.push_back(held);
    if (const auto* s = std::get_if<step::Allocate>(&any)) allocate(s->buffer, s->donor);
    if (const auto* s = std::get_if<step::Adopt>(&any))
      adopted = s->possible && !s->parts ? s->from : none;
    if (const auto* s = std::get_if<step::Free>(&any)) release(s->buffer);
    if (const auto* s = std::get_if<step::Host>(&any)) {
      for (const int region : s->regions()) note(held + peak_bytes(plan.regions[region]->plan));
      for (const Handover& operand : s->operands) {
        if (operand.last) release(operand.buffer);
      }
      allocate(s->result, none);
    }
  }
  return during;
}

Dim peak_bytes(const Plan& plan) {
  const std::vector<Dim> held = held_bytes(plan);
  return std::accumulate(held.begin(), held.end(), Dim(0), larger);
}

}  // namespace frit
