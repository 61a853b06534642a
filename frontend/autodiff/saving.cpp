#include "frontend/autodiff/saving.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "frontend/autodiff/min_cut.h"
#include "frontend/control/host_ops.h"
#include "frontend/sizes/nominal.h"

namespace frit {
namespace {

constexpr double infinite = std::numeric_limits<double>::infinity();

bool is_done_once(const Node& node) {
  return placement_of(node.def->computation).result != Placement::Result::inlined ||
         !node.binds.empty();
}

// What the forward pass writes to memory whether or not it is saved.
NodeSet in_memory(Module& module, const NodeSet& outputs, const NodeSet& in_forward) {
  NodeSet marks(module.size());
  for (int id = 0; id < module.size(); ++id) {
    const Value v = module.value(id);
    if (outputs[id]) marks[id_of(under_reshapes(v))] = true;
    const Placement placement = placement_of(v);
    if (!in_forward[id] || placement.result != Placement::Result::stored) continue;
    marks[id] = true;
    if (placement.is_kernel()) continue;
    const auto base_of =
        placement.operands == Placement::Operands::whole ? under_reshapes : under_views;
    for (const Value& operand : node_of(v).operands) marks[id_of(base_of(operand))] = true;
  }
  return marks;
}

}  // namespace

// Node `id` is the edge from vertex 2*id to 2*id + 1, and cutting that edge saves it.
NodeSet choose_saved(Module& joint, const SavingProblem& problem) {
  const int count = joint.size();
  const NodeSet in_backward = ancestors(joint, problem.backward);
  NodeSet in_forward = ancestors(joint, problem.forward);
  for (int id = 0; id < count; ++id) {
    const Node& node = joint.node(id);
    const bool projects = as<Result>(node) != nullptr || as<Collected>(node) != nullptr;
    if (projects ? in_forward[id_of(node.operands[0])]
                 : as<Input>(node) != nullptr && !problem.cotangents[id])
      in_forward[id] = true;
  }
  const NodeSet stored = in_memory(joint, problem.forward, in_forward);

  const int source = 2 * count;
  const int sink = source + 1;
  FlowNetwork network(sink + 1);
  NodeSet late = problem.cotangents;
  NodeSet free = problem.shared;
  for (int id = 0; id < count; ++id) {
    if (!in_backward[id]) continue;
    const Node& node = joint.node(id);
    const auto operands_in = [&](const NodeSet& set) {
      return std::ranges::count_if(node.operands, [&](const Value& v) { return set[id_of(v)]; });
    };
    if (operands_in(late) > 0) late[id] = true;
    const bool repeatable = as<Input>(node) == nullptr && !node.def->on_host &&
                            node.binds.empty() && (joint.is_region() || !is_done_once(node));
    if (repeatable && operands_in(free) == node.operands.size()) free[id] = true;
    if (free[id]) continue;

    for (const Value& operand : node.operands)
      network.add_edge(2 * id_of(operand) + 1, 2 * id, infinite);
    if (late[id] || problem.backward[id])
      network.add_edge(late[id] ? 2 * id : 2 * id + 1, sink, infinite);
    if (late[id]) continue;
    if (in_forward[id] && is_done_once(node)) network.add_edge(source, 2 * id, infinite);
    // Saving costs a read, and a write too unless that happens anyway. A tie goes to not writing.
    const bool possible =
        in_forward[id] && node.type.nesting >= 0 && (stored[id] || !is_view(joint.value(id)));
    network.add_edge(
        2 * id, 2 * id + 1,
        possible ? std::round(nominal_bytes(node.type)) * (stored[id] ? 8 : 17) : infinite);
  }

  const std::vector<bool> behind = network.sink_side(source, sink);
  NodeSet saved(count);
  for (size_t id = 0; id < count; ++id)
    saved[id] = problem.shared[id] || (in_backward[id] && !late[id] && !free[id] &&
                                       !behind[2 * id] && behind[2 * id + 1]);
  const NodeSet needed = ancestors(joint, problem.backward, saved);
  for (size_t id = 0; id < count; ++id) saved[id] = saved[id] && needed[id];
  return saved;
}

}  // namespace frit
