#pragma once

// Finds the rows that add nothing to a chain's results, such as those whose label is ignored.

#include "fusion/tiles/chain.h"

namespace frit::streaming {

/// A bool for each row, known before the chain runs.
struct RowMask {
  Value condition;
  Rows rows;
  bool keeps_if;  ///< What the condition is in the rows that count.
};

/// The condition of a `where` that makes every result of the chain 0 in the rows that it drops.
/// Once a row is dropped so, a product with its 0 counts as 0 whatever the other factor holds.
std::optional<RowMask> find_row_mask(const Chain& chain);

}  // namespace frit::streaming
