#pragma once

// The CPU's table of variants. docs/cpu.md describes them.

#include <memory>

#include "codegen/cpu/tiling.h"
#include "codegen/variant_table.h"

namespace frit::cpu {

struct Code {
  Emitted function;
  Tiler tiler;
};

VariantTable<Code> variants_of(const std::shared_ptr<const Kernel>& kernel, const Target& target);

/// Into how many parts column accumulators divide `rows`.
Dim parts_for(Dim rows);

}  // namespace frit::cpu
