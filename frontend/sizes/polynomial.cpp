// Sums and products of atoms, and the walks over them. Division is in dim.cpp.

#include "frontend/sizes/polynomial.h"

#include <algorithm>
#include <tuple>

#include "frontend/sizes/intern.h"
#include "support/fail.h"

namespace frit {
namespace {

bool atom_before(const Atom* a, const Atom* b) {
  return std::tie(a->kind, a->name, a->hash) < std::tie(b->kind, b->name, b->hash);
}

// Graded order, highest degree first. Long division relies on it being kept by multiplication.
bool term_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, atom_before);
}

std::string to_string(const Atom& atom, bool in_product) {
  const auto operand = [](Dim d) {
    const Atom* lone = as_atom(d);
    if (lone != nullptr) return to_string(*lone, true);
    return d.constant() ? d.str() : "(" + d.str() + ")";
  };
  const auto infix = [&](const char* sign) {
    const std::string text = operand(atom.a) + sign + operand(atom.b);
    return in_product ? "(" + text + ")" : text;
  };
  const auto call = [&](const char* name) {
    return fmt::format("{}({}, {})", name, atom.a.str(), atom.b.str());
  };
  switch (atom.kind) {
    case Atom::Kind::symbol:
    case Atom::Kind::index: return atom.name;
    case Atom::Kind::quotient:
    case Atom::Kind::floordiv: return infix("//");
    case Atom::Kind::mod: return infix("%");
    case Atom::Kind::min: return call("min");
    case Atom::Kind::max: return call("max");
    case Atom::Kind::broadcast: return call("broadcast");
  }
  broken("unknown atom");
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("size overflow: {} + {} exceeds 64 bits", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail("size overflow: {} * {} exceeds 64 bits", a, b);
  return result;
}

Dim Terms::sum(std::vector<Term> terms, int64_t offset) {
  for (Term& term : terms) std::ranges::sort(term.factors, atom_before);
  std::ranges::sort(terms, term_before);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  Dim result = offset;
  if (!merged.empty()) result.terms_ = intern(std::move(merged));
  return result;
}

size_t Terms::hash_of(Dim d) {
  return mix_hash(d.terms_ != nullptr ? d.terms_->hash : 0, d.offset_);
}

Dim operator+(Dim a, Dim b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(terms_of(a).begin(), terms_of(a).end());
  terms.insert(terms.end(), terms_of(b).begin(), terms_of(b).end());
  return Terms::sum(std::move(terms), checked_add(offset_of(a), offset_of(b)));
}

Dim operator*(Dim a, Dim b) {
  if (a == 1 || b == 0) return b;
  if (b == 1 || a == 0) return a;
  std::vector<Term> terms;
  for (const Term& x : terms_of(a)) {
    for (const Term& y : terms_of(b)) {
      Term& both = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), x.factors});
      both.factors.insert(both.factors.end(), y.factors.begin(), y.factors.end());
    }
    if (offset_of(b) != 0) terms.push_back({checked_mul(x.coefficient, offset_of(b)), x.factors});
  }
  if (offset_of(a) != 0) {
    for (const Term& y : terms_of(b)) {
      terms.push_back({checked_mul(y.coefficient, offset_of(a)), y.factors});
    }
  }
  return Terms::sum(std::move(terms), checked_mul(offset_of(a), offset_of(b)));
}

Dim operator-(Dim a) { return a * -1; }
Dim operator-(Dim a, Dim b) { return a == b ? Dim(0) : a + -b; }

std::string Dim::str() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::vector<const Atom*>& factors) {
    // The lowest integer has no positive counterpart to subtract.
    const bool negative = coefficient < 0 && coefficient != INT64_MIN;
    const bool leading_minus = negative && text.empty();
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    const int64_t magnitude = negative ? -coefficient : coefficient;
    const bool numbered = magnitude != 1 || factors.empty();
    if (numbered) text += std::to_string(magnitude);
    for (size_t i = 0; i < factors.size(); ++i) {
      if (numbered || i > 0) text += '*';
      text += to_string(*factors[i], numbered || leading_minus || factors.size() > 1);
    }
  };
  for (const bool positive : {true, false}) {
    for (const Term& term : terms_of(*this)) {
      if ((term.coefficient > 0) == positive) append(term.coefficient, term.factors);
    }
  }
  if (offset_ != 0 || text.empty()) append(offset_, {});
  return text;
}

std::string to_string(std::span<const Dim> shape) {
  std::string text = "[";
  for (size_t i = 0; i < shape.size(); ++i) text += (i > 0 ? ", " : "") + shape[i].str();
  return text + "]";
}

Dim to_dim(const Atom* atom) { return Terms::sum({{1, {atom}}}); }
Dim to_dim(const Term& term) { return Terms::sum({term}); }

const Atom* as_atom(Dim d) {
  const auto terms = terms_of(d);
  const bool lone = offset_of(d) == 0 && terms.size() == 1 && terms[0].coefficient == 1 &&
                    terms[0].factors.size() == 1;
  return lone ? terms[0].factors[0] : nullptr;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim d : dims) result = result * d;
  return result;
}

bool plainly_nonnegative(Dim d) {
  return offset_of(d) >= 0 && std::ranges::all_of(terms_of(d), [](const Term& term) {
           return term.coefficient > 0 && std::ranges::all_of(term.factors, &Atom::nonnegative);
         });
}

Dim map_atoms(Dim d, const std::function<Dim(const Atom*)>& replace) {
  std::vector<Dim> replaced;
  bool changed = false;
  for (const Term& term : terms_of(d)) {
    for (const Atom* factor : term.factors) {
      changed |= as_atom(replaced.emplace_back(replace(factor))) != factor;
    }
  }
  if (!changed) return d;

  Dim result = offset_of(d);
  const Dim* next = replaced.data();
  for (const Term& term : terms_of(d)) {
    result = result + product({next, term.factors.size()}) * term.coefficient;
    next += term.factors.size();
  }
  return result;
}

Dim map_leaves(Dim d, const std::function<Dim(const Atom*)>& replace) {
  return map_atoms(d, [&](const Atom* atom) {
    if (atom->is_leaf()) return replace(atom);
    return combine(atom->kind, map_leaves(atom->a, replace), map_leaves(atom->b, replace));
  });
}

Dim substitute(Dim d, Dim leaf, Dim replacement) {
  if (!mentions(d, leaf)) return d;
  const Atom* target = as_atom(leaf);
  return map_leaves(d,
                    [&](const Atom* atom) { return atom == target ? replacement : to_dim(atom); });
}

void for_each_atom(Dim d, const std::function<void(const Atom*)>& visit) {
  for (const Term& term : terms_of(d)) {
    for (const Atom* factor : term.factors) {
      visit(factor);
      if (factor->is_leaf()) continue;
      for_each_atom(factor->a, visit);
      for_each_atom(factor->b, visit);
    }
  }
}

bool mentions(Dim d, Dim leaf) {
  const Atom* target = as_atom(leaf);
  bool found = false;
  for_each_atom(d, [&](const Atom* atom) { found |= atom == target; });
  return found;
}

void note_symbols(Dim size, std::vector<Dim>& symbols) {
  for_each_atom(size, [&](const Atom* atom) {
    if (atom->kind == Atom::Kind::quotient) {
      note_symbols(atom->a, symbols);
      note_symbols(atom->b, symbols);
    }
    if (atom->kind == Atom::Kind::symbol && std::ranges::count(symbols, to_dim(atom)) == 0)
      symbols.push_back(to_dim(atom));
  });
}

std::optional<Linear> split_linear(Dim d, const Atom* atom) {
  std::vector<Term> slope;
  std::vector<Term> rest;
  for (Term term : terms_of(d)) {
    const size_t power = std::erase(term.factors, atom);
    if (power > 1) return std::nullopt;
    (power == 1 ? slope : rest).push_back(std::move(term));
  }
  return Linear{Terms::sum(std::move(slope)), Terms::sum(std::move(rest), offset_of(d))};
}

std::optional<Dim> slope_in(Dim d, Dim leaf) {
  const auto linear = split_linear(d, as_atom(leaf));
  if (!linear || mentions(linear->slope, leaf) || mentions(linear->rest, leaf)) return std::nullopt;
  return linear->slope;
}

int64_t evaluate(Dim d, const std::function<int64_t(const Atom*)>& value_of) {
  int64_t sum = offset_of(d);
  for (const Term& term : terms_of(d)) {
    int64_t value = term.coefficient;
    for (const Atom* atom : term.factors) {
      value = checked_mul(value, atom->kind <= Atom::Kind::index
                                     ? value_of(atom)
                                     : combine(atom->kind, evaluate(atom->a, value_of),
                                               evaluate(atom->b, value_of)));
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

}  // namespace frit
