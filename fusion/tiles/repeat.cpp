#include "fusion/tiles/repeat.h"

#include <algorithm>
#include <set>

#include "frontend/ir/node_set.h"
#include "frontend/primitives/primitives.h"

namespace frit {
namespace {

struct Repeater {
  Module& module;
  Device device;
  NodeSet live, outputs, cotangents;
  // The wide values that are computed twice, and each use of one that reads the second.
  NodeSet repeated = NodeSet(module.size());
  std::set<std::pair<int, int>> late_uses{};

  void consider(const Value& seed, const Matmul& op) {
    const Dim depth = op.a.size(-1);
    const Dim columns = seed.size(-1);
    if (!may_be_shallow(depth) || is_short(columns, device)) return;
    // Only a call can allow tensor cores to take f32.
    if (device != Device::cpu() && !is_half(op.a.dtype())) return;
    // A layer's weights are no cheaper to multiply by than its result is to keep.
    bool is_scores = (depth.constant() && !columns.constant()) ||
                     (seed.size(-2) == columns && (seed.rank() > 2 || !columns.constant()));
    bool is_consumed = false;
    NodeSet wide(module.size());
    NodeSet late = cotangents;
    std::vector<std::pair<int, int>> uses;
    wide[id_of(seed)] = true;
    for (int id = id_of(seed) + 1; id < module.size(); ++id) {
      if (!live[id]) continue;
      const Value v = module.value(id);
      const std::vector<Value>& operands = node_of(v).operands;
      const auto any_in = [&](const NodeSet& set) {
        return std::ranges::any_of(operands, [&](const Value& x) { return set[id_of(x)]; });
      };
      late[id] = late[id] || any_in(late);
      if (!any_in(wide)) continue;
      const Computation kind = computation_of(v);
      if (late[id]) {
        for (const Value& x : operands) {
          if (wide[id_of(x)]) uses.emplace_back(id, id_of(x));
        }
      } else if (kind == Computation::product) {
        late[id] = is_consumed = true;
      } else if (kind == Computation::reduction) {
        is_scores |= traits_of(node_of(v)).combiner == Combiner::max;
      } else if ((kind == Computation::elementwise || is_view(v)) && v.numel() == seed.numel()) {
        wide[id] = true;
      } else {
        return;
      }
    }
    for (int id = 0; id < module.size(); ++id) is_scores &= !(wide[id] && outputs[id]);
    if (!is_scores || !is_consumed) return;
    late_uses.insert(uses.begin(), uses.end());
    for (int id = 0; id < module.size(); ++id) repeated[id] = repeated[id] || wide[id];
  }

  Graph rebuilt() const {
    const std::shared_ptr<Module> to = module.empty_copy();
    std::vector<Value> first(module.size());
    std::vector<Value> second(module.size());
    for (int id = 0; id < module.size(); ++id) {
      if (!live[id]) continue;
      const Node& node = module.node(id);
      std::vector<Value> operands;
      for (const Value& x : node.operands) {
        if (late_uses.contains({id, id_of(x)})) repeat(id_of(x), *to, first, second);
        operands.push_back((late_uses.contains({id, id_of(x)}) ? second : first)[id_of(x)]);
      }
      first[id] = to->builder().copy(node, operands);
    }
    for (const auto& [name, value] : module.outputs()) to->add_output(name, first[id_of(value)]);
    return to->graph();
  }

  // Just before its first use, so that it runs no earlier.
  void repeat(int last, Module& to, const std::vector<Value>& first,
              std::vector<Value>& second) const {
    std::set<int> missing;
    for (std::vector pending = {last}; !pending.empty();) {
      const int id = pending.back();
      pending.pop_back();
      if (!repeated[id] || second[id].defined() || !missing.insert(id).second ||
          module.node(id).def->computation == Computation::product)
        continue;
      for (const Value& x : module.node(id).operands) pending.push_back(id_of(x));
    }
    for (const int id : missing) {
      const Node& node = module.node(id);
      const bool is_seed = node.def->computation == Computation::product;
      std::vector<Value> operands = node.operands;
      for (Value& x : operands) x = (repeated[id_of(x)] && !is_seed ? second : first)[id_of(x)];
      // Equal nodes are one, so a view of the whole tells the two products apart.
      const OnBehalfOf scope(to, node.origin);
      if (is_seed) operands[0] = window(operands[0], 0, 0, operands[0].size(0));
      second[id] = to.builder().copy(node, operands);
    }
  }
};

}  // namespace

std::optional<Graph> repeat_scores(const Graph& graph, size_t first_late,
                                   const CompileOptions& options) {
  if (!options.fuse || !options.unfused_ops.empty()) return {};
  Module& module = Module::of(graph);
  Repeater repeater{module, options.device, module.live(), nodes_of(module, module.outputs()),
                    nodes_of(module, std::span(module.inputs()).subspan(first_late))};
  for (int id = 0; id < module.size(); ++id) {
    for (const Value& x : module.node(id).operands)
      repeater.cotangents[id] = repeater.cotangents[id] || repeater.cotangents[id_of(x)];
  }
  for (int id = 0; id < module.size(); ++id) {
    const auto* op = as<Matmul>(module.node(id));
    if (op != nullptr && repeater.live[id] && !repeater.cotangents[id])
      repeater.consider(module.value(id), *op);
  }
  return repeater.late_uses.empty() ? std::nullopt : std::optional(repeater.rebuilt());
}

}  // namespace frit
