// The public handles, Graph and Value.

#include "frontend/ir/module.h"

namespace frit {
namespace {

std::vector<Port> ports(const std::vector<NamedValue>& values) {
  std::vector<Port> result;
  result.reserve(values.size());
  for (const auto& [name, value] : values) result.push_back({name, value.type()});
  return result;
}

}  // namespace

const Type& Value::type() const { return node_of(*this).type; }
Dim Value::numel() const { return product(shape()); }

Graph::Graph() : module_(std::make_shared<Module>()) {}

Value Graph::input(const std::string& name, DType dtype, const Shape& shape) {
  return module_->add_input(name, {dtype, shape});
}

void Graph::output(const std::string& name, Value value) { module_->add_output(name, value); }

void Graph::require_equal(Dim a, Dim b) {
  module_->require(equal(a, b), "the program requires {} == {}, got {} and {}", a.str(), b.str(), a,
                   b);
}

void Graph::require_at_least(Dim a, Dim b) {
  module_->require(at_least(a, b), "the program requires {} >= {}, got {} and {}", a.str(), b.str(),
                   a, b);
}

std::vector<Port> Graph::inputs() const { return ports(module_->inputs()); }
std::vector<Port> Graph::outputs() const { return ports(module_->outputs()); }

Shape Graph::input_symbols() const {
  Shape symbols;
  for (const auto& [name, value] : module_->inputs()) {
    for (const Dim size : value.shape()) note_symbols(size, symbols);
  }
  return symbols;
}

void Graph::set_location(Location location) { module_->builder().location() = std::move(location); }

void Graph::set_location(std::string place) { set_location(Location{std::move(place)}); }

Argument apply_op(Graph& graph, std::string_view name, std::vector<Argument> positional,
                  const std::vector<Keyword>& keywords) {
  const auto found = all_ops().find(name);
  if (found == all_ops().end()) fail("there is no op named {}", name);
  const OpDef& op = found->second;
  std::vector<Argument> arguments = bind_arguments(op, std::move(positional), keywords);
  // A caller may pass the size of an axis without knowing whether it is fixed.
  for (Argument& argument : arguments) {
    for_each_leaf(argument, [](Argument& leaf) {
      if (const auto* size = leaf.get<Dim>()) leaf = pack(*size);
    });
  }
  return Module::of(graph).builder().apply(op, std::move(arguments));
}

}  // namespace frit
