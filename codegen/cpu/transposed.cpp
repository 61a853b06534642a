// Loads that are contiguous across the rows of a tile, in a kernel that runs along them.

#include "codegen/cpu/tile.h"

namespace frit::cpu {

void emit_transposed_loads(Tile& tile) {
  Frame& frame = tile.frame;
  Builder& b = frame.b;
  const Loops& loops = frame.loops;
  if (loops.transposed.empty()) return;
  b.loop(tile.from, tile.to, b.integer(frame.lanes), [&](Reg first_column) {
    tile.for_row_vectors(tile.base, [&](Points& points, Reg /*row*/) {
      for (const int at : loops.transposed) {
        std::vector<Reg> columns;
        for (int lane = 0; lane < frame.lanes; ++lane) {
          // Past the segment's end, its last column is read again and lands in padding.
          points.index[loops.last_reduced] = minimum(first_column + lane, tile.to - 1);
          points.run(at);
          tile.request(at, points, tile.to_next, 0);
          columns.push_back(points.get(at));
        }
        Points place = points;
        place.index[loops.last_reduced] = first_column;
        for (const Reg row : transpose(columns)) {
          tile.keep(place, at, row);
          place.index[loops.tile_axis] = place.index[loops.tile_axis] + 1;
        }
      }
    });
  });
}

}  // namespace frit::cpu
