#include "fusion/partition.h"

#include <algorithm>
#include <map>

#include "frontend/autodiff/backpropagation.h"
#include "frontend/autodiff/saving.h"
#include "frontend/primitives/primitives.h"
#include "fusion/rewrite/rebuild.h"

namespace frit {

Graph differentiate(const Graph& graph, const std::vector<std::string>& sources, bool optional) {
  Graph joint = rebuild(graph);
  Module& module = Module::of(joint);
  std::vector<Value> wanted;
  for (const std::string& name : sources) {
    const auto input = std::ranges::find(module.inputs(), name, &NamedValue::name);
    if (input == module.inputs().end())
      fail("compile_vjp: the program has no input named {}", name);
    if (std::ranges::count(sources, name) > 1)
      fail("compile_vjp: the input {} is named twice", name);
    if (!is_floating(input->value.dtype()))
      fail("compile_vjp: the input {} is {}, and only a floating one has a gradient", name,
           input->value.type().str());
    wanted.push_back(input->value);
  }
  std::vector<Value> results;
  std::vector<Value> cotangents;
  for (const auto& [name, value] : module.outputs()) {
    if (!is_floating(value.dtype())) continue;
    results.push_back(value);
    cotangents.push_back(
        module.add_bound_input(unused_name("d" + name, module.inputs()), value.type()));
  }
  std::vector<Value> given(optional ? results.size() : 0);
  for (Value& flag : given)
    flag = module.add_bound_input(unused_name("given", module.inputs()), {boolean, {}});
  const std::vector<Value> found = gradients_where(results, wanted, cotangents, given);
  for (size_t i = 0; i < found.size(); ++i)
    module.add_output(unused_name("d" + sources[i], module.outputs()), found[i]);
  return joint;
}

std::vector<bool> varying_outputs(const Graph& joint, size_t count,
                                  const std::vector<int>& sources) {
  Module& module = Module::of(joint);
  std::vector<Value> wanted;
  wanted.reserve(sources.size());
  for (const int port : sources) wanted.push_back(module.inputs()[port].value);
  const Backpropagation flow(module, wanted);
  std::vector<bool> varies;
  for (const auto& [name, value] : std::span(module.outputs()).first(count)) {
    if (is_floating(value.dtype())) varies.push_back(flow.varies(value));
  }
  return varies;
}

Partition partition(const Graph& joint, const Extent& original) {
  Module& module = Module::of(joint);
  const auto inputs = std::span(module.inputs()).first(original.inputs);
  const auto cotangents = std::span(module.inputs()).subspan(original.inputs);
  const auto outputs = std::span(module.outputs()).first(original.outputs);
  const auto gradients = std::span(module.outputs()).subspan(original.outputs);
  SavingProblem problem{nodes_of(module, outputs), nodes_of(module, gradients),
                        nodes_of(module, cotangents), NodeSet(module.size())};
  for (int id = 0; id < module.size(); ++id) {
    const Shape& binds = module.node(id).binds;
    if (!binds.empty())
      (module.facts().epoch(binds[0]) <= original.computed ? problem.forward
                                                           : problem.backward)[id] = true;
  }
  const NodeSet saved = choose_saved(module, problem);
  for (int id = 0; id < module.size(); ++id) problem.forward[id] = problem.forward[id] || saved[id];

  const std::shared_ptr<Module> forward = module.empty_copy();
  std::vector<Value> ahead(module.size());
  for (const auto& [name, value] : inputs) {
    const OnBehalfOf scope(*forward, node_of(value).origin);
    ahead[id_of(value)] = forward->add_bound_input(name, value.type());
  }
  copy_nodes(module, ancestors(module, problem.forward), *forward, ahead, Recheck::if_changed);
  for (const auto& [name, value] : outputs) forward->add_output(name, ahead[id_of(value)]);

  const std::shared_ptr<Module> backward = module.empty_copy();
  std::vector<Value> behind(module.size());
  std::map<int, Partition::Saved> port_of;  // By node of `forward`: the first port that carries it.
  for (int port = 0; port < inputs.size(); ++port)
    port_of.insert({id_of(forward->inputs()[port].value), {true, port}});
  for (int port = 0; port < outputs.size(); ++port)
    port_of.insert({id_of(under_reshapes(forward->outputs()[port].value)), {false, port}});
  std::vector<Partition::Saved> ports;
  for (int id = 0; id < module.size(); ++id) {
    if (!saved[id]) continue;
    const auto [entry, fresh] =
        port_of.insert({id_of(ahead[id]), {false, static_cast<int>(forward->outputs().size())}});
    if (fresh) forward->add_output(unused_name("saved", forward->outputs()), ahead[id]);
    const auto [is_input, port] = ports.emplace_back(entry->second);
    const auto& [name, value] = (is_input ? forward->inputs() : forward->outputs())[port];
    const Value given =
        backward->add_bound_input(unused_name(name, backward->inputs()), value.type());
    const Type& type = module.node(id).type;
    behind[id] =
        type.nesting > 0 || given.shape() == type.shape ? given : reshape(given, type.shape);
  }
  for (const auto& [name, value] : cotangents)
    behind[id_of(value)] =
        backward->add_bound_input(unused_name(name, backward->inputs()), value.type());
  copy_nodes(module, ancestors(module, problem.backward, saved), *backward, behind,
             Recheck::if_changed);
  std::vector<int> places;
  std::map<int, int> place_of;  // By node of `backward`.
  for (const auto& [name, value] : gradients) {
    const auto [entry, fresh] = place_of.emplace(id_of(behind[id_of(value)]), place_of.size());
    if (fresh) backward->add_output(name, behind[id_of(value)]);
    places.push_back(entry->second);
  }
  return {forward->graph(), backward->graph(), std::move(ports), std::move(places)};
}

}  // namespace frit
