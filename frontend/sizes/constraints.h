#pragma once

// What a graph's sizes must satisfy: the facts, and the checks that make a call meet them.

#include <memory>
#include <optional>
#include <span>

#include "frontend/sizes/facts.h"
#include "frontend/sizes/message.h"

namespace frit {

/// Who asks for a requirement.
struct Cause {
  OriginPtr origin;
  /// Whether it is a node's type rule, which would ask again.
  bool from_type_rule = false;
};

/// Something about sizes that could not be proved, so that each call checks it.
struct Requirement {
  Condition condition;
  Message message;
  bool from_type_rule;
};

/// Two sizes that meet in a broadcast, where only a call can tell whether one of them is 1.
struct BroadcastPair {
  Dim a, b;
};

/// What a region has from the graphs around it.
struct Enclosure {
  size_t requirements = 0;  ///< Its first requirements are theirs, and hold whenever it runs.
  int computed = 0;         ///< So are its first computed symbols.
  Shape on_entry;           ///< Its own symbols that have their values when it starts.
};

class Constraints {
 public:
  using Explain = std::function<Message()>;

  const Facts& facts() const { return facts_; }
  void earn() { facts_.earn(); }
  const std::vector<Requirement>& requirements() const { return requirements_; }
  const std::vector<BroadcastPair>& broadcast_pairs() const { return pairs_; }

  /// Fails now if `condition` cannot hold, and otherwise makes each call check it unless it is
  /// proved.
  void require(const Condition& condition, const Cause& cause, const Explain& explain);
  /// Takes on a requirement of another graph, whose symbols this one has.
  void restate(const Requirement& requirement);
  /// The shape that NumPy broadcasts `a` and `b` to.
  Shape broadcast(const Shape& a, const Shape& b, const Cause& cause);
  void require_broadcasts_to(const Shape& from, const Shape& to, const Cause& cause);

  // Symbols.

  bool is_bound(Dim symbol) const { return symbols_.contains(as_atom(symbol)); }
  /// Fails if `size` has a symbol that no input or computed size binds.
  void check_bound(Dim size) const;
  /// The same for a size that the user wrote, in which a `broadcast(a, b)` makes a pair.
  void admit(Dim size, const Cause& cause);
  /// Makes the symbols of `size` ones that an input gives.
  void bind_given(Dim size);
  /// Makes `symbol` one that the program computes.
  void bind_computed(Dim symbol);
  /// Whether `symbol` has its value before the graph's first op.
  bool is_given(Dim symbol) const;
  /// A symbol that no graph of this family has used.
  Dim fresh_symbol();

  // Regions.

  const std::optional<Enclosure>& enclosure() const { return enclosure_; }
  /// Makes all that is known so far that of the graphs around a region.
  void enclose();
  void bind_on_entry(Dim symbol);
  /// Makes a call settle a region's pairs too. Only the region requires that they broadcast.
  void adopt_broadcast_pairs(const Constraints& region);

  // Lowering.

  /// The same constraints where `assumed` holds, which must settle every broadcast pair. Nothing if
  /// that contradicts them. With `may_guess`, `n * a == n * b` is taken to mean `a == b`.
  std::optional<Constraints> settle(std::span<const Condition> assumed, bool may_guess) const;
  /// Those of a region of this one's original, settled as this one is.
  Constraints settle(const Constraints& region) const;
  bool is_settled() const { return settled_ != nullptr; }
  /// What was guessed. Only a call with an empty tensor can pass the checks and fail one of these.
  const std::vector<Condition>& guesses() const { return guesses_; }

  struct Mark {
    size_t requirements, pairs, computed;
  };
  Mark mark() const { return {requirements_.size(), pairs_.size(), facts_.computed().size()}; }
  /// Forgets all that was added after the mark.
  void roll_back(const Mark& mark);

 private:
  Dim broadcast(Dim a, Dim b, const Cause& cause, const Explain& explain);
  void add_pair(Dim a, Dim b);
  bool take_on(const Condition& condition, bool may_guess);

  Facts facts_;
  std::vector<Requirement> requirements_;
  std::unordered_set<Condition> required_;
  std::vector<BroadcastPair> pairs_;
  std::unordered_set<Condition> paired_;
  /// With the quotients that are known to hold no others.
  mutable std::unordered_set<const Atom*> symbols_;
  std::shared_ptr<int> fresh_symbols_ = std::make_shared<int>();
  std::optional<Enclosure> enclosure_;
  /// Once settled, what is known before any size is computed. Regions start from it.
  std::shared_ptr<const Facts> settled_;
  std::vector<Condition> guesses_;
};

}  // namespace frit
