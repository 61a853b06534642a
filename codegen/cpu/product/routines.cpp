#include "codegen/cpu/product/routines.h"

#include <fmt/core.h>

#include <array>
#include <cstddef>

#include "codegen/cpu/vector/instructions.h"

namespace frit::cpu {
namespace {

constexpr int cache_line = 64;
constexpr int unrolled_terms = 4;
constexpr int copied_rows = 8;

class Emitter {
 public:
  Emitter(const Routine& routine, const Target& target)
      : routine_(routine), b_(target, routine.name()) {}

  std::shared_ptr<Unit> run() {
    switch (routine_.kind) {
      case Routine::Kind::outer:
      case Routine::Kind::paired:
      case Routine::Kind::streaming: outer(); break;
      case Routine::Kind::inner: inner(); break;
      case Routine::Kind::lanewise: lanewise(); break;
      case Routine::Kind::copy:
      case Routine::Kind::copy_pairs: copy(); break;
      case Routine::Kind::turn_pairs:
      case Routine::Kind::turn: turn(); break;
    }
    return b_.finish();
  }

 private:
  struct Place {
    Pointer data;
    Reg down, right, next;
  };

  Reg argument(size_t offset, const char* name) {
    return b_.argument(static_cast<int>(offset / sizeof(int64_t)), name);
  }
  Place place(size_t offset, DType dtype, const char* name) {
    return {b_.pointer_argument(static_cast<int>(offset / sizeof(int64_t)), dtype, name),
            argument(offset + offsetof(Operands::Place, down), "down"),
            argument(offset + offsetof(Operands::Place, right), "right"),
            argument(offset + offsetof(Operands::Place, next), "next")};
  }
  Pointer at(Pointer base, const Input& offset) { return b_.advance(base, offset.beside(m_)); }
  void loop(const Input& from, Reg to, const Input& step, const std::function<void(Reg)>& body) {
    b_.loop(from.beside(to), to, step.beside(to), body);
  }

  std::vector<Variable> zeros(int count, int lanes) {
    std::vector<Variable> sums(count);
    for (Variable& sum : sums) sum = b_.variable(b_.constant(routine_.to, 0.0, lanes));
    return sums;
  }
  void add_product(Variable sum, Reg x, Reg y) {
    const bool is_paired = routine_.kind == Routine::Kind::paired;
    b_.set(sum, is_paired ? add_pair_products(x, y, b_.get(sum)) : multiply_add(x, y, b_.get(sum)));
  }
  Reg read(Pointer from, int lanes, Reg mask = {}) {
    return cast(b_.load(from, lanes, mask), routine_.to);
  }
  void write(Pointer to, Reg x, bool adds, Reg mask = {}) {
    b_.store(to, adds ? b_.load(to, x.lanes, mask) + x : x, mask);
  }
  void with_adds(const std::function<void(bool adds)>& body) {
    b_.branch(equal(adds_, 0), [&] { body(false); }, [&] { body(true); });
  }

  void outer() {
    loop(0, argument(offsetof(Operands, batch), "batch"), 1, [&](Reg item) {
      outer_block(at(left_.data, item * left_.next), at(right_.data, item * right_.next),
                  at(result_.data, item * result_.next));
    });
  }

  void outer_block(Pointer left, Pointer right, Pointer result) {
    const int width = routine_.vectors * lanes_;
    const Reg edge = routine_.masked ? b_.first_lanes(n_ - (width - lanes_), lanes_) : Reg{};
    const Reg tile_stride = argument(offsetof(Operands, tile_stride), "tile_stride");
    const Variable tile = b_.variable(b_.integer(0));
    loop(0, m_, routine_.rows, [&](Reg i) {
      const Pointer a = at(left, b_.get(tile));
      b_.set(tile, b_.get(tile) + tile_stride);
      // Unless it streams, a tile asks for one row in four of what comes next, and the last four
      // tiles for all of it.
      Reg ahead = argument(offsetof(Operands, ahead), "ahead");
      if (routine_.kind != Routine::Kind::streaming) {
        const Reg later_tiles = floor_divide(m_ - 1 - i, b_.integer(routine_.rows), true);
        ahead =
            select(later_tiles < unrolled_terms, ahead + later_tiles * right_.down, b_.integer(0));
      }
      const Variable strip = b_.variable(b_.integer(0));
      const Variable requested = b_.variable(b_.integer(0));
      loop(0, n_, width, [&](Reg j) {
        // Each strip asks for one row of the next tile.
        const Reg row = b_.get(requested);
        outer_tile(a, at(right, b_.get(strip)), at(result, i * result_.down + j), edge,
                   at(a, tile_stride + row * left_.down), ahead);
        b_.set(strip, b_.get(strip) + right_.right);
        b_.set(requested, minimum(row + 1, routine_.rows - 1));
      });
    });
  }

  void outer_tile(Pointer a, Pointer b, Pointer c, Reg edge, Pointer next, Reg ahead) {
    const int rows = routine_.rows;
    const int vectors = routine_.vectors;
    const auto mask = [&](int v) { return v + 1 == vectors ? edge : Reg{}; };
    const std::vector<Variable> sums = zeros(rows * vectors, lanes_);
    std::vector<Pointer> lines(rows);
    for (int r = 0; r < rows; ++r) {
      lines[r] = at(a, left_.down * r);
      if (routine_.kind != Routine::Kind::streaming)
        b_.prefetch(at(c, result_.down * r + (vectors * lanes_ - 1)), 1);
    }
    const bool streams = routine_.kind == Routine::Kind::streaming;
    const Pointer later = at(b, ahead);
    const Variable across = b_.variable(b_.integer(0));
    const auto add_term = [&](Reg down) {
      if (streams) b_.prefetch(at(later, down), 2);
      std::vector<Reg> ys(vectors);
      for (int v = 0; v < vectors; ++v) ys[v] = read(at(at(b, down), v * lanes_), lanes_, mask(v));
      for (int r = 0; r < rows; ++r) {
        const Reg x = b_.splat(b_.load(at(lines[r], b_.get(across)), 1), lanes_);
        for (int v = 0; v < vectors; ++v) add_product(sums[r * vectors + v], x, ys[v]);
      }
      b_.set(across, b_.get(across) + left_.right);
    };
    const Reg unrolled = (k_ & -unrolled_terms) * right_.down;
    loop(0, unrolled, right_.down * unrolled_terms, [&](Reg down) {
      if (!streams) b_.prefetch(at(next, b_.get(across)), 2);
      if (!streams) b_.prefetch(at(later, down), 2);
      for (int term = 0; term < unrolled_terms; ++term, down = down + right_.down) add_term(down);
    });
    loop(unrolled, k_ * right_.down, right_.down, add_term);
    with_adds([&](bool adds) {
      for (int r = 0; r < rows; ++r) {
        for (int v = 0; v < vectors; ++v)
          write(at(at(c, result_.down * r), v * lanes_), b_.get(sums[r * vectors + v]), adds,
                mask(v));
      }
    });
  }

  void inner() {
    loop(0, n_, inner_columns, [&](Reg j) {
      const Reg whole = m_ - routine_.rows;
      loop(0, whole, inner_rows, [&](Reg i) { inner_tile(i, inner_rows, j); });
      if (routine_.rows > 0) inner_tile(whole, routine_.rows, j);
    });
  }

  void inner_tile(Reg i, int rows, Reg j) {
    const int lanes = std::max(lanes_, inner_columns);
    const std::vector<Variable> sums = zeros(rows * inner_columns, lanes);
    std::array<Pointer, inner_columns> lines;
    for (int column = 0; column < inner_columns; ++column)
      lines.at(column) = at(right_.data, minimum(j + column, n_ - 1) * right_.right);
    const auto add_terms = [&](Reg first, Reg mask) {
      std::vector<Reg> xs(rows);
      for (int r = 0; r < rows; ++r)
        xs[r] = b_.load(at(at(left_.data, (i + r) * left_.down), first), lanes, mask);
      for (int column = 0; column < inner_columns; ++column) {
        const Reg y = read(at(lines.at(column), first), lanes, mask);
        for (int r = 0; r < rows; ++r) add_product(sums[r * inner_columns + column], xs[r], y);
      }
    };
    const int step = std::max(cache_line / static_cast<int>(size_of(routine_.from)), lanes);
    const Reg unrolled = k_ & -step;
    loop(0, unrolled, step, [&](Reg first) {
      const Reg ahead = first + right_.right * inner_columns;
      for (const Pointer line : lines) b_.prefetch(at(line, ahead), 2);
      for (int offset = 0; offset < step; offset += lanes) add_terms(first + offset, {});
    });
    loop(unrolled, k_, lanes,
         [&](Reg first) { add_terms(first, b_.first_lanes(minimum(k_ - first, lanes), lanes)); });
    for (int r = 0; r < rows; ++r) {
      std::array<Reg, inner_columns> folded;
      for (int column = 0; column < inner_columns; ++column)
        folded.at(column) =
            fold_lanes(Combiner::sum, b_.get(sums[r * inner_columns + column]), inner_columns);
      const Reg totals = fold_rows(Combiner::sum, folded);
      // As in loading, a column past the end stands for the last one.
      std::array<Pointer, inner_columns> places;
      for (int column = 0; column < inner_columns; ++column) {
        places.at(column) = at(at(result_.data, (i + r) * result_.down),
                               minimum(j + column, n_ - 1) * result_.right);
      }
      with_adds([&](bool adds) {
        b_.store_apart(places, adds ? b_.load_apart(places) + totals : totals);
      });
    }
  }

  void lanewise() {
    const auto element = [&](const Place& x, Reg row, Reg column) {
      return at(x.data, (row * x.down + column * x.right) * strip_);
    };
    loop(0, m_, 1, [&](Reg i) {
      loop(0, n_, 1, [&](Reg j) {
        const Variable sum = zeros(1, strip_)[0];
        loop(0, k_, 1, [&](Reg term) {
          add_product(sum, b_.load(element(left_, i, term), strip_),
                      b_.load(element(right_, term, j), strip_));
        });
        b_.store(element(result_, i, j), b_.get(sum));
      });
    });
  }

  // Strips are far apart, so each gets several rows at a time.
  void copy() {
    const int width = routine_.rows > 0 ? routine_.rows : strip_;
    loop(0, m_, copied_rows, [&](Reg first) {
      const Reg end = minimum(first + copied_rows, m_);
      const Variable strip = b_.variable(b_.integer(0));
      const Variable done = b_.variable(b_.integer(0));
      const auto move = [&](Reg j, Reg mask) {
        const Pointer from = at(left_.data, j);
        const Pointer later = at(from, left_.down * copied_rows);
        const Pointer to = at(result_.data, b_.get(strip));
        loop(first, end, 1, [&](Reg i) {
          b_.prefetch(at(later, i * left_.down), 2);
          const Pointer row = at(from, i * left_.down);
          Reg x = read(row, width, mask);
          if (routine_.kind == Routine::Kind::copy_pairs) {
            const Pointer next = at(row, shift_right_logical(left_.down, 1));
            b_.prefetch(at(next, left_.down * copied_rows), 2);
            const Reg high = reinterpret(read(next, width, mask), i32);
            x = reinterpret(shift_right_logical(reinterpret(x, i32), 16) | high, f32);
          }
          write(at(to, i * result_.down), x, routine_.merges, mask);
        });
      };
      loop(0, n_ - (width - 1), width, [&](Reg j) {
        move(j, {});
        b_.set(strip, b_.get(strip) + result_.right);
        b_.set(done, j + width);
      });
      const Reg rest = n_ - b_.get(done);
      b_.branch(rest > 0, [&] { move(b_.get(done), b_.first_lanes(rest, width)); });
    });
  }

  void turn() {
    loop(0, n_, lanes_, [&](Reg j) {
      std::vector<Pointer> lines(lanes_);
      for (int lane = 0; lane < lanes_; ++lane)
        lines[lane] = at(left_.data, minimum(j + lane, n_ - 1) * left_.right);
      const bool in_pairs = routine_.kind == Routine::Kind::turn_pairs;
      const auto along = [&](Pointer line, Reg i) {
        return at(in_pairs ? Pointer{line.value, f32} : line, i);
      };
      const Pointer to =
          at(result_.data,
             floor_divide(j, b_.integer(strip_), true) * result_.right + (j & (strip_ - 1)));
      const auto square = [&](Reg i, Reg mask) {
        std::vector<Reg> columns(lanes_);
        for (int lane = 0; lane < lanes_; ++lane)
          columns[lane] = read(along(lines[lane], i), lanes_, mask);
        return transpose(columns);
      };
      const Reg is_whole = n_ - j >= lanes_;
      const Reg whole = select(is_whole, m_ & -lanes_, b_.integer(0));
      loop(0, whole, lanes_, [&](Reg i) {
        for (const Pointer line : lines) b_.prefetch(along(at(line, left_.right * lanes_), i), 2);
        const std::vector<Reg> rows = square(i, {});
        for (int r = 0; r < lanes_; ++r)
          write(at(to, (i + r) * result_.down), rows[r], routine_.merges);
      });
      loop(whole, m_, lanes_, [&](Reg i) {
        const Reg count = minimum(m_ - i, lanes_);
        const std::vector<Reg> rows = square(i, b_.first_lanes(count, lanes_));
        const Reg edge = b_.first_lanes(minimum(n_ - j, lanes_), lanes_);
        for (int r = 0; r < lanes_; ++r) {
          const auto store = [&](Reg mask) {
            write(at(to, (i + r) * result_.down), rows[r], routine_.merges, mask);
          };
          b_.branch(count > r,
                    [&] { b_.branch(is_whole, [&] { store({}); }, [&] { store(edge); }); });
        }
      });
    });
  }

  const Routine& routine_;
  Builder b_;
  const int lanes_ = lanes_of(b_.target(), routine_.to);
  const int strip_ = strip_of(b_.target(), routine_.to);
  const Reg m_ = argument(offsetof(Operands, m), "m");
  const Reg n_ = argument(offsetof(Operands, n), "n");
  const Reg k_ = argument(offsetof(Operands, k), "k");
  const Reg adds_ = argument(offsetof(Operands, adds), "adds");
  const Place left_ =
      place(offsetof(Operands, a),
            routine_.kind >= Routine::Kind::copy ? routine_.from : routine_.to, "a");
  const Place right_ = place(offsetof(Operands, b), routine_.from, "b");
  const Place result_ = place(offsetof(Operands, c), routine_.to, "c");
};

}  // namespace

int lanes_of(const Target& target, DType dtype) {
  return target.vector_bytes / (dtype == f64 ? 8 : 4);
}

// AVX-512 and every architecture but x86 have 32 registers.
int strip_of(const Target& target, DType dtype) {
  const bool has_many_registers = target.vector_bytes == 64 || !target.is_x86();
  return lanes_of(target, dtype) * (has_many_registers ? most_tile_vectors : 2);
}

std::string Routine::name() const {
  static constexpr std::array kinds = {"outer", "streaming",  "paired",     "inner", "lanewise",
                                       "copy",  "copy_pairs", "turn_pairs", "turn"};
  return fmt::format("matmul_{}_{}_{}_{}x{}{}{}", kinds.at(static_cast<size_t>(kind)),
                     name_of(from), name_of(to), rows, vectors, masked ? "_masked" : "",
                     merges ? "_merging" : "");
}

std::shared_ptr<Unit> emit(const Routine& routine, const Target& target) {
  return Emitter(routine, target).run();
}

}  // namespace frit::cpu
