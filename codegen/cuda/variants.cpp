#include "codegen/cuda/variants.h"

#include <fmt/core.h>

#include <algorithm>

#include "codegen/cuda/emit/sweeps.h"
#include "codegen/cuda/emit/transpose.h"
#include "codegen/cuda/index_bounds.h"
#include "fusion/kernel/layout.h"
#include "fusion/kernel/monomials.h"
#include "fusion/kernel/pair_halves.h"
#include "fusion/kernel/picks.h"
#include "fusion/kernel/reductions.h"
#include "support/rounding.h"

namespace frit::cuda {
namespace {

using namespace comparisons;
using Kind = Strategy::Kind;
using Table = VariantTable<Source>;

// A multiprocessor's. A row may take half of it, 128 KB, if that leaves enough to compute with.
constexpr int register_file = 65536;
constexpr int thread_registers = 64;
// The most instructions to unroll into one sweep. More would only slow the compiler.
constexpr int sweep_instructions = 1536;

int64_t most_resident_steps(const Nest& nest, const Tuning& tuning) {
  return tuning.resident / (nest.has_columns() ? 1 : nest.width);
}

// By rising `vectors`, and then the streamed one if the kernel needs it. General memory has just
// one.
std::vector<Strategy> strategies_for(const Nest& nest, const Tuning& tuning) {
  const Memory memory = nest.memory;
  const bool general = memory == Memory::general;
  const bool fixed = tuning.vectors != 0;
  const bool totals = nest.has_totals();
  const int registers = std::max(residency_of(nest).registers, 1);
  const int instructions = static_cast<int>(nest.kernel.code.size()) * nest.width;
  const auto most_vectors = [&](int usual) {
    int vectors = fixed ? tuning.vectors : usual;
    while (vectors > 1 &&
           (vectors * registers > thread_registers || vectors * instructions > sweep_instructions))
      vectors /= 2;
    return vectors;
  };

  std::vector<Strategy> all;
  if (!nest.cooperates()) {
    const int most = most_vectors(general || totals ? 2 : 4);
    for (int vectors = general || fixed ? most : 1; vectors <= most; vectors *= 2)
      all.push_back({Kind::pointwise, memory, vectors, tuning.threads});
    return all;
  }
  // With one pass and no totals, a long row gains nothing by staying in registers.
  const bool gains = nest.order.passes.size() > 1 || totals;
  const bool holds =
      !general && registers <= 2 * thread_registers && most_resident_steps(nest, tuning) > 0;
  const int most = holds ? most_vectors(gains ? 8 : 4) : 0;
  // What a row loads once, and what it makes of that, waits in registers too. Partial vectors leave
  // no slack for it.
  const auto is_row_load = [&](const Instruction& in) {
    return in.opcode == Opcode::load && !nest.kernel.varies_in_row(in);
  };
  const auto row_loads = static_cast<int>(std::ranges::count_if(nest.kernel.code, is_row_load));
  const int working = nest.has_partial_vectors() ? 48 + 3 * std::min(row_loads, 5) : 32;
  for (int vectors = holds && fixed ? most : 1; vectors <= most; vectors *= 2) {
    const int held = vectors * registers;
    // Registers are granted to four warps at a time.
    const int fitting = register_file / (held + std::max(held, working)) / 128 * 128;
    const int wanted = gains && vectors == most ? 1024 : std::max(totals ? 512 : 0, tuning.threads);
    all.push_back({Kind::resident, memory, vectors, std::min(fitting, wanted)});
  }
  const int vectors = most_vectors(general ? 2 : nest.width == 8 && nest.has_columns() ? 2 : 4);
  // A reduction with partners has a bit for each element that a thread has in hand.
  all.push_back({Kind::streamed, memory, std::min(vectors, 32 / nest.width), tuning.threads});
  return all;
}

// The most steps in a row that a strategy takes before it leaves the row to the next.
int64_t most_steps(const Nest& nest, const Tuning& tuning, const Strategy& own, Kind next) {
  int threads = own.most_threads;
  // A team fills a warp before its threads take a second step, and a block before a fifth.
  if (next == own.kind) threads = std::min(threads, own.vectors < 4 ? warp : tuning.threads);
  // A team may narrow to one 32-byte sector of columns, if that lets it hold them.
  const int across = threads > tuning.threads ? std::min(nest.most_across(), 32 / nest.vector_bytes)
                                              : nest.most_across();
  const int64_t steps = own.vectors * threads / across;
  return own.kind == Kind::resident ? std::min(steps, most_resident_steps(nest, tuning)) : steps;
}

// What makes every vector whole and aligned.
struct Alignment {
  explicit Alignment(const Nest& nest)
      : multiples{nest.last().extent}, masks(nest.kernel.buffers.size()) {
    for (const Instruction& in : nest.kernel.code) {
      if (!nest.is_contiguous(in)) continue;
      masks[in.buffer] = std::min<size_t>(nest.width * size_of(in.dtype), 16) - 1;
      if (in.opcode == Opcode::total)
        multiples.push_back(nest.kernel.buffers[in.buffer].shape.back());
      for (const Monomial& monomial : monomials_of(in.size - nest.last().index))
        multiples.push_back(monomial.coefficient);
    }
  }

  bool holds_for_addresses(const Arguments& arguments) const {
    uintptr_t misfit = 0;
    for (size_t i = 0; i < masks.size(); ++i)
      misfit |= reinterpret_cast<uintptr_t>(arguments.buffers[i].data) & masks[i];
    return misfit == 0;
  }

  std::vector<Dim> multiples;    // Of the width.
  std::vector<uintptr_t> masks;  // By buffer: the bits of its address that must be 0.
};

Precondition alignment_of(const Nest& nest, Table& table) {
  if (nest.width == 1) return true;
  const Alignment alignment(nest);
  Precondition whole = true;
  for (const Dim size : alignment.multiples)
    whole = whole && Precondition(-(size % nest.width),
                                  fmt::format("{} divides {}", nest.width, size.str()));
  return whole && table.test("addresses are aligned", [alignment](const Arguments& arguments) {
    return alignment.holds_for_addresses(arguments);
  });
}

// `emitted` has the rows, steps and vectors of `nest`, for which the grid is planned.
Source emit_with_grid(const Nest& emitted, const Nest& nest, const Strategy& strategy,
                      const Tuning& tuning) {
  Source source = emit_teams(emitted, strategy);
  source.grid = grids_for(nest, strategy, tuning);
  return source;
}

// `nest` is of `kernel` with its picks.
void add_teams(Table& table, const Precondition& memory,
               const std::shared_ptr<const Kernel>& kernel, const std::shared_ptr<const Nest>& nest,
               const Tuning& tuning) {
  const std::vector<Strategy> all = strategies_for(*nest, tuning);
  for (size_t i = 0; i < all.size(); ++i) {
    const Strategy strategy = all[i];
    const auto emit = [=] {
      // Merged passes serve only rows that are read again for each pass.
      if (strategy.kind == Kind::streamed)
        return emit_with_grid({merge_passes(*kernel), *nest}, *nest, strategy, tuning);
      // Picking an element saves a load for each row, and costs instructions for each element.
      return emit_with_grid(strategy.vectors == 1 ? *nest : Nest(*kernel, *nest), *nest, strategy,
                            tuning);
    };
    const Precondition fits =
        i + 1 == all.size() ? true
                            : nest->steps() <= most_steps(*nest, tuning, strategy, all[i + 1].kind);
    table.add({strategy.name(), memory && fits, emit});
  }
}

// The bounds on indices hold only then.
std::function<bool(const Arguments&)> strides_go_forward(const Kernel& kernel) {
  std::vector<size_t> ranks(kernel.buffers.size());
  std::ranges::transform(kernel.buffers, ranks.begin(),
                         [](const Parameter& x) { return x.external ? x.shape.size() : 0; });
  return [ranks](const Arguments& x) {
    for (size_t at = 0; at < ranks.size(); ++at) {
      if (std::ranges::any_of(std::span(x.buffers[at].strides, ranks[at]),
                              [](int64_t stride) { return stride < 0; }))
        return false;
    }
    return true;
  };
}

// Rows with gaps between them get the one aligned strategy that takes any length.
void add_sliced(Table& table, const Kernel& kernel, const Tuning& tuning) {
  const auto nest = std::make_shared<const Nest>(lay_out(kernel, Layout::sliced), Memory::aligned);
  const Alignment alignment(*nest);
  const auto applies = [alignment, width = nest->width, forward = strides_go_forward(kernel),
                        contiguous = rows_are_contiguous(kernel), narrow = narrow_indices(*nest),
                        multiples =
                            SizeList(nest->kernel, alignment.multiples)](const Arguments& x) {
    const auto is_whole = [&](int64_t size) { return size % width == 0; };
    return !x.dense && contiguous(x) != 0 && forward(x) && narrow(x) &&
           alignment.holds_for_addresses(x) && std::ranges::all_of(multiples.evaluate(x), is_whole);
  };
  table.add({"sliced_aligned",
             table.test("rows are contiguous and aligned, with 32-bit indices", applies), [=] {
               const Strategy strategy = strategies_for(*nest, tuning).back();
               return emit_with_grid({merge_passes(nest->kernel), *nest}, *nest, strategy, tuning);
             }});
}

}  // namespace

VariantTable<Source> variants_of(const std::shared_ptr<const Kernel>& kernel) {
  const Tuning tuning = Tuning::from_environment();
  const auto dense = std::make_shared<const Kernel>(pair_halves(lay_out(*kernel, Layout::dense)));
  const Kernel picking = pick_from_rows(*dense);
  const auto aligned = std::make_shared<const Nest>(picking, Memory::aligned);

  Table table(*kernel);
  const Precondition narrow = table.test(
      "buffers are dense with 32-bit indices",
      [fits = narrow_indices(*aligned)](const Arguments& x) { return x.dense && fits(x); });
  if (const int turned = transposition_of(*aligned).axis; turned != none) {
    // Below half a tile, most of its threads would be idle.
    const Precondition fills = aligned->kernel.axes[turned].extent >= tile_size / 2 &&
                               aligned->last().extent >= tile_size / 2;
    table.add({"transpose", narrow && fills, [=] { return emit_transpose(*aligned); }});
  }
  add_teams(table, narrow && alignment_of(*aligned, table), dense, aligned, tuning);
  add_teams(table, narrow, dense, std::make_shared<const Nest>(picking, Memory::ragged), tuning);
  if (may_be_sliced(*kernel)) add_sliced(table, *kernel, tuning);
  table.add({"general", true, [=] {
               const Nest nest(merge_passes(lay_out(*kernel, Layout::strided)), Memory::general);
               return emit_with_grid(nest, nest, strategies_for(nest, tuning).front(), tuning);
             }});
  return table;
}

// At 32 rows a part, the parts are a few percent of the traffic. At 1,024, sums stay accurate.
Dim parts_for(Dim rows) { return min(divide_up(rows, 32), max(rows / 1024, 2 * multiprocessors)); }

std::string Strategy::name() const {
  if (memory == Memory::general) return "general";
  if (kind == Kind::sweep) return vectors == 0 ? "mma" : fmt::format("mma{}", vectors);
  if (kind == Kind::transpose) return "transpose";
  const char* suffix = memory == Memory::aligned ? "aligned" : "ragged";
  if (kind == Kind::streamed) return fmt::format("streamed_{}", suffix);
  return fmt::format("{}{}_{}", kind == Kind::resident ? "resident" : "pointwise", vectors, suffix);
}

}  // namespace frit::cuda
