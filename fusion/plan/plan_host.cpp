#include "fusion/plan/plan_host.h"

#include <algorithm>

#include "frontend/control/regions.h"
#include "fusion/plan/buffers.h"

namespace frit {
namespace {

struct HostPlanner {
  const Roots& roots;
  const PlanOptions& options;
  Plan& plan;

  host::Work operator()(const Loop& op) {
    const Module& body = Module::of(op.body);
    host::Loop loop{.body = enter(op.body, 0),
                    .max_iterations = op.max_iterations.value_or(INT64_MAX)};
    if (op.count) loop.count = plan.sizes.add(*op.count);
    const std::vector<Dim>& symbols = plan.regions.back()->plan.symbols;
    if (op.step) loop.step = std::ranges::find(symbols, Dim::symbol(*op.step)) - symbols.begin();
    for (const NamedValue& output : body.outputs()) {
      loop.uses.push_back(op.running && output.name == running_port
                              ? host::Loop::running
                              : find_port(body.inputs(), output.name));
    }
    return loop;
  }

  host::Work operator()(const Branch& op) {
    return host::Branch{enter(op.then, 1),
                        enter(op.otherwise, 1 + static_cast<int>(op.then_operands.size()))};
  }

  host::Work operator()(const Result& op) { return field(op.of, op.name, none); }
  host::Work operator()(const Collected& op) { return field(op.of, op.name, op.region); }
  host::Work operator()(const PackSizes& /*op*/) { return host::Pack{}; }
  host::Work operator()(const EmptyArray& /*op*/) { return host::Empty{}; }
  host::Work operator()(const SetElement& op) { return host::Set{plan.sizes.add(op.index)}; }
  host::Work operator()(const GetElement& op) {
    return host::Get{plan.sizes.add(op.index), op.or_zeros};
  }
  host::Work operator()(const HasElement& op) {
    return op.index ? host::Has{plan.sizes.add(*op.index)} : host::Has{};
  }
  host::Work operator()(const MeasureArray& /*op*/) { return host::Measure{}; }
  host::Work operator()(const ElementSizes& op) { return host::Sizes{op.axis}; }
  host::Work operator()(const AddArrays& /*op*/) { return host::Add{}; }
  host::Work operator()(const JoinArray& op) { return host::Join{op.axis, op.stacks}; }
  host::Work operator()(const SplitTensor& op) { return host::Split{op.axis}; }
  host::Work operator()(const Print& op) { return host::Print{op.label}; }

  host::Entry enter(const Graph& graph, int first_operand) {
    const Module& region = Module::of(graph);
    PlanOptions inner = options;
    inner.given = free_symbols(region);
    inner.checked = region.sizes().enclosure()->requirements;
    host::Entry entry{static_cast<int>(plan.regions.size()), plan.registers_for(inner.given),
                      first_operand};
    const Shape& on_entry = region.sizes().enclosure()->on_entry;
    inner.given.insert(inner.given.end(), on_entry.begin(), on_entry.end());

    auto planned = std::make_shared<Planned>(Planned{group(graph, *options.compile), {}});
    planned->plan = assign_buffers(plan_steps(planned->groups, inner), planned->groups.roots);
    for (int input = 0; input < region.inputs().size(); ++input) {
      const Shape& shape = as<Input>(region.inputs()[input].value)->shape;
      for (int axis = 0; axis < shape.size(); ++axis) {
        if (std::ranges::count(on_entry, shape[axis]) > 0)
          planned->plan.on_entry.push_back({planned->plan.sizes.add(shape[axis]), input, axis});
      }
    }
    plan.regions.push_back(std::move(planned));
    return entry;
  }

  host::Field field(const Value& control, const std::string& name, int only_region) const {
    const std::vector<RegionUse> uses = regions_of(node_of(control));
    host::Field result{.as_array = only_region != none && uses.size() > 1};
    int first = 0;
    for (int which = 0; which < uses.size(); ++which) {
      const std::vector<NamedValue>& outputs = uses[which].region.outputs();
      if (only_region == none || only_region == which)
        result.among.push_back(first + find_port(outputs, name));
      first += static_cast<int>(outputs.size());
    }
    const auto reads_it = [&](int reader) {
      const Value& source = roots.list[reader].source;
      return (as<Result>(source) != nullptr ? as<Result>(source)->name
                                            : as<Collected>(source)->name) == name;
    };
    result.sole = std::ranges::count_if(roots.buffers[roots.buffer_of[id_of(control)]].readers,
                                        reads_it) == 1;
    return result;
  }
};

// The shape of a tensor result as its op declares it, with the symbols that it binds unsimplified.
const auto declared_shape = []<class Op>(const Op& op) -> Shape {
  if constexpr (requires { op.shape; }) return op.shape;
  if constexpr (std::same_as<Op, PackSizes> || std::same_as<Op, ElementSizes> ||
                std::same_as<Op, Print>)
    return op.type().shape;
  return {};
};

}  // namespace

Handover plan_handover(const Value& value, const Roots& roots, Plan& plan) {
  Handover handover{roots.buffer_of[id_of(under_reshapes(value))], {}};
  if (roots.buffers[handover.buffer].type.shape != value.shape())
    handover.shape = plan.registers_for(value.shape());
  return handover;
}

step::Host plan_host_op(const Value& value, const Roots& roots, const PlanOptions& options,
                        Plan& plan) {
  const Node& node = node_of(value);
  HostPlanner planner{roots, options, plan};
  step::Host step{.work = visit_host_op(node, std::ref(planner)),
                  .result = roots.buffer_of[id_of(value)],
                  .type = node.type,
                  .bound = static_cast<int>(node.binds.size()),
                  .error_prefix = node.origin->prefix()};
  for (const Value& operand : node.operands)
    step.operands.push_back(plan_handover(operand, roots, plan));
  if (node.type.nesting != 0) return step;
  for (const Dim size : visit_host_op(node, declared_shape))
    step.shape.push_back({plan.sizes.add(size), std::ranges::count(node.binds, size) > 0});
  return step;
}

}  // namespace frit
