// The part of Call that gives a tile kernel its tensors.

#include <algorithm>
#include <ranges>

#include "runtime/cpu/product/blocks.h"
#include "runtime/cpu/product/zeros.h"
#include "runtime/exec/call.h"
#include "support/overloaded.h"

namespace frit {
namespace {

using Dot = step::Tile::Dot;

std::array<int64_t, 3> sizes_of(const step::Multiply& step, const int64_t* registers) {
  return {registers[step.result.shape.end()[-2]], registers[step.result.shape.back()],
          registers[step.a.shape.back()]};
}

}  // namespace

size_t Call::end_of(const step::Tile& step, size_t first) const {
  for (size_t left = step.replaces; left > 0; ++first) {
    const Step& any = plan_.steps[first];
    if (std::holds_alternative<step::Launch>(any) || std::holds_alternative<step::Multiply>(any))
      --left;
  }
  return first;
}

std::optional<cpu::Grid> Call::cut(const step::Tile& step) const {
  if (step.stages.empty()) return {};
  cpu::TileShape shape{.batch = registers_[step.batch],
                       .rows = registers_[step.rows],
                       .columns = registers_[step.columns],
                       .has_whole_rows = step.has_whole_rows,
                       .is_masked = step.mask.has_value()};
  for (const DType dtype : step.rooms) shape.point_bytes += static_cast<int64_t>(size_of(dtype));
  for (const step::Tile::Stage& stage : step.stages) {
    const auto* dot = std::get_if<Dot>(&stage);
    if (dot == nullptr) {
      shape.reduces |=
          plan_.kernels[std::get<step::Launch>(stage).kernel].kernel->reduced_axes() != 0;
      continue;
    }
    const int64_t depth = sizes_of(dot->whole, registers_.data())
                              .at(std::ranges::find(dot->along, Along::depth) - dot->along.begin());
    if (depth == 0) return {};
    shape.depth = std::max(shape.depth, depth);
    shape.sums_rows |= dot->along[2] == Along::rows;
  }
  return cpu::choose_grid(shape);
}

std::optional<cpu::Grid> Call::grid_of(const step::Tile& step) const {
  // An observer must see every buffer.
  std::optional<cpu::Grid> grid = observer_ == nullptr ? cut(step) : std::nullopt;
  if (!grid) return {};
  const auto has_gaps = [&](int buffer) {
    const Tensor* given = given_for(plan_.slots[buffer].buffer);
    return given != nullptr && !given->is_contiguous();
  };
  if (std::ranges::any_of(std::views::values(step.hosts), has_gaps)) return {};
  for (const step::Tile::Stage& stage : step.stages) {
    const auto* dot = std::get_if<Dot>(&stage);
    if (dot == nullptr) continue;
    const auto& [a, b, result, accumulates, group] = dot->whole;
    if (has_gaps(a.buffer) || has_gaps(b.buffer) || has_gaps(result.buffer)) return {};
    if (step.has_whole_rows || registers_[step.batch] > 1) continue;
    // Without its epilogue a product can leave out the rows that are zero, which gains more.
    const auto [m, n, k] = sizes_of(dot->whole, registers_.data());
    const MatrixView left = readable(a);
    const MatrixView right = readable(b);
    if (cpu::lines_that_count({plan_.slots[a.buffer].buffer.type.dtype,
                               1,
                               m,
                               n,
                               k,
                               *left.matrix(true),
                               *right.matrix(true),
                               {nullptr, n, 1}})
            .kind != cpu::Lines::Kind::all)
      return {};
  }
  return grid;
}

void Call::run_blocks(const step::Tile& step, const cpu::Grid& grid) {
  const auto room_of = [&](int buffer) {
    const auto found = step.inner.find(buffer);
    return found != step.inner.end() ? found->second : none;
  };
  cpu::Blocks blocks{.grid = grid, .rooms = step.rooms};
  std::vector<Tensor> copies;
  const int within = step.mask ? step.mask->within : none;
  if (within != none) perform(step::Allocate{within});
  const auto bind_body = [&](const step::Launch& launch) -> cpu::Blocks::Stage {
    if (missing_variant(launch, &grid)) compile_ahead();
    cpu::Blocks::Body body{runnable_.kernels[launch.kernel], plan_.kernels[launch.kernel].kernel,
                           values_of(launch.sizes)};
    for (const int buffer : launch.buffers) {
      body.buffers.push_back(slots_[buffer].argument);
      body.rooms.push_back(room_of(buffer));
      body.dense &= slots_[buffer].dense;
      if (buffer == within) body.within = static_cast<const bool*>(slots_[buffer].argument.data);
    }
    return body;
  };
  const auto bind_dot = [&](const Dot& stage) -> cpu::Blocks::Stage {
    const auto& [a, b, result, accumulates, group] = stage.whole;
    const auto bind = [&](const step::Multiply::Operand& operand) -> cpu::Blocks::Operand {
      const DType dtype = plan_.slots[operand.buffer].buffer.type.dtype;
      if (const int room = room_of(operand.buffer); room != none)
        return {.dtype = dtype, .room = room};
      const MatrixView view = readable(operand);
      if (view.copy) copies.push_back(*view.copy);
      return {dtype, *view.matrix(true), {view.strides.begin(), view.strides.end() - 2}};
    };
    Tensor::Sizes batch = values_of(result.shape);
    batch.resize(batch.size() - 2);
    return cpu::Blocks::Dot{sizes_of(stage.whole, registers_.data()),
                            stage.along,
                            std::move(batch),
                            bind(a),
                            bind(b),
                            bind(result)};
  };
  for (const step::Tile::Stage& stage : step.stages)
    blocks.stages.push_back(std::visit(Overloaded{bind_body, bind_dot}, stage));
  if (const auto& mask = step.mask) {
    perform(step::Allocate{mask->buffer});
    perform(mask->probe);
    blocks.mask = {static_cast<const int64_t*>(slots_[mask->buffer].argument.data),
                   values_of(mask->extents), values_of(mask->steps), registers_[mask->row_step]};
  }
  const int64_t scratch = cpu::run_blocks(blocks);
  context_.count(scratch);
  context_.count(-scratch);
  if (step.mask) perform(step::Free{step.mask->buffer});
  if (within != none) perform(step::Free{within});
}

}  // namespace frit
