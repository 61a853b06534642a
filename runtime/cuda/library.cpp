#include "runtime/cuda/library.h"

#include <cuda.h>
#include <dlfcn.h>

#include <filesystem>

#include "support/fail.h"

namespace frit::cuda {

Library::Library(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    name_ = name;
    if (handle_ != nullptr) return;
    if (problem_.empty()) problem_ = dlerror();
  }
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("{} has no {}: frit needs CUDA 12 or later", name_, name);
  return address;
}

// A driver runs any toolkit of its own major version or an older one.
std::vector<int> toolkit_versions() {
  std::vector<int> versions(known_toolkit_versions.begin(), known_toolkit_versions.end());
  const Library library({"libcuda.so.1"});
  if (!library.loaded()) return versions;
  const auto ask =
      reinterpret_cast<decltype(&cuDriverGetVersion)>(library.symbol("cuDriverGetVersion"));
  if (int newest = 0; ask(&newest) == CUDA_SUCCESS && newest > 0)
    std::erase_if(versions, [&](int version) { return version > newest / 1000; });
  return versions;
}

std::vector<std::string> toolkit_names(const std::string& library, std::span<const int> versions) {
  const std::filesystem::path folder = std::filesystem::path(FRIT_NVRTC_LIBRARY).parent_path();
  std::vector<std::string> names;
  for (const int version : versions) {
    const std::string name = fmt::format("lib{}.so.{}", library, version);
    names.push_back(name);
    names.push_back(folder / name);
  }
  return names;
}

}  // namespace frit::cuda
