#pragma once

// The inside of a Dim. Atoms and term lists are interned (see intern.h), so equal sizes compare by
// pointer. Their order depends only on their contents, never on what was built first, which keeps
// generated code reproducible.

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frit/dim.h"

namespace frit {

struct Atom;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient;
  std::vector<const Atom*> factors;

  friend bool operator==(const Term&, const Term&) = default;
};

/// What a walk over a size would find.
struct Makeup {
  int weight = 0;   ///< How many atoms it has, at any depth outside quotients.
  int nesting = 0;  ///< How deep quotients lie within quotients.
  bool has_index = false;
};

struct Terms {
  std::vector<Term> list;
  size_t hash;
  Makeup makeup;

  /// The sum of `terms` and `offset`, in normal form.
  static Dim sum(std::vector<Term> terms, int64_t offset = 0);
  static Dim plus(const Terms* terms, int64_t offset) {
    Dim result = offset;
    result.terms_ = terms;
    return result;
  }
  /// Null for a constant.
  static const Terms* of(Dim d) { return d.terms_; }
  static int64_t offset(Dim d) { return d.offset_; }
  static size_t hash_of(Dim d);
};

struct Atom {
  enum class Kind : uint8_t {
    symbol,  ///< A size that a call binds.
    index,   ///< A kernel's own variable. It never equals a symbol, whatever its name.
    /// `a / b`, known to be exact and not negative. A call computes it, and everything else takes
    /// it for a symbol. With `b` of 1 it is a *name* for a size too large to reason about.
    quotient,
    floordiv,
    mod,
    min,
    max,
    broadcast,
  };

  Kind kind;
  std::string name;  ///< Of a symbol or index.
  Dim a, b;          ///< The arguments of the others.
  bool nonnegative;
  size_t hash = 0;
  mutable Terms alone{};  ///< The sum that is only this atom.

  bool is_leaf() const { return kind <= Kind::quotient; }
  /// Whether it is a quotient that would be too long if written out.
  bool is_name() const { return kind == Kind::quotient && (b == 1 || alone.makeup.nesting > 3); }
};

inline std::span<const Term> terms_of(Dim d) {
  return Terms::of(d) != nullptr ? std::span(Terms::of(d)->list) : std::span<const Term>();
}
inline Makeup makeup_of(Dim d) { return d.constant() ? Makeup() : Terms::of(d)->makeup; }
inline int64_t offset_of(Dim d) { return Terms::offset(d); }
inline size_t mix_hash(size_t seed, size_t value) {
  return (seed ^ (seed >> 29) ^ value) * 0x9e3779b97f4a7c15ULL + 1;
}

inline Dim to_dim(const Atom* atom) { return Terms::plus(&atom->alone, 0); }
Dim to_dim(const Term& term);
/// The atom that `d` consists of, or null.
const Atom* as_atom(Dim d);

/// Whether `name` can name a symbol, an input or an output.
bool is_identifier(std::string_view name);
Dim index_symbol(std::string_view name);
Dim quotient(Dim a, Dim b);
/// Applies the operation that `kind` names, simplifying as its operator does.
Dim combine(Atom::Kind kind, Dim a, Dim b);
/// That operation on integers.
int64_t combine(Atom::Kind kind, int64_t a, int64_t b);

Dim product(std::span<const Dim> dims);
/// Whether the form alone shows that `d >= 0`.
bool plainly_nonnegative(Dim d);

/// Rebuilds `d` with each outermost atom replaced by `replace(atom)`.
Dim map_atoms(Dim d, const std::function<Dim(const Atom*)>& replace);
/// Rebuilds `d` with each leaf, at any depth, replaced by `replace(leaf)`.
Dim map_leaves(Dim d, const std::function<Dim(const Atom*)>& replace);
Dim substitute(Dim d, Dim leaf, Dim replacement);

/// Visits each atom of `d`, outer ones first, and enters those for which `visit` gives true.
/// Quotients are never entered.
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
template <class Visit>
void for_each_atom(Dim d, const Visit& visit) {
  walk_atoms(d, [&](const Atom* atom) { return visit(atom), true; });
}
/// Visits the quotients in `d` and in each other that are not yet `done`, inner ones first. A visit
/// must make its quotient done. Names form long chains that share their parts, so whatever looks
/// inside them goes through this, and not by recursion.
void for_each_quotient(Dim d, const std::function<bool(const Atom*)>& done,
                       const std::function<void(const Atom*)>& visit);
/// Whether `part`, which is one atom, occurs in `d` outside quotients.
bool mentions(Dim d, Dim part);
/// Appends each symbol of `size` that `symbols` lacks, including those inside quotients.
void note_symbols(Dim size, std::vector<Dim>& symbols);

/// `slope * atom + rest`, where neither part has `atom` as a factor.
struct Linear {
  Dim slope, rest;
};
/// Fails if `atom` is raised to a power. It may still occur inside other atoms.
std::optional<Linear> split_linear(Dim d, const Atom* atom);
/// The slope of `d` in `leaf`, if `d` depends on it in no other way.
std::optional<Dim> slope_in(Dim d, Dim leaf);

int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);
/// The value of `d`, given that of each leaf. Overflow is an error.
int64_t evaluate_leaves(Dim d, const std::function<int64_t(const Atom*)>& value_of);
/// The same, given only those of the symbols and indices.
int64_t evaluate(Dim d, const std::function<int64_t(const Atom*)>& value_of);

/// "[b, s, 8]".
std::string to_string(std::span<const Dim> shape);

}  // namespace frit

template <>
struct std::hash<frit::Dim> {
  size_t operator()(frit::Dim d) const { return frit::Terms::hash_of(d); }
};
