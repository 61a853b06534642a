#pragma once

// Groups of roots that merge two at a time, and can always still be put in order.

#include <optional>

#include "fusion/group/group.h"

namespace frit {

class Contraction {
 public:
  /// The groups are numbered as they are given.
  Contraction(const Roots& roots, const std::vector<Group>& groups);

  int group_of(int root) const { return group_of_[root]; }
  /// A root outside both groups that lies on a path between them, so that they cannot merge.
  std::optional<int> root_between(int a, int b) const;
  /// Gives the number of their union, which is the next.
  int merge(int a, int b);

 private:
  std::optional<int> root_on_path(int from, int to) const;
  void take_places_of(int a, int b);

  std::vector<std::vector<int>> successors_;  // By root.
  std::vector<std::vector<int>> members_;
  std::vector<int> group_of_;
  // The groups in an order in which they could run, with gaps, and each one's place in it.
  std::vector<int> order_, place_of_;
};

}  // namespace frit
