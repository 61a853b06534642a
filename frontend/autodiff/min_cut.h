#pragma once

#include <cstddef>
#include <vector>

namespace frit {

/// A network of directed edges with capacities, which may be infinite.
class FlowNetwork {
 public:
  explicit FlowNetwork(int vertices) : edges_from_(vertices) {}

  void add_edge(int from, int to, double capacity);

  /// For each vertex, whether it is on the sink's side of the least cut; of several such cuts, the
  /// one nearest the sink. Every path from source to sink needs a finite edge.
  std::vector<bool> sink_side(int source, int sink);

 private:
  struct Edge {
    int to;
    double room;
  };
  std::vector<int> distances_to(int sink) const;
  bool augment(int source, int sink, const std::vector<int>& distances, std::vector<size_t>& next);

  std::vector<Edge> edges_;  ///< Edge `i ^ 1` is the reverse of edge `i`.
  std::vector<std::vector<int>> edges_from_;
};

}  // namespace frit
