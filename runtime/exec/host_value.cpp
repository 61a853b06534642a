#include "runtime/exec/host_value.h"

#include <algorithm>
#include <array>
#include <utility>

namespace frit {
namespace {

constexpr int bits = 4;
constexpr int fanout = 1 << bits;
// At level 0 a link is an element. A node with no links is removed.
using Link = std::shared_ptr<void>;
using Node = std::array<Link, fanout>;

Node& node_at(const Link& link) { return *static_cast<Node*>(link.get()); }
int digit(int64_t index, int level) {
  return static_cast<int>(index >> (bits * (level - 1)) & (fanout - 1));
}
bool fits(int64_t index, int levels) {
  return bits * levels >= 63 || index >> (bits * levels) == 0;
}

// Gives the element that was there.
Link replace(Link& link, int level, int64_t index, Link element) {
  if (level == 0) return std::exchange(link, std::move(element));
  if (link.use_count() != 1)
    link = link != nullptr ? std::make_shared<Node>(node_at(link)) : std::make_shared<Node>();
  const bool removes = element == nullptr;
  Link old = replace(node_at(link)[digit(index, level)], level - 1, index, std::move(element));
  if (removes && std::ranges::count(node_at(link), nullptr) == fanout) link = nullptr;
  return old;
}

void walk(const Link& link, int level, int64_t prefix,
          const std::function<void(int64_t, const HostValuePtr&)>& visit) {
  if (link == nullptr) return;
  if (level == 0) return visit(prefix, std::static_pointer_cast<HostValue>(link));
  for (int i = 0; i < fanout; ++i) walk(node_at(link)[i], level - 1, prefix << bits | i, visit);
}

}  // namespace

HostValuePtr HostArray::get(int64_t index) const {
  if (!fits(index, levels_)) return nullptr;
  const Link* link = &root_;
  for (int level = levels_; level > 0 && *link != nullptr; --level)
    link = &node_at(*link)[digit(index, level)];
  return std::static_pointer_cast<HostValue>(*link);
}

void HostArray::set(int64_t index, HostValuePtr element) {
  for (; !fits(index, levels_); ++levels_) {
    if (root_ != nullptr) root_ = std::make_shared<Node>(Node{std::move(root_)});
  }
  count_ += element != nullptr ? 1 : 0;
  count_ -= replace(root_, levels_, index, std::move(element)) != nullptr ? 1 : 0;
}

int64_t HostArray::length() const {
  if (root_ == nullptr) return 0;
  int64_t last = 0;
  const Link* link = &root_;
  for (int level = levels_; level > 0; --level) {
    int i = fanout - 1;
    while (node_at(*link)[i] == nullptr) --i;
    link = &node_at(*link)[i];
    last = last << bits | i;
  }
  return last + 1;
}

void HostArray::for_each(const std::function<void(int64_t, const HostValuePtr&)>& visit) const {
  walk(root_, levels_, 0, visit);
}

int64_t bytes_of(const HostValue& value) {
  int64_t bytes = value.tensor.defined() ? bytes_of(value.tensor) : 0;
  value.array.for_each(
      [&](int64_t /*index*/, const HostValuePtr& element) { bytes += bytes_of(*element); });
  return bytes;
}

}  // namespace frit
