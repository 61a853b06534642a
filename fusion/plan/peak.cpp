#include "fusion/plan/peak.h"

#include "frontend/sizes/nominal.h"
#include "support/overloaded.h"

namespace frit {
namespace {

class Ledger {
 public:
  explicit Ledger(const Plan& plan) : plan_(plan), bytes_(plan.slots.size()) {}

  Dim run() {
    for (const Step& any : plan_.steps) {
      std::visit(Overloaded{[&](const step::Allocate& s) { allocate(s.buffer, s.donor); },
                            [&](const step::Adopt& s) {
                              adopted_ = s.possible && !s.parts ? s.from : none;
                            },
                            [&](const step::Free& s) { release(s.buffer); },
                            [&](const step::Host& s) { host(s); }, [](const auto&) {}},
                 any);
    }
    return peak_;
  }

 private:
  Dim size_of_buffer(int buffer) const {
    const Type& type = plan_.slots[buffer].buffer.type;
    return type.nesting == 0 ? product(type.shape) * size_of(type.dtype) : 0;
  }

  void note(Dim bytes) {
    if (peak_ == 0 || nominal(bytes) > nominal(peak_)) peak_ = bytes;
  }

  void release(int buffer) { held_ = held_ - std::exchange(bytes_[buffer], 0); }

  void allocate(int buffer, int donor) {
    if (adopted_ != none) donor = std::exchange(adopted_, none);
    // What a region makes of its input's memory is counted by the plan around it.
    const bool is_input = donor != none && bytes_[donor] == 0;
    if (donor != none) release(donor);
    bytes_[buffer] = is_input ? 0 : size_of_buffer(buffer);
    note(held_ = held_ + bytes_[buffer]);
  }

  void host(const step::Host& step) {
    const auto enter = [&](const host::Entry& entry) {
      note(held_ + peak_bytes(plan_.regions[entry.region]->plan));
    };
    if (const auto* loop = std::get_if<host::Loop>(&step.work)) enter(loop->body);
    if (const auto* branch = std::get_if<host::Branch>(&step.work))
      enter(branch->then), enter(branch->otherwise);
    for (const Handover& operand : step.operands) {
      if (operand.last) release(operand.buffer);
    }
    allocate(step.result, none);
  }

  const Plan& plan_;
  std::vector<Dim> bytes_;  // By buffer, while it is held.
  Dim held_, peak_;
  int adopted_ = none;
};

}  // namespace

Dim peak_bytes(const Plan& plan) { return Ledger(plan).run(); }

}  // namespace frit
