// The part of Facts that rewrites sizes.

#include <algorithm>
#include <utility>

#include "frontend/sizes/facts.h"
#include "frontend/sizes/ranges.h"

namespace frit {
namespace {

using Kind = Atom::Kind;

// Turns `min(n, 2) + max(n - 2, 0)`, the head and the tail of an axis, back into `n`.
Dim rejoin_slices(Dim d) {
  if (terms_of(d).size() < 2) return d;
  for (const Term& term : terms_of(d)) {
    if (term.factors.size() != 1 || term.factors[0]->kind != Kind::min) continue;
    const Atom& head = *term.factors[0];
    for (const auto& [whole, cut] : {std::pair(head.a, head.b), {head.b, head.a}}) {
      const Dim joined = d - to_dim(term) + (whole - max(whole - cut, 0)) * term.coefficient;
      if (makeup_of(joined).weight < makeup_of(d).weight) return rejoin_slices(joined);
    }
  }
  return d;
}

// The first few sizes that the terms of `d` clamp, as `min(n, 2)` does `n`.
std::vector<Dim> clamped_in(Dim d) {
  constexpr size_t most = 4;
  std::vector<Dim> sizes;
  for (const Term& term : terms_of(d)) {
    const Atom& atom = *term.factors[0];
    if (atom.kind == Kind::min && atom.b.constant() && sizes.size() < most) sizes.push_back(atom.a);
  }
  return sizes;
}

Dim rejoin(Dim d) { return rejoin_slices(rejoin_split_index(d)); }

}  // namespace

// A range says that its extent is not 0, which code that lies outside its loop cannot count on.
Scope narrowed(const Scope& scope, Dim a, Dim b) {
  Scope result{{}, scope.conditions};
  for (const Scope::Range& range : scope.ranges) {
    const auto in = [index = to_dim(range.index)](Dim d) { return mentions(d, index); };
    const auto in_either = [&](const Condition& known) { return in(known.a) || in(known.b); };
    if (in(a) || in(b) || std::ranges::any_of(scope.conditions, in_either))
      result.ranges.push_back(range);
  }
  return result;
}

Dim Facts::simplify(Dim d, const Scope& scope) const {
  if (!makeup_of(d).has_index && scope.conditions.empty()) return substituted(d);
  const Question question{equal(d, 0), narrowed(scope, d)};
  const auto found = simplified_in_scope_.find(question);
  if (found != simplified_in_scope_.end() && found->second.version == version_)
    return found->second.value;
  const Dim result = rejoin(map_atoms(d, [&](const Atom* atom) {
    const bool fixed = !atom->alone.makeup.has_index && scope.conditions.empty();
    return fixed || atom->is_leaf() ? substituted(to_dim(atom)) : decide(*atom, question.scope);
  }));
  simplified_in_scope_[question] = {result, version_};
  return result;
}

Shape Facts::simplify(Shape shape) const {
  for (Dim& d : shape) d = substituted(d);
  return shape;
}

// Newer facts are applied to the last result and not to `d`, as a union-find compresses its paths.
Dim Facts::substituted(Dim d) const {
  if (d.constant()) return d;
  auto& [known, version] = simplified_.try_emplace(d, Cached<Dim>{d, -1}).first->second;
  // Marking it first also ends any circle of replacements.
  if (std::exchange(version, version_) == version_) return known;
  const Dim from = known;
  Dim result = map_atoms(from, [&](const Atom* atom) {
    return d == to_dim(atom) ? substituted(*atom) : substituted(to_dim(atom));
  });
  if (as_atom(result) == nullptr) {
    result = rejoin(result);
    const Dim open = unfolded(result);
    if (makeup_of(open).weight < makeup_of(result).weight) result = substituted(open);
  }
  if (makeup_of(result).weight > std::max(makeup_of(from).weight, 8 * most_weight)) result = from;
  return (simplified_[d] = {result, version_}).value;
}

Dim Facts::substituted(const Atom& atom) const {
  const auto is_known = [&](const Atom* at) {
    return own_.contains(at) || replacements_.contains(at);
  };
  // Without facts nothing would get simpler, and a kernel would lose the sizes that it is given.
  if (atom.kind == Kind::quotient && version_ > 0) {
    for_each_quotient(to_dim(&atom), is_known, [&](const Atom* inner) {
      const Dim value = shortened(substituted(inner->a / inner->b));
      if (value != to_dim(inner)) replacements_[inner] = value;
    });
  }
  const auto replaced = [&](const Atom* at) {
    const auto found = replacements_.find(at);
    return found != replacements_.end() ? substituted(found->second) : to_dim(at);
  };
  if (atom.is_leaf() || replacements_.contains(&atom)) return replaced(&atom);
  return map_atoms(decide(atom, {}), replaced);
}

Dim Facts::decide(const Atom& atom, const Scope& scope) const {
  const Dim a = simplify(atom.a, scope);
  const Dim b = simplify(atom.b, scope);
  switch (atom.kind) {
    case Kind::floordiv:
    case Kind::mod: return divide_in_range(atom.kind, a, b, scope);
    case Kind::min:
    case Kind::max:
      if (proves(at_least(a, b), scope)) return atom.kind == Kind::min ? b : a;
      if (proves(at_least(b, a), scope)) return atom.kind == Kind::min ? a : b;
      break;
    case Kind::broadcast:
      if (is_evident(equal(a, b)) || is_evident(equal(b, 1))) return a;
      if (is_evident(equal(a, 1))) return b;
      break;
    case Kind::symbol:
    case Kind::index:
    case Kind::quotient: return to_dim(&atom);
  }
  return combine(atom.kind, a, b);
}

Dim Facts::shortened(Dim extent) const {
  if (makeup_of(extent).weight <= most_weight) return extent;
  extent = substituted(extent);
  return makeup_of(extent).weight <= most_weight ? extent : named(extent);
}

Shape Facts::running_sums(const Shape& extents) const {
  Shape sums = {0};
  bool is_long = false;
  for (const Dim extent : extents) {
    const Dim sum = sums.back() + extent;
    is_long |= makeup_of(sums.emplace_back(shortened(sum))).nesting > makeup_of(sum).nesting;
  }
  // A name with a tail would soon be too long again.
  if (is_long && as_atom(sums.back()) == nullptr) sums.back() = named(sums.back());
  // Slices that are joined again often give back the size that they were cut from.
  for (const Dim whole : clamped_in(sums.back())) {
    if (makeup_of(whole).weight < makeup_of(sums.back()).weight && same(sums.back(), whole))
      sums.back() = whole;
  }
  return sums;
}

// `d` with its outermost name written out, which may cancel the names within that.
Dim Facts::unfolded(Dim d) const {
  const Atom* outermost = nullptr;
  for (const Term& term : terms_of(d)) {
    for (const Atom* atom : term.factors) {
      if (atom->kind != Kind::quotient || atom->b != 1) continue;
      if (outermost == nullptr || atom->alone.makeup.nesting > outermost->alone.makeup.nesting)
        outermost = atom;
    }
  }
  if (outermost == nullptr) return d;
  return map_atoms(d, [&](const Atom* atom) { return atom == outermost ? atom->a : to_dim(atom); });
}

}  // namespace frit
