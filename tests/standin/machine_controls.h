// Calls that watch or steer how the stand-in runs kernels. Find them as those of standin.h, and
// synchronise before each.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Starts to count, from 0, how often a warp runs each line of PTX.
void standin_count_lines(void);

// That count for a line, numbered from 1, of the kernels with this name.
uint64_t standin_line_runs(const char* kernel, uint32_t line);

// While this is not 0, blocks, and the warps of a block, run from the last to the first.
void standin_reverse_order(int reversed);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
