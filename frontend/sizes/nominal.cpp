#include "frontend/sizes/nominal.h"

#include <algorithm>

#include "frontend/sizes/polynomial.h"
#include "support/fail.h"

namespace frit {
namespace {

constexpr double nominal_size = 512;

double nominal(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::symbol:
    case Atom::Kind::index: return nominal_size;
    case Atom::Kind::quotient:
      if (atom.is_name() && atom.alone.makeup.nesting > 1) return nominal_size;
      [[fallthrough]];
    case Atom::Kind::floordiv: return frit::nominal(atom.a) / frit::nominal(atom.b);
    case Atom::Kind::mod: return frit::nominal(atom.b);
    case Atom::Kind::min: return std::min(frit::nominal(atom.a), frit::nominal(atom.b));
    case Atom::Kind::max:
    case Atom::Kind::broadcast: return std::max(frit::nominal(atom.a), frit::nominal(atom.b));
  }
  broken("unknown atom");
}

}  // namespace

double nominal(Dim size) {
  auto sum = static_cast<double>(offset_of(size));
  for (const Term& term : terms_of(size)) {
    auto value = static_cast<double>(term.coefficient);
    for (const Atom* factor : term.factors) value *= nominal(*factor);
    sum += value;
  }
  return std::clamp(sum, 1.0, 1e100);
}

double nominal_bytes(const Type& type) {
  auto bytes = static_cast<double>(size_of(type.dtype));
  for (const Dim size : type.shape) bytes *= nominal(size);
  return bytes;
}

}  // namespace frit
