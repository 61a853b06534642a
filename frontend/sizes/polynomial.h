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

struct Atom {
  enum class Kind : uint8_t {
    symbol,    ///< A size that a call binds.
    index,     ///< A kernel's own variable. It never equals a symbol, whatever its name.
    quotient,  ///< `a / b` where that is known to be exact. Opaque: it acts as a symbol.
    floordiv,
    mod,
    min,
    max,
    broadcast,
  };

  Kind kind;
  std::string name;  ///< Of a symbol or index.
  Dim a, b;          ///< The arguments of the others.
  size_t hash;
  bool nonnegative;

  bool is_leaf() const { return kind <= Kind::quotient; }
};

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient;
  std::vector<const Atom*> factors;

  friend bool operator==(const Term&, const Term&) = default;
};

struct Terms {
  std::vector<Term> list;
  size_t hash;

  /// The sum of `terms` and `offset`, in normal form.
  static Dim sum(std::vector<Term> terms, int64_t offset = 0);
  static std::span<const Term> of(Dim d) {
    return d.terms_ != nullptr ? std::span(d.terms_->list) : std::span<const Term>();
  }
  static int64_t offset(Dim d) { return d.offset_; }
  static size_t hash_of(Dim d);
};

inline std::span<const Term> terms_of(Dim d) { return Terms::of(d); }
inline int64_t offset_of(Dim d) { return Terms::offset(d); }
inline size_t mix_hash(size_t seed, size_t value) {
  return (seed ^ (seed >> 29) ^ value) * 0x9e3779b97f4a7c15ULL + 1;
}

Dim to_dim(const Atom* atom);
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

/// Visits each atom of `d`, outer ones first. Quotients are not entered.
void for_each_atom(Dim d, const std::function<void(const Atom*)>& visit);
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
bool mentions(Dim d, Dim leaf);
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

/// The value of `d`, given that of each symbol and index. Overflow is an error.
int64_t evaluate(Dim d, const std::function<int64_t(const Atom*)>& value_of);
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);

/// "[b, s, 8]".
std::string to_string(std::span<const Dim> shape);

}  // namespace frit

template <>
struct std::hash<frit::Dim> {
  size_t operator()(frit::Dim d) const { return frit::Terms::hash_of(d); }
};
