#pragma once

// One thread's piece of a product: how it is blocked for the caches, and what is packed.

#include <array>
#include <span>

#include "runtime/backend.h"
#include "runtime/cpu/product/library.h"
#include "support/rounding.h"

namespace frit::cpu {

/// A product with the way to compute it. The method fixes the order of each sum, so all the pieces
/// of a product have that of the whole.
struct Product : MatrixProduct {
  enum class Method : uint8_t {
    packed,    ///< Blocks of `b` are copied into strips, which many tiles of `a` then meet.
    streamed,  ///< `a` has few rows, and the rows of `b` are read once, where they lie.
    dotted,    ///< The same, where it is the columns of `b` that are contiguous.
    lanewise,  ///< The matrices are tiny, so each takes one lane.
  };
  Method method = Method::packed;
  int64_t run_terms = 0;  ///< The most terms that are summed in registers.
  /// Whether it is packed, and its bf16 terms are multiplied two at a time.
  bool in_pairs = false;
  /// If set, the only rows of `a` and `c`, or the only terms, that count. `m` and `k` count these.
  const int64_t* rows = nullptr;
  const int64_t* terms = nullptr;
  /// If not 0, `b` has the dtype of the sums, and lies in strips this far apart.
  int64_t strip_stride = 0;
  /// Whether `b` is in the cache, and so is read in place if its rows are contiguous.
  bool is_cached = false;

  /// `c^T = b^T * a^T`.
  Product transposed() const;
  /// These narrow it to a range of one axis.
  void keep_items(int64_t first, int64_t count);
  void keep_rows(int64_t first, int64_t count);
  void keep_columns(int64_t first, int64_t count);
  void keep_terms(int64_t first, int64_t count);

  bool gathers() const { return a.is_gathered() || b.is_gathered(); }
  /// Whether `a` is copied before it is multiplied.
  bool packs_left() const;
};

/// The address of an element.
inline void* advanced(void* data, DType dtype, int64_t elements) {
  return static_cast<char*>(data) + elements * (dtype == f64 ? 8 : dtype == f32 ? 4 : 2);
}

/// Rows this far apart share no cache set with their neighbours.
inline int64_t padded(int64_t length) { return length < 16 ? length : round_up(length, 16) | 16; }

/// A packed block of `b` has up to this many bytes, and stays in L2.
constexpr int64_t packed_bytes = 288 << 10;

/// Calls `visit` with each run of consecutive lines: its place in the list, its first line, and its
/// length. With no list, the lines are in order.
void for_each_run(const int64_t* lines, int64_t count, const auto& visit) {
  if (lines == nullptr) return visit(0, 0, count);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    for (++end; end < count && lines[end] == lines[end - 1] + 1;) ++end;
    visit(first, lines[first], end - first);
  }
}

/// Chooses by sizes and strides. It may give the transposed product.
Product with_method(const MatrixProduct& product, const Library& library);

/// For one thread. It keeps its memory from one piece to the next.
class Multiplier {
 public:
  explicit Multiplier(Library& library) : library_(library) {}

  void multiply(const Product& piece);

  /// Copies `from[m, n]` to strips that are `to.right` apart. One stride of `from` is 1.
  void copy(DType dtype, const Matrix& from, DType as, const Operands::Place& to, int64_t m,
            int64_t n, bool adds = false);

 private:
  class Room {
   public:
    /// What it held is lost.
    void* get(DType dtype, int64_t elements);

   private:
    static constexpr int64_t near_bytes = 4096;
    alignas(64) std::array<char, near_bytes> near_;
    std::shared_ptr<void> far_;
    int64_t capacity_ = near_bytes;
  };

  void multiply_lanewise(const Product& p);
  void multiply_one(const Product& p);
  void multiply_through_room(const Product& p);
  void add_run(const Product& p);
  void add_gathered(const Product& p);
  void add_dots(const Product& p);
  void add_pairs(const Product& p);
  void pack_pairs(const Product& p, const Matrix& from, int64_t count, const Operands::Place& to);
  void add_outer(Operands x, DType dtype, Routine::Kind kind);

  Library& library_;
  Room left_, right_, result_;
  std::array<Room, 2> gathered_;
};

}  // namespace frit::cpu
