// The part of Call that times its steps, or shows them to the caller's profiler.

#include <algorithm>
#include <chrono>

#include "runtime/exec/call.h"

namespace frit {

StepTime Call::blank_time(const step::Launch& step) const {
  const Plan::KernelInfo& info = plan_.kernels[step.kernel];
  const Kernel& kernel = *info.kernel;
  const auto value_of = [&](const Atom* leaf) {
    const auto found = std::ranges::find(kernel.sizes, to_dim(leaf));
    return registers_[step.sizes.at(found - kernel.sizes.begin())];
  };
  StepTime time{.name = kernel.name, .place = place_for(plan_.labels[info.group].shares)};
  for (const Instruction& in : kernel.code) {
    if (in.opcode != Opcode::map && !in.is_accumulator()) continue;
    const AxisSet along = in.is_accumulator() ? kernel.all_axes() : in.axes;
    double points = 1;
    for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
      if ((along >> axis & 1) != 0)
        points *= static_cast<double>(evaluate_leaves(kernel.axes[axis].extent, value_of));
    }
    time.operations += points;
  }
  return time;
}

StepTime Call::blank_time(const step::Multiply& step) const {
  const Plan::Label& label = plan_.labels[step.group];
  double operations = 2 * static_cast<double>(registers_[step.a.shape.back()]);
  for (const Register size : step.result.shape) operations *= static_cast<double>(registers_[size]);
  return {.name = label.name,
          .variant = "matmul",
          .operations = operations,
          .place = place_for(label.shares)};
}

StepTime Call::blank_time(const step::Sort& step) const {
  const Plan::Label& label = plan_.labels[step.group];
  return {.name = label.name, .variant = "sort", .place = place_for(label.shares)};
}

StepTime Call::blank_time(const step::Tile& step) const {
  StepTime time{.name = step.name, .place = step.place};
  for (const Step& any :
       std::span(plan_.steps).first(end_of(step, next_step_)).subspan(next_step_)) {
    if (const auto* launch = std::get_if<step::Launch>(&any))
      time.operations += blank_time(*launch).operations;
    if (const auto* product = std::get_if<step::Multiply>(&any))
      time.operations += blank_time(*product).operations;
  }
  return time;
}

void Call::watch(StepTime time, std::span<const int> buffers,
                 const std::function<void(std::string*)>& work) {
  const auto run = [&] {
    if (!options_.around_step) return work(&time.variant);
    options_.around_step(time.name, [&] { work(&time.variant); });
  };
  if (options_.profile == nullptr) return run();
  runnable_.backend->synchronize(options_.stream);
  const auto start = std::chrono::steady_clock::now();
  run();
  runnable_.backend->synchronize(options_.stream);
  time.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  for (const int buffer : buffers) time.bytes += slots_[buffer].bytes;
  options_.profile->push_back(std::move(time));
}

}  // namespace frit
