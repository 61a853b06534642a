#include "runtime/cpu/product/piece.h"

#include <algorithm>

#include "runtime/cpu/pool.h"

namespace frit::cpu {
namespace {

using Kind = Routine::Kind;
using Method = Product::Method;

// A tile of `a` with this many terms stays in L1, while a packed block of `b` comes from L2.
constexpr int64_t packed_terms = 384;
// Where few strips meet a tile, it need not stay, and longer runs of memory are quicker to read.
constexpr int64_t narrow_terms = 1024;
constexpr int64_t dotted_terms = 4096;
// Each is a stream of its own, and prefetchers follow only so many.
constexpr int64_t streamed_terms = 8;
// A `b` that spans no more than this is read in place.
constexpr int64_t cached_bytes = 32 << 10;
// What is packed or held at once, of the rows of `a` and of a result that is converted afterwards.
constexpr int64_t held_rows = 768;
constexpr int64_t held_sums = held_rows * 1024;

constexpr int64_t most_streamed_rows = 12;
constexpr int64_t most_dotted_rows = 12;
constexpr int64_t least_dotted_terms = 16;
constexpr int64_t most_lanewise_span = 256;

Matrix transposed(const Matrix& x) {
  return {x.data, x.column_stride, x.row_stride, x.batch_stride, x.column_offsets, x.row_offsets};
}

// Makes element [row, column] the first.
void advance(Matrix& x, DType dtype, int64_t row, int64_t column) {
  if (x.is_gathered()) {
    x.row_offsets += row;
    x.column_offsets += column;
  } else {
    x.data = advanced(x.data, dtype, row * x.row_stride + column * x.column_stride);
  }
}

int64_t span_of(const Matrix& x, int64_t rows, int64_t columns) {
  return (rows - 1) * x.row_stride + (columns - 1) * x.column_stride + 1;
}

bool suits_lanes(const Product& p, const Library& library) {
  const int64_t lanes = library.lanes(p.dtype);
  return p.batch >= library.strip(p.dtype) && (p.n < lanes || p.m * p.n * p.k <= 128) &&
         p.m * p.n * p.k <= 4 * lanes * lanes && span_of(p.c, p.m, p.n) == p.m * p.n &&
         std::max(span_of(p.a, p.m, p.k), span_of(p.b, p.k, p.n)) <= most_lanewise_span;
}

bool suits_dots(const Product& p) {
  return p.b.row_stride == 1 && p.m <= most_dotted_rows &&
         p.k >= std::max(least_dotted_terms, 8 * p.m);
}

bool suits_streams(const Product& p, const Library& library) {
  return p.b.column_stride == 1 && p.m <= most_streamed_rows && p.n >= 4 * library.strip(p.dtype);
}

bool packs_right(const Product& p) {
  if (p.strip_stride != 0 || p.method != Method::packed) return false;
  const bool is_cached =
      p.is_cached || p.k * p.b.row_stride * (p.dtype == f64 ? 8 : 4) <= cached_bytes;
  return !is_cached || p.b.column_stride != 1 || is_half(p.dtype) || p.terms != nullptr;
}

bool is_one_run(const Product& p) {
  return p.method != Method::dotted && p.k <= p.run_terms && p.c.column_stride == 1;
}

}  // namespace

Product Product::transposed() const {
  Product turned = *this;
  turned.m = n;
  turned.n = m;
  turned.a = cpu::transposed(b);
  turned.b = cpu::transposed(a);
  turned.c = cpu::transposed(c);
  return turned;
}

void Product::keep_items(int64_t first, int64_t count) {
  batch = count;
  a.data = advanced(a.data, dtype, first * a.batch_stride);
  b.data = advanced(b.data, dtype, first * b.batch_stride);
  c.data = advanced(c.data, result, first * c.batch_stride);
}

void Product::keep_rows(int64_t first, int64_t count) {
  m = count;
  if (rows != nullptr) {
    rows += first;
    return;
  }
  advance(a, dtype, first, 0);
  c.data = advanced(c.data, result, first * c.row_stride);
}

void Product::keep_columns(int64_t first, int64_t count) {
  n = count;
  // In strips, the stride of a row is their width.
  if (strip_stride != 0) {
    b.data = advanced(b.data, compute_dtype(dtype), first / b.row_stride * strip_stride);
  } else {
    advance(b, dtype, 0, first);
  }
  c.data = advanced(c.data, result, first * c.column_stride);
}

void Product::keep_terms(int64_t first, int64_t count) {
  k = count;
  if (terms != nullptr) {
    terms += first;
    return;
  }
  advance(a, dtype, 0, first);
  advance(b, strip_stride != 0 ? compute_dtype(dtype) : dtype, first, 0);
}

// A tile of a transposed `a` has a cache line for each term.
bool Product::packs_left() const {
  constexpr int64_t most_lines = 128;
  return is_half(dtype) || rows != nullptr || terms != nullptr ||
         (a.column_stride > 16 && method == Method::packed && (k > most_lines || n > most_lines));
}

Product with_method(const MatrixProduct& product, const Library& library) {
  Product p{product};
  if (!p.gathers() && suits_lanes(p, library)) {
    p.method = Method::lanewise;
    return p;
  }
  const Product turned = p.transposed();
  const bool is_narrow = p.n < library.lanes(p.dtype) * (is_half(p.dtype) ? 2 : 1);
  if (p.n < p.m && ((is_narrow && suits_dots(turned)) || suits_streams(turned, library)))
    p = turned;
  if (suits_dots(p)) {
    p.method = Method::dotted;
    p.run_terms = dotted_terms;
  } else if (suits_streams(p, library)) {
    p.method = Method::streamed;
    const bool is_near = p.b.row_stride * static_cast<int64_t>(size_of(p.dtype)) <= 512;
    p.run_terms = is_near ? 8 * streamed_terms : p.m > 3 ? 2 * streamed_terms : streamed_terms;
  } else {
    p.run_terms = p.n <= 2 * library.strip(p.dtype) ? narrow_terms : packed_terms;
    if (p.dtype == f64) p.run_terms = p.run_terms * 2 / 3;
  }
  return p;
}

void* Multiplier::Room::get(DType dtype, int64_t elements) {
  if (const int64_t bytes = elements * (dtype == f64 ? 8 : 4); bytes > capacity_) {
    far_ = allocate(bytes);
    capacity_ = bytes;
  }
  return far_ != nullptr ? far_.get() : near_.data();
}

void Multiplier::copy(DType dtype, const Matrix& from, DType as, const Operands::Place& to,
                      int64_t m, int64_t n, bool adds) {
  const Kind kind = from.column_stride == 1 ? Kind::copy : Kind::turn;
  library_.run({.kind = kind, .from = dtype, .to = as, .merges = adds},
               {.a = {from.data, from.row_stride, from.column_stride}, .c = to, .m = m, .n = n});
}

void Multiplier::multiply(const Product& piece) {
  if (piece.method == Method::lanewise) return multiply_lanewise(piece);
  // The edges of some matrices are covered in a pass of their own, while they are still in L1.
  const bool is_in_place =
      !piece.gathers() && is_one_run(piece) && !piece.packs_left() && !packs_right(piece);
  const int64_t elements = piece.m * piece.n + (piece.m + piece.n) * piece.k;
  const int64_t step = is_in_place ? std::max<int64_t>(cached_bytes / 8 / elements, 1) : 1;
  for (int64_t first = 0; first < piece.batch; first += step) {
    Product some = piece;
    some.keep_items(first, std::min(step, piece.batch - first));
    is_in_place ? add_run(some) : multiply_one(some);
  }
}

void Multiplier::multiply_lanewise(const Product& p) {
  const DType wide = compute_dtype(p.dtype);
  const int64_t strip = library_.strip(wide);
  for (int64_t first = 0; first < p.batch; first += strip) {
    Product some = p;
    some.keep_items(first, std::min(strip, p.batch - first));
    const auto in_lanes = [&](Room& room, const Matrix& x, int64_t span) {
      void* const data = room.get(wide, span * strip);
      library_.run(
          {Kind::turn, p.dtype, wide},
          {.a = {x.data, 1, x.batch_stride}, .c = {data, strip}, .m = span, .n = some.batch});
      return Operands::Place{data, x.row_stride, x.column_stride};
    };
    void* const sums = result_.get(wide, p.m * p.n * strip);
    library_.run({Kind::lanewise, wide, wide}, {in_lanes(left_, some.a, span_of(p.a, p.m, p.k)),
                                                in_lanes(right_, some.b, span_of(p.b, p.k, p.n)),
                                                {sums, p.c.row_stride, p.c.column_stride},
                                                p.m,
                                                p.n,
                                                p.k});
    copy(wide, {sums, 1, strip}, p.result, {some.c.data, p.c.batch_stride, strip}, some.batch,
         p.m * p.n, p.accumulates);
  }
}

void Multiplier::multiply_one(const Product& p) {
  if (is_half(p.result) || p.rows != nullptr ||
      (p.c.column_stride != 1 && p.method != Method::dotted))
    return multiply_through_room(p);
  const int64_t rows = p.packs_left() ? even_length(p.m, held_rows, tile_rows) : p.m;
  const int64_t terms = even_length(p.k, p.run_terms, p.method == Method::dotted ? 64 : 4);
  if (rows == p.m && terms == p.k) return add_run(p);
  for (int64_t i = 0; i < p.m; i += rows) {
    for (int64_t first = 0; first < p.k; first += terms) {
      Product run = p;
      run.keep_rows(i, std::min(rows, p.m - i));
      run.keep_terms(first, std::min(terms, p.k - first));
      run.accumulates |= first > 0;
      add_run(run);
    }
  }
}

void Multiplier::multiply_through_room(const Product& p) {
  const DType wide = compute_dtype(p.dtype);
  const int64_t strip = library_.strip(wide);
  const int64_t rows = even_length(p.m, held_rows, tile_rows);
  const int64_t columns = even_length(p.n, std::min(held_sums / rows, 8 * held_rows), strip);
  const int64_t terms = even_length(p.k, p.run_terms, p.method == Method::dotted ? 64 : 4);
  const Matrix sums{result_.get(wide, rows * padded(columns)), padded(columns), 1};
  for (int64_t i = 0; i < p.m; i += rows) {
    for (int64_t j = 0; j < p.n; j += columns) {
      Product block = p;
      block.keep_rows(i, std::min(rows, p.m - i));
      block.keep_columns(j, std::min(columns, p.n - j));
      for (int64_t first = 0; first < p.k; first += terms) {
        Product run = block;
        run.keep_terms(first, std::min(terms, p.k - first));
        run.c = sums;
        run.result = wide;
        run.accumulates = first > 0;
        add_run(run);
      }
      const Matrix& c = block.c;
      if (c.column_stride != 1) {
        copy(wide, transposed(sums), p.result, {c.data, c.column_stride, strip}, block.n, block.m,
             p.accumulates);
        continue;
      }
      for_each_run(block.rows, block.m, [&](int64_t at, int64_t row, int64_t count) {
        copy(wide, {advanced(sums.data, wide, at * sums.row_stride), sums.row_stride, 1}, p.result,
             {advanced(c.data, p.result, row * c.row_stride), c.row_stride, strip}, count, block.n,
             p.accumulates);
      });
    }
  }
}

void Multiplier::add_dots(const Product& p) {
  const DType wide = compute_dtype(p.dtype);
  Operands::Place a{p.a.data, p.a.row_stride, 1};
  if (is_half(p.dtype) || p.a.column_stride != 1) {
    a = {left_.get(wide, p.m * padded(p.k)), padded(p.k), library_.strip(wide)};
    copy(p.dtype, p.a, wide, a, p.m, p.k);
  }
  library_.run({Kind::inner, p.dtype, wide, static_cast<int>(p.m % inner_rows)},
               {a,
                {p.b.data, 1, p.b.column_stride},
                {p.c.data, p.c.row_stride, p.c.column_stride},
                p.m,
                p.n,
                p.k,
                p.accumulates ? 1 : 0});
}

// One run of terms, into sums of full precision. If nothing is packed, it may be of a whole batch.
void Multiplier::add_run(const Product& p) {
  if (p.gathers()) return add_gathered(p);
  if (p.method == Method::dotted) return add_dots(p);
  if (p.in_pairs) return add_pairs(p);
  const DType wide = compute_dtype(p.dtype);
  const int64_t strip = library_.strip(wide);
  const int64_t element = wide == f64 ? 8 : 4;
  Operands x{
      {p.a.data, p.a.row_stride, p.a.column_stride, p.a.batch_stride},
      {p.b.data, p.b.row_stride, p.strip_stride != 0 ? p.strip_stride : strip, p.b.batch_stride},
      {p.c.data, p.c.row_stride, 1, p.c.batch_stride},
      p.m,
      p.n,
      p.k,
      p.accumulates ? 1 : 0};
  x.batch = p.batch;
  x.tile_stride = tile_rows * p.a.row_stride;
  x.ahead = p.k * p.b.row_stride;
  if (p.packs_left() && p.a.column_stride == 1 && p.terms == nullptr) {
    x.a = {left_.get(wide, p.m * padded(p.k)), padded(p.k), 1};
    x.tile_stride = tile_rows * x.a.down;
    for_each_run(p.rows, p.m, [&](int64_t at, int64_t row, int64_t count) {
      library_.run({Kind::copy, p.dtype, wide},
                   {.a = {advanced(p.a.data, p.dtype, row * p.a.row_stride), p.a.row_stride},
                    .c = {advanced(x.a.data, wide, at * x.a.down), x.a.down, strip},
                    .m = count,
                    .n = p.k});
    });
  } else if (p.packs_left()) {
    x.tile_stride = padded(tile_rows * p.k);
    x.a = {left_.get(wide, divide_up(p.m, tile_rows) * x.tile_stride), 1, tile_rows};
    for_each_run(p.terms, p.k, [&](int64_t at, int64_t term, int64_t count) {
      library_.run({Kind::copy, p.dtype, wide, tile_rows},
                   {.a = {advanced(p.a.data, p.dtype, term * p.a.column_stride), p.a.column_stride},
                    .c = {advanced(x.a.data, wide, at * tile_rows), tile_rows, x.tile_stride},
                    .m = count,
                    .n = p.m});
    });
  }

  const bool packs = packs_right(p);
  const DType read_as = packs || p.strip_stride != 0 ? wide : p.dtype;
  const int64_t most_columns = p.method == Method::streamed && p.m <= tile_rows
                                   ? p.n
                                   : std::max((packs ? packed_bytes : packed_bytes / 2) /
                                                  (std::max<int64_t>(p.k, 96) * element),
                                              strip);
  const int64_t columns = even_length(p.n, most_columns, strip);
  for (int64_t j = 0; j < p.n; j += columns) {
    Operands block = x;
    block.n = std::min(columns, p.n - j);
    block.c.data = advanced(x.c.data, wide, j);
    if (packs) {
      const int64_t apart = (p.k | 1) * strip;
      block.b = {right_.get(wide, divide_up(columns, strip) * apart), strip, apart};
      for_each_run(p.terms, p.k, [&](int64_t at, int64_t term, int64_t count) {
        Matrix from = p.b;
        from.data = advanced(from.data, p.dtype, term * from.row_stride + j * from.column_stride);
        copy(p.dtype, from, wide, {advanced(block.b.data, wide, at * strip), strip, apart}, count,
             block.n);
      });
    } else if (j > 0) {
      block.b.data = advanced(x.b.data, read_as, j / strip * x.b.right);
    }
    if (packs) {
      block.ahead = 0;
    } else if (p.method == Method::packed && j + columns < p.n) {
      block.ahead = columns / strip * x.b.right;
    } else if (p.method == Method::packed) {
      block.ahead -= j / strip * x.b.right;
    }
    add_outer(block, read_as, p.method == Method::streamed ? Kind::streaming : Kind::outer);
  }
}

// Covers a block with whole tiles, and then its two edges.
void Multiplier::add_outer(Operands x, DType dtype, Kind kind) {
  const DType wide = compute_dtype(dtype);
  const int64_t lanes = library_.lanes(wide);
  const int64_t strip = library_.strip(wide);
  const int64_t last_rows = x.m % tile_rows;
  // The widths are powers of two.
  const int64_t last_columns = x.n & (strip - 1);
  const int64_t whole = x.n - last_columns;
  const auto cover = [&](Operands band, int64_t rows) {
    Routine routine{kind, dtype, wide, static_cast<int>(rows), static_cast<int>(strip / lanes)};
    band.n = whole;
    if (whole > 0) library_.run(routine, band);
    if (last_columns == 0) return;
    band.n = last_columns;
    band.b.data = advanced(band.b.data, dtype, whole / strip * band.b.right);
    band.c.data = advanced(band.c.data, wide, whole);
    routine.vectors = static_cast<int>(divide_up(last_columns, lanes));
    routine.masked = (last_columns & (lanes - 1)) != 0;
    library_.run(routine, band);
  };
  x.m -= last_rows;
  if (x.m > 0) cover(x, tile_rows);
  if (last_rows == 0) return;
  x.a.data = advanced(x.a.data, wide, x.m / tile_rows * x.tile_stride);
  x.c.data = advanced(x.c.data, wide, x.m * x.c.down);
  x.m = last_rows;
  cover(x, last_rows);
}

}  // namespace frit::cpu
