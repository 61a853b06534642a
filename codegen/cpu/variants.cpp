#include "codegen/cpu/variants.h"

#include <algorithm>
#include <bit>

#include "support/rounding.h"

namespace frit::cpu {
namespace {

using namespace comparisons;

// In elements. Beside a tiny axis, vectors lie along the other, which must be worth two of them.
constexpr int64_t longest_tiny_row = shortest_line - 1;
constexpr int64_t shortest_tiny_line = 16;
// Under four vectors, a loop over a row's own columns spends more on its ends than on its body.
constexpr int64_t longest_narrow_row = 31;

using Table = VariantTable<Code>;

struct Rows {
  Table& table;
  const std::shared_ptr<const Kernel>& kernel;
  const Target& target;

  void add(const std::string& name, const Precondition& precondition, Strategy strategy,
           Layout layout) const {
    table.add({name, precondition, [=, kernel = kernel, target = target] {
                 Loops loops(*kernel, strategy, layout);
                 const Emitted function = emit(loops, target, kernel->stem + "_" + name);
                 return Code{function, Tiler(std::move(loops), function, target)};
               }});
  }

  // `resident` are the loops for a layout, which holds when `memory` does.
  void add_tuned(const std::string& prefix, const Precondition& memory, const Loops& resident,
                 const Precondition& splits) const {
    const Extents<Dim> extents = extents_of(resident);
    const bool along = !resident.across;
    const auto add_row = [&](const char* name, const Precondition& sizes, Strategy strategy) {
      add(prefix + name, memory && sizes, strategy, resident.layout);
    };
    const Kernel& nest = resident.kernel;
    if (const AxisSet outer = nest.kept_axes() & ~(AxisSet{1} << resident.tile_axis);
        outer != 0 && !resident.collides && nest.parts == 0) {
      add_row("tall",
              extents.band <= longest_tiny_row &&
                  extents.columns <= (along ? longest_tiny_row : shortest_tiny_line - 1) &&
                  nest.axes[std::bit_width(outer) - 1].extent >= shortest_tiny_line,
              Strategy::tall);
    }
    add_row("tiny",
            along ? !resident.collides && extents.columns <= longest_tiny_row
                  : extents.band <= longest_tiny_row && extents.line >= shortest_tiny_line,
            Strategy::tiny);
    if (resident.layout == Layout::dense)
      add_row("narrow", resident.may_overlap() && extents.columns <= longest_narrow_row,
              Strategy::narrow);
    add_row("short", along && extents.columns <= longest_short_row, Strategy::short_rows);
    add_row("split", splits, Strategy::split);
    add_row("resident", true, Strategy::resident);
  }
};

}  // namespace

Table variants_of(const std::shared_ptr<const Kernel>& kernel, const Target& target) {
  Table table(*kernel);
  const Rows rows{table, kernel, target};
  const Loops dense(*kernel, Strategy::resident, Layout::dense);
  const Precondition splits = should_split(dense, table, "tile_rows");
  const Precondition strided =
      std::ranges::any_of(kernel->buffers, &Parameter::external) &&
      table.test("some buffer is not row-major", [](const Arguments& x) { return !x.dense; });
  if (may_be_sliced(*kernel)) {
    const Loops sliced(*kernel, Strategy::resident, Layout::sliced);
    rows.add_tuned(
        "sliced_",
        strided && table.test("every last axis has stride 1", rows_are_contiguous(*kernel)), sliced,
        should_split(sliced, table, "sliced_tile_rows"));
  }
  rows.add("general_split", strided && splits, Strategy::split, Layout::strided);
  rows.add("general", strided, Strategy::resident, Layout::strided);
  rows.add_tuned("", true, dense, splits);
  return table;
}

// A part for every 32 rows gives threads work while the parts stay a small fraction of the input.
// Up to 64 are enough for that, and at 1,024 rows a part, sums stay accurate.
Dim parts_for(Dim rows) { return max(min(divide_up(rows, 32), 64), rows / 1024); }

}  // namespace frit::cpu
