#include "runtime/cuda/nvrtc.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <llvm/ADT/StringRef.h>
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "runtime/cache/build_id.h"
#include "runtime/cache/kernels.h"
#include "runtime/cuda/library.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

struct Nvrtc {
  Library library;

  FRIT_IMPORT(nvrtcVersion);
  FRIT_IMPORT(nvrtcGetErrorString);
  FRIT_IMPORT(nvrtcGetNumSupportedArchs);
  FRIT_IMPORT(nvrtcGetSupportedArchs);
  FRIT_IMPORT(nvrtcCreateProgram);
  FRIT_IMPORT(nvrtcDestroyProgram);
  FRIT_IMPORT(nvrtcCompileProgram);
  FRIT_IMPORT(nvrtcGetProgramLogSize);
  FRIT_IMPORT(nvrtcGetProgramLog);
  FRIT_IMPORT(nvrtcGetPTXSize);
  FRIT_IMPORT(nvrtcGetPTX);
  FRIT_IMPORT(nvrtcGetCUBINSize);
  FRIT_IMPORT(nvrtcGetCUBIN);

  std::vector<int> capabilities{};  // Ascending.
  std::string identity{};
  int major = 0;
  int minor = 0;
  bool suits_driver = false;

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
  }
};

// Older GPUs lack a 16-bit compare-and-swap, and independent scheduling of a warp's threads.
constexpr int oldest_capability = 70;

// NVRTC reports no patch level. Without a build id, the name and size of its file tell one.
std::string build_of(const void* function) {
  if (std::string id = build_id_at(function); !id.empty()) return id;
  Dl_info library{};
  if (dladdr(function, &library) == 0) return "";
  std::error_code ignored;
  const std::filesystem::path file = std::filesystem::canonical(library.dli_fname, ignored);
  return fmt::format("{} {}", file.filename().string(), std::filesystem::file_size(file, ignored));
}

const Nvrtc* load() {
  // One that is too new for the driver can still make a dump.
  const std::vector<int> usable = toolkit_versions();
  std::vector<int> versions = usable;
  versions.insert(versions.end(), known_toolkit_versions.begin(), known_toolkit_versions.end());
  const Library library(toolkit_names("nvrtc", versions));
  if (!library.loaded())
    fail("CUDA kernels cannot be compiled without NVRTC 12 or 13 ({})", library.problem());
  Nvrtc api{library};

  api.check(api.nvrtcVersion(&api.major, &api.minor));
  api.suits_driver = std::ranges::count(usable, api.major) > 0;

  // NVRTC opens its built-ins by name alone, which finds them once they are loaded.
  const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", api.major, api.minor);
  const Library preloaded(
      {builtins, std::filesystem::path(FRIT_NVRTC_LIBRARY).replace_filename(builtins)});

  api.identity = fmt::format("NVRTC {}.{} {}", api.major, api.minor,
                             build_of(reinterpret_cast<const void*>(api.nvrtcVersion)));

  int count = 0;
  api.check(api.nvrtcGetNumSupportedArchs(&count));
  api.capabilities.resize(count);
  api.check(api.nvrtcGetSupportedArchs(api.capabilities.data()));
  std::erase_if(api.capabilities, [](int capability) { return capability < oldest_capability; });
  return new Nvrtc(api);
}

const Nvrtc& nvrtc() {
  static const Nvrtc* const api = load();
  return *api;
}

std::string arch_option(Target target) {
  return fmt::format("--gpu-architecture={}_{}", target.native ? "sm" : "compute",
                     target.capability);
}

// The number that comes just before `label` in the assembler's log, or 0.
int number_before(llvm::StringRef log, llvm::StringRef label) {
  if (!log.contains(label)) return 0;
  return std::stoi(log.split(label).first.rsplit(' ').second.str());
}

}  // namespace

Target target_named(const std::string& arch) {
  const std::vector<int>& known = nvrtc().capabilities;
  for (const int capability : known) {
    if (arch == fmt::format("sm_{}", capability)) return {capability, true};
  }
  fail("unknown CUDA architecture \"{}\": use one of sm_{}", arch, fmt::join(known, ", sm_"));
}

Target target_for(int capability) {
  const std::vector<int>& known = nvrtc().capabilities;
  const auto newer = std::ranges::upper_bound(known, capability);
  if (newer == known.begin())
    fail("the GPU is sm_{}, and the oldest that frit can compile for is sm_{}", capability, *newer);
  return {*(newer - 1), *(newer - 1) == capability};
}

Compiled compile_source(const std::string& source, Target target, bool line_table) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    api.check(get_size(program, &size));
    std::string data(size, '\0');
    api.check(get(program, data.data()));
    return data;
  };
  const auto fetch_text = [&](auto get_size, auto get) {
    std::string text = fetch(get_size, get);
    text.resize(std::min(text.find('\0'), text.size()));
    return text;
  };

  const std::string arch = arch_option(target);
  std::vector<const char*> options{arch.c_str(), "--std=c++17", "--fmad=false", "-w"};
  // Beside a driver, NVRTC has a cache of its own, and a hit there leaves the log empty.
  if (std::pair(api.major, api.minor) >= std::pair(12, 9)) options.push_back("--no-cache");
  if (target.native) options.push_back("--ptxas-options=-v");
  if (line_table) options.push_back("--ptxas-options=-lineinfo");
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  const std::string log = fetch_text(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  if (result == NVRTC_ERROR_COMPILATION) broken("NVRTC rejects this source:\n" + source + log);
  api.check(result);

  Compiled compiled{.ptx = fetch_text(api.nvrtcGetPTXSize, api.nvrtcGetPTX)};
  if (!target.native) return compiled;
  compiled.cubin = fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
  compiled.resources = {.registers = number_before(log, " registers"),
                        .spilled_bytes = number_before(log, " bytes spill stores"),
                        .local_bytes = number_before(log, " bytes stack frame"),
                        .shared_bytes = number_before(log, " bytes smem")};
  return compiled;
}

std::string image_for(const std::string& source, Target target, std::atomic<int64_t>& compiles) {
  if (!nvrtc().suits_driver) {
    fail(
        "the NVIDIA driver is too old for NVRTC {}: update it to 580 or newer, or install NVRTC "
        "and cuBLAS 12",
        nvrtc().major);
  }
  const auto compile = [&] {
    Compiled compiled = compile_source(source, target);
    return std::move(target.native ? compiled.cubin : compiled.ptx);
  };
  return cache::find_or_compile(
      [&] { return std::vector{nvrtc().identity, arch_option(target), source}; }, compile,
      compiles);
}

}  // namespace frit::cuda
