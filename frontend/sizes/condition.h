#pragma once

#include <string>

#include "frontend/sizes/polynomial.h"

namespace frit {

/// A statement about two sizes.
struct Condition {
  enum class Relation : uint8_t { equal, at_least, broadcastable };
  Relation relation;
  Dim a, b;

  static bool holds(Relation relation, int64_t a, int64_t b) {
    if (relation == Relation::at_least) return a >= b;
    return a == b || (relation == Relation::broadcastable && (a == 1 || b == 1));
  }

  std::string str() const {
    if (relation == Relation::broadcastable)
      return "broadcastable(" + a.str() + ", " + b.str() + ")";
    return a.str() + (relation == Relation::equal ? " == " : " >= ") + b.str();
  }

  friend bool operator==(const Condition&, const Condition&) = default;
};

inline Condition equal(Dim a, Dim b) { return {Condition::Relation::equal, a, b}; }
inline Condition at_least(Dim a, Dim b) { return {Condition::Relation::at_least, a, b}; }
inline Condition below(Dim a, Dim b) { return at_least(b, a + 1); }
inline Condition broadcastable(Dim a, Dim b) { return {Condition::Relation::broadcastable, a, b}; }

}  // namespace frit

template <>
struct std::hash<frit::Condition> {
  size_t operator()(const frit::Condition& c) const {
    const size_t sides = frit::mix_hash(frit::Terms::hash_of(c.a), frit::Terms::hash_of(c.b));
    return frit::mix_hash(sides, static_cast<size_t>(c.relation));
  }
};
