#include "codegen/cuda/emit/transpose.h"

#include <algorithm>

#include "codegen/cuda/emit/body.h"
#include "codegen/cuda/emit/scalar.h"
#include "support/rounding.h"

namespace frit::cuda {

Transposition transposition_of(const Nest& nest) {
  constexpr size_t most_tiles = 4;
  const Kernel& kernel = nest.kernel;
  Transposition best;
  if (nest.cooperates() || nest.has_totals() ||
      std::ranges::any_of(kernel.code, &Instruction::per_row)) {
    return best;
  }
  for (size_t axis = 0; axis + 1 < kernel.axes.size(); ++axis) {
    Transposition candidate{static_cast<int>(axis), {}};
    for (size_t at = 0; at < kernel.code.size() && candidate.loads.size() < most_tiles; ++at) {
      const Instruction& in = kernel.code[at];
      if (in.opcode == Opcode::load && in.inputs.empty() && (in.axes & nest.last_axis()) != 0 &&
          !nest.is_contiguous(in) && slope_in(in.size, kernel.axes[axis].index) == Dim(1)) {
        candidate.loads.push_back(static_cast<int>(at));
      }
    }
    if (candidate.loads.size() > best.loads.size()) best = candidate;
  }
  return best;
}

Source emit_transpose(const Nest& nest) {
  const auto [axis, loads] = transposition_of(nest);
  Nest scalar = nest;
  scalar.width = 1;
  const Kernel& kernel = scalar.kernel;
  const Axis& turned = kernel.axes[axis];
  Unit unit(scalar, {Strategy::Kind::transpose, Memory::aligned, tile_size / tile_rows,
                     tile_size * tile_rows});
  Body body(unit);
  Writer& out = unit.out;

  // The extra column keeps a column of the tile in 32 different banks.
  for (const int at : loads) {
    const DType dtype = kernel.code[at].dtype;
    out.line("__shared__ {} tile{}[{}][{}];", register_type(size_of(dtype) == 1 ? i32 : dtype), at,
             tile_size, tile_size + 1);
  }
  std::vector<std::string> names;
  std::vector<Dim> counts;
  for (const Axis& each : kernel.axes) {
    const bool tiled = &each == &turned || &each == &scalar.last();
    names.push_back((tiled ? "tile_" : "") + each.index.str());
    counts.push_back(tiled ? divide_up(each.extent, tile_size) : each.extent);
  }
  unit.split_number("Index(blockIdx.x)", names, counts);

  const auto open_tile = [&](const Axis& along, const Axis& down) {
    out.open("EACH(k, {})", tile_size / tile_rows);
    out.line("const int x = threadIdx.x, y = threadIdx.y + k * {};", tile_rows);
    out.line("const Index {0} = tile_{0} * {2} + x, {1} = tile_{1} * {2} + y;", along.index.str(),
             down.index.str(), tile_size);
    out.line("if ({} >= {} || {} >= {}) continue;", along.index.str(), unit.size(along.extent),
             down.index.str(), unit.size(down.extent));
  };
  open_tile(turned, scalar.last());
  for (const int at : loads)
    out.line("tile{}[y][x] = {};", at, decode(kernel.code[at].dtype, body.place(at)));
  out.close();
  out.line("__syncthreads();");

  open_tile(scalar.last(), turned);
  std::vector<int> rest;
  for (int at = 0; at < kernel.code.size(); ++at) {
    if (std::ranges::count(loads, at) > 0) {
      body.define(at, fmt::format("tile{}[x][y]", at));
    } else {
      rest.push_back(at);
    }
  }
  body.emit(rest, {}, false);
  out.close();
  Source source = unit.finish();
  source.grid = [tiles =
                     SizeList(kernel, std::array{product(counts)})](const Arguments& arguments) {
    return Grid{{tile_size, tile_rows, 1}, tiles.evaluate(arguments)[0]};
  };
  return source;
}

}  // namespace frit::cuda
