// Symbols, and the normal form of the operations that make atoms.

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "frontend/sizes/intern.h"
#include "frontend/sizes/polynomial.h"
#include "support/characters.h"
#include "support/fail.h"

namespace frit {
namespace {

using Kind = Atom::Kind;

bool is_nonnegative(Kind kind, Dim a, Dim b) {
  switch (kind) {
    case Kind::symbol:
    case Kind::index:
    case Kind::quotient:
    case Kind::broadcast: return true;
    case Kind::floordiv:
    case Kind::min: return plainly_nonnegative(a) && plainly_nonnegative(b);
    case Kind::mod: return plainly_nonnegative(b - 1) || is_nonnegative(Kind::floordiv, a, b);
    case Kind::max: return plainly_nonnegative(a) || plainly_nonnegative(b);
  }
  broken("unknown atom");
}

Dim make_atom(Kind kind, std::string_view name, Dim a, Dim b) {
  return to_dim(intern(Atom{kind, std::string(name), a, b, is_nonnegative(kind, a, b)}));
}

Dim make_commutative(Kind kind, Dim a, Dim b) {
  // Those short enough to be read go by their spelling.
  const bool is_short = makeup_of(a).weight + makeup_of(b).weight <= 8;
  const auto reversed = [&] {
    return is_short ? b.str() < a.str() : Terms::hash_of(b) < Terms::hash_of(a);
  };
  if (a.constant() || (!b.constant() && reversed())) std::swap(a, b);
  return make_atom(kind, "", a, b);
}

std::optional<Term> divide_term(Term term, const Term& by) {
  if (term.coefficient % by.coefficient != 0) return std::nullopt;
  term.coefficient /= by.coefficient;
  for (const Atom* factor : by.factors) {
    const auto found = std::ranges::find(term.factors, factor);
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

std::vector<Term> all_terms(Dim d) {
  std::vector<Term> terms(terms_of(d).begin(), terms_of(d).end());
  if (offset_of(d) != 0) terms.push_back({offset_of(d), {}});
  return terms;
}

// `a / b` as `whole + rest / divisor`, and `a % b` as `common * (rest % divisor)`.
struct Division {
  Dim whole, rest, divisor, common;
};

// Takes whole multiples of `b` out of `a`, as far as that makes the remainder simpler.
Division take_multiples(Dim a, Dim b) {
  const Term lead = all_terms(b).front();
  Division best{0, a, b, 1};
  Division at = best;
  constexpr int most_steps = 64;
  for (int step = 0; step < most_steps; ++step) {
    std::optional<Term> part;
    for (const Term& term : terms_of(at.rest)) {
      part = divide_term(term, lead);
      if (part) break;
    }
    if (!part) break;
    at.whole = at.whole + to_dim(*part);
    at.rest = at.rest - to_dim(*part) * b;
    if (all_terms(at.rest).size() < all_terms(best.rest).size()) best = at;
  }
  if (const auto divisor = b.constant()) {
    const int64_t whole = combine(Kind::floordiv, offset_of(best.rest), *divisor);
    best.whole = best.whole + whole;
    best.rest = best.rest - checked_mul(whole, *divisor);
  }
  return best;
}

Division divide(Dim a, Dim b) {
  Division result = take_multiples(a, b);
  if (result.rest == 0) return result;

  std::vector<Term> top = all_terms(result.rest);
  std::vector<Term> bottom = all_terms(b);
  Term common = bottom.front();
  for (const auto* side : {&top, &bottom}) {
    for (const Term& term : *side) {
      common.coefficient = std::gcd(common.coefficient, term.coefficient);
      Term shared{common.coefficient, {}};
      for (const Atom* factor : common.factors) {
        shared.factors.push_back(factor);
        if (!divide_term(term, shared)) shared.factors.pop_back();
      }
      common = shared;
    }
  }
  if (b.constant() && *b.constant() < 0) common.coefficient = -common.coefficient;
  for (auto* side : {&top, &bottom}) {
    for (Term& term : *side) term = *divide_term(term, common);
  }
  return {result.whole, Terms::sum(top), Terms::sum(bottom), to_dim(common)};
}

const Atom* as_atom_of(Kind kind, Dim d) {
  const Atom* atom = as_atom(d);
  return atom != nullptr && atom->kind == kind ? atom : nullptr;
}

// What a nest of atoms of `kind` merges.
void collect_operands(Kind kind, Dim d, std::vector<Dim>& operands) {
  const Atom* atom = as_atom_of(kind, d);
  if (atom == nullptr) return operands.push_back(d);
  collect_operands(kind, atom->a, operands);
  collect_operands(kind, atom->b, operands);
}

// Whether `outer` is an atom of `kind` that already takes `inner` into account.
bool absorbs(Kind kind, Dim outer, Dim inner) {
  if (outer == inner) return true;
  if (as_atom_of(kind, outer) == nullptr) return false;
  std::vector<Dim> taken;
  std::vector<Dim> wanted;
  collect_operands(kind, outer, taken);
  collect_operands(kind, inner, wanted);
  if (wanted.size() == 1) return std::ranges::find(taken, inner) != taken.end();
  const std::unordered_set<Dim> set(taken.begin(), taken.end());
  return std::ranges::all_of(wanted, [&](Dim operand) { return set.contains(operand); });
}

// `a` without an inner bound that `b` makes idle: max(max(n, 0) - 1, 0) is max(n - 1, 0). That
// keeps the size of a slice of a slice as small as that of one.
std::optional<Dim> without_idle_bound(Kind kind, Dim a, Dim b) {
  for (const Term& term : terms_of(a)) {
    if (term.coefficient != 1 || term.factors.size() != 1 || term.factors[0]->kind != kind)
      continue;
    const Atom& inner = *term.factors[0];
    const Dim rest = a - to_dim(term);
    for (const auto& [idle, kept] : {std::pair(inner.a, inner.b), {inner.b, inner.a}}) {
      const Dim margin = b - (idle + rest);
      if (plainly_nonnegative(kind == Kind::max ? margin : -margin)) return kept + rest;
    }
  }
  return std::nullopt;
}

Dim make_extreme(Kind kind, Dim a, Dim b) {
  if (const auto simpler = without_idle_bound(kind, a, b)) return combine(kind, *simpler, b);
  if (const auto simpler = without_idle_bound(kind, b, a)) return combine(kind, a, *simpler);
  return make_commutative(kind, a, b);
}

}  // namespace

bool is_identifier(std::string_view name) {
  return !name.empty() && (name[0] < '0' || name[0] > '9') && name_length(name) == name.size();
}

Dim Dim::symbol(std::string_view name) {
  if (!is_identifier(name)) {
    fail("\"{}\" cannot name a size: use letters, digits and underscores, as in \"batch\"", name);
  }
  return make_atom(Kind::symbol, name, 0, 0);
}

Dim index_symbol(std::string_view name) { return make_atom(Kind::index, name, 0, 0); }
Dim quotient(Dim a, Dim b) { return make_atom(Kind::quotient, "", a, b); }

Dim operator/(Dim a, Dim b) {
  if (b == 0) return 0;
  if (b == 1 || b == -1) return a * b;
  const auto [whole, rest, divisor, common] = divide(a, b);
  if (rest == 0) return whole;
  if (rest.constant() && divisor.constant()) {
    return whole + combine(Kind::floordiv, *rest.constant(), *divisor.constant());
  }
  if (divisor == 1) return whole + rest;
  const Atom* inner = as_atom_of(Kind::floordiv, rest);
  if (inner != nullptr && plainly_nonnegative(inner->b) && plainly_nonnegative(divisor)) {
    return whole + inner->a / (inner->b * divisor);
  }
  return whole + make_atom(Kind::floordiv, "", rest, divisor);
}

Dim operator%(Dim a, Dim b) {
  if (b == 0) return a;
  if (b == 1 || b == -1) return 0;
  const auto [whole, rest, divisor, common] = divide(a, b);
  if (rest == 0) return 0;
  if (rest.constant() && divisor.constant()) {
    return common * combine(Kind::mod, *rest.constant(), *divisor.constant());
  }
  const Atom* inner = as_atom_of(Kind::mod, rest);
  if (inner != nullptr && inner->b % divisor == 0) return common * (inner->a % divisor);
  if (divisor == 1) return 0;
  return common * make_atom(Kind::mod, "", rest, divisor);
}

Dim min(Dim a, Dim b) {
  if (plainly_nonnegative(b - a) || absorbs(Kind::min, a, b)) return a;
  if (plainly_nonnegative(a - b) || absorbs(Kind::min, b, a)) return b;
  return make_extreme(Kind::min, a, b);
}

Dim max(Dim a, Dim b) {
  if (plainly_nonnegative(a - b) || absorbs(Kind::max, a, b)) return a;
  if (plainly_nonnegative(b - a) || absorbs(Kind::max, b, a)) return b;
  return make_extreme(Kind::max, a, b);
}

Dim broadcast(Dim a, Dim b) {
  if (b == 1 || absorbs(Kind::broadcast, a, b)) return a;
  if (a == 1 || absorbs(Kind::broadcast, b, a)) return b;
  if (a.constant()) return a;
  if (b.constant()) return b;
  return make_commutative(Kind::broadcast, a, b);
}

Dim combine(Kind kind, Dim a, Dim b) {
  switch (kind) {
    case Kind::quotient:
    case Kind::floordiv: return a / b;
    case Kind::mod: return a % b;
    case Kind::min: return min(a, b);
    case Kind::max: return max(a, b);
    case Kind::broadcast: return broadcast(a, b);
    case Kind::symbol:
    case Kind::index: break;
  }
  broken("a symbol has no arguments");
}

int64_t combine(Kind kind, int64_t a, int64_t b) {
  switch (kind) {
    case Kind::quotient:
    case Kind::floordiv:
      if (b == 0 || b == -1) return checked_mul(a, b);
      return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
    case Kind::mod:
      if (b == 0 || b == -1) return b == 0 ? a : 0;
      return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
    case Kind::min: return std::min(a, b);
    case Kind::max: return std::max(a, b);
    case Kind::broadcast: return a == 1 ? b : a;
    case Kind::symbol:
    case Kind::index: break;
  }
  broken("a symbol has no arguments");
}

}  // namespace frit
