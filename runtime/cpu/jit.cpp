#include "runtime/cpu/jit.h"

#include <fcntl.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/Object/ObjectFile.h>
#include <unistd.h>

#include <cinttypes>
#include <cmath>

#include "codegen/cpu/vector/llvm_unit.h"
#include "codegen/cpu/vector/machine_code.h"
#include "runtime/cache/kernels.h"
#include "support/fail.h"
#include "support/mutex.h"

namespace frit::cpu {
namespace {

namespace orc = llvm::orc;

template <class T>
T value_of(llvm::Expected<T> result) {
  if (!result) fail("cannot start the JIT: {}", toString(result.takeError()));
  return std::move(*result);
}

// All that a kernel may call. A list works however this library was loaded, and dlsym does not.
orc::SymbolMap c_library(orc::ExecutionSession& session) {
  orc::SymbolMap symbols;
  const auto add = [&](const std::string& name, auto* function) {
    symbols[session.intern(name)] = {
        orc::ExecutorAddr::fromPtr(function),
        llvm::JITSymbolFlags::Exported | llvm::JITSymbolFlags::Callable};
  };
  const auto unary = [&](const std::string& name, double (*wide)(double), float (*narrow)(float)) {
    add(name, wide);
    add(name + "f", narrow);
  };
  const auto binary = [&](const std::string& name, double (*wide)(double, double),
                          float (*narrow)(float, float)) {
    add(name, wide);
    add(name + "f", narrow);
  };
  unary("sin", std::sin, ::sinf);
  unary("cos", std::cos, ::cosf);
  binary("pow", std::pow, ::powf);
  binary("fmod", std::fmod, ::fmodf);
  // LLVM calls these on x86 processors older than SSE4.1.
  unary("floor", std::floor, ::floorf);
  unary("ceil", std::ceil, ::ceilf);
  unary("rint", std::rint, ::rintf);
  unary("trunc", std::trunc, ::truncf);
  return symbols;
}

class Linker {
 public:
  Linker()
      : session_(value_of(orc::SelfExecutorProcessControl::Create())),
        layer_(session_),
        c_library_(session_.createBareJITDylib("libc")) {
    native_back_end();
    session_.setErrorReporter([this](llvm::Error error) { cause_ = toString(std::move(error)); });
    llvm::cantFail(c_library_.define(orc::absoluteSymbols(c_library(session_))));
  }

  // Each object gets a library of its own, so that names cannot collide.
  std::pair<orc::JITDylib*, LoadedCode::Entry> load(const std::string& object,
                                                    const std::string& name) {
    const std::scoped_lock lock(mutex_);
    cause_.clear();
    orc::JITDylib& library = session_.createBareJITDylib(std::to_string(++loads_));
    library.addToLinkOrder(c_library_);
    auto symbol = [&]() -> llvm::Expected<orc::ExecutorSymbolDef> {
      llvm::Error error = layer_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object, name));
      if (error) return error;
      return session_.lookup({&library}, name);
    }();
    if (symbol) return {&library, symbol->getAddress().toPtr<LoadedCode::Entry>()};
    const std::string failure = toString(symbol.takeError());
    llvm::consumeError(session_.removeJITDylib(library));
    fail("cannot load kernel '{}': {}", name, cause_.empty() ? failure : cause_);
  }

  void unload(orc::JITDylib& library) {
    const std::scoped_lock lock(mutex_);
    llvm::consumeError(session_.removeJITDylib(library));
    // Finding the names that nothing uses takes a walk over all of them.
    if (++unloads_ % 64 == 0) session_.getSymbolStringPool()->clearDeadEntries();
  }

 private:
  Mutex mutex_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer layer_;
  orc::JITDylib& c_library_;
  /// ORC reports why linking failed apart from the lookup that it fails.
  std::string cause_;
  uint64_t loads_ = 0;
  uint64_t unloads_ = 0;
};

Linker& linker() {
  // Never destroyed: a static object of the caller's may hold code until the process ends.
  static auto* const instance = new Linker;
  return *instance;
}

std::string bitcode_of(const llvm::Module& module) {
  llvm::SmallString<0> bytes;
  {
    llvm::BitcodeWriter writer(bytes);
    writer.writeModule(module);
    writer.writeStrtab();
  }
  return std::string(bytes);
}

// `perf` looks in this file for the names of code that no binary has.
void tell_perf(const std::string& object, const std::string& name, LoadedCode::Entry entry) {
  const char* const wanted = secure_getenv("FRIT_PERF_MAP");
  if (wanted == nullptr || std::string_view(wanted) != "1") return;
  const auto parsed = value_of(llvm::object::ObjectFile::createObjectFile({object, name}));
  uint64_t bytes = 0;
  for (const llvm::object::SectionRef& section : parsed->sections())
    bytes += section.isText() ? section.getSize() : 0;
  const int file = open(fmt::format("/tmp/perf-{}.map", getpid()).c_str(),
                        O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (file < 0) return;
  dprintf(file, "%" PRIxPTR " %" PRIx64 " %s\n", reinterpret_cast<uintptr_t>(entry), bytes,
          name.c_str());
  close(file);
}

}  // namespace

// The key is the IR itself, so nothing that shapes a kernel can be left out of it.
std::string object_for(const std::shared_ptr<Unit>& unit, std::atomic<int64_t>& compiles) {
  const auto recipe = [&] {
    return std::vector{unit->target.name, unit->target.features, bitcode_of(*unit->module)};
  };
  return cache::find_or_compile(recipe, [&] { return compile_object(unit); }, compiles);
}

LoadedCode::LoadedCode(const std::string& object, const std::string& name) {
  const auto [library, entry] = linker().load(object, name);
  library_ = {library, [](orc::JITDylib* loaded) { linker().unload(*loaded); }};
  entry_ = entry;
  tell_perf(object, name, entry);
}

}  // namespace frit::cpu
