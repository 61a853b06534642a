// The tiled schedule: some loads run along another axis than the last, and turn in shared memory.

#include <algorithm>

#include "codegen/cuda/body.h"
#include "codegen/cuda/scalar.h"
#include "frontend/rounding.h"

namespace frit::cuda {

Source emit_transpose(const Nest& nest, const Variant& variant) {
  const auto [axis, loads] = transposition_of(nest);
  Nest scalar = nest;
  scalar.width = 1;
  const Kernel& kernel = scalar.kernel;
  const Axis& turned = kernel.axes[axis];
  Unit unit(scalar, variant);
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
  return unit.finish();
}

}  // namespace frit::cuda
