#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

namespace frit::cpu {

struct Unit;

/// The object file for `unit`, from the kernel cache or else compiled, which adds 1 to `compiles`.
std::string object_for(const std::shared_ptr<Unit>& unit, std::atomic<int64_t>& compiles);

/// An object file linked into this process by LLVM ORC. The code lives as long as this does.
class LoadedCode {
 public:
  using Entry = int32_t (*)(const int64_t* arguments, int64_t begin, int64_t end, void* scratch);

  /// Any number of loaded objects may use the same `name`. Thread-safe.
  LoadedCode(const std::string& object, const std::string& name);
  ~LoadedCode();
  LoadedCode(const LoadedCode&) = delete;
  LoadedCode& operator=(const LoadedCode&) = delete;

  Entry entry() const { return entry_; }

 private:
  struct Library;
  std::unique_ptr<Library> library_;
  Entry entry_ = nullptr;
};

}  // namespace frit::cpu
