#include "codegen/cpu/loops.h"

#include <algorithm>
#include <bit>

#include "fusion/kernel/reductions.h"

namespace frit::cpu {
namespace {

Kernel with_columns(const Kernel& kernel) {
  if (kernel.reduced_axes() != 0) return kernel;
  std::vector<Axis> axes = kernel.axes;
  axes.back().reduced = true;
  if (axes.size() == 1) axes.insert(axes.begin(), {index_symbol("row"), 1});
  return with_axes(kernel, std::move(axes));
}

// Where each element of a scatter has an index of its own, a row takes in every axis along which
// two may meet. Rows are then apart, and each writes only a small part of the buffer.
Kernel with_collisions_in_rows(const Kernel& kernel) {
  const Instruction& store = kernel.code.back();
  if (!store.collides || kernel.reduced_axes() != 0 || kernel.axes.size() < 3 ||
      !kernel.is_gathered(store, AxisSet{1} << (kernel.axes.size() - 1)))
    return kernel;
  std::vector<Axis> axes = kernel.axes;
  for (Axis& axis : axes)
    axis.reduced = &axis == &axes.back() || std::ranges::count(store.coordinates, axis.index) == 0;
  return std::ranges::all_of(axes, &Axis::reduced) ? kernel : with_axes(kernel, std::move(axes));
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

// Where the operands of a reduction disagree in their order, vectors lie along the rows. Only then
// can those that lie across be turned in blocks.
Kernel with_rows_last(const Kernel& kernel) {
  const AxisSet reduced = kernel.reduced_axes();
  if (std::popcount(reduced) != 1 || kernel.axes.back().reduced) return kernel;
  const auto runs_along = [&](const Instruction& in, const Axis& axis) {
    return in.is_access() && in.axes == kernel.all_axes() &&
           slope_in(in.size, axis.index) == Dim(1);
  };
  std::vector<Axis> axes = kernel.axes;
  const auto row = axes.begin() + std::countr_zero(reduced);
  const auto is_along = [&](const Instruction& in) { return runs_along(in, *row); };
  const auto is_stored_across = [&](const Instruction& in) {
    return in.is_sink() && runs_along(in, axes.back());
  };
  if (std::ranges::none_of(kernel.code, is_along) ||
      std::ranges::any_of(kernel.code, is_stored_across))
    return kernel;
  std::rotate(row, row + 1, axes.end());
  return with_axes(kernel, std::move(axes));
}

// The last kept axis goes first, and the reduced ones last.
Kernel with_tall_tiles(const Kernel& kernel) {
  std::vector<Axis> axes = kernel.axes;
  const auto band = axes.begin() + std::bit_width(kernel.kept_axes()) - 1;
  std::rotate(axes.begin(), band, band + 1);
  std::ranges::stable_partition(axes, std::logical_not(), &Axis::reduced);
  return with_axes(kernel, std::move(axes));
}

Kernel laid_out_for(const Kernel& logical, Strategy strategy, Layout layout) {
  const Kernel kernel = lay_out(
      strategy == Strategy::split ? merge_passes(logical) : with_collisions_in_rows(logical),
      layout, true);
  const Kernel ordered = with_columns(
      layout != Layout::strided ? with_rows_last(with_reads_in_order(kernel)) : kernel);
  return strategy == Strategy::tall ? with_tall_tiles(ordered) : ordered;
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

bool columns_are_apart(const Kernel& logical, const Kernel& laid_out) {
  const Axis& column = laid_out.axes[std::bit_width(laid_out.reduced_axes()) - 1];
  const auto is_last_coordinate = [&](const Instruction& in) {
    return !in.coordinates.empty() && in.coordinates.back() == logical.axes.back().index;
  };
  return all_colliding(laid_out,
                       [&](const Instruction& in) {
                         return (in.size - column.index) % column.extent == 0;
                       }) ||
         (!logical.axes.empty() && column.extent == logical.axes.back().extent &&
          all_colliding(logical, is_last_coordinate));
}

bool lies_across(const Loops& loops, const Instruction& access) {
  if (!loops.holds_lines() || loops.across || loops.collides || loops.is_general()) return false;
  const std::optional<Dim> step = loops.slope(access, loops.last_reduced);
  return loops.slope(access, loops.tile_axis) == Dim(1) && step != Dim(0) && step != Dim(1);
}

// One may have a predicate that each row knows before its first pass, as padding does.
std::vector<int> loads_across(const Loops& loops) {
  return loops.kernel.find_all([&](const Instruction& in) {
    const bool is_known = in.inputs == std::vector{in.predicate} &&
                          std::ranges::count(loops.order.rows[0], in.predicate) > 0;
    return in.opcode == Opcode::load && (in.inputs.empty() || is_known) && lies_across(loops, in);
  });
}

std::vector<int> stores_across(const Loops& loops) {
  const Kernel& kernel = loops.kernel;
  return kernel.find_all([&](const Instruction& in) {
    return !loops.accumulates && in.opcode == Opcode::store && !in.per_row &&
           in.inputs.size() == 1 && in.predicate == none && !in.combiner &&
           !kernel.buffers[in.buffer].in_place &&
           std::ranges::count(kernel.code, in.buffer, &Instruction::buffer) == 1 &&
           lies_across(loops, in);
  });
}

std::vector<int> staged_stores(const Loops& loops) {
  const Kernel& kernel = loops.kernel;
  const auto is_one_run = [&](const Instruction& in) {
    return in.inputs.size() == 1 && in.predicate == none && !in.combiner &&
           loops.slope(in, loops.last_reduced) == Dim(1) &&
           loops.slope(in, loops.tile_axis) == kernel.axes[loops.last_reduced].extent &&
           std::ranges::count(kernel.code, in.buffer, &Instruction::buffer) == 1;
  };
  const std::vector<int> stores = kernel.find_all(
      [](const Instruction& in) { return in.opcode == Opcode::store && !in.per_row; });
  const bool stages = loops.holds_lines() && kernel.find_all(stores, is_one_run) == stores;
  return stages ? stores : std::vector<int>();
}

}  // namespace

Loops::Loops(const Kernel& logical, Strategy strategy, Layout layout)
    : strategy(strategy),
      layout(layout),
      kernel(laid_out_for(logical, strategy, layout)),
      order(schedule(kernel)),
      tile_axis(std::bit_width(kernel.kept_axes()) - 1),
      first_reduced(std::countr_zero(kernel.reduced_axes())),
      last_reduced(std::bit_width(kernel.reduced_axes()) - 1),
      across(is_tiny() != (tile_axis > last_reduced)),
      accumulates(logical.reduced_axes() != 0),
      collides(std::ranges::any_of(kernel.code, &Instruction::collides)),
      serial(collides && !rows_are_apart(with_collisions_in_rows(logical), kernel)),
      can_share_rows(accumulates && !collides && !kernel.has(Opcode::scan)),
      strips(has_segments() &&
             (kernel.has(Opcode::total) ||
              (serial && first_reduced == last_reduced && columns_are_apart(logical, kernel)))) {
  has_bins = (serial || kernel.extent(kernel.kept_axes()) == 1) && !strips && !accumulates &&
             layout == Layout::dense && kernel.find_all(&Instruction::is_sink).size() == 1 &&
             kernel.code.back().collides && kernel.code.back().combiner &&
             size_of(kernel.code.back().dtype) >= 4;
  transposed = loads_across(*this);
  transposed_stores = stores_across(*this);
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

bool Loops::is_row_stream(const Instruction& in) const {
  return in.opcode == Opcode::load && !across && !kernel.varies_in_row(in) &&
         !kernel.is_gathered(in) && slope(in, tile_axis) == Dim(1);
}

}  // namespace frit::cpu
