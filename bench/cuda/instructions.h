#pragma once

// How many machine instructions a kernel issues. The stand-in driver counts how often each line of
// the PTX runs, and the assembler's line table carries those counts over to the machine code.

#include <string>

namespace frit::bench {

/// The instructions that warps issued since `standin_count_lines`, in launches of `function`.
/// `cubin` has a line table, and is assembled from the PTX that ran.
double issued_instructions(const std::string& function, const std::string& cubin);

}  // namespace frit::bench
