#include "codegen/cpu/target.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>

#include "support/fail.h"

namespace frit::cpu {
namespace {

using Features = std::set<std::string>;

std::unique_ptr<llvm::MCSubtargetInfo> subtarget(const std::string& name,
                                                 const std::string& features) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      native_back_end().createMCSubtargetInfo(llvm::sys::getProcessTriple(), name, features));
}

// Those listed, and those that they or the name imply.
const Features& features_of(const Target& target) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, Features> known;
  const std::scoped_lock lock(mutex);
  const auto [found, is_new] = known.try_emplace({target.name, target.features});
  if (is_new && target.foreign) {
    for (const llvm::StringRef flag : llvm::split(target.features, ',')) {
      if (flag.starts_with("+")) found->second.emplace(flag.drop_front());
    }
  } else if (is_new) {
    const auto info = subtarget(target.name, target.features);
    for (const llvm::SubtargetFeatureKV& feature : info->getAllProcessorFeatures()) {
      if (info->hasFeature(feature.Value)) found->second.emplace(feature.Key);
    }
  }
  return found->second;
}

Target with_vector_width(Target target) {
  target.vector_bytes = target.has("avx512f") ? 64 : target.has("avx") ? 32 : 16;
  return target;
}

Target detect_host() {
  // The features are spelled out because a hypervisor may hide some that the name implies.
  Features flags;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    flags.insert((feature.second ? "+" : "-") + feature.first().str());
  }
  std::string features;
  for (const std::string& flag : flags) features += (features.empty() ? "" : ",") + flag;
  return with_vector_width({.name = llvm::sys::getHostCPUName().str(), .features = features});
}

// A name also implies tuning hints and system instructions, which no kernel contains.
bool may_be_used_by_kernels(const std::string& feature) {
  static constexpr std::array families = {"sse", "ssse",  "avx",    "fma",   "f16c",
                                          "bmi", "lzcnt", "popcnt", "movbe", "gfni",
                                          "xop", "tbm",   "sve",    "neon",  "fullfp16"};
  if (feature == "sse-unaligned-mem") return false;
  return std::ranges::any_of(families, [&](const char* name) { return feature.starts_with(name); });
}

}  // namespace

const llvm::Target& native_back_end() {
  static const llvm::Target* const back_end = [] {
    llvm::install_fatal_error_handler([](void*, const char* reason, bool) {
      broken(fmt::format("LLVM cannot go on: {}", reason));
    });
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    std::string error;
    const auto* found = llvm::TargetRegistry::lookupTarget(llvm::sys::getProcessTriple(), error);
    if (found == nullptr) fail("LLVM cannot generate code for this machine: {}", error);
    return found;
  }();
  return *back_end;
}

Target Target::host() {
  static const Target host = detect_host();
  return host;
}

Target Target::named(const std::string& name) {
  if (const size_t slash = name.find('/'); slash != std::string::npos) {
    Target target = named(name.substr(0, slash));
    const std::string bits = name.substr(slash + 1);
    if (bits != "128" && bits != "256" && bits != "512")
      fail("'{}' is not a vector width: there are 128, 256 and 512", bits);
    target.vector_bytes = std::stoi(bits) / 8;
    return target;
  }
  if (name == "native") return host();
  const Target target{.name = name};
  const bool is_valid = subtarget("", "")->isCPUStringValid(name);
  if (!is_valid || (host().is_x86() && !target.has("64bit"))) {
    fail("'{}' is not a 64-bit processor that LLVM knows; this machine's is '{}'", name,
         host().name);
  }
  return with_vector_width(target);
}

bool Target::has(const std::string& feature) const { return features_of(*this).contains(feature); }

bool Target::runs_on_host() const {
  const Features& available = features_of(host());
  return !foreign && std::ranges::all_of(features_of(*this), [&](const std::string& feature) {
    return available.contains(feature) || !may_be_used_by_kernels(feature);
  });
}

}  // namespace frit::cpu
