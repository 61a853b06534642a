#include "codegen/cuda/grid.h"

#include <algorithm>
#include <bit>

#include "codegen/cuda/emit/sweeps.h"
#include "support/rounding.h"

namespace frit::cuda {
namespace {

using Kind = Variant::Schedule;

constexpr int warp = 32;
constexpr int most_teams = 64;  // The limit of a block's third dimension.
// A multiprocessor's. A row may take half of it, 128 KB, if that leaves enough to compute with.
constexpr int register_file = 65536;
constexpr int thread_registers = 64;
// The most instructions to unroll into one sweep. More would only slow the compiler.
constexpr int sweep_instructions = 1536;
// The most blocks of steps that one thread adds up in sequence.
constexpr int longest_sum = 256;

int64_t power_above(int64_t a) { return std::bit_ceil<uint64_t>(a); }

// An empty row matters only if something is stored for it.
Dim visited(const Kernel& kernel) {
  const bool every_row = std::ranges::any_of(kernel.code, &Instruction::per_row);
  return every_row ? kernel.extent(kernel.kept_axes())
                   : min(kernel.extent(kernel.kept_axes()), kernel.extent(kernel.reduced_axes()));
}

}  // namespace

Family::Family(const Kernel& kernel, Memory memory, const Tuning& tuning)
    : nest(kernel, memory),
      tuning_(tuning),
      extents_(nest.kernel.sizes,
               std::vector{nest.rows(), nest.steps(), nest.count(nest.kernel.axes.size() - 1),
                           nest.kernel.parts, visited(kernel)}),
      totals_(nest.has_totals()),
      splits_(!has_nested_scans(nest.kernel)),
      revisits_(nest.order.passes.size() > 1 || nest.kernel.has(Opcode::scan)) {
  list_variants();
}

void Family::list_variants() {
  const Memory memory = nest.memory;
  const bool general = memory == Memory::general;
  const bool fixed = tuning_.vectors != 0;
  const int registers = std::max(residency_of(nest).registers, 1);
  const int instructions = static_cast<int>(nest.kernel.code.size()) * nest.width;
  const auto most_vectors = [&](int usual) {
    int vectors = tuning_.vectors != 0 ? tuning_.vectors : usual;
    while (vectors > 1 &&
           (vectors * registers > thread_registers || vectors * instructions > sweep_instructions))
      vectors /= 2;
    return vectors;
  };

  if (!nest.cooperates()) {
    const int most = most_vectors(general || totals_ ? 2 : 4);
    for (int vectors = general || fixed ? most : 1; vectors <= most; vectors *= 2)
      variants.push_back({Kind::pointwise, memory, vectors, tuning_.threads});
    return;
  }
  // With one pass and no totals, a long row gains nothing by staying in registers.
  const bool gains = nest.order.passes.size() > 1 || totals_;
  const bool holds = !general && registers <= 2 * thread_registers && most_resident_steps() > 0;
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
    const int wanted =
        gains && vectors == most ? 1024 : std::max(totals_ ? 512 : 0, tuning_.threads);
    variants.push_back({Kind::resident, memory, vectors, std::min(fitting, wanted)});
  }
  const int vectors = most_vectors(general ? 2 : nest.width == 8 && nest.has_columns() ? 2 : 4);
  // An online variance has a bit for each element that a thread has in hand.
  variants.push_back({Kind::streamed, memory, std::min(vectors, 32 / nest.width), tuning_.threads});
}

int64_t Family::most_resident_steps() const {
  return tuning_.resident / (nest.has_columns() ? 1 : nest.width);
}

// A team may narrow to one 32-byte sector of columns, if that lets it hold them.
int Family::least_across() const {
  return nest.has_columns() ? std::min(nest.most_across(), 32 / nest.vector_bytes) : 1;
}

std::optional<int64_t> Family::most_steps(const Variant& variant) const {
  if (variant == variants.back()) return std::nullopt;
  const Variant& next = *(std::ranges::find(variants, variant) + 1);
  int threads = variant.most_threads;
  // A team fills a warp before its threads take a second step, and a block before a fifth.
  if (next.schedule == variant.schedule)
    threads = std::min(threads, variant.vectors < 4 ? warp : tuning_.threads);
  const int across = threads > tuning_.threads ? least_across() : nest.most_across();
  const int64_t steps = variant.vectors * threads / across;
  return variant.schedule == Kind::resident ? std::min(steps, most_resident_steps()) : steps;
}

const Variant& Family::variant_for(int64_t steps) const {
  return *std::ranges::find_if(variants, [&](const Variant& variant) {
    return steps <= most_steps(variant).value_or(steps);
  });
}

int64_t Family::members_for(int64_t steps, int vectors, int across) const {
  const int64_t needed = divide_up(steps, vectors);
  return needed <= warp / across ? power_above(needed) : round_up(needed, warp / across);
}

Choice Family::place(const Variant& variant, const Extents& extents, int across,
                     int64_t members) const {
  const int64_t threads = across * members;
  const int64_t rows = totals_ ? divide_up(extents.rows, extents.parts) : extents.rows;
  int64_t teams = std::min(variant.most_threads, totals_ ? 512 : tuning_.threads) / threads;
  if (totals_ && variant.schedule == Kind::streamed) teams = 1;
  teams = std::clamp<int64_t>(std::min(teams, divide_up(rows, across)), 1, most_teams);
  teams = round_up(teams, divide_up(warp, threads));
  return {.variant = variant,
          .block = {across, static_cast<int>(members), static_cast<int>(teams)},
          .groups = totals_ ? extents.parts : divide_up(extents.rows, teams * across),
          .rows = extents.rows};
}

// With totals a block keeps to one part, so its chunks are narrow and its teams many.
Choice Family::pointwise(const Variant& variant, const Extents& extents, int across) const {
  const int64_t steps = std::max<int64_t>(extents.steps, 1);
  const int64_t widest = int64_t{variant.vectors} * (totals_ ? warp : tuning_.threads) / across;
  const int64_t members =
      members_for(divide_up(steps, divide_up(steps, widest)), variant.vectors, across);
  Choice choice = place(variant, extents, across, members);
  choice.span = members * variant.vectors;
  choice.chunks = divide_up(steps, choice.span);
  return choice;
}

Choice Family::streamed(const Variant& variant, const Extents& extents, int across) const {
  const int64_t steps = std::max<int64_t>(extents.steps, 1);
  const auto members_of = [&](int64_t span) {
    return std::clamp<int64_t>(members_for(span, variant.vectors, across), totals_ ? warp : 1,
                               tuning_.threads / across);
  };
  Choice choice = place(variant, extents, across, members_of(steps));
  const int64_t stride = int64_t{choice.block[1]} * variant.vectors;
  const int64_t strides = divide_up(steps, stride);
  int64_t chunks = divide_up(strides, longest_sum);
  if (choice.groups < tuning_.split) {
    // In a later pass every chunk reads all the partials of its row.
    const int64_t most = int64_t{revisits_ ? 2 : 8} * multiprocessors;
    chunks = std::max(chunks, std::min(divide_up(int64_t{2} * tuning_.split, choice.groups), most));
  }
  choice.span = divide_up(strides, splits_ ? chunks : 1) * stride;
  const int64_t least_blocks = std::min(tuning_.split, multiprocessors);
  if (splits_ && choice.groups * strides < least_blocks && choice.block[2] == 1) {
    // Smaller blocks, down to two warps, to give each multiprocessor one. They begin on whole
    // lines.
    const int64_t filling = steps / divide_up(least_blocks, choice.groups) / 8 * 8;
    choice.span = std::max<int64_t>(filling, variant.vectors * 2 * warp / across);
    choice.block[1] = static_cast<int>(members_of(choice.span));
  }
  choice.chunks = divide_up(steps, choice.span);
  return choice;
}

std::optional<Choice> Family::choose(std::span<const int64_t> sizes) const {
  const SizeList::Values values = extents_.evaluate(sizes);
  if (values[4] == 0) return std::nullopt;
  const Extents extents{values[0], values[1], values[2], values[3]};
  const Variant& variant = variant_for(extents.steps);
  int across = static_cast<int>(std::min<int64_t>(power_above(extents.line), nest.most_across()));
  if (variant.schedule == Kind::pointwise) return pointwise(variant, extents, across);
  if (variant.schedule == Kind::streamed) return streamed(variant, extents, across);
  while (divide_up(extents.steps, variant.vectors) * across > variant.most_threads) across /= 2;
  return place(variant, extents, across, members_for(extents.steps, variant.vectors, across));
}

}  // namespace frit::cuda
