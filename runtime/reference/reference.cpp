#include "runtime/reference/reference.h"

#include "fusion/rewrite/rebuild.h"
#include "fusion/rewrite/simplify.h"
#include "runtime/exec/executable.h"
#include "runtime/reference/spread.h"

namespace frit::reference {

Graph lower_for(const Graph& graph, const SizeValues& sizes) {
  const Module& module = Module::of(graph);
  check_requirements(module, sizes);
  if (module.lowered()) return graph;
  std::vector<Condition> assumed;
  for (const auto& [a, b] : module.sizes().broadcast_pairs()) {
    // Only a region's pair can fail to broadcast here, and that matters only if it is entered.
    if (!sizes.holds(broadcastable(a, b))) continue;
    assumed.push_back(sizes(a) == sizes(b) ? equal(a, b) : equal(sizes(a) == 1 ? a : b, 1));
  }
  const bool hollow = std::ranges::any_of(module.inputs(), [&](const NamedValue& input) {
    return is_hollow(sizes(input.value.shape()));
  });
  for (const auto& [symbol, value] : sizes.values()) {
    if (hollow && value == 0) assumed.push_back(equal(Dim::symbol(symbol), 0));
  }
  const std::shared_ptr<Module> empty = module.empty_lowered_copy(assumed);
  if (empty == nullptr)
    fail("no computed sizes could meet the program's requirements with these inputs");
  Graph lowered = rebuild(graph, empty);
  // Only here does the reference lean on the compiler's rewrites, or it would run out of memory.
  if (hollow) simplify(lowered, {});
  return lowered;
}

Outputs run(const Graph& graph, const std::vector<Tensor>& inputs, const Options& options) {
  SizeValues sizes(graph, inputs);
  const Outputs::Names names = output_names_of(graph);
  const Graph lowered = lower_for(graph, sizes);
  const Mode mode{{.rounds = options.round_each_op}, options.max_iterations};
  const std::vector<NodeValuePtr> known = interpret(Module::of(lowered), inputs, sizes, mode);
  std::vector<Tensor> tensors;
  for (const NamedValue& output : Module::of(lowered).outputs()) {
    const Array& value = known[id_of(output.value)]->tensor.value;
    const DType dtype = value.dtype();
    tensors.push_back(value.tensor(is_floating(dtype) && !options.round_each_op ? f64 : dtype));
  }
  return {names, std::move(tensors)};
}

std::vector<Estimate> estimate(const Graph& graph, const std::vector<Tensor>& inputs,
                               int64_t max_iterations) {
  SizeValues sizes(graph, inputs);
  const Graph lowered = lower_for(graph, sizes);
  const std::vector<Estimate> nodes =
      estimate_with_spread(Module::of(lowered), inputs, sizes, {.max_iterations = max_iterations});
  std::vector<Estimate> outputs;
  outputs.reserve(output_names_of(graph)->size());
  for (const auto& [name, value] : Module::of(lowered).outputs())
    outputs.push_back(nodes[id_of(value)]);
  return outputs;
}

std::vector<Estimate> estimate_nodes(const Graph& lowered, const std::vector<Tensor>& inputs,
                                     SizeValues& sizes, int64_t max_iterations) {
  const Module& module = Module::of(lowered);
  ensure(module.lowered() && inputs.size() == module.inputs().size(),
         "the graph is lowered, and has these inputs");
  return estimate_with_spread(module, inputs, sizes,
                              {.max_iterations = max_iterations, .keeps_all = true});
}

}  // namespace frit::reference
