#include "codegen/cpu/loops.h"

#include <algorithm>
#include <bit>

#include "fusion/kernel/builder.h"
#include "fusion/kernel/folding.h"
#include "fusion/kernel/layout.h"

namespace frit::cpu {
namespace {

Kernel with_columns(const Kernel& kernel) {
  if (kernel.reduced_axes() != 0) return kernel;
  std::vector<Axis> axes = kernel.axes;
  axes.back().reduced = true;
  if (axes.size() == 1) axes.insert(axes.begin(), {index_symbol("row"), 1});
  return with_axes(kernel, std::move(axes));
}

// Where a pointwise kernel permutes whole rows, a tile takes those that it reads side by side:
// memory keeps up with scattered writes better than with scattered reads.
Kernel with_reads_in_order(const Kernel& kernel) {
  std::vector<Axis> axes = kernel.axes;
  if (kernel.reduced_axes() != 0 || axes.size() < 3 ||
      std::ranges::any_of(kernel.code, &Instruction::collides))
    return kernel;
  const auto is_whole = [&](const Instruction& in) {
    return in.opcode == Opcode::load && in.axes == kernel.all_axes();
  };
  const auto load = std::ranges::find_if(kernel.code, is_whole);
  const auto is_transposed = [&](const Instruction& in) {
    return in.opcode == Opcode::load && slope_in(in.size, axes.end()[-2].index) == Dim(1);
  };
  if (load == kernel.code.end() || std::ranges::any_of(kernel.code, is_transposed)) return kernel;
  Dim run = 1;
  for (auto end = axes.end(); end != axes.begin(); --end) {
    const auto next = std::find_if(axes.begin(), end, [&](const Axis& axis) {
      return slope_in(load->size, axis.index) == run;
    });
    if (next == end || (end == axes.end() && next != end - 1)) break;
    run = run * next->extent;
    std::rotate(next, next + 1, end);
  }
  return with_axes(kernel, std::move(axes));
}

Kernel laid_out_for(const Kernel& logical, Variant variant) {
  const bool splits = variant == Variant::split || variant == Variant::general_split;
  const Kernel kernel = splits ? merge_passes(logical) : logical;
  if (variant >= Variant::general) return with_columns(lay_out(kernel, Layout::strided));
  return with_columns(with_reads_in_order(lay_out(kernel, Layout::dense)));
}

// Whether each store that may collide has its buffer to itself, and passes the test.
bool all_colliding(const Kernel& kernel, const std::function<bool(const Instruction&)>& test) {
  return std::ranges::all_of(kernel.code, [&](const Instruction& in) {
    return !in.collides ||
           (std::ranges::count(kernel.code, in.buffer, &Instruction::buffer) == 1 && test(in));
  });
}

// Whether the indices of a row are among the coordinates of each store that may collide.
bool rows_are_apart(const Kernel& logical, const Kernel& laid_out) {
  const Kernel kernel = logical.axes.empty() ? logical : with_columns(logical);
  if (kernel.extent(kernel.reduced_axes()) != laid_out.extent(laid_out.reduced_axes()))
    return false;
  return all_colliding(kernel, [&](const Instruction& in) {
    return std::ranges::all_of(kernel.axes, [&](const Axis& axis) {
      return axis.reduced || axis.extent == 1 || std::ranges::count(in.coordinates, axis.index) > 0;
    });
  });
}

bool columns_are_apart(const Kernel& kernel, const Axis& column) {
  return all_colliding(
      kernel, [&](const Instruction& in) { return (in.size - column.index) % column.extent == 0; });
}

std::vector<int> transposed_loads(const Loops& loops) {
  std::vector<int> loads;
  const bool holds_rows = loops.keeps_values() && loops.first_reduced == loops.last_reduced;
  if (!holds_rows || loops.across || loops.collides || loops.is_general()) return loads;
  const Kernel& kernel = loops.kernel;
  for (int at = 0; at < kernel.code.size(); ++at) {
    const Instruction& in = kernel.code[at];
    if (in.opcode != Opcode::load || !in.inputs.empty() ||
        slope_in(in.size, kernel.axes[loops.tile_axis].index) != Dim(1))
      continue;
    const std::optional<Dim> step = slope_in(in.size, kernel.axes[loops.last_reduced].index);
    if (step != Dim(0) && step != Dim(1)) loads.push_back(at);
  }
  return loads;
}

std::vector<int> staged_stores(const Loops& loops) {
  std::vector<int> stores;
  const Kernel& kernel = loops.kernel;
  const Axis& line = kernel.axes[loops.last_reduced];
  if (!loops.keeps_values() || loops.first_reduced != loops.last_reduced) return stores;
  for (int at = 0; at < kernel.code.size(); ++at) {
    const Instruction& in = kernel.code[at];
    if (in.opcode != Opcode::store || in.per_row) continue;
    const bool is_one_run = in.inputs.size() == 1 && in.predicate == none && !in.combiner &&
                            slope_in(in.size, line.index) == Dim(1) &&
                            slope_in(in.size, kernel.axes[loops.tile_axis].index) == line.extent &&
                            std::ranges::count(kernel.code, in.buffer, &Instruction::buffer) == 1;
    if (!is_one_run) return {};
    stores.push_back(at);
  }
  return stores;
}

}  // namespace

std::string_view name_of(Variant variant) {
  static constexpr std::array names = {"tiny",  "narrow",  "short",        "resident",
                                       "split", "general", "general_split"};
  return names.at(static_cast<size_t>(variant));
}

Loops::Loops(const Kernel& logical, Variant variant)
    : variant(variant),
      kernel(laid_out_for(logical, variant)),
      order(schedule(kernel)),
      tile_axis(std::bit_width(kernel.kept_axes()) - 1),
      first_reduced(std::countr_zero(kernel.reduced_axes())),
      last_reduced(std::bit_width(kernel.reduced_axes()) - 1),
      across((variant == Variant::tiny) != (tile_axis > last_reduced)),
      accumulates(logical.reduced_axes() != 0),
      collides(std::ranges::any_of(kernel.code, &Instruction::collides)),
      serial(collides && !rows_are_apart(logical, kernel)),
      strips(has_segments() && (kernel.has(Opcode::total) ||
                                (serial && columns_are_apart(kernel, kernel.axes[last_reduced])))) {
  transposed = transposed_loads(*this);
  staged = staged_stores(*this);
  // Loads under predicates mostly take turns, as the pieces of a concat do.
  for (const Instruction& in : kernel.code) {
    if (is_stream(in) && in.predicate == none)
      streamed_bytes += static_cast<int64_t>(size_of(in.dtype));
  }
}

bool Loops::is_stream(const Instruction& in) const {
  AxisSet axes = in.axes;
  for (size_t i = 0; i < kernel.axes.size(); ++i) axes |= AxisSet{kernel.axes[i].extent == 1} << i;
  return in.opcode == Opcode::load && kernel.varies_in_row(in) && axes == kernel.all_axes();
}

}  // namespace frit::cpu
