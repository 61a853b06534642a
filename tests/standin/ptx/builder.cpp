#include "tests/standin/ptx/builder.h"

#include "tests/standin/ptx/layout.h"

namespace standin {
namespace {

void run_rounded(Warp& warp, const Step& step, Mask mask) {
  std::fesetround(step.immediate);
  step.rounded(warp, step, mask);
  std::fesetround(FE_TONEAREST);
}

uint64_t literal_bits(const Operand& operand, Type type) {
  if (type == pred) return truth(operand.bits != 0);
  if (operand.kind == Operand::real32 && type == f64) {
    return std::bit_cast<uint64_t>(double{std::bit_cast<float>(uint32_t(operand.bits))});
  }
  if (operand.kind == Operand::real64 && type == f32) {
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(operand.bits)));
  }
  if (operand.kind == Operand::integer && type.is_real() && operand.bits != 0) {
    reject("an integer stands where a floating-point value belongs");
  }
  return operand.bits;
}

}  // namespace

Builder::Builder(Kernel& kernel) : kernel_(kernel) { declare(4, special_count); }

void Builder::begin_instruction(uint32_t line, const Operand& guard) {
  next_ = {.counted = true, .guard_negated = guard.negated, .guard = guard.base.id, .line = line};
}

Reg Builder::declare(uint32_t bytes, uint32_t count) {
  Reg first{static_cast<uint32_t>(bytes_.size()), bytes};
  bytes_.resize(bytes_.size() + count, bytes);
  temporary_.resize(bytes_.size());
  return first;
}

Reg Builder::temporary(uint32_t bytes) {
  Reg reg = declare(bytes, 1);
  temporary_[reg.id] = true;
  return reg;
}

Reg Builder::constant(uint64_t bits, uint32_t bytes) {
  if (bytes == 4) bits = static_cast<uint32_t>(bits);
  auto [entry, fresh] = constants_.try_emplace({bits, bytes});
  if (fresh) {
    entry->second = declare(bytes, 1);
    kernel_.constants.push_back({entry->second.id, bytes, bits});
  }
  return entry->second;
}

Step& Builder::emit(Flow flow, Handler run, std::span<const Reg> results,
                    std::span<const Reg> sources) {
  Step& step = kernel_.steps.emplace_back(next_);
  next_.counted = false;
  step.flow = flow;
  step.run = run;
  step.results = results.size();
  for (Reg reg : results) step.operand.at(step.operands++) = reg.id;
  for (Reg reg : sources) step.operand.at(step.operands++) = reg.id;
  return step;
}

Reg Builder::apply(const Op& op, std::initializer_list<Reg> sources, int rounding) {
  for (size_t i = 0; i < op.source_bytes.size(); ++i) {
    if (op.source_bytes[i] != (i < sources.size() ? sources.begin()[i].bytes : 0)) {
      reject("the instruction does not take this type");
    }
  }
  Reg result = temporary(op.result_bytes);
  Step& step = emit(Flow::compute, op.run, {result}, sources);
  if (rounding != FE_TONEAREST) {
    step.run = run_rounded;
    step.rounded = op.run;
    step.immediate = rounding;
  }
  return result;
}

Reg Builder::read(const Operand& operand, Type type) {
  if (operand.bracketed || operand.kind == Operand::sink || operand.kind == Operand::list) {
    reject("expected a register or a constant");
  }
  if (operand.kind != Operand::reg) return constant(literal_bits(operand, type), type.storage());
  if (operand.base.bytes < type.storage()) reject("a register is narrower than its type");
  Reg value = resize(operand.base, type.storage());
  return operand.negated ? invert(value) : value;
}

Reg Builder::extend(Reg value, Type type) {
  if (type.width >= 32) return value;
  if (!type.is_signed()) return logic("and", value, constant((1u << type.width) - 1));
  return apply(type.width == 8 ? op([](uint32_t a) { return int32_t(a << 24) >> 24; })
                               : op([](uint32_t a) { return int32_t(a << 16) >> 16; }),
               {value});
}

Reg Builder::resize(Reg value, uint32_t bytes, bool is_signed) {
  if (value.bytes == bytes) return value;
  if (bytes == 4) return apply(op([](uint64_t a) { return static_cast<uint32_t>(a); }), {value});
  return apply(is_signed ? op([](int32_t a) { return int64_t{a}; })
                         : op([](uint32_t a) { return uint64_t{a}; }),
               {value});
}

void Builder::write(const Operand& destination, Reg value, bool is_signed) {
  if (destination.kind == Operand::sink) return;
  if (destination.kind != Operand::reg || destination.bracketed) reject("expected a register");
  if (destination.base.bytes < value.bytes) reject("a register is narrower than its type");
  value = resize(value, destination.base.bytes, is_signed);
  if (temporary_[value.id]) {
    Step& last = kernel_.steps.back();
    for (int i = 0; i < last.results; ++i) {
      if (last.operand[i] != value.id) continue;
      last.operand[i] = destination.base.id;
      return;
    }
  }
  Op copy = value.bytes == 4 ? op([](uint32_t a) { return a; }) : op([](uint64_t a) { return a; });
  emit(Flow::compute, copy.run, {destination.base}, {value});
}

Reg Builder::select(Reg condition, Reg if_true, Reg if_false) {
  return apply(if_true.bytes == 4 ? op([](Mask p, uint32_t a, uint32_t b) { return p ? a : b; })
                                  : op([](Mask p, uint64_t a, uint64_t b) { return p ? a : b; }),
               {condition, if_true, if_false});
}

Reg Builder::invert(Reg value) { return logic("xor", value, constant(~uint64_t{0}, value.bytes)); }

Reg Builder::logic(std::string_view name, Reg a, Reg b) {
  auto choose = [&]<class T>(T) {
    if (name == "and") return op([](T x, T y) { return x & y; });
    return name == "or" ? op([](T x, T y) { return x | y; }) : op([](T x, T y) { return x ^ y; });
  };
  return apply(a.bytes == 4 ? choose(uint32_t{}) : choose(uint64_t{}), {a, b});
}

void Builder::require_target(const Statement& s, int oldest) const {
  if (kernel_.target < oldest) {
    reject("this {} needs .target sm_{} or later, not sm_{}", s.opcode, oldest, kernel_.target);
  }
}

void Builder::finish() {
  // The second exit is never run. It gives the scheduler a step to look at after the last.
  next_ = {};
  emit(Flow::exit);
  emit(Flow::exit);
  lay_out(kernel_, bytes_, temporary_);
}

}  // namespace standin
