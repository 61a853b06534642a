#include "frontend/transforms/batching.h"

#include "frit/transforms.h"
#include "frontend/transforms/custom_gradient.h"

namespace frit {
namespace {

class Batcher {
 public:
  Batcher(const Module& graph, const Mapping& mapping, Dim count, Module& to)
      : graph_(graph), mapping_(mapping), count_(count), to_(to), copies_(graph.size()) {}

  Values run(const Values& inputs, size_t known) {
    for (size_t i = 0; i < inputs.size(); ++i)
      copies_[id_of(graph_.inputs()[i].value)] = to_.builder().import(inputs[i]);
    const std::vector<Requirement>& all = graph_.sizes().requirements();
    waiting_.assign(all.begin() + static_cast<int64_t>(known), all.end());
    to_.sizes().adopt_broadcast_pairs(graph_.sizes());
    restate();
    const NodeSet live = graph_.live();
    for (int id = 0; id < graph_.size(); ++id) {
      if (!live[id] || copies_[id].defined()) continue;
      copies_[id] = batch(graph_.node(id), id);
      if (!graph_.node(id).binds.empty()) restate();
    }
    Values outputs;
    for (const NamedValue& output : graph_.outputs())
      outputs.push_back(copies_[id_of(output.value)]);
    return outputs;
  }

 private:
  // A requirement waits until its sizes have been computed.
  void restate() {
    const int epoch = static_cast<int>(to_.facts().computed().size());
    std::erase_if(waiting_, [&](const Requirement& requirement) {
      const auto& [relation, a, b] = requirement.condition;
      if (std::max(graph_.facts().epoch(a), graph_.facts().epoch(b)) > epoch) return false;
      return to_.sizes().restate(requirement), true;
    });
  }

  Batched of(const Value& x) const { return {copies_[id_of(x)], mapping_.has(x)}; }

  Value batch(const Node& node, int id) {
    const OnBehalfOf scope(to_, node.origin);
    std::vector<Batched> operands;
    operands.reserve(node.operands.size());
    for (const Value& x : node.operands) operands.push_back(of(x));
    if (mapping_.regions.contains(id)) return batch_control(node, mapping_.regions.at(id));
    const bool projects = as<Result>(node) != nullptr || as<Collected>(node) != nullptr;
    if (mapping_.mapped[id] || (!projects && std::ranges::any_of(operands, &Batched::is_mapped))) {
      if (node.def->kind == OpDef::Kind::primitive)
        return batch_primitive(node, operands, count_, to_);
      const auto* custom = as<CustomGradient>(node);
      if (custom == nullptr) return batch_composite(node, operands, count_, to_);
      // Its terms must stay computed from its hole. Those of an operand that all examples share are
      // summed over them.
      const size_t first_term = operands.size() - custom->terms.size();
      operands[0].value = operands[0].for_each(count_);
      for (size_t i = first_term; i < operands.size(); ++i) {
        operands[i].value = operands[i].for_each(count_);
        if (!operands[i - custom->terms.size()].is_mapped)
          operands[i].value = sum(operands[i].value, 0);
      }
    }
    Values plain;
    for (const Batched& x : operands) plain.push_back(x.value);
    return to_.builder().copy(node, plain, Recheck::always);
  }

  RegionBuilder::Closed batch_region(const Node& control, const std::vector<Mapping>& all,
                                     int which) {
    const RegionUse use = regions_of(control)[which];
    const Module& region = use.region;
    const Mapping& inside = all[which];
    Values operands;
    for (size_t i = 0; i < use.operands.size(); ++i) {
      const Batched x = of(use.operands[i]);
      operands.push_back(inside.has(region.inputs()[i].value) ? x.for_each(count_) : x.value);
    }
    RegionBuilder builder(to_);
    Module& copy = builder.module();
    for (const Dim symbol : region.sizes().enclosure()->on_entry)
      copy.sizes().bind_on_entry(symbol);
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto& [name, input] = region.inputs()[i];
      const Type type = as<Input>(input)->type();
      operands[i] =
          builder.parameter(name, inside.has(input) ? with_batch(count_, type) : type, operands[i]);
    }
    const Values outputs = add_batched(region, inside, count_, operands, copy,
                                       region.sizes().enclosure()->requirements);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [name, output] = region.outputs()[i];
      const Batched y{outputs[i], inside.has(output)};
      copy.add_output(name, maps_port(control, all, name) ? y.for_each(count_) : y.value);
    }
    return builder.close();
  }

  Value batch_control(const Node& node, const std::vector<Mapping>& regions) {
    auto [first, operands] = batch_region(node, regions, 0);
    if (const auto* op = as<Loop>(node)) {
      Loop loop = *op;
      loop.body = first;
      loop.operands = std::move(operands);
      if (op->running) loop.running = of(*op->running).value;
      return add_host_op(to_, loop);
    }
    const auto [second, others] = batch_region(node, regions, 1);
    return add_host_op(
        to_, Branch{of(as<Branch>(node)->predicate).value, first, operands, second, others});
  }

  const Module& graph_;
  const Mapping& mapping_;
  Dim count_;
  Module& to_;
  Values copies_;
  std::vector<Requirement> waiting_;
};

}  // namespace

Shape with_batch(Dim count, Shape shape) {
  shape.insert(shape.begin(), count);
  return shape;
}

Type with_batch(Dim count, Type type) {
  type.shape = with_batch(count, type.shape);
  return type;
}

Value Batched::for_each(Dim count) const {
  return is_mapped ? value : broadcast_to(value, with_batch(count, value.shape()));
}

Values add_batched(const Module& graph, const Mapping& mapping, Dim count, const Values& inputs,
                   Module& to, size_t known) {
  return Batcher(graph, mapping, count, to).run(inputs, known);
}

// The body is traced in a region, which is then copied out and dropped.
Values vmap(Graph& graph, const Body& body, const Values& xs, std::optional<Dim> length,
            std::vector<bool>* varies) {
  Module& module = Module::of(graph).builder().innermost();
  const OriginPtr origin = module.builder().origin_for("vmap");
  if (!body) fail("{}the body must be a function", origin->prefix());
  const Dim count = common_length(module, origin, xs, length);
  RegionBuilder builder(module);
  Module& example = builder.module();
  Values slices;
  for (const Value& x : xs) {
    const Type type{x.dtype(), {x.shape().begin() + 1, x.shape().end()}};
    slices.push_back(builder.parameter(fmt::format("example{}", slices.size()), type, x));
  }
  for (const Value& y : body(slices)) {
    if (y.type().nesting != 0) fail("{}a result must be a tensor, got {}", origin->prefix(), y);
    example.add_output(fmt::format("result{}", example.outputs().size()),
                       example.builder().import(y));
  }
  const auto [region, operands] = builder.close();
  std::vector<bool> inputs(xs.size(), true);
  inputs.resize(operands.size());

  const std::optional<Mapping> mapping = find_mapping(example, inputs);
  for (size_t i = 0; varies != nullptr && i < example.outputs().size(); ++i) {
    const NodeSet sources =
        ancestors(example, nodes_of(example, std::span(example.outputs()).subspan(i, 1)));
    varies->push_back(
        mapping ? mapping->has(example.outputs()[i].value)
                : std::ranges::any_of(slices, [&](const Value& x) { return sources[id_of(x)]; }));
  }
  if (!mapping) {
    module.add_note(
        origin->prefix() +
        "the examples run one after another, since a size or a condition differs among them");
    return scan_as("vmap", module,
                   [&](const Values& /*carry*/, const Values& one) { return body(one); }, {}, xs,
                   {count});
  }
  Values results = add_batched(example, *mapping, count, {operands.begin(), operands.end()}, module,
                               example.sizes().enclosure()->requirements);
  const OnBehalfOf scope(module, origin);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = Batched{results[i], mapping->has(example.outputs()[i].value)}.for_each(count);
  return results;
}

}  // namespace frit
