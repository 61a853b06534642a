#pragma once

// The LLVM objects behind a Builder. Only the files that talk to LLVM include this.

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>

#include "codegen/cpu/vector/builder.h"

namespace frit::cpu {

struct Unit {
  Target target;
  llvm::LLVMContext context;
  /// Null once compiled.
  std::unique_ptr<llvm::Module> module;
};

struct Builder::State {
  State(const Target& target, const std::string& name);

  /// The type in registers.
  llvm::Type* type(DType dtype, int lanes);
  /// Room on the stack.
  llvm::Value* allocate(llvm::Type* type);
  llvm::BasicBlock* block(const char* name);

  std::shared_ptr<Unit> unit;
  llvm::IRBuilder<> ir;
  /// Appends to the entry block, which `finish` joins to `start`.
  llvm::IRBuilder<> entry;
  llvm::Function* function = nullptr;
  llvm::BasicBlock* start = nullptr;
  Variable status;
};

inline llvm::Type* with_lanes(llvm::Type* element, int lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

}  // namespace frit::cpu
