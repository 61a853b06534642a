#include "runtime/reference/reference.h"

#include "fusion/rewrite/rebuild.h"
#include "fusion/rewrite/simplify.h"
#include "runtime/exec/outputs.h"
#include "runtime/exec/signature.h"
#include "runtime/reference/spread.h"

namespace frit::reference {
namespace {

// Of a lowered graph, in order.
std::vector<int> output_ids(const Module& module) {
  std::vector<int> ids;
  for (const auto& [name, value] : module.outputs()) {
    if (value.type().nesting != 0) {
      fail("output {}: an output must be a tensor, not {}; use array_stack or array_concat", name,
           value.type().str());
    }
    ids.push_back(id_of(value));
  }
  return ids;
}

}  // namespace

Graph lower_for(const Graph& graph, const SizeValues& sizes) {
  const Module& module = Module::of(graph);
  check_requirements(module, sizes);
  if (module.lowered()) return graph;
  std::vector<Condition> assumed;
  for (const auto& [a, b] : module.broadcast_pairs()) {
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
  const Graph lowered = lower_for(graph, sizes);
  const Mode mode{{.rounds = options.round_each_op}, options.max_iterations};
  const std::vector<DatumRef> known = interpret(Module::of(lowered), inputs, sizes, mode);
  std::vector<Tensor> tensors;
  for (const int id : output_ids(Module::of(lowered))) {
    const Array& value = known[id]->tensor.value;
    const DType dtype = value.dtype();
    tensors.push_back(value.tensor(is_floating(dtype) && !options.round_each_op ? f64 : dtype));
  }
  return NamedTensors{output_names_of(graph), std::move(tensors)};
}

void compute_sizes(const Graph& graph, const std::vector<Tensor>& inputs, SizeValues& sizes,
                   int64_t max_iterations) {
  interpret(Module::of(lower_for(graph, sizes)), inputs, sizes,
            {.max_iterations = max_iterations, .wants_outputs = false});
}

std::vector<Estimate> estimate(const Graph& graph, const std::vector<Tensor>& inputs,
                               int64_t max_iterations) {
  SizeValues sizes(graph, inputs);
  const Graph lowered = lower_for(graph, sizes);
  const std::vector<Estimate> nodes =
      estimate_with_spread(Module::of(lowered), inputs, sizes, {.max_iterations = max_iterations});
  std::vector<Estimate> outputs;
  for (const int id : output_ids(Module::of(lowered))) outputs.push_back(nodes[id]);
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
