#include "frontend/control/regions.h"

#include <algorithm>

namespace frit {
namespace {

Type type_of_port(const Module& region, const std::vector<NamedValue>& ports,
                  const std::string& name) {
  const Value& value = ports[find_port(ports, name)].value;
  const auto* input = as<Input>(value);
  return outside(region, input != nullptr ? input->type() : value.type());
}

}  // namespace

RegionBuilder::RegionBuilder(Module& outer)
    : parent_(outer.builder().innermost()), region_(parent_.builder().open_region()) {}

RegionBuilder::~RegionBuilder() {
  if (region_ != nullptr) parent_.builder().close_region();
}

Value RegionBuilder::parameter(const std::string& name, Type type, const Value& operand) {
  for (const Dim symbol : bind_varying(*region_, type)) region_->sizes().bind_on_entry(symbol);
  return region_->builder().add_parameter(name, type, operand);
}

RegionBuilder::Closed RegionBuilder::close() {
  Closed closed{std::exchange(region_, nullptr)->graph(), {}};
  for (const Value& operand : parent_.builder().close_region())
    closed.operands.push_back({operand});
  return closed;
}

std::vector<RegionUse> regions_of(const Node& node) {
  if (!node.def->on_host) return {};
  if (const auto* op = as<Loop>(node)) return {{Module::of(op->body), op->operands}};
  const auto* op = as<Branch>(node);
  if (op == nullptr) return {};
  return {{Module::of(op->then), op->then_operands},
          {Module::of(op->otherwise), op->otherwise_operands}};
}

int find_port(const std::vector<NamedValue>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &NamedValue::name);
  return found != ports.end() ? static_cast<int>(found - ports.begin()) : -1;
}

Type outside(const Module& region, Type type) {
  for (Dim& size : type.shape) {
    if (region.facts().epoch(size) > region.sizes().enclosure()->computed) size = varying;
  }
  return type;
}

Value result_of(const Value& control, const std::string& name) {
  Module& module = module_of(control);
  for (int id = id_of(control); id < module.size(); ++id) {
    const auto* op = as<Result>(module.node(id));
    if (op != nullptr && identical(op->of, control) && op->name == name) return module.value(id);
  }
  const std::vector<RegionUse> uses = regions_of(node_of(control));
  const Module& first = uses[0].region;
  Type type = type_of_port(first, uses.size() == 1 ? first.inputs() : first.outputs(), name);
  if (uses.size() == 2) {
    const Type other = type_of_port(uses[1].region, uses[1].region.outputs(), name);
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      if (!module.facts().same(type.shape[axis], other.shape[axis])) type.shape[axis] = varying;
    }
  }
  const Shape binds = bind_varying(module, type);
  return add_host_op(module, Result{{control}, name, type.shape, binds});
}

std::vector<Dim> free_symbols(const Module& region) {
  std::vector<Dim> symbols;
  const std::vector<bool> live = region.live();
  for (int id = 0; id < region.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = region.node(id);
    for (const Dim size : node.type.shape) note_symbols(size, symbols);
    for (Argument argument : node.arguments) {
      for_each_leaf(argument, [&](const Argument& leaf) {
        if (const auto* size = leaf.get<Dim>()) note_symbols(*size, symbols);
      });
    }
    for (const RegionUse& use : regions_of(node)) {
      for (const Dim symbol : free_symbols(use.region)) note_symbols(symbol, symbols);
    }
  }
  for (const Requirement& requirement :
       std::span(region.sizes().requirements()).subspan(region.sizes().enclosure()->requirements)) {
    note_symbols(requirement.condition.a, symbols);
    note_symbols(requirement.condition.b, symbols);
    for (const auto& part : requirement.message.parts) {
      if (const auto* size = std::get_if<Dim>(&part)) note_symbols(*size, symbols);
    }
  }
  std::erase_if(symbols, [&](Dim symbol) {
    return region.facts().epoch(symbol) > region.sizes().enclosure()->computed;
  });
  return symbols;
}

}  // namespace frit
