#pragma once

// The table of variants for CUDA. docs/cuda.md describes them.

#include <memory>
#include <string>

#include "codegen/cuda/source.h"
#include "codegen/variant_table.h"

namespace frit::cuda {

/// It follows FRIT_CUDA_LAUNCH as that is now.
VariantTable<Source> variants_of(const std::shared_ptr<const Kernel>& kernel);

/// What a variant is called in a launch that splits its rows: "split_aligned", "split_general".
inline std::string split_name(const std::string& variant) {
  return "split_" + variant.substr(variant.find('_') + 1);
}

/// Into how many parts column accumulators divide `rows`. A block takes each part.
Dim parts_for(Dim rows);

}  // namespace frit::cuda
