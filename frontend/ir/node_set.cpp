#include "frontend/ir/node_set.h"

namespace frit {

NodeSet nodes_of(const Module& module, std::span<const NamedValue> ports) {
  NodeSet marks(module.size());
  for (const NamedValue& port : ports) marks[id_of(port.value)] = true;
  return marks;
}

NodeSet ancestors(const Module& module, NodeSet wanted, const NodeSet& stop) {
  for (int id = module.size() - 1; id >= 0; --id) {
    if (!wanted[id] || (!stop.empty() && stop[id])) continue;
    for (const Value& operand : module.node(id).operands) wanted[id_of(operand)] = true;
  }
  return wanted;
}

void copy_nodes(const Module& from, const NodeSet& wanted, Module& to, std::vector<Value>& copies,
                Recheck recheck) {
  for (int id = 0; id < from.size(); ++id) {
    if (!wanted[id] || copies[id].defined()) continue;
    std::vector<Value> operands;
    for (const Value& operand : from.node(id).operands) operands.push_back(copies[id_of(operand)]);
    copies[id] = to.builder().copy(from.node(id), operands, recheck);
  }
}

}  // namespace frit
