#include "codegen/cuda/tiles/variants.h"

#include <algorithm>
#include <array>

#include "codegen/cuda/index_bounds.h"
#include "codegen/cuda/tiles/emit.h"
#include "support/rounding.h"

namespace frit::cuda {
namespace {

using namespace comparisons;

constexpr std::array depths = {32, 64, 96, 128, 256};
constexpr int wanted_blocks = 2 * multiprocessors;
// A block that shares the swept axis takes at least this much, which repays the merging.
constexpr int64_t least_span = 512;
// A sweep that cannot be shared gains nothing with fewer blocks than this, unless it is short.
constexpr int least_unshared_blocks = multiprocessors / 8;

Dim blocks_of(const Tiling& tiling) {
  const std::vector<Axis>& axes = tiling.kernel.axes;
  return axes[0].extent * divide_up(axes[1].extent, tiling.held());
}

Grids grids_for(const Tiling& tiling) {
  return
      [sizes = SizeList(tiling.kernel, std::array{blocks_of(tiling), tiling.kernel.axes[2].extent}),
       threads = tiling.threads(), step = tiling.swept,
       can_split = tiling.passes.size() == 1](const Arguments& arguments) {
        const SizeList::Values values = sizes.evaluate(arguments);
        const int64_t groups = values[0];
        const int64_t length = values[1];
        const int64_t most = can_split ? std::min(wanted_blocks / groups, length / least_span) : 1;
        const int64_t span = round_up(divide_up(length, std::max<int64_t>(most, 1)), step);
        const int64_t chunks = divide_up(length, span);
        return Grid{{threads, 1, 1}, groups, chunks, span, chunks > 1 ? groups : 0};
      };
}

}  // namespace

VariantTable<Source> variants_of_sweep(const std::shared_ptr<const Kernel>& sweep, int capability) {
  VariantTable<Source> table(*sweep);
  table.allow_refusals();
  if (capability < least_capability_for_sweeps) return table;
  const Precondition narrow = table.test("indices have 32 bits", narrow_indices(*sweep, 256, {}));
  Shape lengths;
  for (const Parameter& x : sweep->buffers) {
    if (x.line_step) lengths.push_back(x.shape.back());
  }
  const bool is_fixed =
      std::ranges::all_of(lengths, [](Dim x) { return x.constant().has_value(); });
  const Dim length = sweep->axes[2].extent;

  const auto add = [&](int depth, Memory memory) {
    const Tiling tiling(*sweep, depth);
    if (tiling.warps == 0) return;
    Precondition applies = length >= 1 && (memory == Memory::general ? true : narrow);
    for (const Dim each : lengths)
      applies = applies && each >= 1 && each <= (each.constant() ? depths.back() : depth);
    if (tiling.passes.size() > 1)
      applies = applies && (length <= 4 * least_span || blocks_of(tiling) >= least_unshared_blocks);
    const int named = is_fixed ? 0 : depth;
    table.add({Strategy{Strategy::Kind::sweep, memory, named}.name(), applies, [=] {
                 const Tiling own(*sweep, named);
                 Source source = emit_sweep(own, memory);
                 source.grid = grids_for(own);
                 return source;
               }});
  };
  for (const int depth : depths) add(depth, Memory::aligned);
  add(depths.back(), Memory::general);
  return table;
}

}  // namespace frit::cuda
