#include "codegen/cpu/vector/instructions.h"

#include <algorithm>
#include <array>

#include "codegen/cpu/vector/llvm_unit.h"
#include "support/fail.h"

namespace frit::cpu {
namespace {

using Values = llvm::SmallVector<llvm::Value*, 5>;
namespace intrinsic = llvm::Intrinsic;

llvm::IRBuilder<>& ir_of(Reg x) { return x.builder->state().ir; }
llvm::Type* type_like(Reg x, DType dtype) { return x.builder->state().type(dtype, x.lanes); }
Reg like(Reg x, llvm::Value* value, DType dtype) { return {x.builder, value, dtype, x.lanes}; }
Reg like(Reg x, llvm::Value* value) { return like(x, value, x.dtype); }

int widest(std::span<const Reg> operands) {
  return std::ranges::max(operands, {}, &Reg::lanes).lanes;
}

Values splatted(std::span<const Reg> operands) {
  const int lanes = widest(operands);
  Values values;
  for (const Reg x : operands) values.push_back(x.builder->splat(x, lanes).value);
  return values;
}

llvm::Value* call_intrinsic(llvm::IRBuilder<>& ir, intrinsic::ID id, const Values& operands) {
  return ir.CreateIntrinsic(id, {operands[0]->getType()}, operands);
}

llvm::CallInst* call_named(Builder::State& state, const std::string& name, const Values& operands) {
  llvm::SmallVector<llvm::Type*, 5> types;
  for (const llvm::Value* operand : operands) types.push_back(operand->getType());
  auto* signature = llvm::FunctionType::get(types[0], types, false);
  return state.ir.CreateCall(state.unit->module->getOrInsertFunction(name, signature), operands);
}

llvm::Value* float_instruction(llvm::IRBuilder<>& ir, ScalarOp op, const Values& x) {
  using enum ScalarOp;
  switch (op) {
    case neg: return ir.CreateFNeg(x[0]);
    case abs: return call_intrinsic(ir, intrinsic::fabs, x);
    case add: return ir.CreateFAdd(x[0], x[1]);
    case sub: return ir.CreateFSub(x[0], x[1]);
    case mul: return ir.CreateFMul(x[0], x[1]);
    case div: return ir.CreateFDiv(x[0], x[1]);
    case copysign: return call_intrinsic(ir, intrinsic::copysign, x);
    case sqrt: return call_intrinsic(ir, intrinsic::sqrt, x);
    case floor: return call_intrinsic(ir, intrinsic::floor, x);
    case ceil: return call_intrinsic(ir, intrinsic::ceil, x);
    case round: return call_intrinsic(ir, intrinsic::rint, x);
    case trunc: return call_intrinsic(ir, intrinsic::trunc, x);
    case eq: return ir.CreateFCmpOEQ(x[0], x[1]);
    case ne: return ir.CreateFCmpUNE(x[0], x[1]);
    case lt: return ir.CreateFCmpOLT(x[0], x[1]);
    case le: return ir.CreateFCmpOLE(x[0], x[1]);
    case select: return ir.CreateSelect(x[0], x[1], x[2]);
    default: broken(fmt::format("{} is not an instruction on floats", name_of(op)));
  }
}

llvm::Value* integer_instruction(llvm::IRBuilder<>& ir, ScalarOp op, const Values& x, bool sign) {
  using enum ScalarOp;
  const auto less = [&](llvm::Value* a, llvm::Value* b) {
    return sign ? ir.CreateICmpSLT(a, b) : ir.CreateICmpULT(a, b);
  };
  // Only a select folds when both operands are constants.
  const auto extremum = [&](intrinsic::ID id, llvm::Value* if_less, llvm::Value* otherwise) {
    const bool folds = llvm::isa<llvm::Constant>(x[0]) && llvm::isa<llvm::Constant>(x[1]);
    return folds ? ir.CreateSelect(less(x[0], x[1]), if_less, otherwise)
                 : call_intrinsic(ir, id, x);
  };
  switch (op) {
    case neg: return ir.CreateNeg(x[0]);
    case abs: return sign ? call_intrinsic(ir, intrinsic::abs, {x[0], ir.getFalse()}) : x[0];
    case add: return ir.CreateAdd(x[0], x[1]);
    case sub: return ir.CreateSub(x[0], x[1]);
    case mul: return ir.CreateMul(x[0], x[1]);
    case fmod: return sign ? ir.CreateSRem(x[0], x[1]) : ir.CreateURem(x[0], x[1]);
    case trunc_div: return sign ? ir.CreateSDiv(x[0], x[1]) : ir.CreateUDiv(x[0], x[1]);
    case minimum: return extremum(sign ? intrinsic::smin : intrinsic::umin, x[0], x[1]);
    case maximum: return extremum(sign ? intrinsic::smax : intrinsic::umax, x[1], x[0]);
    case shift_left: return ir.CreateShl(x[0], x[1]);
    case shift_right: return sign ? ir.CreateAShr(x[0], x[1]) : ir.CreateLShr(x[0], x[1]);
    case bit_not: return ir.CreateNot(x[0]);
    case bit_and: return ir.CreateAnd(x[0], x[1]);
    case bit_or: return ir.CreateOr(x[0], x[1]);
    case bit_xor: return ir.CreateXor(x[0], x[1]);
    case eq: return ir.CreateICmpEQ(x[0], x[1]);
    case ne: return ir.CreateICmpNE(x[0], x[1]);
    case lt: return less(x[0], x[1]);
    case le: return sign ? ir.CreateICmpSLE(x[0], x[1]) : ir.CreateICmpULE(x[0], x[1]);
    case select: return ir.CreateSelect(x[0], x[1], x[2]);
    default: broken(fmt::format("{} is not an instruction on integers", name_of(op)));
  }
}

bool is_constant_number(Reg x) {
  const auto* value = llvm::dyn_cast<llvm::Constant>(x.value);
  if (value != nullptr && x.lanes > 1) value = value->getSplatValue();
  const auto* number = llvm::dyn_cast_if_present<llvm::ConstantFP>(value);
  return number != nullptr && !number->isNaN();
}

int bits_in(Reg x) { return 8 * static_cast<int>(size_of(x.dtype)) * x.lanes; }

// An AVX-512 instruction on every lane of `x`, in the current rounding mode.
Reg avx512(const char* name, Reg x, llvm::Value* second = nullptr) {
  auto& ir = ir_of(x);
  Values operands = {x.value};
  if (second != nullptr) operands.push_back(second);
  operands.push_back(llvm::Constant::getNullValue(x.value->getType()));
  operands.push_back(llvm::Constant::getAllOnesValue(ir.getIntNTy(std::max(x.lanes, 8))));
  if (bits_in(x) == 512) operands.push_back(ir.getInt32(/*_MM_FROUND_CUR_DIRECTION=*/4));
  const std::string full_name =
      fmt::format("llvm.x86.avx512.mask.{}.{}.{}", name, x.dtype == f32 ? "ps" : "pd", bits_in(x));
  return like(x, call_named(x.builder->state(), full_name, operands));
}

}  // namespace

Reg instruction(ScalarOp op, std::span<const Reg> operands) {
  const Reg last = operands.back();
  const Values x = splatted(operands);
  llvm::Value* value = is_floating(last.dtype)
                           ? float_instruction(ir_of(last), op, x)
                           : integer_instruction(ir_of(last), op, x, is_signed(last.dtype));
  return {last.builder, value, is_comparison(op) ? boolean : last.dtype, widest(operands)};
}

Reg convert_in_range(Reg x, DType dtype) {
  llvm::Type* type = type_like(x, dtype);
  const auto op =
      llvm::CastInst::getCastOpcode(x.value, is_signed(x.dtype), type, is_signed(dtype));
  return like(x, ir_of(x).CreateCast(op, x.value, type), dtype);
}

Reg reinterpret(Reg x, DType dtype) {
  return like(x, ir_of(x).CreateBitCast(x.value, type_like(x, dtype)), dtype);
}

Reg shift_right_logical(Reg x, int count) { return like(x, ir_of(x).CreateLShr(x.value, count)); }

Reg unsigned_divide(Reg a, Reg b) {
  const std::array operands = {a, b};
  const Values x = splatted(operands);
  return {a.builder, ir_of(a).CreateUDiv(x[0], x[1]), a.dtype, widest(operands)};
}

bool has_fma(const Target& target) { return !target.is_x86() || target.has("fma"); }

Reg multiply_add(Reg a, Input b, Input c) {
  if (!has_fma(a.builder->target())) return a * b + c;
  const std::array operands = {a, b.beside(a), c.beside(a)};
  return {a.builder, call_intrinsic(ir_of(a), intrinsic::fma, splatted(operands)), a.dtype,
          widest(operands)};
}

bool has_pair_products(const Target& target) {
  return target.vector_bytes == 64 && target.has("avx512bf16");
}

Reg add_pair_products(Reg a, Reg b, Reg sums) {
  auto& ir = ir_of(sums);
  llvm::Type* pairs = with_lanes(ir.getBFloatTy(), 2 * sums.lanes);
  return like(sums, call_named(sums.builder->state(), "llvm.x86.avx512bf16.dpbf16ps.512",
                               {sums.value, ir.CreateBitCast(a.value, pairs),
                                ir.CreateBitCast(b.value, pairs)}));
}

Reg float_extremum(ScalarOp op, Reg a, Reg b) {
  Builder& builder = *a.builder;
  auto& ir = ir_of(a);
  const bool is_minimum = op == ScalarOp::minimum;
  if (is_constant_number(b)) std::swap(a, b);
  a = builder.splat(a, std::max(a.lanes, b.lanes));
  b = builder.splat(b, a.lanes);
  if (!builder.target().is_x86()) {
    const intrinsic::ID id = is_minimum ? intrinsic::minimum : intrinsic::maximum;
    return like(a, call_intrinsic(ir, id, {a.value, b.value}));
  }
  // One instruction, which gives `b` if either is NaN. Only a NaN in `a` needs more.
  const Reg result = select(is_minimum ? a < b : a > b, a, b);
  if (is_constant_number(a)) return result;
  const Reg is_nan = like(a, ir.CreateFCmpUNO(a.value, a.value), boolean);
  if (a.lanes == 1 || builder.target().has("avx512f")) return select(is_nan, a, result);
  // A true comparison is all ones, which is a NaN, and an `or` is quicker than a blend.
  const DType integer = a.dtype == f64 ? i64 : i32;
  const Reg ones = like(a, ir.CreateSExt(is_nan.value, type_like(a, integer)), integer);
  return reinterpret(reinterpret(result, integer) | ones, a.dtype);
}

bool has_exponent_instructions(Reg x) {
  return bits_in(x) >= 128 && bits_in(x) <= 512 && x.builder->target().has("avx512vl");
}

Reg scale(Reg x, Reg n) { return avx512("scalef", x, n.value); }
Reg mantissa_of(Reg x) { return avx512("getmant", x, ir_of(x).getInt32(/*_MM_MANT_NORM_1_2=*/0)); }
Reg exponent_of(Reg x) { return avx512("getexp", x); }

bool has_f16_conversions(const Target& target) { return !target.is_x86() || target.has("f16c"); }

Reg f32_to_f16_bits(Reg x) {
  auto& ir = ir_of(x);
  llvm::Value* half = ir.CreateFPTrunc(x.value, with_lanes(ir.getHalfTy(), x.lanes));
  llvm::Value* bits = ir.CreateBitCast(half, with_lanes(ir.getInt16Ty(), x.lanes));
  return like(x, ir.CreateZExt(bits, type_like(x, i32)), i32);
}

Reg f16_bits_to_f32(Reg bits) {
  auto& ir = ir_of(bits);
  llvm::Value* narrow = ir.CreateTrunc(bits.value, with_lanes(ir.getInt16Ty(), bits.lanes));
  llvm::Value* half = ir.CreateBitCast(narrow, with_lanes(ir.getHalfTy(), bits.lanes));
  return like(bits, ir.CreateFPExt(half, type_like(bits, f32)), f32);
}

Reg call_libm(const std::string& name, std::span<const Reg> operands) {
  Builder& builder = *operands[0].builder;
  Builder::State& state = builder.state();
  const DType dtype = operands[0].dtype;
  const int lanes = widest(operands);
  // A loop over lanes on the stack keeps the code to one call.
  std::vector<Pointer> slots;
  for (const Reg x : operands) {
    slots.push_back({state.allocate(state.type(dtype, lanes)), dtype});
    builder.store(slots.back(), builder.splat(x, lanes));
  }
  builder.loop(builder.integer(0), builder.integer(lanes), builder.integer(1), [&](Reg lane) {
    Values arguments;
    for (const Pointer slot : slots) {
      arguments.push_back(builder.load(builder.advance(slot, lane), 1).value);
    }
    llvm::CallInst* call = call_named(state, dtype == f32 ? name + "f" : name, arguments);
    call->setDoesNotThrow();
    call->setOnlyAccessesInaccessibleMemory();  // No kernel reads errno.
    builder.store(builder.advance(slots[0], lane), {&builder, call, dtype, 1});
  });
  return builder.load(slots[0], lanes);
}

}  // namespace frit::cpu
