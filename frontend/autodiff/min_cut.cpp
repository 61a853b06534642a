// Dinic's algorithm.

#include "frontend/autodiff/min_cut.h"

#include <algorithm>
#include <limits>

#include "support/interruption.h"

namespace frit {

void FlowNetwork::add_edge(int from, int to, double capacity) {
  edges_from_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  edges_from_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<int> FlowNetwork::distances_to(int sink) const {
  std::vector<int> distances(edges_from_.size(), -1);
  distances[sink] = 0;
  std::vector<int> queue = {sink};
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int edge : edges_from_[queue[i]]) {
      const int from = edges_[edge].to;
      if (distances[from] >= 0 || edges_[edge ^ 1].room <= 0) continue;
      distances[from] = distances[queue[i]] + 1;
      queue.push_back(from);
    }
  }
  return distances;
}

bool FlowNetwork::augment(int source, int sink, const std::vector<int>& distances,
                          std::vector<size_t>& next) {
  stop_if_abandoned();
  std::vector<int> path;
  for (int at = source; at != sink; at = path.empty() ? source : edges_[path.back()].to) {
    if (next[at] == edges_from_[at].size()) {
      if (path.empty()) return false;
      ++next[edges_[path.back() ^ 1].to];
      path.pop_back();
      continue;
    }
    const int edge = edges_from_[at][next[at]];
    if (edges_[edge].room > 0 && distances[edges_[edge].to] == distances[at] - 1) {
      path.push_back(edge);
    } else {
      ++next[at];
    }
  }
  double flow = std::numeric_limits<double>::infinity();
  for (const int edge : path) flow = std::min(flow, edges_[edge].room);
  for (const int edge : path) {
    edges_[edge].room -= flow;
    edges_[edge ^ 1].room += flow;
  }
  return true;
}

std::vector<bool> FlowNetwork::sink_side(int source, int sink) {
  std::vector<int> distances = distances_to(sink);
  for (; distances[source] >= 0; distances = distances_to(sink)) {
    std::vector<size_t> next(edges_from_.size());
    while (augment(source, sink, distances, next)) continue;
  }
  std::vector<bool> side(distances.size());
  for (size_t vertex = 0; vertex < side.size(); ++vertex) side[vertex] = distances[vertex] >= 0;
  return side;
}

}  // namespace frit
