#include "codegen/cuda/emit/sweeps.h"

#include <algorithm>

#include "codegen/cuda/emit/scalar.h"

namespace frit::cuda {
namespace {

constexpr size_t most_early_loads = 4;

// Whether a load reads other memory for each row. Those that do not, such as weights, are cached.
bool reads_own_row(const Kernel& kernel, const Instruction& in) {
  return in.opcode == Opcode::load &&
         ((in.axes & kernel.kept_axes()) != 0 || kernel.extent(kernel.kept_axes()) == 1);
}

Sweep sweep_after(const Nest& nest, const std::vector<int>& wanted,
                  const std::vector<bool>& available) {
  const Kernel& kernel = nest.kernel;
  std::vector<bool> needed(kernel.code.size());
  for (const int at : wanted) needed[at] = true;
  for (size_t at = needed.size(); at-- > 0;) {
    if (!needed[at]) continue;
    for (const int input : kernel.code[at].inputs) {
      if (kernel.varies_in_row(kernel.code[input]) && !available[input]) needed[input] = true;
    }
  }
  Sweep sweep;
  for (int at = 0; at < needed.size(); ++at) {
    if (!needed[at]) continue;
    const Instruction& in = kernel.code[at];
    const bool early =
        reads_own_row(kernel, in) && sweep.loads.size() < most_early_loads &&
        std::ranges::none_of(
            in.inputs, [&](int input) { return kernel.varies_in_row(kernel.code[input]); });
    (early ? sweep.loads : sweep.rest).push_back(at);
  }
  return sweep;
}

// The values that cost a row's memory or real work to compute again.
std::vector<bool> worth_holding(const Kernel& kernel) {
  std::vector<bool> worth(kernel.code.size());
  for (int at = 0; at < worth.size(); ++at) {
    const Instruction& in = kernel.code[at];
    worth[at] = kernel.varies_in_row(in) &&
                (reads_own_row(kernel, in) || in.opcode == Opcode::scan ||
                 (in.opcode == Opcode::map && is_expensive(in.op)) ||
                 std::ranges::any_of(in.inputs, [&](int input) { return worth[input]; }));
  }
  return worth;
}

}  // namespace

std::vector<int> results_of(const Nest& nest, size_t pass) {
  std::vector<int> results = nest.order.passes[pass];
  std::erase_if(results, [&](int at) {
    return !nest.kernel.code[at].is_reduction() && !nest.kernel.code[at].is_sink();
  });
  return results;
}

Sweep sweep_for(const Nest& nest, const std::vector<int>& wanted) {
  return sweep_after(nest, wanted, std::vector<bool>(nest.kernel.code.size()));
}

Residency residency_of(const Nest& nest) {
  const std::vector<Instruction>& code = nest.kernel.code;
  const std::vector<bool> worth = worth_holding(nest.kernel);
  std::vector<bool> available(code.size());
  std::vector<int> born(code.size());
  std::vector<int> last_read(code.size());
  Residency result;
  int loops = 0;
  for (size_t pass = 0; pass < nest.order.passes.size(); ++pass) {
    const Sweep& sweep =
        result.sweeps.emplace_back(sweep_after(nest, results_of(nest, pass), available));
    for (const std::vector<int>* loop : {&sweep.loads, &sweep.rest}) {
      for (const int at : *loop) {
        available[at] = worth[at];
        born[at] = loops;
        for (const int input : code[at].inputs) last_read[input] = loops;
      }
      ++loops;
    }
  }

  std::vector<int> live_after(loops + 1);
  int totals = 0;
  for (int at = 0; at < code.size(); ++at) {
    const int lanes = (code[at].axes & nest.last_axis()) != 0 ? nest.width : 1;
    const int registers = registers_for(code[at].dtype) * lanes;
    if (code[at].opcode == Opcode::total) totals += registers;
    if (!available[at] || last_read[at] <= born[at]) continue;
    result.held.push_back(at);
    for (int loop = born[at]; loop < last_read[at]; ++loop) live_after[loop] += registers;
  }
  result.registers = totals + std::ranges::max(live_after);
  return result;
}

bool is_summed_exp(const Kernel& kernel, int at) {
  const auto is = [](const Instruction& in, ScalarOp op) {
    return in.opcode == Opcode::map && in.op == op;
  };
  const auto reduces = [](const Instruction& in, Combiner combiner) {
    return in.opcode == Opcode::reduce && in.combiner == combiner;
  };
  if (!is(kernel.code[at], ScalarOp::exp) || kernel.code[at].dtype != f32) return false;
  const Instruction& shifted = kernel.code[kernel.code[at].operands[0]];
  if (!is(shifted, ScalarOp::sub)) return false;
  const Instruction& largest = kernel.code[shifted.operands[1]];
  return reduces(largest, Combiner::max) && largest.operands[0] == shifted.operands[0] &&
         std::ranges::all_of(kernel.code, [&](const Instruction& reader) {
           return std::ranges::count(reader.inputs, at) == 0 || reduces(reader, Combiner::sum);
         });
}

bool has_nested_scans(const Kernel& kernel) {
  std::vector<bool> scanned(kernel.code.size());
  for (size_t at = 0; at < scanned.size(); ++at) {
    const Instruction& in = kernel.code[at];
    const bool reads_scan = std::ranges::any_of(in.inputs, [&](int i) { return scanned[i]; });
    if (in.opcode == Opcode::scan && reads_scan) return true;
    scanned[at] = in.opcode == Opcode::scan || (reads_scan && !in.is_reduction());
  }
  return false;
}

}  // namespace frit::cuda
