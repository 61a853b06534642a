#pragma once

#include <vector>

#include "frit/dim.h"

namespace frit {

/// Appends each symbol of `size` that `symbols` lacks, including those inside quotients.
void note_symbols(Dim size, std::vector<Dim>& symbols);

}  // namespace frit
