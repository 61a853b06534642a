#pragma once

// Where only some rows of a value are read, as in `logits[:, -1]` or `logits[mask]`, the row-wise
// work that leads to it is done for those rows alone.

#include <optional>

#include "frit/program.h"

namespace frit {

/// Gives nothing unless that spares a product some of its rows.
std::optional<Graph> narrow_rows(const Graph& graph);

}  // namespace frit
