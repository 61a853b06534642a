// The tensor cores: mma, ldmatrix and wmma.
//
// A fragment is made of tiles of 8 rows by 16 bytes, one tile to a register. Lane l holds word
// l % 4 of row l / 4. The registers of A go down and then along k, and those of B, whose tiles are
// transposed, go along k. An accumulator has two columns to a lane, in two registers, and its next
// two registers are 8 rows down.
#include <algorithm>
#include <cmath>

#include "tests/standin/half.h"
#include "tests/standin/ptx/builder.h"

namespace standin {
namespace {

void require_whole_warp(Warp& warp, Mask mask) {
  if (mask == all_lanes) return;
  warp.lane = std::countr_zero(mask);
  fail(CUDA_ERROR_ILLEGAL_INSTRUCTION,
       "a matrix instruction needs all 32 lanes, but only {:#010x} reach it", mask);
}

struct F16Pair {
  static constexpr int count = 2;
  static float element(uint32_t word, int i) { return Half::decode(word >> 16 * i); }
};

struct BF16Pair {
  static constexpr int count = 2;
  static float element(uint32_t word, int i) { return std::bit_cast<float>(word >> 16 * i << 16); }
};

struct TF32 {
  static constexpr int count = 1;
  static float element(uint32_t word, int) { return std::bit_cast<float>(word & ~0x1fffu); }
};

// Operands: D, A, B and C, where k spans `Tiles` tiles. D may share registers with any of them.
template <class Format, int Tiles>
void run_mma(Warp& warp, const Step& step, Mask mask) {
  require_whole_warp(warp, mask);
  constexpr int first_a = 4;
  constexpr int first_b = first_a + 2 * Tiles;
  constexpr int first_c = first_b + Tiles;
  // Each is indexed by element, then lane. Any order of k will do if A and B agree on it.
  using Tile = double[Format::count][warp_size];
  auto unpack = [&](int operand, Tile& tile) {
    const uint32_t* words = warp.lanes<uint32_t>(step.operand[operand]);
    for (int i = 0; i < Format::count; ++i) {
      for (int lane = 0; lane < warp_size; ++lane) tile[i][lane] = Format::element(words[lane], i);
    }
  };
  Tile a[2 * Tiles];
  for (int tile = 0; tile < 2 * Tiles; ++tile) unpack(first_a + tile, a[tile]);
  double b[Tiles][Format::count][4][8];
  for (int tile = 0; tile < Tiles; ++tile) {
    Tile transposed;
    unpack(first_b + tile, transposed);
    for (int i = 0; i < Format::count; ++i) {
      for (int lane = 0; lane < warp_size; ++lane)
        b[tile][i][lane % 4][lane / 4] = transposed[i][lane];
    }
  }

  // Row r of a half is held by lanes 4r to 4r + 3, so a half in row-major order is lane by lane.
  using Four = double __attribute__((vector_size(32)));
  float d[4][warp_size];
  for (int half = 0; half < 2; ++half) {
    double product[2 * warp_size];
    for (size_t row = 0; row < 8; ++row) {
      Four sums[2] = {};
      for (int tile = 0; tile < Tiles; ++tile) {
        for (int i = 0; i < Format::count; ++i) {
          for (int word = 0; word < 4; ++word) {
            Four columns[2];
            std::memcpy(&columns[0], &b[tile][i][word][0], sizeof(Four));
            std::memcpy(&columns[1], &b[tile][i][word][4], sizeof(Four));
            const double factor = a[2 * tile + half][i][4 * row + word];
            sums[0] += factor * columns[0];
            sums[1] += factor * columns[1];
          }
        }
      }
      std::memcpy(&product[8 * row], &sums[0], sizeof(Four));
      std::memcpy(&product[8 * row + 4], &sums[1], sizeof(Four));
    }
    for (int column = 0; column < 2; ++column) {
      const float* c = warp.lanes<float>(step.operand[first_c + 2 * half + column]);
      for (int lane = 0; lane < warp_size; ++lane) {
        auto sum = static_cast<float>(product[2 * lane + column] + c[lane]);
        d[2 * half + column][lane] = std::isnan(sum) ? std::bit_cast<float>(0x7fffffff) : sum;
      }
    }
  }
  for (int i = 0; i < 4; ++i) std::memcpy(warp.lanes<float>(step.operand[i]), d[i], sizeof d[i]);
  ++warp.block->counters.matrix_instructions;
}

// Lanes 8i to 8i + 7 name the rows of tile i. That is also how the banks serve 16-byte accesses,
// so conflicts are counted within each tile.
template <bool Transposes>
void run_load_matrix(Warp& warp, const Step& step, Mask mask) {
  require_whole_warp(warp, mask);
  Places rows;
  locate(warp, step, all_lanes >> (warp_size - 8 * step.results), rows);
  for (int tile = 0; tile < step.results; ++tile) {
    uint16_t loaded[8][8];
    for (int row = 0; row < 8; ++row) std::memcpy(loaded[row], rows[8 * tile + row], 16);
    auto* result = warp.lanes<uint16_t>(step.operand[tile]);
    for (int row = 0; row < 8; ++row) {
      for (int column = 0; column < 8; ++column) {
        result[8 * row + column] = Transposes ? loaded[column][row] : loaded[row][column];
      }
    }
  }
}

std::span<const Operand> fragment(const Operand& operand, size_t count) {
  std::span<const Operand> items =
      operand.kind == Operand::list ? operand.items : std::span(&operand, 1);
  if (items.size() != count) reject("expected {} registers, not {}", count, items.size());
  return items;
}

std::vector<Reg> temporaries(Builder& b, size_t count) {
  std::vector<Reg> registers(count);
  for (Reg& reg : registers) reg = b.temporary(4);
  return registers;
}

void write_all(Builder& b, std::span<const Operand> items, std::span<const Reg> values) {
  for (size_t i = 0; i < items.size(); ++i) b.write(items[i], values[i]);
}

// Returns the four registers of D.
std::vector<Reg> emit_mma(Builder& b, Handler run, std::span<const Operand> left,
                          std::span<const Operand> right, std::span<const Operand> addend) {
  std::vector<Reg> sources;
  for (const Operand& item : left) sources.push_back(b.read(item, b32));
  for (const Operand& item : right) sources.push_back(b.read(item, b32));
  for (const Operand& item : addend) sources.push_back(b.read(item, f32));
  std::vector<Reg> results = temporaries(b, 4);
  b.emit(Flow::effect, run, results, sources);
  return results;
}

void multiply(Builder& b, Statement& s) {
  s.expect_operands(4);
  std::string_view shape = s.take_required({"m16n8k16", "m16n8k8"});
  auto spelled = [&](std::string_view type) {
    return s.modifiers == std::vector<std::string_view>{"row", "col", "f32", type, type, "f32"};
  };
  const bool deep = shape == "m16n8k16";
  size_t tiles = deep ? 2 : 1;
  Handler run;
  if (spelled("f16")) {
    run = deep ? run_mma<F16Pair, 2> : run_mma<F16Pair, 1>;
  } else if (spelled("bf16")) {
    run = deep ? run_mma<BF16Pair, 2> : run_mma<BF16Pair, 1>;
  } else if (spelled("tf32") && !deep) {
    run = run_mma<TF32, 2>;
    tiles = 2;
  } else {
    reject("mma.{} is supported only as .row.col, from {} to f32", shape,
           deep ? "f16 or bf16" : "f16, bf16 or tf32");
  }
  b.require_target(s, spelled("f16") && !deep ? 75 : 80);
  s.modifiers.clear();
  write_all(b, fragment(s[0], 4),
            emit_mma(b, run, fragment(s[1], 2 * tiles), fragment(s[2], tiles), fragment(s[3], 4)));
}

void load_matrix(Builder& b, Statement& s) {
  b.require_target(s, 75);
  s.expect_operands(2);
  s.take_required({"m8n8"});
  s.take_required({"b16"});
  s.take_required({"shared", "shared::cta"});
  auto items = fragment(s[0], s.take_required({"x1", "x2", "x4"})[1] - '0');
  Access access{.space = Space::shared, .width = 16, .reads = true, .collective = true};
  Address address = read_address(b, s, s[1], access.space);
  std::vector<Reg> values = temporaries(b, items.size());
  Step& step =
      b.emit(Flow::effect, s.take("trans") ? run_load_matrix<true> : run_load_matrix<false>, values,
             std::span(&address.base, 1));
  step.access = access;
  step.immediate = address.offset;
  write_all(b, items, values);
}

// Operands: the address of a wmma matrix, and its stride in bytes.
void run_check_matrix(Warp& warp, const Step& step, Mask mask) {
  require_whole_warp(warp, mask);
  warp.lane = 0;
  uint64_t address = *warp.lanes<uint64_t>(step.operand[0]) + step.immediate;
  uint32_t stride = *warp.lanes<uint32_t>(step.operand[1]);
  if (address % 32 || stride % 16) {
    fail(CUDA_ERROR_MISALIGNED_ADDRESS,
         "misaligned wmma matrix: at {:#x}, with a stride of {} bytes", address, stride);
  }
}

// Moves the elements of a wmma matrix by plain loads and stores.
class MatrixInMemory {
 public:
  // `transposed` says that a tile's rows are the matrix's columns, as they are for B.
  MatrixInMemory(Builder& b, Statement& s, const Operand& place, uint32_t bytes, bool transposed)
      : b_(b),
        bytes_(bytes),
        by_rows_((s.take_required({"row", "col"}) == "row") != transposed),
        space_(s.take_any({"global", "shared", "shared::cta"})) {
    Space space = space_.empty()       ? Space::generic
                  : space_ == "global" ? Space::global
                                       : Space::shared;
    address_ = read_address(b, s, place, space);
    if (space_.empty() && space == Space::shared) space_ = "shared";
    if (s.operands.size() != 3) s.expect_operands(2);
    Reg stride = s.operands.size() == 3 ? b.read(s[2], b32) : b.constant(16);
    stride_ =
        b.apply(op([](uint32_t x, uint32_t y) { return x * y; }), {stride, b.constant(bytes)});
    b.emit(Flow::effect, run_check_matrix, {}, {address_.base, stride_}).immediate =
        address_.offset;
  }

  // `row` and `column` are lane 0's, to which each lane adds its place in a tile.
  void move(std::string_view opcode, const Operand& value, uint32_t row, uint32_t column) {
    Reg down = b_.apply(op([](uint32_t lane, uint32_t first) { return first + lane / 4; }),
                        {Reg{laneid}, b_.constant(row)});
    Reg along = b_.apply(op([](uint32_t lane, uint32_t first) { return first + lane % 4 * 2; }),
                         {Reg{laneid}, b_.constant(column)});
    if (!by_rows_) std::swap(down, along);
    Op advance =
        op([](uint64_t at, uint32_t steps, uint32_t size) { return at + uint64_t{steps} * size; });
    Reg at = b_.apply(advance, {address_.base, down, stride_});
    Operand place{.kind = Operand::reg,
                  .bracketed = true,
                  .base = b_.apply(advance, {at, along, b_.constant(bytes_)}),
                  .bits = static_cast<uint64_t>(address_.offset)};
    Statement plain{opcode, {bytes_ == 2 ? "b16" : "f32"}, {value, place}};
    if (!space_.empty()) plain.modifiers.push_back(space_);
    if (opcode == "st") std::swap(plain.operands[0], plain.operands[1]);
    decode_memory(b_, plain);
  }

 private:
  Builder& b_;
  uint32_t bytes_;
  bool by_rows_;
  std::string_view space_;
  Address address_{};
  Reg stride_;
};

// The layout of a wmma fragment is the implementation's choice. Here it is that of two m16n8k16
// products side by side. A and B have 8 registers, of which the last 4 repeat the first.
void load_factor(Builder& b, Statement& s, bool is_b) {
  s.take_required({"f16"});
  if (s.operands.size() < 2) s.expect_operands(2);
  auto items = fragment(s[0], 8);
  MatrixInMemory matrix(b, s, s[1], 2, is_b);
  for (uint32_t i = 0; i < 4; ++i) {
    uint32_t row = 8 * (is_b ? i / 2 : i % 2);
    uint32_t column = 8 * (is_b ? i % 2 : i / 2);
    std::vector<Reg> pair = temporaries(b, 2);
    for (uint32_t k = 0; k < 2; ++k) {
      matrix.move("ld", {.kind = Operand::reg, .base = pair[k]}, row, column + k);
    }
    b.write(items[i], pack_halves(b, pair[0], pair[1]));
    b.write(items[i + 4], b.read(items[i], b32));
  }
}

void move_accumulator(Builder& b, Statement& s, bool stores) {
  s.take_required({"f32"});
  if (s.operands.size() < 2) s.expect_operands(2);
  auto items = fragment(s[stores ? 1 : 0], 8);
  MatrixInMemory matrix(b, s, s[stores ? 0 : 1], 4, false);
  for (uint32_t i = 0; i < 8; ++i) {
    matrix.move(stores ? "st" : "ld", items[i], i / 2 % 2 * 8, i / 4 * 8 + i % 2);
  }
}

void multiply_fragments(Builder& b, Statement& s) {
  s.expect_operands(4);
  // The loads have already dealt with the layouts of A and B.
  for (int i = 0; i < 2; ++i) {
    s.take_required({"row", "col"});
    s.take_required({"f32"});
  }
  std::vector<Reg> halves[2];
  for (size_t i = 0; i < 2; ++i) {
    halves[i] = emit_mma(b, run_mma<F16Pair, 2>, fragment(s[1], 8).first(4),
                         fragment(s[2], 8).subspan(2 * i, 2), fragment(s[3], 8).subspan(4 * i, 4));
  }
  write_all(b, fragment(s[0], 8).last(4), halves[1]);
  write_all(b, fragment(s[0], 8).first(4), halves[0]);
}

void warp_matrix(Builder& b, Statement& s) {
  b.require_target(s, 70);
  s.take_required({"m16n16k16"});
  std::string_view action = s.take_required({"mma", "load", "store"});
  if (action == "mma") return multiply_fragments(b, s);
  std::string_view which =
      action == "load" ? s.take_required({"a", "b", "c"}) : s.take_required({"d"});
  if (which == "a" || which == "b") return load_factor(b, s, which == "b");
  move_accumulator(b, s, action == "store");
}

}  // namespace

bool decode_matrix(Builder& b, Statement& s) {
  auto* decode = s.opcode == "mma"        ? multiply
                 : s.opcode == "ldmatrix" ? load_matrix
                 : s.opcode == "wmma"     ? warp_matrix
                                          : nullptr;
  if (!decode) return false;
  s.take_required({"sync"});
  s.take_required({"aligned"});
  decode(b, s);
  return true;
}

}  // namespace standin
