// Operands that are lists of offsets, such as the patches of a convolution. A block of one is
// copied to where it stays in the cache, and is then multiplied like any other.

#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <cstring>

#include "runtime/cpu/product/piece.h"

namespace frit::cpu {
namespace {

constexpr int64_t block_elements = 64 << 10;

// Runs are often a few dozen bytes, for which a call would cost more than the copy.
void copy_run(char* to, const char* from, int64_t bytes) {
  constexpr int64_t chunk = 16;
  if (bytes < chunk || bytes > 16 * chunk) {
    std::memcpy(to, from, bytes);
    return;
  }
  for (int64_t at = 0; at < bytes - chunk; at += chunk) std::memcpy(to + at, from + at, chunk);
  std::memcpy(to + bytes - chunk, from + bytes - chunk, chunk);
}

// `room` has space for `padded` lines.
Matrix gather(const Matrix& x, DType dtype, int64_t rows, int64_t columns, const auto& room) {
  const bool by_rows = x.column_stride == 1;
  const int64_t lines = by_rows ? rows : columns;
  const int64_t length = by_rows ? columns : rows;
  const auto element = static_cast<int64_t>(size_of(dtype));
  llvm::SmallVector<std::array<int64_t, 3>, 16> runs;
  for_each_run(by_rows ? x.column_offsets : x.row_offsets, length,
               [&](int64_t at, int64_t offset, int64_t count) {
                 runs.push_back({at * element, offset * element, count * element});
               });
  const int64_t stride = padded(length);
  void* const copy = room(lines * stride);
  const int64_t* const starts = by_rows ? x.row_offsets : x.column_offsets;
  for (int64_t line = 0; line < lines; ++line) {
    char* const to = static_cast<char*>(copy) + line * stride * element;
    const char* const from = static_cast<const char*>(x.data) + starts[line] * element;
    for (const auto& [at, offset, bytes] : runs) copy_run(to + at, from + offset, bytes);
  }
  return {copy, by_rows ? stride : 1, by_rows ? 1 : stride, 0};
}

}  // namespace

void Multiplier::add_gathered(const Product& p) {
  const bool is_left = p.a.is_gathered();
  const auto room = [&](int64_t elements) {
    return gathered_.at(is_left ? 0 : 1).get(p.dtype, elements);
  };
  const int64_t extent = is_left ? p.m : p.n;
  const int64_t step = is_left ? tile_rows : library_.strip(compute_dtype(p.dtype));
  const int64_t length = even_length(extent, std::max(block_elements / p.k, step), step);
  for (int64_t first = 0; first < extent; first += length) {
    Product block = p;
    if (is_left) {
      block.keep_rows(first, std::min(length, extent - first));
      block.a = gather(block.a, p.dtype, block.m, p.k, room);
      block.is_cached = p.b.row_stride <= library_.strip(p.dtype);
    } else {
      block.keep_columns(first, std::min(length, extent - first));
      block.b = gather(block.b, p.dtype, p.k, block.n, room);
      block.is_cached = true;
    }
    add_run(block);
  }
}

}  // namespace frit::cpu
