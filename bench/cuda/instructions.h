#pragma once

// How many machine instructions a kernel issues. The stand-in driver counts how often each line of
// the PTX runs, and the assembler's line table carries those counts over to the machine code.

#include <string>

namespace frit::bench {

/// The instructions that warps issued since `standin_count_lines`, in launches of `function`.
/// `cubin` has a line table, and is assembled from the PTX that ran.
double issued_instructions(const std::string& function, const std::string& cubin);

/// The other machine instructions for each matrix instruction in a sweep's main loops, along the
/// shortest path that does all of a step's products and fetches: one that no mask cuts, and in
/// which no maximum rises.
double others_for_each_product(const std::string& cubin);

}  // namespace frit::bench
