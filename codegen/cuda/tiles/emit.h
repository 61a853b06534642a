#pragma once

#include "codegen/cuda/source.h"
#include "codegen/cuda/tiles/tiling.h"

namespace frit::cuda {

/// A sweep's source, without its grid. If it has one pass, blocks can share its swept axis.
Source emit_sweep(const Tiling& tiling, Memory memory);

}  // namespace frit::cuda
