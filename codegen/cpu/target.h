#pragma once

#include <string>

namespace llvm {
class Target;
}

namespace frit::cpu {

/// The processor that code is generated for.
struct Target {
  std::string name;      ///< LLVM's name for it.
  std::string features;  ///< As in "+avx2,+fma"; empty means those that `name` implies.
  int vector_bytes = 16;
  /// Whether it is of another architecture. It then has just the `features` listed, and its code
  /// goes no further than LLVM IR, since only the native back end is linked.
  bool foreign = false;

  static Target host();
  /// LLVM's name or "native", and optionally a vector width in bits, as in "haswell/512". Vectors
  /// that are too wide for the processor become several instructions. An unknown name is an Error.
  static Target named(const std::string& name);

  /// How many f32s a vector holds. Every dtype takes that many lanes.
  int lanes() const { return vector_bytes / 4; }
  bool has(const std::string& feature) const;
  bool is_x86() const { return has("sse2"); }
  /// Whether it has masked loads and stores for elements of this many bytes.
  bool masks_accesses(size_t bytes) const { return has(bytes >= 4 ? "avx" : "avx512bw"); }
  /// Whether code for this target can run here.
  bool runs_on_host() const;
};

/// LLVM's back end for this process's architecture. The first call sets LLVM up, and from then on
/// its fatal errors are thrown as InternalError.
const llvm::Target& native_back_end();

}  // namespace frit::cpu
