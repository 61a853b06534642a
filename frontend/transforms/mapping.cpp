// Finds what differs among the examples of a vmap.

#include "frontend/transforms/batching.h"
#include "frontend/transforms/custom_gradient.h"

namespace frit {
namespace {

// The examples would take different ways, or have different sizes.
struct Diverges {};

void need(bool condition) {
  if (!condition) throw Diverges();
}

class Finder {
 public:
  Finder(const Module& graph, const std::vector<bool>& inputs) : found{NodeSet(graph.size())} {
    for (size_t i = 0; i < inputs.size(); ++i)
      found.mapped[id_of(graph.inputs()[i].value)] = inputs[i];
    const NodeSet live = graph.live();
    for (int id = 0; id < graph.size(); ++id) {
      if (live[id] && as<Input>(graph.node(id)) == nullptr)
        found.mapped[id] = is_mapped(graph.node(id), id);
    }
  }

  Mapping found;

 private:
  bool is_mapped(const Node& node, int id) {
    // What is written to it later may be.
    if (as<EmptyArray>(node) != nullptr) return true;
    if (const auto* op = as<Result>(node)) return gives(op->of, op->name);
    if (const auto* op = as<Collected>(node)) return gives(op->of, op->name);
    const auto has = [&](const Value& x) { return found.has(x); };
    if (std::ranges::none_of(node.operands, has)) return false;

    need(as<ToSize>(node) == nullptr);
    if (const auto* op = as<CustomGradient>(node)) need(has(op->hole));
    if (const auto* op = as<SplitTensor>(node)) need(!op->sizes || !has(*op->sizes));
    if (const auto* op = as<Loop>(node)) follow(*op, node, id);
    if (const auto* op = as<Branch>(node)) follow(*op, node, id);
    // Only a tensor can be broadcast to meet one that is mapped.
    if (as<SetElement>(node) != nullptr || as<AddArrays>(node) != nullptr) {
      for (const Value& x : node.operands) need(has(x) || x.type().nesting == 0);
    }
    return as<HasElement>(node) == nullptr && as<MeasureArray>(node) == nullptr &&
           as<ElementSizes>(node) == nullptr && as<Print>(node) == nullptr;
  }

  std::vector<bool> flags_of(const RegionUse& use) const {
    std::vector<bool> flags;
    flags.reserve(use.operands.size());
    for (const Value& operand : use.operands) flags.push_back(found.has(operand));
    return flags;
  }

  // A carried value is mapped throughout, if it is in any iteration.
  void follow(const Loop& op, const Node& node, int id) {
    const RegionUse use = regions_of(node)[0];
    const Module& body = use.region;
    std::vector<bool> flags = flags_of(use);
    for (bool settled = false; !std::exchange(settled, true);) {
      const Mapping& inside = (found.regions[id] = {Finder(body, flags).found})[0];
      for (const auto& [name, next] : body.outputs()) {
        if (op.running && name == running_port) need(!found.has(*op.running) && !inside.has(next));
        const int input = find_port(body.inputs(), name);
        if (input < 0 || flags[input] == inside.has(next)) continue;
        need(next.type().nesting == 0);
        if (!flags[input]) flags[input] = true, settled = false;
      }
    }
  }

  void follow(const Branch& op, const Node& node, int id) {
    need(!found.has(op.predicate));
    for (const RegionUse& use : regions_of(node))
      found.regions[id].push_back(Finder(use.region, flags_of(use)).found);
    for (const auto& [name, first] : Module::of(op.then).outputs()) {
      const std::vector<NamedValue>& others = Module::of(op.otherwise).outputs();
      const int twin = find_port(others, name);
      if (twin >= 0 && first.type().nesting > 0)
        need(found.regions[id][0].has(first) == found.regions[id][1].has(others[twin].value));
    }
  }

  bool gives(const Value& control, const std::string& name) const {
    const auto inside = found.regions.find(id_of(control));
    return inside != found.regions.end() && maps_port(node_of(control), inside->second, name);
  }
};

}  // namespace

bool maps_port(const Node& control, const std::vector<Mapping>& regions, std::string_view name) {
  const std::vector<RegionUse> uses = regions_of(control);
  for (size_t i = 0; i < uses.size(); ++i) {
    const auto has = [&](const std::vector<NamedValue>& ports) {
      const int at = find_port(ports, name);
      return at >= 0 && regions[i].has(ports[at].value);
    };
    if (has(uses[i].region.outputs()) || (uses.size() == 1 && has(uses[i].region.inputs())))
      return true;
  }
  return false;
}

std::optional<Mapping> find_mapping(const Module& graph, const std::vector<bool>& inputs) {
  try {
    return Finder(graph, inputs).found;
  } catch (const Diverges&) {
    return {};
  }
}

}  // namespace frit
