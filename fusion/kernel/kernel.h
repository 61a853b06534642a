#pragma once

// The one form that every kernel takes: scalar SSA over a domain of symbolic axes.
//
// A point of the kept axes is a *row*. For each row a kernel makes some passes over the reduced
// axes; a pass can use what earlier ones accumulated. With no reduced axes it is pointwise, and
// each row is one point. A kernel runs when there is a row, even if the reduced axes are empty.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frontend/ir/scalar_op.h"
#include "frontend/sizes/polynomial.h"

namespace frit {

struct Axis {
  Dim index;  ///< An index symbol, in [0, extent).
  Dim extent;
  bool reduced = false;
};

/// Bit i stands for axis i.
using AxisSet = uint64_t;

struct Parameter {
  std::string name;
  DType dtype;
  Shape shape;
  bool written = false;
  /// Whether it is the caller's, and so may have any strides. Others are dense and 64-byte aligned.
  bool external = false;
  /// Whether it is one of a pair, read and written, that may be the same memory. A point then reads
  /// only the element that it goes on to write, so no point may be evaluated twice in that pass.
  bool in_place = false;
  /// Set for a matrix of a sweep, which sweep.h describes: the step between a line's elements.
  std::optional<Dim> line_step{};
  /// Set if it has the columns that each row of a sweep needs, as `probe_of` finds them.
  std::optional<Dim> range_offset{};
};

enum class Opcode : uint8_t {
  constant,  ///< `number`.
  index,     ///< `size`, as an i64.
  test,      ///< `size >= 0`.
  map,       ///< `op` of the operands.
  load,      ///< The element at offset `size` of `buffer`. Where the predicate fails, 0.

  /// Whether the predicate holds and the i64 operand is in [0, `size`). Where only the predicate
  /// holds, the call fails with fault number `fault`, this value and this size.
  check_index,
  /// Whether the operand is not 0. Where the predicate holds and it is, the call fails likewise.
  check_divisor,
  /// The i64 operand, which later sizes mention as the index symbol `size`. Any access that
  /// mentions it has a predicate that implies its check.
  bind,

  /// A row of the table in reductions.h, over all reduced axes. Its partners follow its own
  /// operands, and accumulate in the same pass. Never a half type.
  reduce,
  scan,  ///< The operand's running sum along the one reduced axis. Never a half type.

  /// Writes the operand to offset `size` of `buffer` where the predicate holds, once for each point
  /// or, if `per_row`, once for each row. With a `combiner` it merges with what is there.
  store,
  /// A column accumulator: merges the operand by `combiner` over the kept axes. `buffer` is
  /// [parts, columns] and `size` is the column. The back end deals the rows out among the parts in
  /// any fixed way, and writes every element; a later kernel merges the parts. Never a half type.
  total,
};

constexpr int none = -1;

struct Reduction;

struct Instruction {
  Opcode opcode;
  DType dtype;
  std::vector<int> operands{};  ///< Positions of earlier instructions.
  int predicate = none;         ///< A bool instruction; `none` means always.

  Number number{};
  ScalarOp op{};
  std::optional<Combiner> combiner{};
  /// Of a `reduce`. If it is left out, it becomes the plain one of `combiner`.
  const Reduction* reduction = nullptr;
  Dim size{};
  int buffer = none;
  /// An access by axis of its buffer; `size` is the same place if that is dense.
  Shape coordinates{};
  int fault = none;
  bool per_row = false;
  /// Whether several points may store to one element. Without a combiner any one of them may win.
  bool collides = false;

  // Derived when the instruction is added.

  /// All that it reads: operands, the predicate, and the `bind` of each symbol that it mentions.
  std::vector<int> inputs{};
  /// The axes that it varies along, which says where it can be hoisted.
  AxisSet axes = 0;
  /// How many passes must have ended before it is known.
  int stage = 0;

  bool is_sink() const { return opcode == Opcode::store || opcode == Opcode::total; }
  bool is_access() const { return opcode == Opcode::load || is_sink(); }
  bool is(ScalarOp which) const { return opcode == Opcode::map && op == which; }
  bool is_costly() const { return opcode == Opcode::map && is_expensive(op); }
  bool is_reduction() const { return opcode == Opcode::reduce; }
  /// Whether it is a plain reduction of its one operand.
  bool reduces(Combiner by) const {
    return is_reduction() && combiner == by && operands.size() == 1;
  }
  /// The reductions that it is taken about.
  std::span<const int> partners() const;
  /// Whether it carries a value from one point of a row to the next.
  bool accumulates_in_row() const { return is_reduction() || opcode == Opcode::scan; }
  bool is_accumulator() const { return accumulates_in_row() || opcode == Opcode::total; }
};

struct Kernel {
  std::string name;
  /// That name without the number that tells it from its like. Its machine code is called by this.
  std::string stem{};
  /// Outermost first. Kept axes that follow the reduced ones are *inner*, and the others *outer*.
  std::vector<Axis> axes;
  std::vector<Parameter> buffers;
  /// The symbols and quotients that a launch gives values to, in order.
  std::vector<Dim> sizes;
  /// How many parts each `total` has: at least 1 when there is a row.
  Dim parts = 0;
  /// For each fault number, how its message begins: "predictor.frit:9:8: cross_entropy: ".
  std::vector<std::string> faults;
  std::vector<Instruction> code;

  AxisSet all_axes() const { return (AxisSet{1} << axes.size()) - 1; }
  AxisSet reduced_axes() const;
  AxisSet kept_axes() const { return all_axes() & ~reduced_axes(); }
  /// The product of the extents of some axes.
  Dim extent(AxisSet among) const;
  bool has(Opcode opcode) const;
  /// Whether it differs between the points of a row.
  bool varies_in_row(const Instruction& in) const { return (in.axes & reduced_axes()) != 0; }
  /// The position of the `bind` of an index symbol, or `none` for an axis.
  int bind_of(Dim index) const;
  /// Whether an access's offset mentions a `bind` that varies along all of `among`.
  bool is_gathered(const Instruction& access, AxisSet among = 0) const;

  using Test = std::function<bool(const Instruction&)>;
  /// The positions, in all the code or among some, of the instructions that pass a test.
  std::vector<int> find_all(const Test& test) const;
  std::vector<int> find_all(std::vector<int> among, const Test& test) const;
  /// `goals` and all that they read that varies along the row, in order. What `is_at_hand` is left
  /// out, and so is what only that needs.
  std::vector<int> needed_for(const std::vector<int>& goals,
                              const std::function<bool(int at)>& is_at_hand = {}) const;

  std::string str() const;
  /// Equal for kernels that differ only in names, so that one's code can be launched as the other.
  std::string fingerprint() const;
};

/// The order of work within a row: `rows[0]`, `passes[0]`, `rows[1]`, ..., `rows[passes.size()]`.
struct Schedule {
  /// Instructions that do not vary along the reduced axes, by stage. Reductions are not listed.
  std::vector<std::vector<int>> rows;
  /// The reductions and sinks of each pass.
  std::vector<std::vector<int>> goals;
  /// What each pass evaluates at every point: all that its goals need. A value may be in several.
  std::vector<std::vector<int>> passes;
};

Schedule schedule(const Kernel& kernel);

/// The message for a failed check. `value` and `size` are unused for a divisor.
std::string fault_message(const Kernel& kernel, int fault, int64_t value, int64_t size);

}  // namespace frit
