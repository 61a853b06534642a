#pragma once

// The whole public API. libfrit.so exports what these headers declare between their visibility
// pragmas, and nothing else. So inner classes are named before the first pragma, and functions that
// a header defines stay outside the pair.

#include "frit/cache.h"
#include "frit/control.h"
#include "frit/dump.h"
#include "frit/embedding.h"
#include "frit/error.h"
#include "frit/files.h"
#include "frit/graph.h"
#include "frit/ops.h"
#include "frit/program.h"
#include "frit/reference.h"
#include "frit/tensor.h"
#include "frit/transforms.h"
