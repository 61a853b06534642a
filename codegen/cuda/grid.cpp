// Shapes the teams and blocks of each launch.

#include <algorithm>
#include <bit>

#include "codegen/cuda/emit/sweeps.h"
#include "codegen/cuda/source.h"
#include "support/rounding.h"

namespace frit::cuda {
namespace {

using Kind = Strategy::Kind;

constexpr int most_teams = 64;  // The limit of a block's third dimension.
// The most blocks of steps that one thread adds up in sequence.
constexpr int longest_sum = 256;

int64_t power_above(int64_t a) { return std::bit_ceil<uint64_t>(a); }

// How much work a launch has, in the terms of nest.h, and how many columns stand side by side.
struct Work {
  int64_t rows, steps, parts;
  int across;
};

class GridPlanner {
 public:
  GridPlanner(const Nest& nest, const Strategy& strategy, const Tuning& tuning)
      : strategy_(strategy),
        tuning_(tuning),
        sizes_(nest.kernel, std::array{nest.rows(), nest.steps(), nest.kernel.parts,
                                       nest.count(nest.kernel.axes.size() - 1)}),
        most_across_(nest.most_across()),
        totals_(nest.has_totals()),
        splits_(!has_nested_scans(nest.kernel)),
        revisits_(nest.order.passes.size() > 1 || nest.kernel.has(Opcode::scan)) {}

  Grid operator()(const Arguments& arguments) const {
    const SizeList::Values sizes = sizes_.evaluate(arguments);
    // An empty row still needs a thread for what the row itself does.
    Work work{sizes[0], std::max<int64_t>(sizes[1], 1), sizes[2],
              static_cast<int>(std::min<int64_t>(power_above(sizes[3]), most_across_))};
    if (strategy_.kind == Kind::pointwise) return pointwise(work);
    if (strategy_.kind == Kind::streamed) return streamed(work);
    while (divide_up(work.steps, strategy_.vectors) * work.across > strategy_.most_threads)
      work.across /= 2;
    return place(work, members_for(work.steps, work));
  }

 private:
  int64_t members_for(int64_t steps, const Work& work) const {
    const int64_t needed = divide_up(steps, strategy_.vectors);
    return needed <= warp / work.across ? power_above(needed)
                                        : round_up(needed, warp / work.across);
  }

  Grid place(const Work& work, int64_t members) const {
    const int64_t threads = work.across * members;
    const int64_t rows = totals_ ? divide_up(work.rows, work.parts) : work.rows;
    int64_t teams = std::min(strategy_.most_threads, totals_ ? 512 : tuning_.threads) / threads;
    if (totals_ && strategy_.kind == Kind::streamed) teams = 1;
    teams = std::clamp<int64_t>(std::min(teams, divide_up(rows, work.across)), 1, most_teams);
    teams = round_up(teams, divide_up(warp, threads));
    return {.block = {work.across, static_cast<int>(members), static_cast<int>(teams)},
            .groups = totals_ ? work.parts : divide_up(work.rows, teams * work.across)};
  }

  // With totals a block keeps to one part, so its chunks are narrow and its teams many.
  Grid pointwise(const Work& work) const {
    const int64_t widest =
        int64_t{strategy_.vectors} * (totals_ ? warp : tuning_.threads) / work.across;
    const int64_t members = members_for(divide_up(work.steps, divide_up(work.steps, widest)), work);
    Grid grid = place(work, members);
    grid.span = members * strategy_.vectors;
    grid.chunks = divide_up(work.steps, grid.span);
    return grid;
  }

  Grid streamed(const Work& work) const {
    const auto members_of = [&](int64_t span) {
      return std::clamp<int64_t>(members_for(span, work), totals_ ? warp : 1,
                                 tuning_.threads / work.across);
    };
    Grid grid = place(work, members_of(work.steps));
    const int64_t stride = int64_t{grid.block[1]} * strategy_.vectors;
    const int64_t strides = divide_up(work.steps, stride);
    int64_t chunks = divide_up(strides, longest_sum);
    if (grid.groups < tuning_.split) {
      // In a later pass every chunk reads all the partials of its row.
      const int64_t most = int64_t{revisits_ ? 2 : 8} * multiprocessors;
      chunks = std::max(chunks, std::min(divide_up(int64_t{2} * tuning_.split, grid.groups), most));
    }
    grid.span = divide_up(strides, splits_ ? chunks : 1) * stride;
    const int64_t least_blocks = std::min(tuning_.split, multiprocessors);
    if (splits_ && grid.groups * strides < least_blocks && grid.block[2] == 1) {
      // Smaller blocks, down to two warps, to give each multiprocessor one. They begin on whole
      // lines.
      const int64_t filling = work.steps / divide_up(least_blocks, grid.groups) / 8 * 8;
      grid.span = std::max<int64_t>(filling, strategy_.vectors * 2 * warp / work.across);
      grid.block[1] = static_cast<int>(members_of(grid.span));
    }
    grid.chunks = divide_up(work.steps, grid.span);
    grid.split_rows = grid.chunks > 1 ? work.rows : 0;
    return grid;
  }

  Strategy strategy_;
  Tuning tuning_;
  SizeList sizes_;
  int most_across_;
  bool totals_, splits_, revisits_;
};

}  // namespace

Grids grids_for(const Nest& nest, const Strategy& strategy, const Tuning& tuning) {
  return GridPlanner(nest, strategy, tuning);
}

}  // namespace frit::cuda
