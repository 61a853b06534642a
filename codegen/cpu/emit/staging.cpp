// Stores that reach memory by way of scratch. Only whole cache lines can bypass the cache, and rows
// of most lengths do not end with one.

#include "codegen/cpu/emit/tile.h"

namespace frit::cpu {
namespace {

constexpr int line_bytes = 64;

struct Stage {
  Pointer scratch;
  Pointer memory;
};

void flush(Builder& b, Stage stage, Reg elements) {
  const auto element = static_cast<int64_t>(size_of(stage.memory.dtype));
  const DType unit = element >= 4 ? i32 : u8;
  const auto unit_bytes = static_cast<int64_t>(size_of(unit));
  const int line = line_bytes / static_cast<int>(unit_bytes);
  const Pointer from{stage.scratch.value, unit};
  const Pointer to{stage.memory.value, unit};
  const Reg count = elements * (element / unit_bytes);
  const Reg head =
      floor_divide((0 - b.address(to)) & (line_bytes - 1), b.integer(unit_bytes), true);
  const Reg start = minimum(head, count);
  const Reg end = start + ((count - start) & -line);
  const auto copy = [&](Reg first, Reg last) {
    b.loop(first, last, b.integer(1),
           [&](Reg i) { b.store(b.advance(to, i), b.load(b.advance(from, i), 1)); });
  };
  copy(b.integer(0), start);
  b.loop(start, end, b.integer(line),
         [&](Reg i) { b.stream(b.advance(to, i), b.load(b.advance(from, i), line)); });
  copy(end, count);
}

}  // namespace

void with_staged_stores(Tile& tile, const Builder::Body& body) {
  Frame& frame = tile.frame;
  Builder& b = frame.b;
  if (frame.loops.staged.empty()) return body();
  const Reg wanted = equal(frame.control(Control::staged), 1);
  const Reg elements = tile.rows * frame.extent(frame.loops.last_reduced);
  Points first = tile.base;
  first.index[frame.loops.last_reduced] = b.integer(0);
  std::vector<Stage> stages;
  for (const int at : frame.loops.staged) {
    const Instruction& in = frame.kernel.code[at];
    const Stage stage =
        stages.emplace_back(Stage{frame.reserve(in.dtype, most_staged), first.address(in)});
    const Pointer moved = b.advance(stage.scratch, 0 - first.evaluate(in.size, false));
    frame.redirect(in.buffer, b.either(wanted, moved, frame.buffer(in.buffer)));
    // The line that this tile shares with the next goes through the cache.
    b.prefetch(b.advance(stage.memory, elements), 1, /*for_writing=*/true);
  }
  body();
  b.branch(wanted, [&] {
    for (const Stage& stage : stages) flush(b, stage, elements);
  });
}

}  // namespace frit::cpu
