#include "bench/cuda/tiles_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "bench/cuda/counters.h"
#include "bench/cuda/instructions.h"
#include "codegen/cuda/tiles/variants.h"
#include "runtime/exec/executable.h"
#include "tests/standin/client.h"

namespace frit::bench {
namespace {

constexpr double most_others = 4;
constexpr double most_causal_share = 0.55;
constexpr int64_t usual_length = 384;
constexpr int64_t causal_length = 4096;

struct Block {
  const char* name;
  const char* scores;
};

constexpr std::array<Block, 4> blocks{
    {{"attention_plain", "s"},
     {"attention_causal", "where(distance < 0, -inf, s)"},
     {"attention_capped_window",
      "where((distance < 0) | (distance >= 256), -inf, 20 * tanh(s / 20))"},
     {"attention_learned_bias",
      "s + reshape(index_select(table, 1, flatten(clamp(distance, -64, 63) + 64)), [h, n, n])"}}};

Graph graph_of(const Block& block) {
  return parse(fmt::format(R"(frit 1
input q: bf16[b, h, n, d]
input k: bf16[b, h, n, d]
input v: bf16[b, h, n, d]
input table: bf16[h, 128]
s = matmul(q, transpose(k, 2, 3)) / 8
distance = unsqueeze(arange(n), 1) - arange(n)
output y = matmul(softmax({}), v))",
                           block.scores));
}

struct Row {
  int products = 0;
  int wide_tensors = 0;
  StandinCounters counted{};
  int registers = 0, spilled_bytes = 0, shared_bytes = 0;
  double others = 0;
  std::string variants;
};

void add_code(Row& row, const std::shared_ptr<const Kernel>& sweep, int64_t depth) {
  const VariantTable<cuda::Source> table = cuda::variants_of_sweep(sweep, 80);
  const cuda::Source source =
      std::ranges::find(table.rows(), fmt::format("mma{}", depth), &Variant<cuda::Source>::name)
          ->emit();
  row.shared_bytes = std::max(row.shared_bytes, source.shared_bytes);
  for (const char* arch : {"sm_80", "sm_90"}) {
    const cuda::Compiled& compiled = assembled(source, arch);
    const cuda::Resources& used = compiled.resources;
    row.registers = std::max(row.registers, used.registers);
    row.spilled_bytes = std::max({row.spilled_bytes, used.spilled_bytes, used.local_bytes});
    row.others = std::max(row.others, others_for_each_product(compiled.cubin));
  }
}

Row measure(const Plan& plan, int64_t depth, const std::function<void(const RunOptions&)>& call) {
  synchronize(Device::cuda());
  standin::probe()->reset();
  std::vector<StepTime> profile;
  call({.profile = &profile});
  Row row{.counted = standin::probe()->now().total};
  for (const StepTime& step : profile) {
    if (step.variant.starts_with("tile ")) row.variants += step.variant.substr(5);
    row.products += step.variant == "matmul" ? 1 : 0;
  }
  const Dim n = Dim::symbol("n");
  for (const Step& any : plan.steps) {
    if (const auto* allocate = std::get_if<step::Allocate>(&any))
      row.wide_tensors += std::ranges::count(plan.slots[allocate->buffer].buffer.type.shape, n) > 1;
    const auto* tile = std::get_if<step::Tile>(&any);
    if (tile == nullptr || tile->sweeps.empty() || row.variants.empty()) continue;
    row.wide_tensors -= static_cast<int>(tile->inner.size());
    for (const step::Tile::Sweep& sweep : tile->sweeps)
      add_code(row, plan.kernels[sweep.launch.kernel].kernel, depth);
  }
  return row;
}

bool report(const Block& block, int64_t depth, int64_t length, bool is_forward, const Row& row) {
  const std::string name = block.name;
  const double products = static_cast<double>(row.counted.matrix_instructions) /
                          (static_cast<double>(length * length * depth) / (16 * 8 * 16));
  std::vector<std::string> missed;
  const auto expect = [&](bool met, const char* target) {
    if (!met) missed.emplace_back(target);
  };
  // docs/cuda.md lists the bias among its limits.
  const bool is_biased = name == "attention_learned_bias";
  expect(!row.variants.empty() && row.products == 0, "fusion");
  expect(row.wide_tensors <= (is_biased && !is_forward ? 2 : 0), "scores");
  expect(row.counted.bank_conflicts == 0, "conflicts");
  expect(row.spilled_bytes == 0, "spills");
  // At the usual length, the blocks along the diagonal are a larger share.
  if (is_forward && name == "attention_causal")
    expect(products <= 2 * (length == causal_length ? most_causal_share : 0.7), "skipping");
  if (is_forward && depth == 128 && (name == "attention_plain" || name == "attention_causal"))
    expect(row.others <= most_others, "instructions");
  fmt::print("| {} | {} | {} | {} | {} | {:.2f} | {:.1f} | {} | {} | {} | {} | {} | {} |\n", name,
             depth, length, is_forward ? "forward" : "backward", row.variants, products, row.others,
             row.wide_tensors, row.counted.bank_conflicts, row.registers, row.spilled_bytes,
             row.shared_bytes >> 10, fmt::join(missed, ", "));
  std::fflush(stdout);
  return missed.empty();
}

bool report_block(const Block& block, bool is_quick) {
  const std::string name = block.name;
  std::vector<std::string> sources = {"q", "k", "v"};
  if (name == "attention_learned_bias") sources.emplace_back("table");
  Executable executable(graph_of(block), sources, {.device = Device::cuda(), .arch = "sm_90"});
  std::vector<std::pair<int64_t, int64_t>> sizes = {{128, usual_length}};
  if (!is_quick) sizes.insert(sizes.begin(), {64, usual_length});
  if (name == "attention_causal" && !is_quick) sizes.emplace_back(64, causal_length);
  bool met = true;
  for (const auto& [depth, length] : sizes) {
    const Tensor x = Tensor::from(std::vector<double>(length * depth), bf16, {1, 1, length, depth})
                         .to(Device::cuda());
    const std::vector inputs = {
        x, x, x, Tensor::from(std::vector<double>(128), bf16, {1, 128}).to(Device::cuda())};
    const Compilation& compilation = executable.specialization_for(inputs)->compilation;
    Executable::Forward forward;
    met &= report(block, depth, length, true,
                  measure(compilation.forward.plan, depth, [&](const RunOptions& options) {
                    forward = executable.forward(inputs, options);
                  }));
    if (length == causal_length) continue;
    std::vector<Tensor> saved;
    saved.reserve(compilation.saved.size());
    for (const auto [is_input, port] : compilation.saved)
      saved.push_back(is_input ? inputs[port] : forward.tensors[port]);
    met &= report(block, depth, length, false,
                  measure(compilation.backward.value().plan, depth, [&](const RunOptions& options) {
                    executable.backward(forward, saved, std::vector{x}, options);
                  }));
  }
  return met;
}

}  // namespace

std::vector<std::string> tile_cases() {
  std::vector<std::string> names(blocks.size());
  std::ranges::transform(blocks, names.begin(), &Block::name);
  return names;
}

bool report_tiles(const std::vector<std::string>& names, bool is_quick) {
  fmt::print(
      "\n| Case | Head | Length | Pass | Variants | Products | Others | Scores | Conflicts | "
      "Registers | Spills | Shared KB | Missed |\n"
      "|---|--:|--:|---|---|--:|--:|--:|--:|--:|--:|--:|---|\n");
  bool met = true;
  for (const Block& block : blocks) {
    if (names.empty() || std::ranges::count(names, block.name) > 0)
      met &= report_block(block, is_quick);
  }
  return met;
}

}  // namespace frit::bench
