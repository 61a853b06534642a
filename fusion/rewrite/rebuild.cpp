#include "fusion/rewrite/rebuild.h"
#include "frontend/control/regions.h"
#include "frontend/ir/node_set.h"

namespace frit {

namespace {

using Wanted = std::function<bool(const std::string& output)>;

void copy_into(const Module& source, Module& to, const NodeVisitor& visit, const Wanted& wanted);

// An output of a region stays if the loop needs it, or if a live node reads it.
std::vector<Graph> rebuild_regions(const Module& source, const NodeSet& live, int control,
                                   const Module& to, const NodeVisitor& visit) {
  const std::vector<RegionUse> uses = regions_of(source.node(control));
  std::vector<Graph> regions;
  for (int which = 0; which < uses.size(); ++which) {
    const Module& region = uses[which].region;
    std::unordered_set<std::string> read;
    for (int id = control; id < source.size(); ++id) {
      const Node& node = source.node(id);
      if (!live[id] || node.operands.empty() || id_of(node.operands[0]) != control) continue;
      const auto* collected = as<Collected>(node);
      if (collected == nullptr || collected->region == which)
        read.insert(collected != nullptr ? collected->name : as<Result>(node)->name);
    }
    const std::shared_ptr<Module> copy = to.empty_copy_of(region);
    copy_into(region, *copy, visit, [&](const std::string& name) {
      return read.contains(name) ||
             (uses.size() == 1 && (name == running_port || find_port(region.inputs(), name) >= 0));
    });
    regions.push_back(copy->graph());
  }
  return regions;
}

void copy_into(const Module& source, Module& to, const NodeVisitor& visit, const Wanted& wanted) {
  std::vector<NamedValue> outputs = source.outputs();
  std::erase_if(outputs, [&](const NamedValue& output) { return !wanted(output.name); });
  const NodeSet live = source.live_for(outputs);
  std::vector<Value> copies(source.size());
  for (int id = 0; id < source.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = source.node(id);
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const Value& operand : node.operands) operands.push_back(copies[id_of(operand)]);
    copies[id] = to.builder().copy(node, operands, Recheck::if_changed,
                                   rebuild_regions(source, live, id, to, visit));
    if (!visit) continue;
    const OnBehalfOf scope(to, node.origin);
    copies[id] = visit(copies[id]);
  }
  for (const auto& [name, value] : outputs) to.add_output(name, copies[id_of(value)]);
}

}  // namespace

Graph rebuild(const Graph& from, const std::shared_ptr<Module>& to, const NodeVisitor& visit) {
  copy_into(Module::of(from), *to, visit, [](const std::string& /*output*/) { return true; });
  return to->graph();
}

Graph rebuild(const Graph& from, const NodeVisitor& visit) {
  return rebuild(from, Module::of(from).empty_copy(), visit);
}

void verify(const Graph& graph) {
  Module& module = Module::of(graph);
  const std::vector<bool> live = module.live();
  // A type rule may add nodes, which are dead.
  for (int id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = module.node(id);
    for (const Value& operand : node.operands) {
      ensure(&module_of(operand) == &module && id_of(operand) < id, "operands precede their users");
    }
    ensure(!module.lowered() || node.def->kind == OpDef::Kind::primitive,
           "a lowered graph holds only primitives");
    for (const RegionUse& use : regions_of(node)) verify(use.region.graph());
    const OnBehalfOf scope(module, node.origin);
    // This also makes the call check whatever the rule needs and can no longer prove.
    const Type type = node.def->type(node.op.get(), module);
    const auto agree = [&](Dim a, Dim b) { return !module.facts().can_differ(a, b); };
    if (type.dtype != node.type.dtype || !std::ranges::equal(type.shape, node.type.shape, agree)) {
      broken(fmt::format("{} should give {}, not {}", node.def->name, type.str(), node.type.str()));
    }
  }
}

}  // namespace frit
