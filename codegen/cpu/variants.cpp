#include "codegen/cpu/variants.h"

#include <algorithm>

#include "support/rounding.h"

namespace frit::cpu {
namespace {

using namespace comparisons;

// In elements. Beside a tiny axis, vectors lie along the other, which must be worth two of them.
constexpr int64_t longest_tiny_row = shortest_line - 1;
constexpr int64_t shortest_tiny_line = 16;
// Under four vectors, a loop over a row's own columns spends more on its ends than on its body.
constexpr int64_t longest_narrow_row = 31;

}  // namespace

VariantTable<Code> variants_of(const std::shared_ptr<const Kernel>& kernel, const Target& target) {
  VariantTable<Code> table(*kernel);
  const Loops dense(*kernel, Strategy::resident, Layout::dense);
  const Extents<Dim> extents = extents_of(dense);
  const bool along = !dense.across;

  const Precondition strided =
      std::ranges::any_of(kernel->buffers, &Parameter::external) &&
      table.test("some buffer is not row-major", [](const Arguments& x) { return !x.dense; });
  const Precondition tiny =
      along ? !dense.collides && extents.columns <= longest_tiny_row
            : extents.band <= longest_tiny_row && extents.line >= shortest_tiny_line;
  const Precondition splits = should_split(dense, table);

  const auto add = [&](const char* name, const Precondition& precondition, Strategy strategy,
                       Layout layout = Layout::dense) {
    table.add({name, precondition, [=] {
                 Loops loops(*kernel, strategy, layout);
                 const Emitted function = emit(loops, target, kernel->name + "_" + name);
                 return Code{function, Tiler(std::move(loops), function, target)};
               }});
  };
  add("general_split", strided && splits, Strategy::split, Layout::strided);
  add("general", strided, Strategy::resident, Layout::strided);
  add("tiny", tiny, Strategy::tiny);
  add("narrow", dense.may_overlap() && extents.columns <= longest_narrow_row, Strategy::narrow);
  add("short", along && extents.columns <= longest_short_row, Strategy::short_rows);
  add("split", splits, Strategy::split);
  add("resident", true, Strategy::resident);
  return table;
}

// A part for every 32 rows gives threads work while the parts stay a small fraction of the input.
// Up to 64 are enough for that, and at 1,024 rows a part, sums stay accurate.
Dim parts_for(Dim rows) { return max(min(divide_up(rows, 32), 64), rows / 1024); }

}  // namespace frit::cpu
