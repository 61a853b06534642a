#include "fusion/group/contraction.h"

#include <algorithm>
#include <set>
#include <utility>

#include "fusion/group/order.h"

namespace frit {

Contraction::Contraction(const Roots& roots, const std::vector<Group>& groups)
    : successors_(roots.list.size()),
      group_of_(roots.list.size()),
      order_(running_order(roots, groups)),
      place_of_(groups.size()) {
  for (int root = 0; root < roots.list.size(); ++root) {
    for (const int earlier : roots.list[root].after) successors_[earlier].push_back(root);
  }
  for (int id = 0; id < groups.size(); ++id) {
    for (const int member : members_.emplace_back(groups[id].members)) group_of_[member] = id;
  }
  for (int place = 0; place < order_.size(); ++place) place_of_[order_[place]] = place;
}

std::optional<int> Contraction::root_between(int a, int b) const {
  return place_of_[a] < place_of_[b] ? root_on_path(a, b) : root_on_path(b, a);
}

int Contraction::merge(int a, int b) {
  take_places_of(a, b);
  const int id = static_cast<int>(members_.size());
  std::vector<int> both;
  std::ranges::merge(std::exchange(members_[a], {}), std::exchange(members_[b], {}),
                     std::back_inserter(both));
  for (const int member : members_.emplace_back(std::move(both))) group_of_[member] = id;
  return id;
}

// Only the groups placed between the two can be on one.
std::optional<int> Contraction::root_on_path(int from, int to) const {
  std::set<int> seen;
  std::vector<int> pending = {from};
  while (!pending.empty()) {
    const int at = pending.back();
    pending.pop_back();
    for (const int member : members_[at]) {
      for (const int successor : successors_[member]) {
        const int next = group_of_[successor];
        if (next == to && at != from) return member;
        if (next != from && place_of_[next] < place_of_[to] && seen.insert(next).second)
          pending.push_back(next);
      }
    }
  }
  return {};
}

// Places the next group, which is to replace these two. Of the groups between them, those that
// depend on the first move behind it.
void Contraction::take_places_of(int a, int b) {
  const auto [first, last] = std::minmax({place_of_[a], place_of_[b]});
  std::set<int> dependents = {order_[first]};
  std::vector<int> before;
  std::vector<int> after;
  for (int place = first; place < last; ++place) {
    const int id = order_[place];
    if (id == none) continue;
    if (place > first) (dependents.contains(id) ? after : before).push_back(id);
    if (!dependents.contains(id)) continue;
    for (const int member : members_[id]) {
      for (const int successor : successors_[member]) dependents.insert(group_of_[successor]);
    }
  }
  before.push_back(static_cast<int>(members_.size()));
  before.insert(before.end(), after.begin(), after.end());
  place_of_.emplace_back();
  std::fill(order_.begin() + first, order_.begin() + last + 1, none);
  int place = last + 1 - static_cast<int>(before.size());
  for (const int id : before) order_[place_of_[id] = place++] = id;
}

}  // namespace frit
