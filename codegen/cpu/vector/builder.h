#pragma once

// Builds one LLVM function out of typed scalars and vectors and structured control flow. It keeps
// LLVM's headers out of the files that decide what to emit.
//
// In registers a bool is an i1, and f16 and bf16 are f32s that hold an already rounded value. In
// memory each dtype has its own size. Where an operation mixes a scalar with vectors, the scalar
// is splatted.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "codegen/cpu/target.h"
#include "frontend/ir/scalar_op.h"

namespace llvm {
class Value;
}

namespace frit::cpu {

class Builder;
/// An LLVM module with its context. Defined in llvm_unit.h.
struct Unit;

/// An SSA value: a scalar if it has one lane, and otherwise a vector.
struct Reg {
  Builder* builder = nullptr;
  llvm::Value* value = nullptr;
  DType dtype = i64;
  int lanes = 1;

  /// False for `Reg{}`, which as a mask means "every lane".
  explicit operator bool() const { return value != nullptr; }
};

/// The address of an element.
struct Pointer {
  llvm::Value* value = nullptr;
  DType dtype = f32;
};

/// A mutable local, which ends up in registers.
struct Variable {
  llvm::Value* slot = nullptr;
  DType dtype = i64;
  int lanes = 1;
};

class Builder {
 public:
  /// Starts `int32_t name(const int64_t* arguments, int64_t begin, int64_t end, void* scratch)`.
  /// Scratch is 64-byte aligned and aliases nothing else. The result is 0 unless `set_status` ran.
  Builder(const Target& target, const std::string& name);
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Target& target() const;
  /// Ends the function and verifies it.
  std::shared_ptr<Unit> finish();

  // The function's parameters. These are read in the entry block, so they are valid everywhere.

  Reg argument(int position, const std::string& name);
  Pointer pointer_argument(int position, DType dtype, const std::string& name);
  Reg begin();
  Reg end();
  Pointer scratch(Reg byte_offset, DType dtype);
  void set_status(Reg status);

  // Values.

  Reg constant(DType dtype, Number value, int lanes = 1);
  Reg integer(int64_t value) { return constant(i64, value); }
  /// 0, 1, 2, ...
  Reg iota(DType dtype, int lanes);
  /// `x` itself if it already has that many lanes.
  Reg splat(Reg x, int lanes);
  /// The mask whose first `count` lanes are set. The i64 scalar `count` lies in [0, lanes].
  Reg first_lanes(Reg count, int lanes);
  /// Lane i of the result is lane `from[i]` of `a` followed by `b`; `b` may be absent.
  Reg shuffle(Reg a, Reg b, std::span<const int> from);
  Reg extract(Reg x, Reg lane);
  /// Whether any lane of a bool is set.
  Reg any(Reg mask);
  /// The value of `x`, if it is an integer or bool known now and alike in all lanes.
  std::optional<int64_t> known(Reg x) const;

  // Memory. Lanes that a mask turns off touch no memory, and load as zero. Offsets count elements.

  Pointer advance(Pointer base, Reg offset);
  Pointer either(Reg condition, Pointer if_true, Pointer if_false);
  /// The address as an i64.
  Reg address(Pointer pointer);
  Reg load(Pointer from, int lanes, Reg mask = {});
  void store(Pointer to, Reg x, Reg mask = {});
  /// One lane at each place. Where places coincide, the lowest lane is what stays.
  Reg load_apart(std::span<const Pointer> places);
  void store_apart(std::span<const Pointer> places, Reg x);
  /// A store that bypasses the cache. `to` is aligned to the bytes stored, or to 64 if that is
  /// less.
  void stream(Pointer to, Reg x);
  /// Makes streamed stores visible to other threads.
  void fence();
  /// Offsets are a vector of i32 or i64.
  Reg gather(Pointer base, Reg offsets, Reg mask = {});
  /// Where offsets collide, the highest lane wins.
  void scatter(Pointer base, Reg offsets, Reg x, Reg mask = {});
  /// Never faults. Level 1 is the nearest cache.
  void prefetch(Pointer address, int level, bool for_writing = false);

  Variable variable(Reg initial);
  Reg get(Variable variable);
  void set(Variable variable, Reg x);

  // Control flow. Values made inside a body are valid only there.

  using Body = std::function<void()>;
  enum class Odds : uint8_t { even, likely, unlikely };
  /// A condition that is known now emits one side alone.
  void branch(Reg condition, const Body& then, const Body& otherwise = {}, Odds odds = Odds::even);
  /// `for (i = from; i < to; i += step) body(i)`, on i64 scalars. Never unrolled.
  void loop(Reg from, Reg to, Reg step, const std::function<void(Reg)>& body);

  /// LLVM's own builder, for the files that spell arithmetic. Defined in llvm_unit.h.
  struct State;
  State& state() { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace frit::cpu
