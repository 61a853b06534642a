#include "codegen/cuda/tiles/tiling.h"

#include <algorithm>
#include <array>

#include "support/rounding.h"

namespace frit::cuda {
namespace {

// Of a thread's 255. The rest are for operands, addresses and the work on each point.
constexpr int most_sum_registers = 128;
constexpr int most_tile_registers = 160;
// With the first, two blocks share an sm_80 multiprocessor. An sm_86 has little over the second.
constexpr std::array most_shared_bytes = {80 << 10, 96 << 10};
// The most work on points to unroll in one step.
constexpr int most_unrolled = 1600;

}  // namespace

Tiling::Tiling(const Kernel& sweep, int most_depth) : kernel(sweep), most_depth(most_depth) {
  for (int at = 0; at < kernel.code.size(); ++at) {
    const Instruction& in = kernel.code[at];
    if (in.opcode != Opcode::load || !is_line(at)) continue;
    dtype = in.dtype;
    if (!kernel.varies_in_row(in)) held_matrices.push_back(in.buffer);
  }
  for (const std::vector<int>& goals : schedule(kernel).goals) add_passes(goals);
  choose_sizes();
}

bool Tiling::is_dot(int at) const {
  const Instruction& in = kernel.code[at];
  return in.is(ScalarOp::mul) && is_line(in.operands[0]) && !is_line(at);
}

int Tiling::depth(int matrix) const {
  const auto length = static_cast<int>(
      kernel.buffers[matrix].shape.back().constant().value_or(int64_t{most_depth}));
  return round_up(length, is_half(dtype) ? 16 : 32);
}

int Tiling::bytes(std::span<const int> matrices, int count) const {
  int total = 0;
  for (const int matrix : matrices) {
    const int line = depth(matrix) * static_cast<int>(size_of(dtype));
    total += count * round_up(line, line <= 64 ? 64 : 128);
  }
  return total;
}

int Tiling::shared_bytes() const {
  int step = 0;
  for (const Pass& pass : passes) step = std::max(step, bytes(pass.matrices, swept));
  return bytes(held_matrices, held()) + 2 * step;
}

// For one band.
int Tiling::sum_registers(const std::vector<int>& goals) const {
  int count = 0;
  for (const int goal : goals) count += is_line(goal) ? depth(lines[goal]) / 2 : 0;
  return count;
}

// Sums that do not fit the registers together take turns, unless they share a running maximum.
void Tiling::add_passes(const std::vector<int>& goals) {
  if (goals.empty()) return;
  std::vector<int> now = goals;
  std::vector<int> later;
  const auto is_sum = [&](int at) { return is_line(at); };
  while (sum_registers(now) > most_sum_registers && !kernel.has(Opcode::scan)) {
    const auto moved = std::ranges::find_if(now, is_sum);
    later.push_back(*moved);
    now.erase(moved);
  }
  Pass& pass = passes.emplace_back(now, kernel.needed_for(now));
  for (const int at : pass.code) {
    if (kernel.code[at].opcode == Opcode::load && is_line(at)) pass.matrices.push_back(lines[at]);
  }
  add_passes(later);
}

bool Tiling::fits_registers() const {
  return std::ranges::all_of(passes, [&](const Pass& pass) {
    const auto dots = std::ranges::count_if(pass.code, [&](int at) { return is_dot(at); });
    int64_t work = 0;
    for (const int at : pass.code) {
      const Instruction& in = kernel.code[at];
      if (is_line(at)) continue;
      work += in.is_costly() && !in.is(ScalarOp::exp) ? 16 : size_of(in.dtype) == 8 ? 2 : 1;
    }
    const int points = own_rows() * own_places();
    // Loads wait in registers too.
    const auto loads = std::ranges::count_if(pass.code, [&](int at) {
      const Instruction& in = kernel.code[at];
      return in.opcode == Opcode::load && !is_line(at) && (in.axes & held_axis) != 0;
    });
    const int sums = bands * sum_registers(pass.goals);
    return sums + (dots + loads) * points <= most_tile_registers && work * points <= most_unrolled;
  });
}

// Two bands read each swept line from shared memory half as often. Else the smallest is the best.
void Tiling::choose_sizes() {
  static constexpr std::array<std::array<int, 3>, 6> choices{
      {{4, 2, 64}, {4, 2, 32}, {4, 1, 64}, {4, 1, 32}, {4, 1, 16}, {2, 1, 16}}};
  for (const bool may_spill : {false, true}) {
    for (const int most : most_shared_bytes) {
      for (const std::array<int, 3>& choice : choices) {
        std::tie(warps, bands, swept) = std::tuple_cat(choice);
        if (warps < 4 && most != most_shared_bytes.back()) continue;
        if (shared_bytes() <= most && (may_spill ? swept == 16 : fits_registers())) return;
      }
    }
  }
  warps = 0;
}

}  // namespace frit::cuda
