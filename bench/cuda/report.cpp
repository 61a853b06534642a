// Checks the shape of the CUDA kernels with no GPU: runs each workload on the stand-in driver, and
// fails if a counter misses its target. docs/cuda.md explains the columns.
//
//     cuda_report [--quick] [NAME...]

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <regex>
#include <sstream>

#include "bench/cuda/counters.h"
#include "bench/cuda/tiles_report.h"
#include "bench/native/workload.h"
#include "codegen/cuda/tuning.h"
#include "runtime/exec/executable.h"
#include "support/fail.h"
#include "tests/standin/client.h"

namespace frit::bench {
namespace {

constexpr double most_traffic = 1.05;
constexpr double least_sector_use = 0.9;
constexpr double least_wide_share = 0.9;
// The budget: what an H100 can issue while its memory moves a byte.
constexpr double instructions_per_byte = 10;
// A loss over long rows must leave some of it: 16 instructions for each bf16 element that it reads.
constexpr double long_loss_share = 0.8;

struct Case {
  std::string name;
  Graph graph;
  std::optional<std::vector<std::string>> sources;
  std::function<std::vector<Tensor>()> inputs;
  bool fills_the_gpu = false;
  /// Whether its kernels can use 16-byte accesses at all.
  bool wide = true;
  /// How much of its budget of instructions it may take, if it has that target.
  std::optional<double> most_of_budget{};
};

// Zeros, `skew` elements past an aligned address. No counter here depends on the values.
Tensor zeros(DType dtype, const Tensor::Sizes& shape, int skew = 0) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  const Tensor memory =
      Tensor::from(std::vector<double>(count + skew), dtype, {count + skew}).to(Device::cuda());
  return Tensor::borrow(static_cast<char*>(memory.data()) + skew * size_of(dtype), dtype, shape, {},
                        Device::cuda(), memory.owner());
}

Case of_one_input(std::string name, DType dtype, const Tensor::Sizes& shape, int skew,
                  std::string_view expression, bool differentiated) {
  const Graph graph =
      parse(fmt::format("frit 1\ninput x: {}[m, n]\noutput y = {}", name_of(dtype), expression));
  Case result{std::move(name), graph, {}, [=] { return std::vector{zeros(dtype, shape, skew)}; }};
  if (differentiated) result.sources = {"x"};
  return result;
}

std::vector<Case> traffic_cases() {
  std::vector<Case> cases;
  for (const Workload& workload : workloads()) {
    const Graph graph = load(workload.program);
    cases.push_back({workload.name, graph, workload.sources(graph),
                     [&] { return workload.make_inputs(Scale::few_rows, Device::cuda()); },
                     workload.name == "softmax_wide"});
  }
  cases.push_back(of_one_input("softmax_odd", f32, {16, 4097}, 0, "softmax(x)", true));
  cases.push_back(of_one_input("softmax_unaligned", f32, {8, 50257}, 1, "softmax(x)", true));
  cases.back().fills_the_gpu = true;
  cases.push_back(of_one_input("softmax_bf16", bf16, {64, 4096}, 0, "softmax(x)", true));
  cases.push_back(of_one_input("column_sum", f32, {8192, 128}, 0, "sum(x, 0)", false));
  cases.back().fills_the_gpu = true;
  cases.push_back(of_one_input("long_scan", f32, {1, 1 << 20}, 0, "cumsum(x, 1)", false));
  cases.back().fills_the_gpu = true;
  cases.push_back(of_one_input("transpose", f32, {512, 256}, 0, "transpose(x, 0, 1)", false));
  cases.back().wide = false;
  return cases;
}

Case in_dtype(const Workload& workload, DType dtype) {
  std::ostringstream text;
  text << std::ifstream(workload.program).rdbuf();
  const Graph graph =
      parse(std::regex_replace(text.str(), std::regex("f32"), std::string(name_of(dtype))));
  const auto inputs = [=] {
    std::vector<Tensor> tensors = workload.make_inputs(Scale::few_rows, Device::cpu());
    for (Tensor& tensor : tensors) {
      if (tensor.dtype() == f32) tensor = Tensor::from(tensor.values(), dtype, tensor.shape());
      tensor = tensor.to(Device::cuda());
    }
    return tensors;
  };
  return {
      .name = workload.name, .graph = graph, .sources = workload.sources(graph), .inputs = inputs};
}

// Every workload in f32 and bf16.
std::vector<Case> instruction_cases() {
  std::vector<Case> cases;
  for (const DType dtype : {f32, bf16}) {
    for (const Workload& workload : workloads()) {
      Case& added = cases.emplace_back(in_dtype(workload, dtype));
      // docs/cuda.md lists these two among its limits.
      if (added.name != "masked_predictor" && (added.name != "attention_scores" || dtype == f32))
        added.most_of_budget = added.name == "cross_entropy" ? long_loss_share : 1;
    }
  }
  // That cross-entropy is ragged. These are aligned, and streamed or resident.
  for (const int64_t classes : {50304, 32000}) {
    Workload aligned = workload_named("cross_entropy");
    aligned.name += fmt::format("_{}", classes);
    aligned.sizes.back().few_rows = classes;
    cases.emplace_back(in_dtype(aligned, bf16)).most_of_budget = long_loss_share;
  }
  return cases;
}

// Each of these prints one row, and gives whether it meets every target.

bool report_instructions(const Case& measured, const char* direction, const Plan& plan,
                         const std::vector<Tensor>& /*read*/, const Call& call) {
  const CudaInstructions counted = count_instructions(plan, call);
  const Tensor first = measured.inputs().front();
  const double budget = instructions_per_byte * counted.bytes;
  const bool met =
      !measured.most_of_budget || counted.instructions <= *measured.most_of_budget * budget;
  fmt::print("| {} | {} | {} | {} | {:.1f} | {:.0f} | {:.0f}% | {} |\n", measured.name,
             name_of(first.dtype()), direction, counted.variant,
             counted.instructions / first.numel(), budget / first.numel(),
             100 * counted.instructions / budget,
             counted.spills ? "spills"
             : met          ? ""
                            : "instructions");
  std::fflush(stdout);
  return met && !counted.spills;
}

bool report_traffic(const Case& measured, const char* direction, const Plan& plan,
                    const std::vector<Tensor>& inputs, const Call& call) {
  const CudaCounters counted = count_on_cuda(plan, inputs, call);
  double allowed = counted.least_bytes;
  if (counted.variant.starts_with("streamed") || counted.variant.starts_with("split")) {
    for (const Tensor& input : inputs) allowed += bench::bytes_of(input);
  }
  std::vector<std::string> missed;
  const auto expect = [&](bool met, const char* target) {
    if (!met) missed.emplace_back(target);
  };
  expect(counted.bytes <= most_traffic * allowed, "traffic");
  expect(counted.sector_use >= least_sector_use, "sectors");
  expect(!measured.wide || counted.wide_share >= least_wide_share, "16-byte");
  expect(counted.bank_conflicts == 0, "conflicts");
  expect(counted.spilled_bytes == 0 && counted.local_bytes == 0, "spills");
  expect(!measured.fills_the_gpu || counted.blocks >= cuda::multiprocessors, "blocks");

  fmt::print(
      "| {} | {} | {} | {} | {} | {:.2f} | {:.2f} | {:.0f}% | {:.0f}% | {} | {} | {} | {} |\n",
      measured.name, direction, counted.kernels, counted.variant, counted.blocks,
      counted.bytes / counted.least_bytes, counted.cached_bytes / counted.least_bytes,
      100 * counted.sector_use, 100 * counted.wide_share, counted.bank_conflicts, counted.registers,
      std::max(counted.spilled_bytes, counted.local_bytes), fmt::join(missed, ", "));
  std::fflush(stdout);
  return missed.empty();
}

bool report_passes(const Case& measured, decltype(&report_traffic) report) {
  Executable executable(measured.graph, measured.sources,
                        {.device = Device::cuda(), .arch = "sm_90"});
  const std::vector<Tensor> inputs = measured.inputs();
  const Specialization& specialization = *executable.specialization_for(inputs);
  const Compilation& compilation = specialization.compilation;
  Executable::Forward forward;
  const bool met =
      report(measured, "forward", compilation.forward.plan, inputs, [&](const RunOptions& options) {
        forward = executable.forward(inputs, options);
        return forward.tensors;
      });
  if (!compilation.backward) return met;

  const std::vector cotangents{zeros(forward.tensors[0].dtype(), forward.tensors[0].shape())};
  std::vector<Tensor> saved;
  saved.reserve(compilation.saved.size());
  for (const auto [is_input, port] : compilation.saved)
    saved.push_back(is_input ? inputs[port] : forward.tensors[port]);
  std::vector<Tensor> read = cotangents;
  read.insert(read.end(), saved.begin(), saved.end());
  return report(measured, "backward", compilation.backward->plan, read,
                [&](const RunOptions& options) {
                  return executable.backward(forward, saved, cotangents, options).tensors();
                }) &&
         met;
}

int run(std::vector<std::string> names) {
  const bool is_quick = std::erase(names, "--quick") > 0;
  setenv("FRIT_TEST_EMULATE", "1", 1);
  if (standin::probe() == nullptr) fail("the stand-in driver is not built");
  unsetenv("FRIT_CUDA_LAUNCH");
  const std::vector<Case> traffic = traffic_cases();
  const std::vector<Case> instructions = instruction_cases();
  for (const std::string& name : names) {
    if (std::ranges::count(traffic, name, &Case::name) +
            std::ranges::count(instructions, name, &Case::name) +
            std::ranges::count(tile_cases(), name) ==
        0)
      fail("there is no case named {}", name);
  }
  bool met = true;
  const auto report_all = [&](const std::vector<Case>& cases, decltype(&report_traffic) report) {
    for (const Case& measured : cases) {
      if (names.empty() || std::ranges::count(names, measured.name) > 0)
        met &= report_passes(measured, report);
    }
  };
  fmt::print(
      "CUDA counters from emulation. They are not timings.\n\n"
      "| Case | Pass | Kernels | Variant | Blocks | Traffic | Cached | Sectors | 16-byte | "
      "Conflicts | Registers | Spills | Missed |\n"
      "|---|---|--:|---|--:|--:|--:|--:|--:|--:|--:|--:|---|\n");
  report_all(traffic, report_traffic);

  // The rows here are few, and are launched as if they filled the GPU.
  setenv("FRIT_CUDA_LAUNCH", "split=0", 1);
  fmt::print(
      "\n| Case | Type | Pass | Variant | Instructions | Budget | Share | Missed |\n"
      "|---|---|---|---|--:|--:|--:|---|\n");
  report_all(instructions, report_instructions);
  met &= report_tiles(names, is_quick);
  return met ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace frit::bench

int main(int count, char** arguments) {
  try {
    return frit::bench::run({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cuda_report: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
