#include "codegen/cuda/emit/sweeps.h"

#include <algorithm>

#include "codegen/cuda/emit/scalar.h"
#include "fusion/kernel/keeping.h"
#include "fusion/kernel/reductions.h"

namespace frit::cuda {
namespace {

// Each takes a vector of registers for every step in hand.
constexpr size_t most_early_loads = 4;

// Whether a load reads other memory for each row. Those that do not, such as weights, are cached.
bool reads_own_row(const Kernel& kernel, const Instruction& in) {
  return in.opcode == Opcode::load &&
         ((in.axes & kernel.kept_axes()) != 0 || kernel.extent(kernel.kept_axes()) == 1);
}

Sweep sweep_of(const Kernel& kernel, const std::vector<int>& body) {
  Sweep sweep;
  for (const int at : body) {
    const Instruction& in = kernel.code[at];
    const bool early =
        reads_own_row(kernel, in) && sweep.loads.size() < most_early_loads &&
        std::ranges::none_of(
            in.inputs, [&](int input) { return kernel.varies_in_row(kernel.code[input]); });
    (early ? sweep.loads : sweep.rest).push_back(at);
  }
  return sweep;
}

}  // namespace

Sweep sweep_for(const Nest& nest, const std::vector<int>& wanted) {
  return sweep_of(nest.kernel, nest.kernel.needed_for(wanted));
}

Residency residency_of(const Nest& nest) {
  const std::vector<Instruction>& code = nest.kernel.code;
  // A register is cheaper than a row's memory or any real work, and dearer than the rest.
  const auto compute = [&](const Instruction& in) {
    return int{reads_own_row(nest.kernel, in) || in.opcode == Opcode::scan || in.is_costly()};
  };
  std::vector<int> born(code.size());
  std::vector<int> last_read(code.size());
  Residency result;
  int loops = 0;
  for (const Walk& walk : plan_walks(nest.kernel, nest.order.goals, {compute, 1})) {
    const Sweep& sweep = result.sweeps.emplace_back(sweep_of(nest.kernel, walk.body));
    for (const std::vector<int>* loop : {&sweep.loads, &sweep.rest}) {
      for (const int at : *loop) {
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
    if (!nest.kernel.varies_in_row(code[at]) || last_read[at] <= born[at]) continue;
    result.held.push_back(at);
    for (int loop = born[at]; loop < last_read[at]; ++loop) live_after[loop] += registers;
  }
  result.registers = totals + std::ranges::max(live_after);
  return result;
}

bool is_summed_exp(const Kernel& kernel, int at) {
  const auto only_sums_it = [&](const Instruction& reader) {
    return std::ranges::count(reader.inputs, at) == 0 || reader.reduces(Combiner::sum);
  };
  return kernel.code[at].dtype == f32 && is_exp_below_max(kernel, kernel.code[at]) &&
         std::ranges::all_of(kernel.code, only_sums_it);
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
