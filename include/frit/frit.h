#pragma once

// The whole public API.

#include "frit/cache.h"
#include "frit/control.h"
#include "frit/error.h"
#include "frit/graph.h"
#include "frit/ops.h"
#include "frit/program.h"
#include "frit/tensor.h"
