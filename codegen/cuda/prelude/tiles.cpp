// Device functions for tensor cores.

#include "codegen/cuda/prelude/prelude.h"

namespace frit::cuda {
namespace {

std::string half_cores(const std::string& type) {
  std::string text = R"(
struct Cores_@ {
  typedef u16 Stored;
  static FN Stored one(float x) { return to_@(x); }
  static FN unsigned pair(float low, float high) { return to_@_pair(low, high); }
  static FN void store_pair(Stored* to, float low, float high) { *(unsigned*)to = pair(low, high); }
  static FN unsigned ready(unsigned loaded) { return loaded; }
  static FN void mma(float* upper, float* lower, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.@.@.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
};)";
  for (size_t at = text.find('@'); at != std::string::npos; at = text.find('@', at))
    text.replace(at, 1, type);
  return text;
}

}  // namespace

std::span<const Definition> tile_definitions() {
  static const std::vector<Definition> definitions = {
      {{"quick_exp"}, R"(
// Within 2^-16, which is far less than the rounding of a tensor core's operand.
FN float quick_exp(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269502f));
  return x;
})"},
      {{"quick_tanh"}, R"(
// Within 2^-11, an eighth of the rounding to bf16 that follows.
FN float quick_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
})"},
      {{"Cores_bf16"}, half_cores("bf16")},
      {{"Cores_f16"}, half_cores("f16")},
      {{"Cores_f32"}, R"(
struct Cores_f32 {
  typedef float Stored;
  static FN Stored one(float x) { return x; }
  static FN void store_pair(Stored* to, float low, float high) { *(float2*)to = {low, high}; }
  static FN unsigned ready(unsigned loaded) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(loaded) : "f"(__uint_as_float(loaded)));
    return loaded;
  }
  static FN void mma(float* upper, float* lower, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
};)"},
      {{"room", "ROOM"}, R"(
extern __shared__ __align__(128) int room[];
#define ROOM unsigned(__cvta_generic_to_shared(room)))"},
      {{"held_place", "swept_place"}, R"(
// A thread has elements [i][j] of its warp's tile, which lie at these places.
FN int held_place(int i) { return 8 * i + LANE / 4; }
FN int swept_place(int j) { return j / 2 * 8 + LANE % 4 * 2 + j % 2; })"},
      {{"across_row"}, R"(
template <class Op> FN typename Op::State across_row(typename Op::State x) {
  x = Op::merge(x, shuffle_xor(x, 1));
  return Op::merge(x, shuffle_xor(x, 2));
})"},
      {{"join_ranges"}, R"(
// Makes [from, to) cover those of all the block's threads.
FN void join_ranges(Index& from, Index& to) {
  Index* const bounds = (Index*)room;
  EACH(bit, 5) {
    from = min(from, shuffle_xor(from, 1 << bit));
    to = max(to, shuffle_xor(to, 1 << bit));
  }
  if (LANE == 0) bounds[2 * WARP] = from, bounds[2 * WARP + 1] = to;
  __syncthreads();
  EACH(w, THREADS / 32) from = min(from, bounds[2 * w]), to = max(to, bounds[2 * w + 1]);
  __syncthreads();
})"},
      {{"keeps_sign"}, R"(
FN bool keeps_sign(Index x, int least, int most) { return x + least >= 0 || x + most < 0; })"},
      {{"await_tiles"}, R"(
// Every fetch has then arrived, and no warp still reads what the next will overwrite.
FN void await_tiles() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
})"},
      {{"Tile"}, R"(
// Lines of a matrix in shared memory, in pieces of 16 bytes. A line's number permutes its pieces,
// so that the same piece of eight lines in a row falls in eight different sets of banks.
template <class Cores, int LINES, int DEPTH> struct Tile {
  typedef typename Cores::Stored Stored;
  static const int PIECE = 16 / sizeof(Stored), PIECES = DEPTH / PIECE;
  static const int GROUP = PIECES <= 4 ? 4 : 8, PITCH = (PIECES + GROUP - 1) / GROUP * GROUP * 16;
  unsigned base;

  static FN unsigned place(int line, int piece) {
    return line * PITCH + (piece ^ (GROUP == 4 ? line / 2 & 3 : line & 7)) * 16;
  }
  // From a thread's own place, by a multiple of 8 lines, and by pieces that share no bit with its.
  FN unsigned at(unsigned own, int lines, int pieces) const {
    return base + (own ^ pieces % 8 * 16) + lines * PITCH + pieces / 8 * 128;
  }

  // What lies beyond `lines` or `depth` becomes 0.
  FN void fetch(const Stored* from, Index step, Index lines, Index depth) const {
    const int DOWN = THREADS / GROUP, line = THREAD / GROUP, piece = THREAD % GROUP;
    from += i64(line) * step + piece * PIECE;
    EACH(l, (LINES + DOWN - 1) / DOWN) EACH(p, (PIECES + GROUP - 1) / GROUP) {
      if (DOWN > LINES && line >= LINES || PIECES % GROUP && piece + p * GROUP >= PIECES) continue;
      const bool exists = line + l * DOWN < lines && (piece + p * GROUP) * PIECE < depth;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                   :: "r"(at(place(line, piece), l * DOWN, p * GROUP)),
                      "l"(from + i64(l * DOWN) * step + p * GROUP * PIECE), "r"(exists ? 16 : 0)
                   : "memory");
    }
  }
};)"},
      {{"load_matrices"}, R"(
template <class Cores, bool TURNS> FN void load_matrices(unsigned (&x)[4], unsigned address) {
  if (TURNS) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(address));
  }
  EACH(i, 4) x[i] = Cores::ready(x[i]);
})"},
      {{"dot_lines"}, R"(
// The dot product of each of the warp's held lines with each swept line.
template <class Cores, int ROWS, int HELD, int SWEPT, int DEPTH>
FN void dot_lines(float (&dots)[ROWS][SWEPT / 4], Tile<Cores, HELD, DEPTH> held,
                  Tile<Cores, SWEPT, DEPTH> swept) {
  const unsigned left = held.place(WARP * ROWS * 8 + LANE % 16, LANE / 16);
  const unsigned right = swept.place(LANE % 8 + LANE / 16 * 8, LANE / 8 % 2);
  EACH(i, ROWS) EACH(j, SWEPT / 4) dots[i][j] = 0;
  EACH(k, held.PIECES / 2) {
    unsigned a[ROWS / 2][4], b[4];
    EACH(m, ROWS / 2) load_matrices<Cores, false>(a[m], held.at(left, 16 * m, 2 * k));
    EACH(n, SWEPT / 16) {
      load_matrices<Cores, false>(b, swept.at(right, 16 * n, 2 * k));
      EACH(m, ROWS / 2) EACH(h, 2) {
        const int j = 4 * n + 2 * h;
        Cores::mma(dots[2 * m] + j, dots[2 * m + 1] + j, a[m], b[2 * h], b[2 * h + 1]);
      }
    }
  }
})"},
      {{"add_lines"}, R"(
// Adds the swept lines to each held row's sum, each times its weight. The weights of two
// neighbouring products lie in a thread just as the left operand of the next must.
template <class Cores, int ROWS, int SWEPT, int DEPTH>
FN void add_lines(float (&sums)[ROWS][DEPTH / 4], const float (&weights)[ROWS][SWEPT / 4],
                  Tile<Cores, SWEPT, DEPTH> swept) {
  unsigned a[ROWS / 2][4], b[4];
  if constexpr (sizeof(typename Cores::Stored) == 2) {
    const unsigned own = swept.place(LANE % 16, LANE / 16);
    EACH(k, SWEPT / 16) {
      EACH(m, ROWS / 2) EACH(e, 4) {
        const float* const pair = weights[2 * m + e % 2] + 4 * k + e / 2 * 2;
        a[m][e] = Cores::pair(pair[0], pair[1]);
      }
      EACH(n, DEPTH / 16) {
        load_matrices<Cores, true>(b, swept.at(own, 16 * k, 2 * n));
        EACH(m, ROWS / 2) EACH(h, 2) {
          const int j = 4 * n + 2 * h;
          Cores::mma(sums[2 * m] + j, sums[2 * m + 1] + j, a[m], b[2 * h], b[2 * h + 1]);
        }
      }
    }
  } else {
    // Terms t and t + 4 of the instruction are lines 2t and 2t + 1, whose weights the thread has.
    EACH(k, SWEPT / 8) {
      EACH(m, ROWS / 2) EACH(e, 4)
        a[m][e] = Cores::ready(__float_as_uint(weights[2 * m + e % 2][2 * k + e / 2]));
      EACH(n, DEPTH / 8) {
        EACH(e, 2) {
          const unsigned own = swept.place(swept_place(e), LANE / 16) + LANE / 4 % 4 * 4;
          asm volatile("ld.shared.b32 %0, [%1];" : "=r"(b[e]) : "r"(swept.at(own, 8 * k, 2 * n)));
          b[e] = Cores::ready(b[e]);
        }
        EACH(m, ROWS / 2) Cores::mma(sums[2 * m] + 2 * n, sums[2 * m + 1] + 2 * n, a[m], b[0], b[1]);
      }
    }
  }
})"},
      {{"store_line"}, R"(
template <class Cores, int COUNT>
FN void store_line(typename Cores::Stored* to, Index step, Index depth, const float (&x)[COUNT]) {
  if (step == 1 && depth % 2 == 0 && u64(to) % (2 * sizeof *to) == 0) {
    EACH(j, COUNT / 2) {
      const int at = swept_place(2 * j);
      if (at < depth) Cores::store_pair(to + at, x[2 * j], x[2 * j + 1]);
    }
  } else {
    EACH(j, COUNT) if (swept_place(j) < depth) to[i64(swept_place(j)) * step] = Cores::one(x[j]);
  }
})"},
  };
  return definitions;
}

}  // namespace frit::cuda
