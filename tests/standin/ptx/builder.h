// Collects the steps of one kernel, and offers decoders what they share.
#pragma once

#include <cfenv>
#include <map>
#include <span>

#include "tests/standin/ptx/lanewise.h"
#include "tests/standin/ptx/statement.h"

namespace standin {

class Builder {
 public:
  explicit Builder(Kernel& kernel);

  // Every step until the next call belongs to this instruction, and has its guard.
  void begin_instruction(uint32_t line, const Operand& guard = {});

  // Returns the first of `count` consecutive registers.
  Reg declare(uint32_t bytes, uint32_t count);
  // A register that lives no longer than its instruction.
  Reg temporary(uint32_t bytes);
  Reg constant(uint64_t bits, uint32_t bytes = 4);

  Step& emit(Flow flow, Handler run, std::span<const Reg> results, std::span<const Reg> sources);
  Step& emit(Flow flow, Handler run = nullptr, std::initializer_list<Reg> results = {},
             std::initializer_list<Reg> sources = {}) {
    return emit(flow, run, std::span(results), std::span(sources));
  }
  Reg apply(const Op& op, std::initializer_list<Reg> sources, int rounding = FE_TONEAREST);

  // The operand in a register with the storage of `type`.
  Reg read(const Operand& operand, Type type);
  // Fills the high bits of a value narrower than 32 bits.
  Reg extend(Reg value, Type type);
  Reg read_extended(const Operand& operand, Type type) { return extend(read(operand, type), type); }
  Reg resize(Reg value, uint32_t bytes, bool is_signed = false);
  // A temporary is used up by this.
  void write(const Operand& destination, Reg value, bool is_signed = false);

  Reg select(Reg condition, Reg if_true, Reg if_false);
  Reg invert(Reg value);
  // `name` is "and", "or" or "xor".
  Reg logic(std::string_view name, Reg a, Reg b);

  uint32_t position() const { return kernel_.steps.size(); }
  void set_target(uint32_t branch, uint32_t target) { kernel_.steps[branch].immediate = target; }
  const Kernel& kernel() const { return kernel_; }
  // Refuses the instruction if the module's .target is older than sm_`oldest`.
  void require_target(const Statement& s, int oldest) const;

  void finish();

 private:
  Kernel& kernel_;
  std::vector<uint8_t> bytes_;  // Of each register.
  std::vector<bool> temporary_;
  std::map<std::pair<uint64_t, uint32_t>, Reg> constants_;
  Step next_;
};

// Each returns false, having done nothing, for an instruction that is not its own.
bool decode_integer(Builder& b, Statement& s);
bool decode_real(Builder& b, Statement& s);
bool decode_move(Builder& b, Statement& s);
bool decode_memory(Builder& b, Statement& s);
bool decode_sync(Builder& b, Statement& s);
bool decode_matrix(Builder& b, Statement& s);
bool decode_async_copy(Builder& b, Statement& s);

struct Address {
  Reg base;
  int64_t offset;
};

Space take_space(Statement& s);
// Settles the space too: .param is the kernel's or a call's, and a variable implies its own.
Address read_address(Builder& b, const Statement& s, const Operand& operand, Space& space);

// Between a 16-bit float in the low bits of a register and f32 or f64.
Reg widen_half(Builder& b, Reg value, Type type);
Reg narrow_half(Builder& b, Reg value, Type type, int rounding = FE_TONEAREST);
Reg convert_real(Builder& b, Reg value, uint32_t bytes, int rounding = FE_TONEAREST);
Reg flush(Builder& b, Reg value);
Reg saturate(Builder& b, Reg value);
Reg high_half(Builder& b, Reg value);
Reg pack_halves(Builder& b, Reg low, Reg high);

// Finishes setp and set, given the comparison: the optional third source, and the results.
void write_comparison(Builder& b, Statement& s, Reg holds);

}  // namespace standin
