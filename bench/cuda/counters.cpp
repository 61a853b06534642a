#include "bench/cuda/counters.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "bench/cuda/instructions.h"
#include "bench/native/workload.h"
#include "codegen/cuda/variants.h"
#include "runtime/cuda/nvrtc.h"
#include "support/fail.h"
#include "tests/standin/client.h"

namespace frit::bench {
namespace {

constexpr int sector_bytes = 32;
// An operand is small if it is under this fraction of the largest, and large from a half.
constexpr int small_share = 8;

std::shared_ptr<const Kernel> kernel_named(const Plan& plan, const std::string& name) {
  for (const Plan::KernelInfo& info : plan.kernels) {
    if (info.kernel->name == name) return info.kernel;
  }
  for (const std::shared_ptr<const Planned>& region : plan.regions) {
    if (auto kernel = kernel_named(region->plan, name)) return kernel;
  }
  return nullptr;
}

cuda::Source source_of(const Plan& plan, const StepTime& step) {
  const std::shared_ptr<const Kernel> kernel = kernel_named(plan, step.name);
  ensure(kernel != nullptr, "a profiled kernel is in the plan");
  const VariantTable<cuda::Source> table = cuda::variants_of(kernel);
  // Of the variants with one suffix, the last is the one that splits.
  for (const Variant<cuda::Source>& row : std::views::reverse(table.rows())) {
    if (row.name == step.variant || cuda::split_name(row.name) == step.variant) return row.emit();
  }
  broken("the variant " + step.variant + " is not listed");
}

void add_resources(CudaCounters& counters, const Plan& plan, const StepTime& step) {
  const cuda::Source source = source_of(plan, step);
  for (const char* arch : {"sm_80", "sm_90"}) {
    const cuda::Resources& used = assembled(source, arch).resources;
    counters.registers = std::max(counters.registers, used.registers);
    counters.spilled_bytes = std::max(counters.spilled_bytes, used.spilled_bytes);
    counters.local_bytes = std::max(counters.local_bytes, used.local_bytes);
  }
}

void add_operands(CudaCounters& counters, const std::vector<Tensor>& operands) {
  int64_t largest = 0;
  for (const Tensor& operand : operands) largest = std::max(largest, bytes_of(operand));
  double wide = 0;
  double all = 0;
  for (const Tensor& operand : operands) {
    StandinTraffic loads{};
    StandinTraffic stores{};
    standin::probe()->buffer_traffic(reinterpret_cast<uintptr_t>(operand.data()), &loads, &stores);
    if (bytes_of(operand) * small_share < largest) {
      counters.cached_bytes += std::max(0.0, static_cast<double>(loads.bytes) - bytes_of(operand));
    } else if (bytes_of(operand) * 2 >= largest) {
      wide += loads.bytes_by_width[4] + stores.bytes_by_width[4];
      all += loads.bytes + stores.bytes;
    }
  }
  counters.bytes -= counters.cached_bytes;
  counters.wide_share = wide / all;
}

// The largest grid among the launches of a kernel.
uint64_t blocks_of(const StepTime& step) {
  uint64_t blocks = 0;
  StandinLaunch launch;
  for (int64_t at = 0; standin::probe()->launch(at, &launch) != 0; ++at) {
    if (std::string_view(launch.kernel).starts_with("frit_" + step.name + "_"))
      blocks = std::max(blocks, launch.counters.blocks);
  }
  return blocks;
}

}  // namespace

const cuda::Compiled& assembled(const cuda::Source& source, const std::string& arch) {
  static std::map<std::string, cuda::Compiled> known;
  cuda::Compiled& compiled = known[arch + source.text];
  if (compiled.cubin.empty())
    compiled = cuda::compile_source(source.text, cuda::target_named(arch), true);
  return compiled;
}

CudaCounters count_on_cuda(const Plan& plan, const std::vector<Tensor>& inputs, const Call& call) {
  synchronize(Device::cuda());
  standin::probe()->reset();
  std::vector<StepTime> profile;
  std::vector<Tensor> operands = call({.profile = &profile});
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  std::erase_if(profile, [](const StepTime& step) { return step.variant == "matmul"; });
  ensure(!profile.empty(), "a measured program has a kernel");

  const StepTime& largest = *std::ranges::max_element(profile, {}, &StepTime::bytes);
  const StandinCounters total = standin::probe()->now().total;
  const auto moved = static_cast<double>(total.loads.bytes + total.stores.bytes);
  CudaCounters counters{
      .variant = largest.variant,
      .blocks = blocks_of(largest),
      .kernels = static_cast<int>(profile.size()),
      .bytes = moved,
      .sector_use = moved / (total.loads.sectors + total.stores.sectors) / sector_bytes,
      .bank_conflicts = total.bank_conflicts};
  add_operands(counters, operands);
  for (const StepTime& step : profile) {
    counters.least_bytes += step.bytes;
    add_resources(counters, plan, step);
  }
  return counters;
}

CudaInstructions count_instructions(const Plan& plan, const Call& call) {
  constexpr int lanes = 32;
  synchronize(Device::cuda());
  standin::probe()->count_lines();
  std::vector<StepTime> profile;
  call({.profile = &profile});
  std::erase_if(profile, [](const StepTime& step) { return step.variant == "matmul"; });
  const StepTime& largest = *std::ranges::max_element(profile, {}, &StepTime::bytes);
  const cuda::Source source = source_of(plan, largest);
  const cuda::Compiled& compiled = assembled(source, "sm_90");
  return {.variant = largest.variant,
          .bytes = static_cast<double>(largest.bytes),
          .instructions = lanes * issued_instructions(source.function, compiled.cubin),
          .spills = compiled.resources.spilled_bytes > 0};
}

}  // namespace frit::bench
