#pragma once

// The innermost loops of a matrix product. They know no program, so one set serves a process.

#include <memory>
#include <string>

#include "codegen/cpu/vector/builder.h"

namespace frit::cpu {

/// The rows of a register tile. Six by two vectors leave three of AVX2's registers for operands.
constexpr int tile_rows = 6;
/// The most vectors in a row of a register tile.
constexpr int most_tile_vectors = 4;
/// The rows of `a`, and the columns of `b`, whose dot products are taken together.
constexpr int inner_rows = 3;
constexpr int inner_columns = 4;

/// How many elements a vector holds, once they are widened.
int lanes_of(const Target& target, DType dtype);
/// The columns of a whole register tile. A *strip* is that many columns of a matrix.
int strip_of(const Target& target, DType dtype);

/// A routine's arguments: `c[m, n] = a[m, k] * b[k, n]`. Steps count elements.
struct Operands {
  struct Place {
    void* data;
    int64_t down, right;
    int64_t next;  ///< The next matrix of a batch, which only sums of outer products take.
  };
  Place a, b, c;
  int64_t m, n, k;
  int64_t adds;  ///< 1 for `c += a * b`.
  int64_t batch;
  int64_t tile_stride;  ///< From one register tile of `a` to the next.
  int64_t ahead;        ///< From an element of `b` to its like in the next block.
};

struct Routine {
  enum class Kind : uint8_t {
    /// Sums outer products, in tiles of `rows` by `vectors`. `m` is a multiple of `rows`. The rows
    /// of `b` and `c` are contiguous within a strip, and `b.right` steps from strip to strip. `n`
    /// is whole strips, unless it is `masked`: `n` then ends in the tile's last vector.
    outer,
    /// The same, for a `b` that comes from memory, and so is asked for ahead.
    streaming,
    /// As `outer`, where each element of `a` and `b` is a pair of bf16 terms.
    paired,
    /// Takes dot products, of operands that are contiguous along `k`. `m % inner_rows` is `rows`.
    inner,
    /// Multiplies a strip's worth of matrices, one to a lane. Steps count strips.
    lanewise,
    /// Copies the rows of `a[m, n]` to `c`, which `c.right` cuts into strips. They are `rows` wide,
    /// or else as wide as a tile.
    copy,
    /// As `copy` and `turn`, where two bf16 rows become one row of pairs. `m` counts pairs, and
    /// `a.down` steps from one to the next.
    copy_pairs,
    turn_pairs,
    /// As `copy`, where it is the columns of `a` that are contiguous.
    turn,
  };
  Kind kind;
  /// A product reads `b` as `from`, and `a` and `c` are `to`. A copy converts between them.
  DType from, to;
  int rows = 0;
  int vectors = 0;
  bool masked = false;
  bool merges = false;  ///< Whether a copy adds to what `c` holds.

  std::string name() const;
};

/// Its entry takes the address of its `Operands` for its arguments.
std::shared_ptr<Unit> emit(const Routine& routine, const Target& target);

}  // namespace frit::cpu
