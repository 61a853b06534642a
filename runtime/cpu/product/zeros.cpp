#include "runtime/cpu/product/zeros.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>

#include "runtime/cpu/threads.h"

namespace frit::cpu {
namespace {

// Looking at a line costs a cache miss, so the line must stand for far more work than that.
constexpr int64_t least_line_work = 1 << 16;
constexpr int64_t least_extent = 64;
// Leaving lines out makes a product pack what it could have read in place.
constexpr int64_t least_share = 16;
constexpr int64_t least_shared_bytes = 1 << 18;
constexpr size_t words_at_once = 32;

// A word with `bits` in each of its elements.
uint64_t in_each(uint64_t bits, DType dtype) {
  for (size_t filled = 8 * size_of(dtype); filled < 64; filled *= 2) bits |= bits << filled;
  return bits;
}

uint64_t signs_of(DType dtype) { return in_each(uint64_t{1} << (8 * size_of(dtype) - 1), dtype); }

// The contiguous lines of a matrix, as words.
struct Words {
  Words(const Matrix& x, DType dtype, int64_t rows, int64_t columns)
      : data(static_cast<const char*>(x.data)),
        count(x.column_stride == 1 ? rows : columns),
        stride((x.column_stride == 1 ? x.row_stride : x.column_stride) * size_of(dtype)),
        bytes((x.column_stride == 1 ? columns : rows) * size_of(dtype)) {}

  // Whether `bits_of` gives some word of a line one of the bits in `among`.
  bool any(int64_t line, uint64_t among, const auto& bits_of) const {
    const char* const first = data + line * stride;
    const auto word = [&](size_t at, size_t length) {
      uint64_t bits = 0;
      std::memcpy(&bits, first + at, length);
      return bits_of(bits);
    };
    if (bytes >= 8 && (word(0, 8) & among) != 0) return true;
    size_t at = 0;
    for (; at + 8 * words_at_once <= bytes; at += 8 * words_at_once) {
      uint64_t found = 0;
      for (size_t i = 0; i < words_at_once; ++i) found |= word(at + 8 * i, 8);
      if ((found & among) != 0) return true;
    }
    for (; at < bytes; at += 8) {
      if ((word(at, std::min<size_t>(8, bytes - at)) & among) != 0) return true;
    }
    return false;
  }

  void for_each(const std::function<void(int64_t line)>& visit) const {
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) visit(line);
    };
    if (count * bytes < least_shared_bytes) return run(0, count);
    parallel_for(count, std::cref(run));
  }

  const char* data;
  int64_t count, stride;
  size_t bytes;
};

// Adding one to an exponent of all ones carries into the sign.
bool is_finite(const Words& x, DType dtype) {
  const int fraction = dtype == f64 ? 52 : dtype == f32 ? 23 : dtype == f16 ? 10 : 7;
  const uint64_t signs = signs_of(dtype);
  const uint64_t ones = in_each(uint64_t{1} << fraction, dtype);
  std::atomic<bool> finite = true;
  x.for_each([&](int64_t line) {
    if (x.any(line, signs, [&](uint64_t bits) { return (bits & ~signs) + ones; })) finite = false;
  });
  return finite;
}

std::optional<std::vector<int64_t>> nonzero_lines(const Words& x, const Words& other, DType dtype) {
  const uint64_t magnitudes = ~signs_of(dtype);
  // A line that begins with a number is not zero, which settles it for most products.
  int64_t doubtful = 0;
  for (int64_t line = 0; line < x.count; ++line) {
    uint64_t first = 0;
    std::memcpy(&first, x.data + line * x.stride, sizeof first);
    doubtful += (first & magnitudes) == 0 ? 1 : 0;
  }
  if (doubtful * least_share < x.count) return {};

  std::vector<int64_t> kept(x.count);
  x.for_each(
      [&](int64_t line) { kept[line] = x.any(line, magnitudes, std::identity()) ? line : -1; });
  const auto dropped = static_cast<int64_t>(std::erase(kept, -1));
  if (dropped * least_share < x.count || !is_finite(other, dtype)) return {};
  return kept;
}

}  // namespace

Lines lines_that_count(const MatrixProduct& p) {
  if (p.batch > 1 || std::min({p.m, p.n, p.k}) < least_extent || p.c.column_stride != 1) return {};
  const Words a(p.a, p.dtype, p.m, p.k);
  const Words b(p.b, p.dtype, p.k, p.n);
  if (p.a.column_stride == 1) {
    auto rows = p.n * p.k >= least_line_work ? nonzero_lines(a, b, p.dtype) : std::nullopt;
    return rows ? Lines{Lines::Kind::rows, std::move(*rows)} : Lines();
  }
  if (p.b.column_stride != 1 || p.m * p.n < least_line_work) return {};
  auto terms = nonzero_lines(a, b, p.dtype);
  if (!terms) terms = nonzero_lines(b, a, p.dtype);
  return terms ? Lines{Lines::Kind::terms, std::move(*terms)} : Lines();
}

}  // namespace frit::cpu
