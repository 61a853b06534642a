#pragma once

#include "frontend/polynomial.h"

namespace frit {

/// Like `for_each_atom`, but enters an atom only if `visit` gives true. Where many sizes share
/// their parts, as the steps of a chain of broadcasts do, that lets each part be seen once.
template <class Visit>
void walk_atoms(Dim d, const Visit& visit) {
  for (const Term& term : terms_of(d)) {
    for (const Atom* atom : term.factors) {
      if (!visit(atom) || atom->is_leaf()) continue;
      walk_atoms(atom->a, visit);
      walk_atoms(atom->b, visit);
    }
  }
}

}  // namespace frit
