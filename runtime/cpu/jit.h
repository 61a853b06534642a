#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace frit::cpu {

struct Unit;

/// The object file for `unit`, from the kernel cache or else compiled, which adds 1 to `compiles`.
std::string object_for(const std::shared_ptr<Unit>& unit, std::atomic<int64_t>& compiles);

/// An object file linked into this process by LLVM ORC. The code lives as long as this
/// or a copy does.
class LoadedCode {
 public:
  using Entry = int32_t (*)(const int64_t* arguments, int64_t begin, int64_t end, void* scratch);

  /// Any number of loaded objects may use the same `name`. Thread-safe.
  LoadedCode(const std::string& object, const std::string& name);

  Entry entry() const { return entry_; }

 private:
  std::shared_ptr<void> library_;
  Entry entry_ = nullptr;
};

}  // namespace frit::cpu
