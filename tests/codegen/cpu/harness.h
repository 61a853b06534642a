#pragma once

// Compiles and runs small functions written with a Builder.

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "codegen/cpu/vector/arithmetic.h"
#include "codegen/cpu/vector/machine_code.h"
#include "runtime/cpu/jit.h"

namespace frit::cpu::harness {

using Emitter = std::function<void(Builder&)>;

/// The host, and each older kind of processor whose code it can run.
inline std::vector<Target> runnable_targets() {
  std::vector<Target> targets = {Target::host()};
  if (!Target::host().is_x86()) return targets;
  for (const char* name : {"haswell", "x86-64"}) {
    if (Target::named(name).runs_on_host()) targets.push_back(Target::named(name));
  }
  return targets;
}

inline std::shared_ptr<Unit> build(const Target& target, const Emitter& emit) {
  Builder builder(target, "kernel");
  emit(builder);
  return builder.finish();
}

class Function {
 public:
  Function(const Target& target, const Emitter& emit)
      : code_(compile_object(build(target, emit)), "kernel") {}

  int32_t operator()(const std::vector<const void*>& pointers, int64_t begin = 0,
                     int64_t end = 0) const {
    std::vector<int64_t> arguments;
    arguments.reserve(pointers.size());
    for (const void* pointer : pointers) arguments.push_back(reinterpret_cast<int64_t>(pointer));
    alignas(64) std::array<char, 256> scratch;
    return code_.entry()(arguments.data(), begin, end, scratch.data());
  }

 private:
  LoadedCode code_;
};

using Elementwise = std::function<Reg(std::span<const Reg>)>;

/// Maps `function` over [begin, end) of the arrays in the first arguments, into the one after.
inline Emitter map(const std::vector<DType>& inputs, int lanes, const Elementwise& function) {
  return [=](Builder& builder) {
    builder.loop(builder.begin(), builder.end(), builder.integer(lanes), [&](Reg i) {
      std::vector<Reg> operands;
      const auto next_array = [&](DType dtype) {
        return builder.advance(builder.pointer_argument(operands.size(), dtype, "array"), i);
      };
      operands.reserve(inputs.size());
      for (const DType dtype : inputs) operands.push_back(builder.load(next_array(dtype), lanes));
      const Reg result = function(operands);
      builder.store(next_array(result.dtype), result);
    });
  };
}

inline Elementwise applying(ScalarOp op, DType result) {
  return [=](std::span<const Reg> operands) { return apply(op, result, operands); };
}

}  // namespace frit::cpu::harness
