#pragma once

// Turns "this node at this position" into a kernel's scalar instructions.

#include <map>
#include <span>
#include <unordered_map>

#include "frontend/primitives/indexer.h"
#include "fusion/group/roots.h"
#include "fusion/kernel/builder.h"

namespace frit {

/// Thrown where some roots cannot be one kernel.
struct Refusal {
  std::string reason;
  /// What the user could change, if anything.
  std::string advice{};
};

class Inliner {
 public:
  /// The buffers of `members` are computed in place rather than loaded.
  Inliner(const Roots& roots, std::span<const int> members, std::vector<Axis> axes);

  KernelBuilder& builder() { return builder_; }
  Indexer& indexer() { return indexer_; }

  /// The element of `v` at `position`, which is in range wherever `predicate` holds.
  int value(const Value& v, const Position& position, int predicate = none);
  /// The same, for a position in a `domain` that `v` broadcasts to.
  int aligned(const Value& v, const Shape& domain, const Position& position, int predicate = none);

  /// Makes `v` known at one position, as a reduction's result is. Reading it elsewhere is refused.
  void define(const Value& v, Position position, int instruction);

  struct Place {
    Position position;
    int predicate;
  };
  /// Where the indices of `user` point in its first operand for one `position` of `domain`, once
  /// checked.
  Place indexed(const Value& user, std::span<const Value> indices, const Value& mask,
                const Shape& domain, const Position& position, int predicate);

  /// A load or store of a buffer's node, at a position in `shape`.
  Instruction access(Opcode opcode, int buffer, const Shape& shape, const Position& position);
  /// A kernel parameter for a buffer of the plan, or for none.
  int add_parameter(Parameter parameter, int buffer);
  /// The buffer behind each parameter.
  const std::vector<int>& buffers() const { return buffers_; }

 private:
  int compute(const Value& v, const Position& position, int predicate);
  int from_root(const Value& v, const Position& position, int predicate);
  int map(const Value& v, const Map& op, const Position& position, int predicate);
  int concat(const Concat& op, const Position& position, int predicate);
  int fault(const Value& v, Opcode check);

  struct Key {
    int node;
    Position position;
    int predicate;
    friend bool operator==(const Key&, const Key&) = default;
  };
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };

  const Roots& roots_;
  std::span<const int> members_;
  KernelBuilder builder_;
  Indexer indexer_;
  std::unordered_map<Key, int, KeyHash> memo_;
  std::map<int, std::pair<Position, int>> defined_;
  std::map<int, int> evaluations_;
  std::map<std::pair<std::string, Opcode>, int> faults_;
  std::map<int, Dim> bound_;  ///< By check.
  std::vector<int> buffers_;
  int depth_ = 0;
};

}  // namespace frit
