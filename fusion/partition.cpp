#include "fusion/partition.h"

#include <algorithm>

#include "frontend/autodiff/backpropagation.h"
#include "frontend/autodiff/saving.h"
#include "frontend/primitives/primitives.h"
#include "fusion/rewrite/rebuild.h"

namespace frit {
namespace {

// The port that carries a saved node, which is added to `forward` unless there is one.
Partition::Saved port_for(const Value& saved, Module& forward, size_t outputs) {
  for (int port = 0; port < forward.inputs().size(); ++port) {
    if (identical(forward.inputs()[port].value, saved)) return {true, port};
  }
  for (int port = 0; port < outputs; ++port) {
    if (identical(under_reshapes(forward.outputs()[port].value), saved)) return {false, port};
  }
  forward.add_output(unused_name("saved", forward.outputs()), saved);
  return {false, static_cast<int>(forward.outputs().size()) - 1};
}

}  // namespace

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
  for (const auto& [name, value] : inputs)
    ahead[id_of(value)] = forward->add_bound_input(name, value.type());
  copy_nodes(module, ancestors(module, problem.forward), *forward, ahead,
             Module::Recheck::if_changed);
  for (const auto& [name, value] : outputs) forward->add_output(name, ahead[id_of(value)]);

  const std::shared_ptr<Module> backward = module.empty_copy();
  std::vector<Value> behind(module.size());
  std::vector<Partition::Saved> ports;
  for (int id = 0; id < module.size(); ++id) {
    if (!saved[id]) continue;
    const auto [is_input, port] =
        ports.emplace_back(port_for(ahead[id], *forward, original.outputs));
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
             Module::Recheck::if_changed);
  std::vector<int> places;
  for (const auto& [name, value] : gradients) {
    const auto is_it = [copy = behind[id_of(value)]](const NamedValue& output) {
      return identical(output.value, copy);
    };
    places.push_back(static_cast<int>(std::ranges::find_if(backward->outputs(), is_it) -
                                      backward->outputs().begin()));
    if (places.back() == backward->outputs().size())
      backward->add_output(name, behind[id_of(value)]);
  }
  return {forward->graph(), backward->graph(), std::move(ports), std::move(places)};
}

}  // namespace frit
