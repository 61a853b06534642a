// Accesses that are contiguous across the rows of a tile, in a kernel that runs along them.

#include "codegen/cpu/emit/tile.h"

namespace frit::cpu {

void emit_transposed_loads(Tile& tile) {
  Frame& frame = tile.frame;
  Builder& b = frame.b;
  const Loops& loops = frame.loops;
  if (loops.transposed.empty()) return;
  const Reg last_row = tile.base.index[loops.tile_axis] + tile.rows - 1;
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
        const std::vector<Reg> rows = transpose(columns);
        // Whole rows are too long to pad a tile with. Those past its last land on that one, so the
        // real one is written after them.
        for (int lane = frame.lanes; lane-- > 0;) {
          const Reg row = points.index[loops.tile_axis] + lane;
          place.index[loops.tile_axis] = loops.accumulates ? minimum(row, last_row) : row;
          tile.keep(place, at, rows[lane]);
        }
      }
    });
  });
}

void emit_transposed_stores(Tile& tile) {
  Frame& frame = tile.frame;
  Builder& b = frame.b;
  const Loops& loops = frame.loops;
  if (loops.transposed_stores.empty()) return;
  b.loop(tile.from, tile.to, b.integer(frame.lanes), [&](Reg first_column) {
    tile.for_row_vectors(tile.base, [&](Points& points, Reg /*row*/) {
      for (const int at : loops.transposed_stores) {
        Points place = points;
        place.index[loops.last_reduced] = first_column;
        std::vector<Reg> rows;
        for (int lane = 0; lane < frame.lanes; ++lane) {
          place.index[loops.tile_axis] = points.index[loops.tile_axis] + lane;
          rows.push_back(tile.recall(place, at));
        }
        const std::vector<Reg> columns = transpose(rows);
        for (int lane = 0; lane < frame.lanes; ++lane) {
          Points target = points;
          target.index[loops.last_reduced] = first_column + lane;
          target.set(frame.kernel.code[at].operands[0], columns[lane]);
          b.branch(first_column + lane < tile.to, [&] { target.run(at); });
        }
      }
    });
  });
}

}  // namespace frit::cpu
