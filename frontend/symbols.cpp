#include "frontend/symbols.h"

#include <algorithm>

#include "frontend/polynomial.h"

namespace frit {

void note_symbols(Dim size, std::vector<Dim>& symbols) {
  for_each_atom(size, [&](const Atom* atom) {
    if (atom->kind == Atom::Kind::quotient)
      note_symbols(atom->a, symbols), note_symbols(atom->b, symbols);
    if (atom->kind == Atom::Kind::symbol && std::ranges::count(symbols, to_dim(atom)) == 0)
      symbols.push_back(to_dim(atom));
  });
}

}  // namespace frit
