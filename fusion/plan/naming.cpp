#include "fusion/plan/naming.h"

#include <algorithm>

namespace frit {
namespace {

constexpr size_t most_named_ops = 3;
constexpr size_t longest_op = 32;

int weight_of(const Value& v) {
  if (placement_of(v).result != Placement::Result::inlined || !placement_of(v).is_kernel())
    return 8;
  if (computation_of(v) == Computation::gather) return 4;
  const Cost cost = traits_of(node_of(v)).cost;
  return cost == Cost::expensive ? 4 : cost == Cost::cheap ? 1 : 0;
}

bool is_same_work(const Origin& a, const Origin& b) {
  return a.op == b.op && a.location == b.location && a.name == b.name && a.callers == b.callers &&
         (a.forward == nullptr) == (b.forward == nullptr);
}

}  // namespace

std::vector<Share> shares_in(const Groups& groups, int group) {
  const Roots& roots = groups.roots;
  std::map<int, int> weights;  // By node.
  for (const int member : groups.list[group].members) {
    const Root& root = roots.list[member];
    const int home = roots.buffer_of[id_of(root.source)];
    const bool is_copy = root.kind == Root::store && home != none && home != root.buffer;
    if (is_copy) {
      const Value& result = roots.buffers[root.buffer].value;
      if (as<Input>(result) == nullptr) weights.emplace(id_of(result), 0);
      continue;
    }
    for (std::vector pending = {root.source}; !pending.empty();) {
      const Value v = pending.back();
      pending.pop_back();
      // Equal constants are one node, whichever line first had them.
      if (node_of(v).operands.empty() && !identical(v, root.source)) continue;
      if (!weights.emplace(id_of(v), weight_of(v)).second) continue;
      for (const Value& operand : node_of(v).operands) {
        if (roots.buffer_of[id_of(operand)] == none) pending.push_back(operand);
      }
    }
  }
  std::vector<Share> shares;
  for (const auto& [id, weight] : weights) {
    const OriginPtr& origin = Module::of(roots.graph).node(id).origin;
    const auto found = std::ranges::find_if(
        shares, [&](const Share& share) { return is_same_work(*share.origin, *origin); });
    (found != shares.end() ? *found : shares.emplace_back(origin)).weight += weight;
  }
  return shares;
}

std::string stem_for(std::span<const Share> shares) {
  struct Op {
    std::string name;
    size_t first;
    int weight = 0;
    bool is_gradient = false;
  };
  std::vector<Op> ops;
  for (const auto& [origin, weight] : shares) {
    // What starts a backward pass is no op of the user's.
    if (origin->op == "gradients" && shares.size() > 1) continue;
    const auto found = std::ranges::find(ops, origin->op, &Op::name);
    Op& op = found != ops.end() ? *found : ops.emplace_back(origin->op, ops.size());
    op.weight += weight;
    op.is_gradient |= origin->forward != nullptr;
  }
  if (ops.empty()) return "copy";
  std::ranges::stable_sort(ops, std::greater(), &Op::weight);
  const int heaviest = ops[0].weight;
  ops.resize(std::min(ops.size(), heaviest > 0 ? most_named_ops : 1));
  std::erase_if(ops, [&](const Op& op) { return 4 * op.weight < heaviest; });
  std::ranges::sort(ops, {}, &Op::first);
  std::string stem;
  for (const Op& op : ops) stem += (stem.empty() ? "" : "_") + op.name.substr(0, longest_op);
  std::ranges::replace_if(stem, [](unsigned char c) { return c > 127; }, '_');
  return std::ranges::any_of(ops, &Op::is_gradient) ? stem + "_backward" : stem;
}

std::string place_for(std::span<const Share> shares) {
  return shares.empty() ? "" : std::ranges::max(shares, {}, &Share::weight).origin->location;
}

std::string StepNames::next(const std::string& stem) {
  for (int& count = counts_[stem];;) {
    std::string name = ++count == 1 ? stem : fmt::format("{}_{}", stem, count);
    if (taken_.insert(name).second) return name;
  }
}

}  // namespace frit
