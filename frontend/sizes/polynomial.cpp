// Sums and products of atoms, and the walks over them. Division is in dim.cpp.

#include "frontend/sizes/polynomial.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "frontend/sizes/intern.h"
#include "support/fail.h"

namespace frit {
namespace {

bool atom_before(const Atom* a, const Atom* b) {
  return a != b && std::tie(a->kind, a->name, a->hash) < std::tie(b->kind, b->name, b->hash);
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
      if (atom.b == 1 && makeup_of(atom.a).weight <= 8) return "(" + atom.a.str() + ")";
      return atom.is_name() ? fmt::format("_n{:08x}", atom.hash >> 32) : infix("//");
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
  if (!std::ranges::is_sorted(terms, term_before)) std::ranges::sort(terms, term_before);
  size_t kept = 0;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (kept > 0 && terms[kept - 1].factors == term.factors) {
      terms[kept - 1].coefficient = checked_add(terms[kept - 1].coefficient, term.coefficient);
    } else {
      std::swap(terms[kept++], term);
    }
  }
  terms.resize(kept);
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  return plus(terms.empty() ? nullptr : intern(std::move(terms)), offset);
}

size_t Terms::hash_of(Dim d) {
  return mix_hash(d.terms_ != nullptr ? d.terms_->hash : 0, d.offset_);
}

Dim operator+(Dim a, Dim b) {
  const int64_t offset = checked_add(offset_of(a), offset_of(b));
  if (a.constant() || b.constant()) return Terms::plus(Terms::of(a.constant() ? b : a), offset);
  std::vector<Term> terms(terms_of(a).size() + terms_of(b).size());
  std::ranges::merge(terms_of(a), terms_of(b), terms.begin(), term_before);
  return Terms::sum(std::move(terms), offset);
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
Dim operator-(Dim a, Dim b) {
  if (Terms::of(a) != Terms::of(b)) return a + -b;
  return a == b ? 0 : checked_add(offset_of(a), checked_mul(offset_of(b), -1));
}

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

Dim to_dim(const Term& term) { return Terms::sum({term}); }

const Atom* as_atom(Dim d) {
  if (d.constant() || offset_of(d) != 0) return nullptr;
  const Atom* first = terms_of(d)[0].factors[0];
  return Terms::of(d) == &first->alone ? first : nullptr;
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
  if (const Atom* atom = as_atom(d)) return replace(atom);
  std::vector<Dim> replaced;
  bool changed = false;
  for (const Term& term : terms_of(d)) {
    for (const Atom* factor : term.factors) {
      changed |= as_atom(replaced.emplace_back(replace(factor))) != factor;
    }
  }
  if (!changed) return d;

  std::vector<Term> terms;
  const Dim* next = replaced.data();
  for (const Term& term : terms_of(d)) {
    const Dim part = product({next, term.factors.size()}) * term.coefficient;
    terms.insert(terms.end(), terms_of(part).begin(), terms_of(part).end());
    terms.push_back({offset_of(part), {}});
    next += term.factors.size();
  }
  return Terms::sum(std::move(terms), offset_of(d));
}

Dim map_leaves(Dim d, const std::function<Dim(const Atom*)>& replace) {
  return map_atoms(d, [&](const Atom* atom) {
    if (atom->is_leaf()) return replace(atom);
    const Dim a = map_leaves(atom->a, replace);
    const Dim b = map_leaves(atom->b, replace);
    return a == atom->a && b == atom->b ? to_dim(atom) : combine(atom->kind, a, b);
  });
}

Dim substitute(Dim d, Dim leaf, Dim replacement) {
  if (!mentions(d, leaf)) return d;
  const Atom* target = as_atom(leaf);
  return map_leaves(d,
                    [&](const Atom* atom) { return atom == target ? replacement : to_dim(atom); });
}

void for_each_quotient(Dim d, const std::function<bool(const Atom*)>& done,
                       const std::function<void(const Atom*)>& visit) {
  std::vector<const Atom*> pending;
  const auto add_undone = [&](Dim size) {
    if (makeup_of(size).nesting == 0) return;
    for_each_atom(size, [&](const Atom* atom) {
      if (atom->kind == Atom::Kind::quotient && !done(atom)) pending.push_back(atom);
    });
  };
  add_undone(d);
  while (!pending.empty()) {
    const Atom* top = pending.back();
    const size_t before = pending.size();
    if (!done(top)) {
      add_undone(top->a);
      add_undone(top->b);
      if (pending.size() > before) continue;
      visit(top);
    }
    pending.pop_back();
  }
}

bool mentions(Dim d, Dim part) {
  const Atom* target = as_atom(part);
  bool found = false;
  walk_atoms(d, [&](const Atom* atom) { return !(found |= atom == target); });
  return found;
}

void note_symbols(Dim size, std::vector<Dim>& symbols) {
  const auto note = [&](const Atom* atom) {
    if (atom->kind == Atom::Kind::symbol && std::ranges::count(symbols, to_dim(atom)) == 0)
      symbols.push_back(to_dim(atom));
  };
  std::unordered_set<const Atom*> entered;
  for_each_quotient(
      size, [&](const Atom* atom) { return entered.contains(atom); },
      [&](const Atom* atom) {
        entered.insert(atom);
        for (const Dim argument : {atom->a, atom->b}) for_each_atom(argument, note);
      });
  for_each_atom(size, note);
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

int64_t evaluate_leaves(Dim d, const std::function<int64_t(const Atom*)>& value_of) {
  int64_t sum = offset_of(d);
  for (const Term& term : terms_of(d)) {
    int64_t value = term.coefficient;
    for (const Atom* atom : term.factors) {
      value = checked_mul(value, atom->is_leaf()
                                     ? value_of(atom)
                                     : combine(atom->kind, evaluate_leaves(atom->a, value_of),
                                               evaluate_leaves(atom->b, value_of)));
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

int64_t evaluate(Dim d, const std::function<int64_t(const Atom*)>& value_of) {
  if (makeup_of(d).nesting == 0) return evaluate_leaves(d, value_of);
  std::unordered_map<const Atom*, int64_t> quotients;
  const auto value = [&](Dim size) {
    return evaluate_leaves(size, [&](const Atom* leaf) {
      return leaf->kind == Atom::Kind::quotient ? quotients.at(leaf) : value_of(leaf);
    });
  };
  for_each_quotient(
      d, [&](const Atom* atom) { return quotients.contains(atom); },
      [&](const Atom* atom) {
        quotients.emplace(atom, combine(atom->kind, value(atom->a), value(atom->b)));
      });
  return value(d);
}

}  // namespace frit
