#include "fusion/kernel/monomials.h"

#include <algorithm>

namespace frit {

bool is_invariant(Dim size) { return !makeup_of(size).has_index; }

std::vector<Monomial> monomials_of(Dim size) {
  std::vector<Monomial> monomials;
  const auto add = [&](Dim coefficient, const std::vector<const Atom*>& variables) {
    const auto found = std::ranges::find(monomials, variables, &Monomial::variables);
    if (found == monomials.end()) {
      monomials.push_back({coefficient, variables});
    } else {
      found->coefficient = found->coefficient + coefficient;
    }
  };
  for (const Term& term : terms_of(size)) {
    Term fixed{term.coefficient, {}};
    std::vector<const Atom*> variables;
    for (const Atom* factor : term.factors) {
      (is_invariant(to_dim(factor)) ? fixed.factors : variables).push_back(factor);
    }
    add(to_dim(fixed), variables);
  }
  if (offset_of(size) != 0) add(offset_of(size), {});
  return monomials;
}

}  // namespace frit
