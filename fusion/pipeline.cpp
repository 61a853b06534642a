#include "fusion/pipeline.h"

#include <algorithm>
#include <chrono>

#include "frontend/primitives/primitives.h"
#include "fusion/plan/buffers.h"
#include "fusion/rewrite/arrange.h"
#include "fusion/rewrite/rebuild.h"
#include "fusion/rewrite/simplify.h"
#include "fusion/rewrite/updates.h"
#include "fusion/tiles/narrow.h"
#include "fusion/tiles/repeat.h"
#include "fusion/tiles/row_sums.h"
#include "fusion/tiles/stream.h"

namespace frit {
namespace {

// Runs, times and verifies each stage, and keeps its result for the dump.
class StageRunner {
 public:
  explicit StageRunner(std::vector<StageRecord>& records) : records_(records) {}

  template <class Body>
  auto operator()(std::string name, const Body& body) {
    const auto start = std::chrono::steady_clock::now();
    auto result = body();
    std::optional<Graph> graph;
    if constexpr (std::same_as<decltype(result), Graph>) verify(graph.emplace(result));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    records_.push_back({std::move(name), elapsed.count(), graph});
    return result;
  }

 private:
  std::vector<StageRecord>& records_;
};

Planned plan(StageRunner& stage, const std::string& label, const Graph& graph,
             const PlanOptions& how, const std::vector<Update>& updates = {}) {
  Groups groups = stage("group" + label, [&] { return group(graph, *how.compile, updates); });
  Plan steps = stage("plan" + label, [&] { return plan_steps(groups, how); });
  steps = stage("buffers" + label, [&] { return assign_buffers(std::move(steps), groups.roots); });
  return {std::move(groups), std::move(steps)};
}

Graph simplified(Graph graph, const CompileOptions& options) {
  simplify(graph, options.rewrite_limits);
  return graph;
}

}  // namespace

std::optional<Compilation> run_pipeline(const CompileRequest& request, const Graph& prepared,
                                        std::span<const Condition> assumed, bool may_guess) {
  const std::shared_ptr<Module> lowered =
      Module::of(prepared).empty_lowered_copy(assumed, may_guess);
  if (lowered == nullptr)
    return may_guess ? run_pipeline(request, prepared, assumed) : std::nullopt;
  const CompileOptions& options = request.options;
  Compilation result{.guesses = lowered->sizes().guesses()};
  StageRunner stage(result.stages);
  const auto names = std::make_shared<StepNames>();
  const auto how = [&](std::vector<Dim> given, size_t checked) {
    return PlanOptions{std::move(given), checked, request.parts, &options, names};
  };
  result.forward_checked = Module::of(prepared).sizes().requirements().size();

  Graph graph =
      stage(request.differentiated ? "differentiate" : "source", [&] { return prepared; });
  graph = stage("decompose", [&] { return rebuild(graph, lowered); });
  graph = stage("simplify",
                [&] { return result.rewrites = simplify(graph, options.rewrite_limits), graph; });
  if (const std::optional<Graph> fewer = options.fuse ? narrow_rows(graph) : std::nullopt)
    graph = stage("narrow", [&] { return simplified(*fewer, options); });
  result.needs_arranging = options.keep_layout && turns_an_output(graph, request.original.outputs);
  if (const std::optional<Graph> turned = cancel_permutes(graph))
    graph = stage("arrange", [&] { return widen_statistics(simplified(*turned, options)); });
  Streamed streamed = stage("stream", [&] {
    return stream_rows(graph, request.original.inputs, options, BlockLimits::of(options.device));
  });
  result.streaming = std::move(streamed.report);
  if (streamed.loops > 0)
    graph = stage("blocks", [&] { return simplified(streamed.graph, options); });
  if (const std::optional<Graph> shorter = shorten_row_sums(graph, options))
    graph = stage("shorten", [&] { return simplified(*shorter, options); });
  if (const std::optional<Graph> again = repeat_scores(graph, request.original.inputs, options))
    graph = stage("repeat", [&] { return *again; });
  if (!request.differentiated) {
    result.forward = plan(stage, "", graph, how(request.symbols, result.forward_checked));
    return result;
  }
  const Partition halves = stage("partition", [&] { return partition(graph, request.original); });
  result.saved = halves.saved;
  result.gradients = halves.gradients;
  for (int at = 0; at < halves.saved.size() && streamed.loops > 0; ++at) {
    const auto [is_input, port] = halves.saved[at];
    if (!is_input && port >= request.original.outputs &&
        node_of(under_views(Module::of(halves.forward).outputs()[port].value)).def->on_host)
      result.unscaled.push_back(at);
  }
  result.forward =
      plan(stage, " forward", halves.forward, how(request.symbols, result.forward_checked));
  result.backward_checked = Module::of(halves.backward).sizes().requirements().size();
  result.backward = plan(stage, " backward", halves.backward,
                         how(result.forward.plan.symbols, result.backward_checked));
  return result;
}

Rearranged rearrange(const CompileRequest& request, const Compilation& compilation,
                     const Arrangement& arrangement) {
  const CompileOptions& options = request.options;
  const bool backward = arrangement.backward;
  const auto& [groups, usual] = backward ? compilation.backward.value() : compilation.forward;
  Rearranged result{.inputs = arrangement.inputs};
  StageRunner stage(result.stages);

  Graph graph = groups.roots.graph;
  const std::vector<Update> updates = choose_updates(graph, arrangement);
  graph = stage("memory", [&] { return simplified(over_memory(graph, result.inputs), options); });

  // A gradient lies as its input does, and what is saved for it may lie in any order.
  const size_t row_major = backward              ? graph.outputs().size()
                           : options.keep_layout ? 0
                                                 : request.original.outputs;
  std::vector<std::optional<AxisOrder>> wanted(row_major, AxisOrder());
  wanted.resize(graph.outputs().size());
  for (const auto& [port, order] : arrangement.outputs) wanted[port] = order;
  for (const auto& [input, output, kind, is_dense] : updates)
    wanted[output] = result.inputs.contains(input) ? result.inputs[input].axes : AxisOrder();
  graph = stage("arrange", [&] {
    Arranged arranged = follow_operands(
        graph, wanted,
        options.keep_layout && (!result.inputs.empty() || compilation.needs_arranging));
    result.outputs = std::move(arranged.outputs);
    return simplified(arranged.graph, options);
  });
  if (!updates.empty())
    graph =
        stage("check", [&] { return simplified(check_indices_first(graph, updates), options); });
  if (!result.inputs.empty() || compilation.needs_arranging)
    graph = stage("widen", [&] { return widen_statistics(graph); });
  graph = repeat_scores(graph, graph.inputs().size(), options).value_or(graph);
  const auto repeats = [](const auto& input) { return !input.second.repeated.empty(); };
  if (backward && std::ranges::any_of(result.inputs, repeats)) {
    if (const auto streamed = stream_gradient(graph, options, BlockLimits::of(options.device)))
      graph = stage("blocks", [&] { return simplified(*streamed, options); });
  }

  const PlanOptions how{{usual.symbols.begin(), usual.symbols.begin() + usual.given},
                        backward ? compilation.backward_checked : compilation.forward_checked,
                        request.parts,
                        &options};
  result.planned = plan(stage, "", graph, how, updates);
  ensure(result.planned.plan.symbols == usual.symbols,
         "arranging keeps every size that is computed");
  return result;
}

}  // namespace frit
