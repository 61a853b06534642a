// The rules of the control ops. Their gradients need the whole region, and are in autodiff/.

#include <algorithm>

#include "frontend/control/regions.h"

namespace frit {
namespace {

// A control op is not a value that other ops can use.
const Type control_type{boolean, {}, -1};

bool same_kind(const Type& a, const Type& b) {
  return a.dtype == b.dtype && a.nesting == b.nesting && a.shape.size() == b.shape.size();
}

void check_flag(const Value& x) {
  if (x.type() != Type{boolean, {}}) fail("the condition must be bool[], got {}", x);
}

// Requires of `module` that `value` can be passed as an input of `region`.
void require_fit(Module& module, const Module& region, const NamedValue& input,
                 const Value& value) {
  const Type wanted = outside(region, as<Input>(input.value)->type());
  if (!same_kind(wanted, value.type()))
    fail("the region's input {} is {}, but is given {}", input.name, wanted, value);
  // An array's sizes bind only its elements, and each is checked when it is read. An empty stack
  // may have sizes that hold only in a region that never ran.
  if (wanted.nesting > 0) return;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (wanted.shape[axis] == varying) continue;
    module.require(equal(wanted.shape[axis], value.size(axis)),
                   "the region's input {} is {}, but is given {}", input.name, wanted, value);
  }
}

// Each symbol that a region binds on entry is `step`, or exactly one size of one tensor input.
void check_entry_symbols(const Module& region, std::optional<Dim> step) {
  Shape unbound = region.sizes().enclosure()->on_entry;
  if (step && std::erase(unbound, *step) == 0) fail("the region does not bind {} on entry", *step);
  for (const NamedValue& input : region.inputs()) {
    const Type type = as<Input>(input.value)->type();
    for (const Dim size : type.shape) {
      if (region.facts().epoch(size) <= region.sizes().enclosure()->computed) continue;
      if (type.nesting != 0 || std::erase(unbound, size) == 0)
        fail("the region's input {} cannot have the size {}", input.name, size);
    }
  }
  if (!unbound.empty()) fail("no input of the region has the size {}", unbound[0]);
}

void check_use(Module& module, const Graph& graph, const std::vector<AnyValue>& operands,
               std::optional<Dim> step = {}) {
  const Module& region = Module::of(graph);
  if (!region.is_region()) fail("expected a region, got a whole graph");
  if (operands.size() != region.inputs().size())
    fail("the region has {} inputs, but is given {}", region.inputs().size(), operands.size());
  check_entry_symbols(region, step);
  for (size_t i = 0; i < operands.size(); ++i)
    require_fit(module, region, region.inputs()[i], operands[i]);
  module.sizes().adopt_broadcast_pairs(region.sizes());
}

const Value& output_of(const Module& region, std::string_view name) {
  const int port = find_port(region.outputs(), name);
  if (port < 0) fail("the region has no output named {}", name);
  return region.outputs()[port].value;
}

const Value& output_of(const AnyValue& control, size_t region, std::string_view name) {
  const std::vector<RegionUse> uses = regions_of(node_of(control));
  if (uses.empty()) fail("expected a loop or a branch, got {}", control);
  if (region >= uses.size()) fail("there is no region {}", region);
  return output_of(uses[region].region, name);
}

}  // namespace

Type Loop::type(Module& module) const {
  if (running.has_value() == count.has_value()) fail("a loop needs either a condition or a count");
  if (max_iterations && (count || *max_iterations < 0))
    fail("only a loop with a condition has max_iterations, which cannot be negative");
  check_use(module, body, operands, step ? std::optional(Dim::symbol(*step)) : std::nullopt);
  Module& region = Module::of(body);
  if (running) {
    check_flag(*running);
    check_flag(output_of(region, running_port));
  }
  for (const NamedValue& input : region.inputs()) {
    const int port = find_port(region.outputs(), input.name);
    if (port >= 0) require_fit(region, region, input, region.outputs()[port].value);
  }
  return control_type;
}

Type Branch::type(Module& module) const {
  check_flag(predicate);
  check_use(module, then, then_operands);
  check_use(module, otherwise, otherwise_operands);
  return control_type;
}

Type Result::type() const {
  Type type = output_of(of, 0, name).type();
  if (const auto* loop = as<Loop>(of)) {
    if (find_port(Module::of(loop->body).inputs(), name) < 0)
      fail("the loop does not carry {}", name);
  } else if (!same_kind(type, output_of(of, 1, name).type())) {
    fail("the branches give {} and {}", type, output_of(of, 1, name));
  }
  if (shape.size() != type.shape.size())
    fail("{} does not have the shape {}", type, to_string(shape));
  type.shape = shape;
  check_binds(type, binds);
  return type;
}

Type Collected::type() const {
  const Value& output = output_of(of, region, name);
  const Module& inside = module_of(output);
  if (as<Loop>(of) != nullptr && (name == running_port || find_port(inside.inputs(), name) >= 0))
    fail("the loop carries {}, and so cannot collect it", name);
  Type type = outside(inside, output.type());
  ++type.nesting;
  return type;
}

Type PackSizes::type() const {
  Type type{boolean, sizes};
  type.shape.insert(type.shape.begin(), 0);
  return type;
}

Gradients Loop::gradient(Value /*dy*/, Value /*y*/) const { return {}; }
Gradients Branch::gradient(Value /*dy*/, Value /*y*/) const { return {}; }
Gradients Result::gradient(Value /*dy*/, Value /*y*/) const { return {}; }
Gradients Collected::gradient(Value /*dy*/, Value /*y*/) const { return {}; }
Gradients PackSizes::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

}  // namespace frit
