// The part of Multiplier for processors that multiply two bf16 terms in each lane. A pair is one
// word, which all but the packing takes for an f32.

#include <cstring>

#include "runtime/cpu/product/piece.h"

namespace frit::cpu {
namespace {

using Kind = Routine::Kind;

// An odd term is paired with a zero.
void put_alone(void* word, const void* term) {
  std::memset(word, 0, size_of(f32));
  std::memcpy(word, term, size_of(bf16));
}

}  // namespace

// The rows of `from` are terms, and it has `count` columns. `to.down` is the width of a strip.
void Multiplier::pack_pairs(const Product& p, const Matrix& from, int64_t count,
                            const Operands::Place& to) {
  const Routine routine{from.column_stride == 1 ? Kind::copy_pairs : Kind::turn_pairs, bf16, f32,
                        to.down == tile_rows ? tile_rows : 0};
  for_each_run(p.terms, p.k, [&](int64_t at, int64_t term, int64_t terms) {
    void* const first = advanced(from.data, bf16, term * from.row_stride);
    library_.run(routine, {.a = {first, 2 * from.row_stride, from.column_stride},
                           .c = {advanced(to.data, f32, at / 2 * to.down), to.down, to.right},
                           .m = terms / 2,
                           .n = count});
    for (int64_t j = 0; j < count && terms % 2 == 1; ++j) {
      put_alone(
          advanced(to.data, f32, (at + terms) / 2 * to.down + j / to.down * to.right + j % to.down),
          advanced(first, bf16, (terms - 1) * from.row_stride + j * from.column_stride));
    }
  });
}

void Multiplier::add_pairs(const Product& p) {
  const int64_t strip = library_.strip(f32);
  const int64_t words = divide_up(p.k, 2);
  Operands x{.a = {p.a.data, p.a.row_stride / 2, 1},
             .c = {p.c.data, p.c.row_stride, 1},
             .m = p.m,
             .k = words,
             .adds = p.accumulates ? 1 : 0,
             .batch = 1};
  if (p.a.column_stride != 1) {
    x.tile_stride = padded(tile_rows * words);
    x.a = {left_.get(f32, divide_up(p.m, tile_rows) * x.tile_stride), 1, tile_rows};
    pack_pairs(p, p.transposed().b, p.m, {x.a.data, tile_rows, x.tile_stride});
  } else if (p.rows != nullptr || p.k % 2 == 1 || p.a.row_stride % 2 == 1 ||
             reinterpret_cast<uintptr_t>(p.a.data) % size_of(f32) != 0) {
    x.a = {left_.get(f32, p.m * padded(words)), padded(words), 1};
    for (int64_t i = 0; i < p.m; ++i) {
      void* const row = advanced(x.a.data, f32, i * x.a.down);
      std::memset(advanced(row, f32, words - 1), 0, size_of(f32));
      std::memcpy(row,
                  advanced(p.a.data, bf16, (p.rows != nullptr ? p.rows[i] : i) * p.a.row_stride),
                  p.k * size_of(bf16));
    }
  }
  if (p.a.column_stride == 1) x.tile_stride = tile_rows * x.a.down;

  const int64_t fitting = packed_bytes / (std::max<int64_t>(words, 96) * 4);
  const int64_t columns = even_length(p.n, std::max(fitting, strip), strip);
  const int64_t apart = (words | 1) * strip;
  x.b = {right_.get(f32, divide_up(columns, strip) * apart), strip, apart};
  for (int64_t j = 0; j < p.n; j += columns) {
    Matrix from = p.b;
    from.data = advanced(from.data, bf16, j * from.column_stride);
    x.n = std::min(columns, p.n - j);
    x.c.data = advanced(p.c.data, f32, j);
    pack_pairs(p, from, x.n, x.b);
    add_outer(x, f32, Kind::paired);
  }
}

}  // namespace frit::cpu
