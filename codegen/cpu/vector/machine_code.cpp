#include "codegen/cpu/vector/machine_code.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <map>
#include <mutex>

#include <llvm/Support/CommandLine.h>
#include "codegen/cpu/vector/llvm_unit.h"
#include "support/fail.h"

namespace frit::cpu {
namespace {

using Machine = std::unique_ptr<llvm::TargetMachine>;

// A TargetMachine is slow to set up and serves one thread at a time, so idle ones are kept.
class MachinePool {
 public:
  // The options are global, but this copy of LLVM is ours alone.
  MachinePool() {
    const auto set = [](const char* name, const char* value) {
      if (llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name))
        option->addOccurrence(0, name, value);
    };
    // Wide vectors are emitted to interleave their pieces, which this scheduler would undo.
    set("enable-misched", "false");
    // Addresses are emitted as a fixed base and one index. Strength reduction would give each its
    // own counter, most of them on the stack.
    set("disable-lsr", "true");
  }
  Machine take(const Target& target) {
    {
      const std::scoped_lock lock(mutex_);
      if (auto node = idle_.extract(key(target))) return std::move(node.mapped());
    }
    llvm::TargetOptions options;
    options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
    options.MCOptions.AsmVerbose = true;  // A listing then says which accesses are spills.
    return Machine(native_back_end().createTargetMachine(
        llvm::sys::getProcessTriple(), target.name, target.features, options, llvm::Reloc::PIC_,
        llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
  }

  void give_back(const Target& target, Machine machine) {
    const std::scoped_lock lock(mutex_);
    idle_.emplace(key(target), std::move(machine));
  }

 private:
  static std::string key(const Target& target) { return target.name + ' ' + target.features; }

  std::mutex mutex_;
  std::multimap<std::string, Machine> idle_;
};

MachinePool& machines() {
  // Never destroyed: LLVM's own statics may go first.
  static auto* const pool = new MachinePool;
  return *pool;
}

// Left to itself, LLVM prints an error and exits.
void record_error(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
}

// Kernels arrive vectorised and unrolled, so all that is left is to tidy up. These are the passes
// of the code generator's own manager, which spares setting up a second one.
void optimise(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createLICMPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  passes.run(module);
}

std::string generate(llvm::Module& module, llvm::TargetMachine& machine,
                     llvm::CodeGenFileType kind) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  const bool refused =
      machine.addPassesToEmitFile(passes, stream, nullptr, kind, /*DisableVerify=*/true);
  ensure(!refused, "LLVM can write code for its own target");
  passes.run(module);
  return std::string(bytes);
}

std::string compile(Unit& unit, llvm::CodeGenFileType kind, std::string* ir) {
  ensure(unit.module != nullptr, "a unit is compiled once");
  ensure(!unit.target.foreign, "there is a back end for the target");
  const std::unique_ptr<llvm::Module> module = std::move(unit.module);
  // If LLVM fails, the machine is dropped, as its state is then unknown.
  Machine machine = machines().take(unit.target);
  std::string errors;
  unit.context.setDiagnosticHandlerCallBack(record_error, &errors);
  module->setTargetTriple(machine->getTargetTriple().str());
  module->setDataLayout(machine->createDataLayout());
  optimise(*module, *machine);
  if (ir != nullptr) llvm::raw_string_ostream(*ir) << *module;
  std::string code = generate(*module, *machine, kind);
  if (!errors.empty()) broken("LLVM cannot compile a kernel: " + errors);
  machines().give_back(unit.target, std::move(machine));
  return code;
}

}  // namespace

std::string compile_object(const std::shared_ptr<Unit>& unit) {
  return compile(*unit, llvm::CodeGenFileType::ObjectFile, nullptr);
}

std::string print_ir(const std::shared_ptr<Unit>& unit) {
  std::string text;
  llvm::raw_string_ostream(text) << *std::exchange(unit->module, {});
  return text;
}

Listing compile_listing(const std::shared_ptr<Unit>& unit) {
  Listing listing;
  listing.assembly = compile(*unit, llvm::CodeGenFileType::AssemblyFile, &listing.ir);
  return listing;
}

}  // namespace frit::cpu
