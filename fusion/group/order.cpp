#include "fusion/group/order.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "frontend/sizes/nominal.h"

namespace frit {
namespace {

class Orderer {
 public:
  Orderer(const Roots& roots, const std::vector<Group>& groups)
      : roots_(roots), groups_(groups), nodes_(groups.size()), readers_(roots.buffers.size()) {
    std::vector<int> group_of(roots.list.size());
    for (int id = 0; id < groups.size(); ++id) {
      for (const int member : groups[id].members) group_of[member] = id;
    }
    for (int root = 0; root < roots.list.size(); ++root) {
      const int id = group_of[root];
      for (const int earlier : roots.list[root].after) {
        if (group_of[earlier] == id) continue;
        nodes_[group_of[earlier]].successors.push_back(id);
        ++nodes_[id].waits;
      }
      if (roots.copies_base(root)) yield_to_readers(roots.list[root].reads.at(0), id, group_of);
    }
    for (const Update& update : roots.updates) {
      const std::vector<int> versions = roots.versions_of(update);
      yield_to_readers(update.input, group_of[roots.buffers[versions.back()].writers[0]], group_of);
      for (const int version : versions) {
        for (const int writer : roots.buffers[version].writers)
          nodes_[group_of[writer]].updates = true;
      }
    }
    for (int at = 0; at < roots.buffers.size(); ++at) {
      const Buffer& buffer = roots.buffers[at];
      if (buffer.writers.empty() || buffer.type.nesting != 0) continue;
      const int writer = group_of[buffer.writers[0]];
      for (const int reader : buffer.readers) {
        if (group_of[reader] != writer) readers_[at].insert(group_of[reader]);
      }
      if (buffer.escapes() || !readers_[at].empty())
        nodes_[writer].growth += nominal_bytes(buffer.type);
      if (buffer.escapes()) readers_[at].clear();
      credit_last_reader(at);
    }
  }

  std::vector<int> run() {
    for (int id = 0; id < groups_.size(); ++id) offer(id);
    std::vector<int> order;
    while (!ready_.empty()) {
      const int id = std::get<4>(ready_.extract(ready_.begin()).value());
      order.push_back(id);
      for (const int member : groups_[id].members) {
        for (const int buffer : roots_.list[member].reads) {
          if (readers_[buffer].erase(id) > 0) credit_last_reader(buffer);
        }
      }
      for (const int taker : nodes_[id].yielders)
        reconsider(taker, [](Node& node) { --node.yields; });
      for (const int next : nodes_[id].successors) {
        --nodes_[next].waits;
        offer(next);
      }
    }
    ensure(std::ranges::all_of(nodes_, std::logical_not(), &Node::waits), "groups are acyclic");
    return order;
  }

 private:
  struct Node {
    std::vector<int> successors;
    int waits = 0;
    // It would rather run after this many groups, whose `yielders` it is among.
    int yields = 0;
    std::vector<int> yielders;
    // It writes to the caller's input, which waits until all that can fail before it has had its
    // turn.
    bool updates = false;
    double growth = 0;  // What it allocates, less what it would free if it ran now.
  };
  using Key = std::tuple<bool, bool, bool, int, int>;

  Key key_of(int id) const {
    const Node& node = nodes_[id];
    return {node.yields > 0, node.updates, node.growth > 0, groups_[id].members.back(), id};
  }

  // Only after its other readers can a group have a buffer's memory.
  void yield_to_readers(int buffer, int taker, const std::vector<int>& group_of) {
    constexpr size_t most_readers = 64;
    const std::vector<int>& readers = roots_.buffers[buffer].readers;
    for (const int reader : readers | std::views::reverse | std::views::take(most_readers)) {
      if (group_of[reader] == taker) continue;
      nodes_[group_of[reader]].yielders.push_back(taker);
      ++nodes_[taker].yields;
    }
  }

  template <class Change>
  void reconsider(int id, const Change& change) {
    const bool was_ready = ready_.erase(key_of(id)) > 0;
    change(nodes_[id]);
    if (was_ready) offer(id);
  }

  void offer(int id) {
    if (nodes_[id].waits == 0 && !groups_[id].members.empty()) ready_.insert(key_of(id));
  }

  void credit_last_reader(int buffer) {
    if (readers_[buffer].size() != 1) return;
    reconsider(*readers_[buffer].begin(),
               [&](Node& node) { node.growth -= nominal_bytes(roots_.buffers[buffer].type); });
  }

  const Roots& roots_;
  const std::vector<Group>& groups_;
  std::vector<Node> nodes_;
  // By buffer that is freed: the groups that have yet to read it.
  std::vector<std::set<int>> readers_;
  std::set<Key> ready_;
};

}  // namespace

std::vector<int> running_order(const Roots& roots, const std::vector<Group>& groups) {
  return Orderer(roots, groups).run();
}

}  // namespace frit
