#include "codegen/cuda/variants.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "codegen/cuda/emit/transpose.h"
#include "codegen/cuda/grid.h"
#include "fusion/kernel/folding.h"
#include "fusion/kernel/layout.h"
#include "fusion/kernel/pair_halves.h"
#include "fusion/kernel/picks.h"
#include "support/fail.h"
#include "support/rounding.h"

namespace frit::cuda {
namespace {

using Kind = Variant::Schedule;

// Below 2^31 by more than any block overshoots the end of its rows or steps.
constexpr int64_t index_limit = (int64_t{1} << 31) - (1 << 24);
constexpr int least_tiled_extent = tile_size / 2;
constexpr Variant transpose{Kind::transpose, Memory::aligned, tile_size / tile_rows,
                            tile_size * tile_rows};

// Sizes that are all multiples of the width if every vector is whole, and aligned within its
// buffer.
std::vector<Dim> alignments_of(const Nest& nest) {
  std::vector<Dim> sizes;
  const auto need = [&](Dim size) {
    if (size % nest.width != 0 && std::ranges::count(sizes, size) == 0) sizes.push_back(size);
  };
  need(nest.last().extent);
  for (const Instruction& in : nest.kernel.code) {
    if (!nest.is_contiguous(in)) continue;
    if (in.opcode == Opcode::total) need(nest.kernel.buffers[in.buffer].shape.back());
    for (const Monomial& monomial : monomials_of(in.size - nest.last().index))
      need(monomial.coefficient);
  }
  return sizes;
}

std::vector<Dim> index_bounds_of(const Nest& nest) {
  const Kernel& kernel = nest.kernel;
  std::vector<Dim> sizes{kernel.extent(kernel.kept_axes()), nest.steps() * nest.width,
                         nest.rows() * nest.steps()};
  for (const Axis& axis : kernel.axes) sizes.push_back(axis.extent);
  for (const Parameter& buffer : kernel.buffers) sizes.push_back(product(buffer.shape));
  for (const Instruction& in : kernel.code) sizes.push_back(in.size);
  return bounds_of(kernel, sizes, 2 * nest.width);
}

// The extents of the axes, or nothing if the kernel has no tiled schedule.
std::vector<Dim> tiled_extents_of(const Nest& nest, int turned) {
  std::vector<Dim> extents;
  for (const Axis& axis : nest.kernel.axes) {
    if (turned != none) extents.push_back(axis.extent);
  }
  return extents;
}

}  // namespace

struct Variants::Dense {
  Dense(const Kernel& kernel, const Kernel& resident, const Tuning& tuning)
      : aligned(resident, Memory::aligned, tuning),
        ragged(resident, Memory::ragged, tuning),
        turned(transposition_of(aligned.nest).axis),
        alignments(kernel.sizes, alignments_of(aligned.nest)),
        index_bounds(kernel.sizes, index_bounds_of(aligned.nest)),
        tiled_extents(kernel.sizes, tiled_extents_of(aligned.nest, turned)),
        address_masks(kernel.buffers.size()),
        unpicked(kernel),
        merged(merge_passes(kernel)) {
    for (const Instruction& in : aligned.nest.kernel.code) {
      if (aligned.nest.is_contiguous(in))
        address_masks[in.buffer] = std::min<size_t>(aligned.nest.width * size_of(in.dtype), 16) - 1;
    }
  }

  bool fits(std::span<const int64_t> sizes) const {
    try {
      return std::ranges::max(index_bounds.evaluate(sizes)) < index_limit;
    } catch (const Error&) {
      return false;  // A bound overflowed 64 bits.
    }
  }

  bool is_aligned(std::span<const int64_t> sizes, std::span<const uintptr_t> addresses) const {
    for (size_t i = 0; i < addresses.size(); ++i) {
      if ((addresses[i] & address_masks[i]) != 0) return false;
    }
    return std::ranges::all_of(alignments.evaluate(sizes),
                               [&](int64_t size) { return size % aligned.nest.width == 0; });
  }

  std::optional<Choice> tiled(std::span<const int64_t> sizes) const {
    if (turned == none) return std::nullopt;
    SizeList::Values counts = tiled_extents.evaluate(sizes);
    for (int64_t* count : {&counts[turned], &counts.back()}) {
      if (*count < least_tiled_extent) return std::nullopt;
      *count = divide_up(*count, tile_size);
    }
    Choice choice{.variant = transpose, .block = {tile_size, tile_rows, 1}};
    for (const int64_t count : counts) choice.groups *= count;
    return choice.groups > 0 ? std::optional(choice) : std::nullopt;
  }

  Family aligned, ragged;
  int turned;
  SizeList alignments, index_bounds, tiled_extents;
  std::vector<uintptr_t> address_masks;
  Kernel unpicked, merged;
};

// At 32 rows a part, the parts are a few percent of the traffic. At 1,024, sums stay accurate.
Dim parts_for(Dim rows) { return min(divide_up(rows, 32), max(rows / 1024, 2 * multiprocessors)); }

std::string Variant::name() const {
  if (memory == Memory::general) return "general";
  const char* suffix = memory == Memory::aligned ? "aligned" : "ragged";
  switch (schedule) {
    case Schedule::pointwise: return fmt::format("pointwise{}_{}", vectors, suffix);
    case Schedule::resident: return fmt::format("resident{}_{}", vectors, suffix);
    case Schedule::streamed: return fmt::format("streamed_{}", suffix);
    case Schedule::transpose: return "transpose";
  }
  broken("unknown schedule");
}

std::string Choice::name() const {
  if (!is_split()) return variant.name();
  return variant.memory == Memory::general   ? "split_general"
         : variant.memory == Memory::aligned ? "split_aligned"
                                             : "split_ragged";
}

Variants::Variants(std::shared_ptr<const Kernel> kernel) : kernel_(std::move(kernel)) {}
Variants::~Variants() = default;

const Variants::Dense& Variants::dense() const {
  std::call_once(dense_made_, [&] {
    const Kernel kernel = pair_halves(lay_out(*kernel_, Layout::dense));
    dense_ = std::make_unique<Dense>(kernel, pick_from_rows(kernel), tuning_);
  });
  return *dense_;
}

const Family& Variants::general() const {
  std::call_once(general_made_, [&] {
    general_ = std::make_unique<Family>(merge_passes(lay_out(*kernel_, Layout::strided)),
                                        Memory::general, tuning_);
  });
  return *general_;
}

const Family& Variants::family(const Variant& variant) const {
  if (variant.memory == Memory::general) return general();
  return variant.memory == Memory::aligned ? dense().aligned : dense().ragged;
}

std::optional<Choice> Variants::choose_dense(std::span<const int64_t> sizes,
                                             std::span<const uintptr_t> addresses) const {
  const Dense& forms = dense();
  if (!forms.fits(sizes)) return choose_general(sizes);
  if (auto choice = forms.tiled(sizes)) return choice;
  return (forms.is_aligned(sizes, addresses) ? forms.aligned : forms.ragged).choose(sizes);
}

std::optional<Choice> Variants::choose_general(std::span<const int64_t> sizes) const {
  return general().choose(sizes);
}

std::vector<Variant> Variants::list() const {
  const Dense& forms = dense();
  std::vector<Variant> all;
  if (forms.turned != none) all.push_back(transpose);
  for (const Family* each : {&forms.aligned, &forms.ragged, &general()}) {
    if (each == &forms.ragged && forms.aligned.nest.width == 1) continue;
    if (const std::optional<int64_t> steps = each->nest.steps().constant()) {
      all.push_back(each->variant_for(*steps));
    } else {
      all.insert(all.end(), each->variants.begin(), each->variants.end());
    }
  }
  return all;
}

std::string Variants::condition(const Variant& variant) const {
  const Nest& nest = family(variant).nest;
  std::vector<std::string> parts;
  parts.emplace_back(variant.memory == Memory::general ? "any strides and sizes"
                                                       : "dense, with indices that fit 32 bits");
  if (variant.schedule == Kind::transpose) {
    for (const Axis* axis : {&nest.kernel.axes[dense().turned], &nest.last()})
      parts.push_back(fmt::format("{} >= {}", axis->extent.str(), least_tiled_extent));
    return fmt::format("{}", fmt::join(parts, "; "));
  }
  if (variant.memory == Memory::aligned && nest.width > 1) {
    parts.emplace_back("aligned addresses");
    for (const Dim size : alignments_of(nest))
      parts.push_back(fmt::format("{} divides {}", nest.width, size.str()));
  }
  if (const auto most = family(variant).most_steps(variant))
    parts.push_back(fmt::format("{} <= {}", nest.steps().str(), *most));
  if (variant.schedule == Kind::streamed) parts.emplace_back("split over blocks if rows are few");
  return fmt::format("{}", fmt::join(parts, "; "));
}

Source Variants::source(const Variant& variant) const {
  const Nest& nest = family(variant).nest;
  if (variant.schedule == Kind::transpose) return emit_transpose(nest, variant);
  // Picking an element saves a load for each row, and costs instructions for each element.
  if (variant.memory == Memory::general ||
      (variant.schedule != Kind::streamed && variant.vectors == 1))
    return emit_teams(nest, variant);
  // The online forms serve only rows that are read again for each pass.
  return emit_teams({variant.schedule == Kind::streamed ? dense().merged : dense().unpicked, nest},
                    variant);
}

const std::vector<Dim>& Variants::symbols(const Variant& variant) const {
  return family(variant).nest.kernel.sizes;
}

}  // namespace frit::cuda
