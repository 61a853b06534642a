#include "runtime/cpu/product/multiply.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/cpu/pool.h"
#include "runtime/cpu/product/zeros.h"
#include "runtime/cpu/threads.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

using Method = Product::Method;

// Costs count multiplications. Below this, threads cost a product more than they save.
constexpr double least_shared = 1 << 18;
// Packing an element of an operand, or reading it from memory, takes as long as this many.
constexpr int64_t packing_cost = 8;
// Threads that have this many pieces each can make up for one that is slow.
constexpr int64_t pieces_per_thread = 8;

double cost_of(int64_t m, int64_t n, int64_t k) {
  return static_cast<double>(m * n + packing_cost * (m + n)) * static_cast<double>(k + 8);
}

// One axis of a product, in pieces of one length but for the last.
struct Cut {
  Cut(int64_t extent, int64_t most_pieces, int64_t step)
      : extent(extent),
        length(std::min(round_up(divide_up(extent, most_pieces), step), extent)),
        pieces(divide_up(extent, length)) {}

  int64_t length_of(int64_t piece) const { return std::min(length, extent - piece * length); }

  int64_t extent, length, pieces;
};

// Long sums are cut into parts, which costs less than packing an operand again for each piece of a
// small result. This decides the order of the sums, so it goes by sizes alone.
Cut cut_sums(const Product& p) {
  constexpr int64_t most_partial_sums = 1 << 22;
  // Rows that are streamed are quicker to read whole.
  const int64_t least_length =
      std::max<int64_t>(p.method == Method::streamed ? 128 * p.m : 4 * std::max(p.m, p.n), 512);
  const int64_t parts =
      std::min({p.k / least_length, 64 / p.batch, most_partial_sums / (p.batch * p.m * p.n)});
  return {p.k, static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(parts, 1))), 16};
}

// The rows and columns of a result, for `threads` that share `items` products of its size. Each
// piece packs its own operands, so more pieces balance the threads better but cost more in all.
std::pair<Cut, Cut> cut_result(const Product& p, int64_t items, int64_t terms, int64_t strip,
                               int64_t threads) {
  const int64_t left_cost = p.packs_left() ? packing_cost : 1;
  const auto time = [&](const std::pair<Cut, Cut>& cuts) {
    const auto& [rows, columns] = cuts;
    const int64_t each = rows.length * (columns.length + left_cost) + packing_cost * columns.length;
    const auto turns =
        static_cast<double>(divide_up(items * rows.pieces * columns.pieces, threads));
    // A slow thread holds the others up for a share of its last piece.
    return (static_cast<double>(each * terms) + least_shared / 16) * (turns + 0.1);
  };
  const auto grid = [&](int64_t down, int64_t across) {
    return std::pair(Cut(p.m, down, tile_rows), Cut(p.n, across, strip));
  };
  std::pair best = grid(1, 1);
  if (p.method == Method::streamed && items >= 2 * threads) return best;
  const int64_t most_down = p.method == Method::packed ? p.m : 1;
  for (int64_t each = 1; each <= pieces_per_thread && threads > 1; each *= 2) {
    const int64_t pieces = divide_up(threads * each, items);
    for (int64_t down = 1; down <= std::min(pieces, most_down); down += divide_up(down, 4)) {
      for (const auto& cuts : {grid(down, pieces / down), grid(down, divide_up(pieces, down))}) {
        if (time(cuts) < time(best)) best = cuts;
      }
    }
    if (pieces <= most_down && time(grid(pieces, 1)) < time(best)) best = grid(pieces, 1);
  }
  return best;
}

void share_items(const Product& p, Library& library) {
  const int64_t step = p.method == Method::lanewise ? library.strip(p.dtype) : 1;
  share(divide_up(p.batch, step), [&](int64_t begin, int64_t end) {
    Product piece = p;
    piece.keep_items(begin * step, std::min(end * step, p.batch) - begin * step);
    Multiplier(library).multiply(piece);
  });
}

void share_pieces(const Product& p, Library& library) {
  const DType wide = compute_dtype(p.dtype);
  const Cut sums = p.rows == nullptr ? cut_sums(p) : Cut(p.k, 1, 1);
  const auto [rows, columns] =
      cut_result(p, p.batch * sums.pieces, sums.length, library.strip(wide), likely_thread_count());
  const int64_t area = rows.pieces * columns.pieces;
  if (area * sums.pieces == 1) return share_items(p, library);
  const std::shared_ptr<void> partials =
      sums.pieces > 1 ? allocate(p.batch * sums.pieces * p.m * p.n * size_of(wide)) : nullptr;
  share(p.batch * sums.pieces * area, [&](int64_t begin, int64_t end) {
    Multiplier multiplier(library);
    for (int64_t at = begin; at < end; ++at) {
      const int64_t across = at % columns.pieces;
      const int64_t down = at % area / columns.pieces;
      const int64_t part = at / area % sums.pieces;
      Product piece = p;
      piece.keep_items(at / area / sums.pieces, 1);
      if (partials != nullptr) {
        piece.c = {advanced(partials.get(), wide, at / area * p.m * p.n), p.n, 1};
        piece.result = wide;
        piece.accumulates = false;
      }
      piece.keep_rows(down * rows.length, rows.length_of(down));
      piece.keep_columns(across * columns.length, columns.length_of(across));
      piece.keep_terms(part * sums.length, sums.length_of(part));
      multiplier.multiply(piece);
    }
  });
  if (partials != nullptr) merge_parts(p, partials.get(), sums.pieces, library);
}

// The rows of the result that are not among the sorted `kept`.
void clear_others(const MatrixProduct& p, std::span<const int64_t> kept) {
  share(p.m, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (!std::ranges::binary_search(kept, row))
        std::memset(advanced(p.c.data, p.result, row * p.c.row_stride), 0, p.n * size_of(p.result));
    }
  });
}

// A term that counts brings the other of its pair along.
std::vector<int64_t> with_partners(std::span<const int64_t> terms, int64_t count) {
  std::vector<int64_t> all;
  for (const int64_t term : terms) {
    if (!all.empty() && all.back() == term) continue;
    all.push_back(term & ~1);
    if ((term | 1) < count) all.push_back(term | 1);
  }
  return all;
}

// Whether one large matrix meets a batch of right operands that are each too narrow for a tile.
bool suits_joining(const MatrixProduct& p, const Library& library) {
  constexpr int64_t least_extent = 64;
  return p.batch > 1 && p.a.batch_stride == 0 && !p.b.is_gathered() &&
         p.n < library.strip(p.dtype) && std::min(p.m, p.k) >= least_extent &&
         p.b.column_stride == 1 && p.c.column_stride == 1 && p.b.batch_stride != 0 &&
         !p.accumulates && p.result == p.dtype;
}

// The batch's right operands, and its results, lie side by side for one product.
void multiply_joined(const MatrixProduct& p, Library& library) {
  const int64_t width = p.batch * p.n;
  const auto element = static_cast<int64_t>(size_of(p.dtype));
  const std::shared_ptr<void> right = allocate(p.k * width * element);
  const std::shared_ptr<void> result = allocate(p.m * width * element);
  const Matrix b{right.get(), width, 1, p.n};
  const Matrix c{result.get(), width, 1, p.n};
  const auto copy = [&](const Matrix& to, const Matrix& from, int64_t rows) {
    share(rows, [&](int64_t begin, int64_t end) {
      for (int64_t item = 0; item < p.batch; ++item) {
        for (int64_t row = begin; row < end; ++row) {
          const auto in = [&](const Matrix& x) {
            return advanced(x.data, p.dtype, item * x.batch_stride + row * x.row_stride);
          };
          std::memcpy(in(to), in(from), p.n * element);
        }
      }
    });
  };
  copy(b, p.b, p.k);
  multiply({p.dtype, 1, p.m, width, p.k, p.a, b, c}, library);
  copy(p.c, c, p.m);
}

}  // namespace

void merge_parts(const Product& p, void* sums, int64_t parts, Library& library) {
  constexpr int64_t sums_at_once = 1 << 12;
  const DType wide = compute_dtype(p.dtype);
  const int64_t strip = library.strip(wide);
  const Cut rows(p.m, divide_up(p.m * p.n, sums_at_once), strip);
  const auto merge = [&](int64_t begin, int64_t end) {
    Multiplier multiplier(library);
    for (int64_t at = begin; at < end; ++at) {
      const int64_t item = at / rows.pieces;
      const int64_t first = at % rows.pieces * rows.length;
      const int64_t count = rows.length_of(at % rows.pieces);
      const auto part = [&](int64_t which) {
        return advanced(sums, wide, ((item * parts + which) * p.m + first) * p.n);
      };
      for (int64_t which = 1; which < parts; ++which)
        multiplier.copy(wide, {part(which), 0, 1}, wide, {part(0), 0, strip}, 1, count * p.n, true);
      void* const to =
          advanced(p.c.data, p.result, item * p.c.batch_stride + first * p.c.row_stride);
      if (p.c.column_stride == 1) {
        multiplier.copy(wide, {part(0), p.n, 1}, p.result, {to, p.c.row_stride, strip}, count, p.n,
                        p.accumulates);
      } else {
        multiplier.copy(wide, {part(0), 1, p.n}, p.result, {to, p.c.column_stride, strip}, p.n,
                        count, p.accumulates);
      }
    }
  };
  if (p.batch * p.m * p.n * parts <= 1 << 16) return merge(0, p.batch * rows.pieces);
  share(p.batch * rows.pieces, std::cref(merge));
}

void multiply(const MatrixProduct& product, Library& library) {
  if (suits_joining(product, library)) return multiply_joined(product, library);
  Product p = with_method(product, library);
  if (static_cast<double>(p.batch) * cost_of(p.m, p.n, p.k) <= least_shared)
    return Multiplier(library).multiply(p);
  if (p.method == Method::lanewise) return share_items(p, library);

  p.in_pairs = p.method == Method::packed && p.dtype == bf16 && library.has_pairs();
  if (p.in_pairs) p.run_terms *= 2;
  auto [kind, kept] = p.gathers() ? Lines() : lines_that_count(p);
  if (p.in_pairs && kind == Lines::Kind::terms) kept = with_partners(kept, p.k);
  if (kind != Lines::Kind::all && !p.accumulates && (kind == Lines::Kind::rows || kept.empty()))
    clear_others(p, kept);
  if (kind != Lines::Kind::all) {
    if (kept.empty()) return;
    (kind == Lines::Kind::rows ? p.rows : p.terms) = kept.data();
    (kind == Lines::Kind::rows ? p.m : p.k) = std::ssize(kept);
  }
  share_pieces(p, library);
}

}  // namespace frit::cpu
