#include "codegen/cpu/vector/builder.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/KnownBits.h>

#include <algorithm>

#include "codegen/cpu/vector/arithmetic.h"
#include "codegen/cpu/vector/half.h"
#include "codegen/cpu/vector/llvm_unit.h"
#include "support/fail.h"

namespace frit::cpu {
namespace {

enum Parameter : uint8_t { arguments_parameter, begin_parameter, end_parameter, scratch_parameter };
constexpr size_t cache_line = 64;

llvm::Type* memory_type(Builder::State& state, DType dtype) {
  if (dtype == boolean || is_half(dtype)) return state.ir.getIntNTy(8 * size_of(dtype));
  return state.type(dtype, 1);
}

llvm::Align alignment(DType dtype) { return llvm::Align(size_of(dtype)); }

// Where a mask that is not constant is sure to be off for a whole AVX register, LLVM 19 may read
// that register's memory with no mask at all. Such a load is made a register at a time, without
// those.
llvm::Value* masked_load(Builder::State& state, Pointer from, Reg mask) {
  auto& ir = state.ir;
  llvm::Type* element = memory_type(state, from.dtype);
  const auto zeros = [&](int lanes) {
    return llvm::Constant::getNullValue(with_lanes(element, lanes));
  };
  const auto load = [&](llvm::Value* place, int lanes, llvm::Value* on) -> llvm::Value* {
    return ir.CreateMaskedLoad(with_lanes(element, lanes), place, alignment(from.dtype), on,
                               zeros(lanes));
  };
  const auto each = static_cast<int>(32 / size_of(from.dtype));
  std::vector<bool> off;
  for (int first = 0; first + each <= mask.lanes; first += each) {
    const auto lanes = llvm::APInt::getBitsSet(mask.lanes, first, first + each);
    off.push_back(
        llvm::computeKnownBits(mask.value, lanes, ir.GetInsertBlock()->getDataLayout()).isZero());
  }
  if (llvm::isa<llvm::Constant>(mask.value) || std::ranges::count(off, true) == 0)
    return load(from.value, mask.lanes, mask.value);
  std::vector<llvm::Value*> parts(off.size(), zeros(each));
  for (size_t i = 0; i < off.size(); ++i) {
    if (off[i]) continue;
    parts[i] =
        load(ir.CreateConstGEP1_64(element, from.value, i * each), each,
             ir.CreateShuffleVector(mask.value, llvm::createSequentialMask(i * each, each, 0)));
  }
  return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(ir, parts);
}

llvm::Value* to_memory(Reg x, Pointer to) {
  ensure(x.dtype == to.dtype, "a stored value has the dtype of its pointer");
  Builder::State& state = x.builder->state();
  llvm::Type* type = with_lanes(memory_type(state, x.dtype), x.lanes);
  if (is_half(x.dtype)) return state.ir.CreateTrunc(encode_half(x).value, type);
  return x.dtype == boolean ? state.ir.CreateZExt(x.value, type) : x.value;
}

Reg from_memory(Builder& builder, llvm::Value* value, DType dtype, int lanes) {
  Builder::State& state = builder.state();
  if (is_half(dtype)) {
    return decode_half({&builder, state.ir.CreateZExt(value, state.type(i32, lanes)), i32, lanes},
                       dtype);
  }
  return {&builder, dtype == boolean ? state.ir.CreateIsNotNull(value) : value, dtype, lanes};
}

// LLVM's masked accesses take only vectors, so for them a scalar is a vector of one lane.
llvm::Value* as_vector(llvm::IRBuilder<>& ir, llvm::Value* value) {
  if (value->getType()->isVectorTy()) return value;
  return ir.CreateInsertElement(llvm::FixedVectorType::get(value->getType(), 1), value,
                                ir.getInt32(0));
}

llvm::Value* mask_vector(Builder& builder, Reg mask, int lanes) {
  if (!mask) mask = builder.constant(boolean, int64_t{1});
  ensure(mask.dtype == boolean, "a mask is a bool");
  return as_vector(builder.state().ir, builder.splat(mask, lanes).value);
}

int lanes_with(Reg x, Reg mask) { return mask ? std::max(x.lanes, mask.lanes) : x.lanes; }

// Without masked instructions, LLVM would spell out a branch for every lane.
void by_mask(Reg mask, const Builder::Body& if_all, const Builder::Body& if_some) {
  Builder& b = *mask.builder;
  if (mask.lanes == 1) return b.branch(mask, if_all);
  b.branch(b.any(mask), [&] { b.branch(b.any(~mask), if_some, if_all, Builder::Odds::unlikely); });
}

void copy_lanes(Pointer to, Pointer from, Reg mask) {
  Builder& b = *mask.builder;
  auto& ir = b.state().ir;
  llvm::Type* element = memory_type(b.state(), to.dtype);
  llvm::Value* bits = ir.CreateBitCast(mask.value, ir.getIntNTy(mask.lanes));
  b.loop(b.integer(0), b.integer(mask.lanes), b.integer(1), [&](Reg lane) {
    llvm::Value* rest = ir.CreateLShr(ir.CreateZExt(bits, ir.getInt64Ty()), lane.value);
    b.branch({&b, ir.CreateTrunc(rest, ir.getInt1Ty()), boolean, 1}, [&] {
      ir.CreateStore(ir.CreateLoad(element, b.advance(from, lane).value),
                     b.advance(to, lane).value);
    });
  });
}

void ensure_index(Reg x) { ensure(x && x.dtype == i64 && x.lanes == 1, "expected an i64 scalar"); }

}  // namespace

Builder::State::State(const Target& target, const std::string& name)
    : unit(std::make_shared<Unit>()), ir(unit->context), entry(unit->context) {
  unit->target = target;
  unit->module = std::make_unique<llvm::Module>(name, unit->context);
  auto* signature = llvm::FunctionType::get(
      ir.getInt32Ty(), {ir.getPtrTy(), ir.getInt64Ty(), ir.getInt64Ty(), ir.getPtrTy()}, false);
  function =
      llvm::Function::Create(signature, llvm::Function::ExternalLinkage, name, *unit->module);
  function->setDoesNotThrow();
  function->addFnAttr("no-builtins");
  // Without these, LLVM splits 512-bit vectors in two on most processors that have them.
  const std::string bits = std::to_string(8 * target.vector_bytes);
  function->addFnAttr("prefer-vector-width", bits);
  function->addFnAttr("min-legal-vector-width", bits);
  // Otherwise a spilled vector may straddle two pages, which makes a loop several times slower.
  function->addFnAttr(
      llvm::Attribute::getWithStackAlignment(unit->context, llvm::Align(target.vector_bytes)));
  function->addParamAttr(scratch_parameter, llvm::Attribute::NoAlias);
  function->addParamAttr(scratch_parameter,
                         llvm::Attribute::getWithAlignment(unit->context, llvm::Align(cache_line)));
  function->getArg(arguments_parameter)->setName("arguments");
  function->getArg(begin_parameter)->setName("begin");
  function->getArg(end_parameter)->setName("end");
  function->getArg(scratch_parameter)->setName("scratch");
  entry.SetInsertPoint(block("entry"));
  start = block("start");
  ir.SetInsertPoint(start);
}

llvm::Type* Builder::State::type(DType dtype, int lanes) {
  if (dtype == f64) return with_lanes(ir.getDoubleTy(), lanes);
  if (is_floating(dtype)) return with_lanes(ir.getFloatTy(), lanes);
  return with_lanes(ir.getIntNTy(dtype == boolean ? 1 : 8 * size_of(dtype)), lanes);
}

llvm::Value* Builder::State::allocate(llvm::Type* type) { return entry.CreateAlloca(type); }

llvm::BasicBlock* Builder::State::block(const char* name) {
  return llvm::BasicBlock::Create(unit->context, name, function);
}

Builder::Builder(const Target& target, const std::string& name)
    : state_(std::make_unique<State>(target, name)) {
  state_->status = variable(constant(i32, int64_t{0}));
}

Builder::~Builder() = default;

const Target& Builder::target() const { return state_->unit->target; }

std::shared_ptr<Unit> Builder::finish() {
  state_->ir.CreateRet(get(state_->status).value);
  state_->entry.CreateBr(state_->start);
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(*state_->unit->module, &stream)) broken("invalid LLVM IR: " + problems);
  return state_->unit;
}

Reg Builder::argument(int position, const std::string& name) {
  auto& ir = state_->entry;
  auto* slot = ir.CreateConstGEP1_64(ir.getInt64Ty(), state_->function->getArg(arguments_parameter),
                                     position);
  return {this, ir.CreateAlignedLoad(ir.getInt64Ty(), slot, alignment(i64), name), i64, 1};
}

Pointer Builder::pointer_argument(int position, DType dtype, const std::string& name) {
  auto& ir = state_->entry;
  auto* slot = ir.CreateConstGEP1_64(ir.getInt64Ty(), state_->function->getArg(arguments_parameter),
                                     position);
  return {ir.CreateAlignedLoad(ir.getPtrTy(), slot, alignment(i64), name), dtype};
}

Reg Builder::begin() { return {this, state_->function->getArg(begin_parameter), i64, 1}; }
Reg Builder::end() { return {this, state_->function->getArg(end_parameter), i64, 1}; }

Pointer Builder::scratch(Reg byte_offset, DType dtype) {
  ensure_index(byte_offset);
  auto& ir = known(byte_offset) ? state_->entry : state_->ir;
  return {ir.CreatePtrAdd(state_->function->getArg(scratch_parameter), byte_offset.value), dtype};
}

void Builder::set_status(Reg status) { set(state_->status, cast(status, i32)); }

Reg Builder::constant(DType dtype, Number value, int lanes) {
  llvm::Type* type = state_->type(dtype, lanes);
  value = convert(value, dtype);
  if (is_floating(dtype)) {
    return {this, llvm::ConstantFP::get(type, to_double(value)), dtype, lanes};
  }
  return {this, llvm::ConstantInt::get(type, std::get<int64_t>(value), is_signed(dtype)), dtype,
          lanes};
}

Reg Builder::iota(DType dtype, int lanes) {
  llvm::SmallVector<llvm::Constant*, 16> values;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    values.push_back(llvm::cast<llvm::Constant>(constant(dtype, lane).value));
  }
  return {this, lanes == 1 ? values[0] : llvm::ConstantVector::get(values), dtype, lanes};
}

Reg Builder::splat(Reg x, int lanes) {
  if (x.lanes == lanes) return x;
  ensure(x.lanes == 1, "only a scalar can be splatted");
  return {this, state_->ir.CreateVectorSplat(lanes, x.value), x.dtype, lanes};
}

Reg Builder::first_lanes(Reg count, int lanes) { return iota(i32, lanes) < cast(count, i32); }

Reg Builder::shuffle(Reg a, Reg b, std::span<const int> from) {
  auto& ir = state_->ir;
  const int lanes = lanes_with(a, b);
  ensure(!b || a.dtype == b.dtype, "shuffled vectors have one dtype");
  ensure(std::ranges::all_of(from, [&](int i) { return i >= 0 && i < (b ? 2 : 1) * lanes; }),
         "a shuffle names lanes that exist");
  if (from.size() == 1) return extract(from[0] < lanes ? a : b, integer(from[0] % lanes));
  llvm::Value* first = as_vector(ir, splat(a, lanes).value);
  llvm::Value* second =
      b ? as_vector(ir, splat(b, lanes).value) : llvm::PoisonValue::get(first->getType());
  return {this, ir.CreateShuffleVector(first, second, llvm::ArrayRef(from.data(), from.size())),
          a.dtype, static_cast<int>(from.size())};
}

Reg Builder::extract(Reg x, Reg lane) {
  if (x.lanes == 1) return x;
  return {this, state_->ir.CreateExtractElement(x.value, lane.value), x.dtype, 1};
}

Reg Builder::any(Reg mask) {
  if (const auto value = mask ? known(mask) : 1) return constant(boolean, *value);
  ensure(mask.dtype == boolean, "a mask is a bool");
  if (mask.lanes == 1) return mask;
  auto& ir = state_->ir;
  return {this, ir.CreateIsNotNull(ir.CreateBitCast(mask.value, ir.getIntNTy(mask.lanes))), boolean,
          1};
}

std::optional<int64_t> Builder::known(Reg x) const {
  const auto* value = llvm::dyn_cast_if_present<llvm::Constant>(x.value);
  if (value != nullptr && x.lanes > 1) value = value->getSplatValue();
  const auto* number = llvm::dyn_cast_if_present<llvm::ConstantInt>(value);
  if (number == nullptr) return std::nullopt;
  return is_signed(x.dtype) ? number->getSExtValue() : static_cast<int64_t>(number->getZExtValue());
}

Pointer Builder::advance(Pointer base, Reg offset) {
  ensure(offset.lanes == 1 && is_integer(offset.dtype), "an offset is an integer scalar");
  if (known(offset) == 0) return base;
  // Not `inbounds`: masked accesses and prefetches may start outside their tensor.
  return {
      state_->ir.CreateGEP(memory_type(*state_, base.dtype), base.value, cast(offset, i64).value),
      base.dtype};
}

Pointer Builder::either(Reg condition, Pointer if_true, Pointer if_false) {
  return {state_->ir.CreateSelect(condition.value, if_true.value, if_false.value), if_true.dtype};
}

Reg Builder::address(Pointer pointer) {
  return {this, state_->ir.CreatePtrToInt(pointer.value, state_->ir.getInt64Ty()), i64, 1};
}

Reg Builder::load(Pointer from, int lanes, Reg mask) {
  auto& ir = state_->ir;
  llvm::Type* element = memory_type(*state_, from.dtype);
  llvm::Type* type = with_lanes(element, lanes);
  const auto load_all = [&] {
    return ir.CreateAlignedLoad(type, from.value, alignment(from.dtype));
  };
  if (!mask || known(mask) == 1) return from_memory(*this, load_all(), from.dtype, lanes);
  if (mask.lanes > 1 && target().masks_accesses(size_of(from.dtype)))
    return from_memory(*this, masked_load(*state_, from, mask), from.dtype, lanes);
  llvm::Value* result = state_->allocate(type);
  if (mask.lanes == 1 && lanes > 1) {
    // A row that is off reads zeros of our own. Which rows are is often data, and unpredictable.
    state_->entry.CreateStore(llvm::Constant::getNullValue(type), result);
    llvm::Value* place = ir.CreateSelect(mask.value, from.value, result);
    if (auto* choice = llvm::dyn_cast<llvm::SelectInst>(place))
      choice->setMetadata(llvm::LLVMContext::MD_unpredictable,
                          llvm::MDNode::get(ir.getContext(), {}));
    return from_memory(*this, ir.CreateAlignedLoad(type, place, alignment(from.dtype)), from.dtype,
                       lanes);
  }
  ir.CreateStore(llvm::Constant::getNullValue(type), result);
  by_mask(
      mask, [&] { ir.CreateStore(load_all(), result); },
      [&] {
        const Pointer copy{state_->allocate(type), from.dtype};
        ir.CreateStore(llvm::Constant::getNullValue(type), copy.value);
        copy_lanes(copy, from, mask);
        ir.CreateStore(ir.CreateLoad(type, copy.value), result);
      });
  return from_memory(*this, ir.CreateLoad(type, result), from.dtype, lanes);
}

void Builder::store(Pointer to, Reg x, Reg mask) {
  auto& ir = state_->ir;
  x = splat(x, lanes_with(x, mask));
  llvm::Value* value = to_memory(x, to);
  const auto store_all = [&] { ir.CreateAlignedStore(value, to.value, alignment(to.dtype)); };
  if (!mask) return store_all();
  if (mask.lanes > 1 && !known(mask) && target().masks_accesses(size_of(to.dtype))) {
    ir.CreateMaskedStore(value, to.value, alignment(to.dtype), mask.value);
    return;
  }
  by_mask(mask, store_all, [&] {
    const Pointer copy{state_->allocate(value->getType()), to.dtype};
    ir.CreateStore(value, copy.value);
    copy_lanes(to, copy, mask);
  });
}

Reg Builder::load_apart(std::span<const Pointer> places) {
  auto& ir = state_->ir;
  const DType dtype = places[0].dtype;
  const int lanes = static_cast<int>(places.size());
  llvm::Type* element = memory_type(*state_, dtype);
  llvm::Value* value = llvm::PoisonValue::get(with_lanes(element, lanes));
  for (int lane = 0; lane < lanes; ++lane) {
    value = ir.CreateInsertElement(
        value, ir.CreateAlignedLoad(element, places[lane].value, alignment(dtype)), lane);
  }
  return from_memory(*this, value, dtype, lanes);
}

void Builder::store_apart(std::span<const Pointer> places, Reg x) {
  auto& ir = state_->ir;
  llvm::Value* value = to_memory(splat(x, static_cast<int>(places.size())), places[0]);
  for (size_t lane = places.size(); lane-- > 0;) {
    ir.CreateAlignedStore(ir.CreateExtractElement(value, lane), places[lane].value,
                          alignment(x.dtype));
  }
}

void Builder::stream(Pointer to, Reg x) {
  auto& ir = state_->ir;
  const llvm::Align aligned(std::min(size_of(x.dtype) * x.lanes, cache_line));
  auto* hint = llvm::MDNode::get(ir.getContext(), llvm::ConstantAsMetadata::get(ir.getInt32(1)));
  ir.CreateAlignedStore(to_memory(x, to), to.value, aligned)
      ->setMetadata(llvm::LLVMContext::MD_nontemporal, hint);
}

void Builder::fence() {
  auto& ir = state_->ir;
  if (target().is_x86()) {
    ir.CreateCall(state_->unit->module->getOrInsertFunction("llvm.x86.sse.sfence", ir.getVoidTy()));
  } else {
    ir.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent);
  }
}

Reg Builder::gather(Pointer base, Reg offsets, Reg mask) {
  const int lanes = lanes_with(offsets, mask);
  if (lanes == 1) return load(advance(base, offsets), 1, mask);
  auto& ir = state_->ir;
  llvm::Type* element = memory_type(*state_, base.dtype);
  llvm::Type* type = with_lanes(element, lanes);
  llvm::Value* addresses = ir.CreateGEP(element, base.value, splat(offsets, lanes).value);
  const auto fetch = [&](llvm::Value* from, Reg among) {
    llvm::Value* value =
        ir.CreateMaskedGather(type, from, alignment(base.dtype), mask_vector(*this, among, lanes),
                              llvm::Constant::getNullValue(type));
    return from_memory(*this, value, base.dtype, lanes);
  };
  if (!mask || target().has("avx512f")) return fetch(addresses, mask);
  // Lanes that are off read a zero of our own, since a branch for each would be mispredicted.
  llvm::Value* zero = state_->allocate(element);
  state_->entry.CreateStore(llvm::Constant::getNullValue(element), zero);
  return fetch(
      ir.CreateSelect(splat(mask, lanes).value, addresses, ir.CreateVectorSplat(lanes, zero)), {});
}

void Builder::scatter(Pointer base, Reg offsets, Reg x, Reg mask) {
  const int lanes = std::max(lanes_with(offsets, mask), x.lanes);
  if (lanes == 1) return store(advance(base, offsets), x, mask);
  auto& ir = state_->ir;
  llvm::Value* value = to_memory(splat(x, lanes), base);
  llvm::Value* addresses =
      ir.CreateGEP(memory_type(*state_, base.dtype), base.value, splat(offsets, lanes).value);
  if (mask && !target().has("avx512f")) {
    // As in a gather, lanes that are off write a place of our own.
    llvm::Value* unused =
        ir.CreateVectorSplat(lanes, state_->allocate(memory_type(*state_, base.dtype)));
    addresses = ir.CreateSelect(splat(std::exchange(mask, {}), lanes).value, addresses, unused);
  }
  ir.CreateMaskedScatter(value, addresses, alignment(base.dtype), mask_vector(*this, mask, lanes));
}

void Builder::prefetch(Pointer address, int level, bool for_writing) {
  ensure(level >= 1 && level <= 3, "there are three levels of cache");
  auto& ir = state_->ir;
  ir.CreateIntrinsic(
      llvm::Intrinsic::prefetch, {ir.getPtrTy()},
      {address.value, ir.getInt32(for_writing), ir.getInt32(4 - level), /*data=*/ir.getInt32(1)});
}

Variable Builder::variable(Reg initial) {
  const Variable result{state_->allocate(initial.value->getType()), initial.dtype, initial.lanes};
  set(result, initial);
  return result;
}

Reg Builder::get(Variable variable) {
  llvm::Type* type = state_->type(variable.dtype, variable.lanes);
  return {this, state_->ir.CreateLoad(type, variable.slot), variable.dtype, variable.lanes};
}

void Builder::set(Variable variable, Reg x) {
  ensure(x.dtype == variable.dtype, "a variable keeps its dtype");
  state_->ir.CreateStore(splat(x, variable.lanes).value, variable.slot);
}

void Builder::branch(Reg condition, const Body& then, const Body& otherwise, Odds odds) {
  ensure(!condition || (condition.dtype == boolean && condition.lanes == 1),
         "a condition is a scalar bool");
  if (const auto value = condition ? known(condition) : 1) {
    if (const Body& taken = *value != 0 ? then : otherwise) taken();
    return;
  }
  auto& ir = state_->ir;
  llvm::BasicBlock* join = state_->block("join");
  llvm::BasicBlock* on_true = then ? state_->block("then") : join;
  llvm::BasicBlock* on_false = otherwise ? state_->block("else") : join;
  llvm::MDBuilder metadata(ir.getContext());
  llvm::MDNode* weights = nullptr;
  if (odds == Odds::likely) weights = metadata.createBranchWeights(1000, 1);
  if (odds == Odds::unlikely) weights = metadata.createBranchWeights(1, 1000);
  ir.CreateCondBr(condition.value, on_true, on_false, weights);
  const auto enter = [&](llvm::BasicBlock* block) {
    block->moveAfter(ir.GetInsertBlock());
    ir.SetInsertPoint(block);
  };
  const auto emit = [&](llvm::BasicBlock* block, const Body& body) {
    if (!body) return;
    enter(block);
    body();
    ir.CreateBr(join);
  };
  emit(on_true, then);
  emit(on_false, otherwise);
  enter(join);
}

void Builder::loop(Reg from, Reg to, Reg step, const std::function<void(Reg)>& body) {
  for (const Reg bound : {from, to, step}) ensure_index(bound);
  auto& ir = state_->ir;
  // Tested at the bottom, the form that LLVM would otherwise need a pass to reach.
  branch(from < to, [&] {
    llvm::BasicBlock* before = ir.GetInsertBlock();
    llvm::BasicBlock* top = state_->block("loop");
    top->moveAfter(before);
    ir.CreateBr(top);
    ir.SetInsertPoint(top);
    llvm::PHINode* index = ir.CreatePHI(ir.getInt64Ty(), 2, "i");
    index->addIncoming(from.value, before);
    body({this, index, i64, 1});
    llvm::Value* next = ir.CreateNSWAdd(index, step.value);
    index->addIncoming(next, ir.GetInsertBlock());
    llvm::BasicBlock* done = state_->block("done");
    done->moveAfter(ir.GetInsertBlock());
    ir.CreateCondBr(ir.CreateICmpSLT(next, to.value), top, done);
    ir.SetInsertPoint(done);
  });
}

}  // namespace frit::cpu
