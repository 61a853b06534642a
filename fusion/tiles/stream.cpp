#include "fusion/tiles/stream.h"

#include <algorithm>

#include "frontend/control/regions.h"
#include "frontend/primitives/operands.h"
#include "fusion/tiles/block.h"
#include "support/rounding.h"

namespace frit {
namespace {

using namespace streaming;

// A row's product with this many terms costs less than leaving the row out, so it is only masked.
constexpr int64_t most_cheap_terms = 1024;

// Copies a graph, with one chain as a loop.
struct Streamer {
  const Chain& chain;
  const std::optional<RowMask>& mask;
  Dim block_rows;
  bool drops_rows;
  Dim rows = chain.seed.size(0);
  Module& source = module_of(chain.seed);
  std::shared_ptr<Module> module = source.empty_copy();
  std::vector<Value> copies = std::vector<Value>(source.size());
  std::vector<Value> unscaled{};

  Graph run() {
    const NodeSet live = source.live();
    NodeSet before(source.size());
    for (int id = 0; id < chain.members.rbegin()->first; ++id)
      before[id] = live[id] && !chain.follows[id];
    copy_nodes(source, before, *module, copies, Recheck::if_changed);
    copy_unscaled();
    const Values results = loop();

    auto result = results.begin();
    for (int id = 0; id < source.size(); ++id) {
      if (!live[id] || copies[id].defined()) continue;
      if (!chain.members.contains(id)) {
        copy(id, copies);
      } else if (std::ranges::binary_search(chain.exits, id)) {
        copies[id] = finished(*result++, source.value(id));
      }
    }
    for (const auto& [name, value] : source.outputs())
      module->add_output(name, copies[id_of(value)]);
    return module->graph();
  }

  void copy(int id, std::vector<Value>& known) const {
    std::vector<Value> operands = source.node(id).operands;
    for (Value& operand : operands) operand = known[id_of(operand)];
    known[id] = module->builder().copy(source.node(id), operands);
  }

  // What the members read, with each factor taken for 1.
  void copy_unscaled() {
    unscaled = copies;
    NodeSet needed(source.size());
    for (int id = source.size() - 1; id >= 0; --id) {
      const std::optional<int> factor = chain.factors[id];
      if (!factor || (!needed[id] && !chain.members.contains(id))) continue;
      const OnBehalfOf scope(*module, source.node(id).origin);
      unscaled[*factor] = filled(*module, 1.0, source.node(*factor).type);
      for (const Value& operand : source.node(id).operands)
        needed[id_of(operand)] = id_of(operand) != *factor;
    }
    for (int id = 0; id < source.size(); ++id) {
      if (needed[id] && chain.factors[id] && !chain.members.contains(id)) copy(id, unscaled);
    }
  }

  // Gives the block for each iteration. Blocks are as even as can be, so each fits the last one's
  // memory and none is too small to be efficient.
  using Selector = std::function<Selection(Module& body, Dim step)>;

  Dim blocks() const { return divide_up(rows, block_rows); }

  Selector consecutive_rows() {
    return [this, each = divide_up(rows, blocks())](Module& body, Dim step) {
      const Dim start = step * each;
      const Dim length = min(each, rows - start);
      Selection run{length, iota(body, length) + start, start};
      if (mask) run.kept = Block(chain, run, unscaled).kept_by(*mask);
      return run;
    };
  }

  // The loop is long enough for all the rows, and the iterations that these do not need are empty.
  // So their count is no size of the graph around it.
  Selector kept_rows() {
    const Value all = iota(*module, rows);
    const Value kept = Block(chain, {rows, all, 0}, unscaled).kept_by(*mask);
    const Value flags = cast(kept, i64);
    const Value numbers = put_at(filled(*module, int64_t{0}, {i64, {rows}}), {scan(flags, 0) - 1},
                                 kept, all, {}, true);
    const Value count = reshape(reduce(flags, {0}, Combiner::sum), {});
    const auto shared_among = [&](const Value& parts) {
      return trunc_divide(count + parts - 1, parts);
    };
    const Value each = shared_among(maximum(shared_among(from_size(*module, block_rows)), 1));
    return [count, each, numbers](Module& body, Dim step) {
      const Value start = each * step;
      const Dim length = to_size(minimum(maximum(count - start, 0), each));
      return Selection{length, take_at(numbers, {iota(body, length) + start}), {}};
    };
  }

  Values loop() {
    const OnBehalfOf scope(*module, node_of(chain.seed).origin);
    const Selector select = drops_rows ? kept_rows() : consecutive_rows();
    Values initial;
    for (const int id : chain.exits)
      initial.push_back(Block::initial(*module, source.value(id), chain.members.at(id)));
    const auto body = [&](Dim step, const Values& state) {
      Block block(chain, select(module->builder().innermost(), step), unscaled);
      block.run();
      Values next;
      for (size_t i = 0; i < state.size(); ++i)
        next.push_back(block.updated(state[i], source.value(chain.exits[i])));
      return next;
    };
    return counted_loop(blocks(), body, initial);
  }

  Value finished(const Value& state, const Value& exit) {
    const OnBehalfOf scope(*module, node_of(exit).origin);
    Value total = state;
    if (const std::optional<int> factor = chain.factors[id_of(exit)]) {
      const Value wide = widen(state);
      Value scaled = wide * cast(reshape(copies[*factor], {}), wide.dtype());
      // Dropped rows stay 0 when the factor is not finite, as it may be if all are dropped.
      if (mask) scaled = where(eq(wide, 0), wide, scaled);
      total = cast(scaled, state.dtype());
    }
    return Block::finished(total, exit, chain.members.at(id_of(exit)));
  }
};

Dim block_rows(const Chain& chain, const BlockLimits& limits) {
  return max(min(max(chain.depth, limits.least_rows), limits.most_rows),
             limits.least_elements / max(chain.depth + chain.seed.size(1), 1));
}

}  // namespace

BlockLimits BlockLimits::of(Device device) {
  return device == Device::cpu() ? BlockLimits{256, 512, 1 << 18, true}
                                 : BlockLimits{1024, 4096, 1 << 24, false};
}

Streamed stream_rows(const Graph& graph, size_t first_late, const CompileOptions& options,
                     const BlockLimits& limits) {
  for (Streamed result{graph};; ++result.loops) {
    Module& module = Module::of(result.graph);
    const NodeSet late = nodes_of(module, std::span(module.inputs()).subspan(first_late));
    const std::optional<Chain> chain = find_chain(module, late, options, result.report);
    if (!chain) return result;
    const Dim block = block_rows(*chain, limits);
    const std::optional<RowMask> mask = find_row_mask(*chain);
    const std::string rows =
        mask ? fmt::format("{} those that {} drops", limits.drops_rows ? "without" : "masking",
                           node_of(mask->condition).origin->op)
             : "with every row";
    result.report += fmt::format("{} is streamed in blocks of {} rows, {}\n",
                                 subject_of(chain->seed), block.str(), rows);
    const bool is_cheap =
        (chain->depth * chain->seed.size(1)).constant().value_or(INT64_MAX) <= most_cheap_terms;
    result.graph = Streamer{*chain, mask, block, mask && limits.drops_rows && !is_cheap}.run();
  }
}

std::optional<Graph> stream_gradient(const Graph& backward, const CompileOptions& options,
                                     const BlockLimits& limits) {
  const std::optional<Chain> chain = find_gradient_chain(Module::of(backward), options);
  if (!chain) return {};
  return Streamer{*chain, std::nullopt, block_rows(*chain, limits), false}.run();
}

}  // namespace frit
