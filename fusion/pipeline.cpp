#include "fusion/pipeline.h"

#include <chrono>

#include "fusion/rewrite/rebuild.h"
#include "fusion/rewrite/simplify.h"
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
  const auto plan = [&](const std::string& label, const Graph& graph, std::vector<Dim> given,
                        size_t checked) {
    Groups groups = stage("group" + label, [&] { return group(graph, options); });
    const PlanOptions how{std::move(given), checked, request.parts, &options};
    Plan steps = stage("plan" + label, [&] { return plan_steps(groups, how); });
    return Planned{std::move(groups), std::move(steps)};
  };
  const size_t checked_by_caller = Module::of(prepared).sizes().requirements().size();

  Graph graph =
      stage(request.differentiated ? "differentiate" : "source", [&] { return prepared; });
  graph = stage("decompose", [&] { return rebuild(graph, lowered); });
  graph = stage("simplify",
                [&] { return result.rewrites = simplify(graph, options.rewrite_limits), graph; });
  Streamed streamed = stage("stream", [&] {
    return stream_rows(graph, request.original.inputs, options, BlockLimits::of(options.device));
  });
  result.streaming = std::move(streamed.report);
  if (streamed.loops > 0) {
    graph = stage("blocks",
                  [&] { return simplify(streamed.graph, options.rewrite_limits), streamed.graph; });
  }
  if (!request.differentiated) {
    result.forward = plan("", graph, request.symbols, checked_by_caller);
    return result;
  }
  const Partition halves = stage("partition", [&] { return partition(graph, request.original); });
  result.saved = halves.saved;
  result.gradients = halves.gradients;
  result.forward = plan(" forward", halves.forward, request.symbols, checked_by_caller);
  result.backward = plan(" backward", halves.backward, result.forward.plan.symbols,
                         Module::of(halves.backward).sizes().requirements().size());
  return result;
}

}  // namespace frit
