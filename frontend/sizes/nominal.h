#pragma once

// Costs never look at actual sizes: every symbol has one nominal size.

#include "frit/type.h"

namespace frit {

double nominal(Dim size);
double nominal_bytes(const Type& type);

}  // namespace frit
