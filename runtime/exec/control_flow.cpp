#include <algorithm>

#include "runtime/exec/host_work.h"

namespace frit {
namespace {

bool read_flag(const HostWork& work, const DatumPtr& flag) {
  const Tensor& tensor = flag->tensor;
  if (tensor.device() == Device::cpu()) return *static_cast<const uint8_t*>(tensor.data()) != 0;
  uint8_t value = 0;
  work.context.read(&value, tensor.data(), 1, *work.runnable.backend, work.step.error_prefix);
  return value != 0;
}

// A call of a region, which knows the sizes that it needs from outside.
class RegionCall : public Call {
 public:
  RegionCall(const HostWork& work, const host::Entry& entry)
      : Call(work.runnable.regions[entry.region], work.context),
        plan(*work.runnable.regions[entry.region].plan),
        inputs(work.operands.subspan(entry.first_operand, plan.inputs)) {
    std::ranges::transform(entry.symbols, registers(),
                           [&](Register size) { return work.registers[size]; });
  }

  /// An input that is not kept is given away, so that the region may reuse its memory.
  void run_once(const std::vector<bool>& kept) {
    for (const auto& [symbol, input, axis] : plan.on_entry)
      registers()[symbol] = inputs[input]->tensor.shape()[axis];
    for (int i = 0; i < inputs.size(); ++i)
      give(i, !kept.empty() && kept[i] ? inputs[i] : std::move(inputs[i]));
    run();
  }

  const Plan& plan;
  std::span<DatumPtr> inputs;
};

}  // namespace

DatumPtr HostWork::operator()(const host::Loop& loop) const {
  RegionCall body(*this, loop.body);
  auto results = std::make_shared<Datum>();
  std::vector<bool> kept(body.inputs.size(), true);
  for (const int use : loop.uses) {
    results->fields.push_back(use == host::Loop::collected ? std::make_shared<Datum>() : nullptr);
    if (use >= 0) kept[use] = false;
  }

  bool running = loop.count || read_flag(*this, operands.back());
  for (int64_t iteration = 0; loop.count ? iteration < registers[*loop.count] : running;
       ++iteration) {
    if (!loop.count && iteration >= std::min(loop.max_iterations, context.options.max_iterations))
      refuse("still running after the limit of {} iterations", iteration);
    if (loop.step) body.registers()[*loop.step] = iteration;
    body.run_once(kept);
    for (size_t port = 0; port < loop.uses.size(); ++port) {
      DatumPtr value = std::move(body.returned[port]);
      if (loop.uses[port] == host::Loop::running) {
        running = read_flag(*this, value);
      } else if (loop.uses[port] == host::Loop::collected) {
        results->fields[port]->array.set(iteration, std::move(value));
      } else {
        body.inputs[loop.uses[port]] = std::move(value);
      }
    }
  }
  for (size_t port = 0; port < loop.uses.size(); ++port) {
    if (loop.uses[port] >= 0) results->fields[port] = std::move(body.inputs[loop.uses[port]]);
  }
  return results;
}

DatumPtr HostWork::operator()(const host::Branch& branch) const {
  const bool first = read_flag(*this, operands[0]);
  const auto unused = first ? operands.subspan(branch.otherwise.first_operand)
                            : operands.first(branch.otherwise.first_operand);
  std::ranges::fill(unused, nullptr);
  RegionCall call(*this, first ? branch.then : branch.otherwise);
  call.run_once({});

  auto results = std::make_shared<Datum>();
  const size_t first_outputs = runnable.regions[branch.then.region].plan->outputs;
  results->fields.resize(first_outputs + runnable.regions[branch.otherwise.region].plan->outputs);
  std::ranges::move(call.returned, &results->fields.data()[first ? 0 : first_outputs]);
  return results;
}

DatumPtr HostWork::operator()(const host::Field& field) const {
  DatumPtr found;
  for (const int which : field.among) {
    DatumPtr& value = operands[0]->fields[which];
    if (value != nullptr) found = field.sole ? std::move(value) : value;
  }
  if (!field.as_array) return found;
  auto result = std::make_shared<Datum>();
  result->array.set(0, std::move(found));
  return result;
}

}  // namespace frit
