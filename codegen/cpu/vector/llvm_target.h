#pragma once

namespace llvm {
class Target;
}

namespace frit::cpu {

/// LLVM's back end for this process's architecture. The first call sets LLVM up, and from then on
/// its fatal errors are thrown as InternalError.
const llvm::Target& native_back_end();

}  // namespace frit::cpu
