#include "fusion/tiles/stream.h"

#include <algorithm>

#include "frontend/control/regions.h"
#include "frontend/primitives/operands.h"
#include "fusion/tiles/block.h"
#include "fusion/tiles/ignored.h"
#include "support/rounding.h"

namespace frit {
namespace {

using namespace streaming;

Dim block_rows(const BlockLimits& limits, Dim depth, Dim width) {
  return max(min(max(depth, limits.least_rows), limits.most_rows),
             limits.least_elements / max(depth + width, 1));
}

// Whether a row's product costs less than leaving the row out. A dropped row is then only masked.
bool is_cheap(const Value& seed) {
  const std::optional<int64_t> terms = as<Matmul>(seed)->b.numel().constant();
  return terms && *terms <= 1024;
}

// Copies a graph, with one chain as a loop.
class Streamer {
 public:
  Streamer(const Chain& chain, const std::optional<RowMask>& mask, Dim block, bool drops_rows)
      : chain_(chain),
        mask_(mask),
        source_(module_of(chain.seed)),
        module_(source_.empty_copy()),
        copies_(source_.size()),
        rows_(chain.seed.size(0)),
        block_(block),
        drops_rows_(drops_rows) {}

  Graph run() {
    const NodeSet live = source_.live();
    NodeSet before(source_.size());
    for (int id = 0; id < chain_.members.rbegin()->first; ++id)
      before[id] = live[id] && !chain_.follows[id];
    copy_nodes(source_, before, *module_, copies_, Module::Recheck::if_changed);
    copy_unscaled();
    const Values results = loop();

    auto result = results.begin();
    for (int id = 0; id < source_.size(); ++id) {
      if (!live[id] || copies_[id].defined()) continue;
      const Node& node = source_.node(id);
      if (!chain_.members.contains(id)) {
        copies_[id] = module_->copy(node, operands_in(copies_, node));
      } else if (std::ranges::binary_search(chain_.exits, id)) {
        copies_[id] = finished(*result++, source_.value(id));
      }
    }
    for (const auto& [name, value] : source_.outputs())
      module_->add_output(name, copies_[id_of(value)]);
    return module_->graph();
  }

 private:
  static std::vector<Value> operands_in(const std::vector<Value>& copies, const Node& node) {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const Value& operand : node.operands) operands.push_back(copies[id_of(operand)]);
    return operands;
  }

  // What the members read, with each factor taken for 1.
  void copy_unscaled() {
    unscaled_ = copies_;
    NodeSet needed(source_.size());
    for (int id = source_.size() - 1; id >= 0; --id) {
      const std::optional<int> factor = chain_.factors[id];
      if (!factor || (!needed[id] && !chain_.members.contains(id))) continue;
      const Module::OnBehalfOf scope(*module_, source_.node(id).origin);
      unscaled_[*factor] = filled(*module_, 1.0, source_.node(*factor).type);
      for (const Value& operand : source_.node(id).operands)
        needed[id_of(operand)] = id_of(operand) != *factor;
    }
    for (int id = 0; id < source_.size(); ++id) {
      if (needed[id] && chain_.factors[id] && !chain_.members.contains(id))
        unscaled_[id] = module_->copy(source_.node(id), operands_in(unscaled_, source_.node(id)));
    }
  }

  Block block_of(Selection selection) {
    return {chain_, std::move(selection), [this](const Value& v) { return unscaled_[id_of(v)]; }};
  }

  // Gives the block for each iteration. Blocks are as even as can be, so each fits the last one's
  // memory and none is too small to be efficient.
  using Selector = std::function<Selection(Module& body, Dim step)>;

  Dim blocks() const { return divide_up(rows_, block_); }

  Selector consecutive_rows() {
    return [this, each = divide_up(rows_, blocks())](Module& body, Dim step) {
      const Dim start = step * each;
      const Dim length = min(each, rows_ - start);
      Selection run{length, iota(body, length) + start, start};
      if (mask_) run.kept = block_of(run).kept_by(*mask_);
      return run;
    };
  }

  // The loop is long enough for all the rows, and the iterations that these do not need are empty.
  // So their count is no size of the graph around it.
  Selector kept_rows() {
    const Value all = iota(*module_, rows_);
    const Value kept = block_of({rows_, all, 0}).kept_by(*mask_);
    const Value flags = cast(kept, i64);
    const Value numbers = put_at(filled(*module_, int64_t{0}, {i64, {rows_}}), {scan(flags, 0) - 1},
                                 kept, all, {}, true);
    const Value count = reshape(reduce(flags, {0}, Combiner::sum), {});
    const auto shared_among = [&](const Value& parts) {
      return trunc_divide(count + parts - 1, parts);
    };
    const Value each = shared_among(maximum(shared_among(from_size(*module_, block_)), 1));
    return [=](Module& body, Dim step) {
      const Value start = each * step;
      const Dim length = to_size(minimum(maximum(count - start, 0), each));
      return Selection{length, take_at(numbers, {iota(body, length) + start}), {}};
    };
  }

  Values loop() {
    const Module::OnBehalfOf scope(*module_, node_of(chain_.seed).origin);
    const Selector select = drops_rows_ ? kept_rows() : consecutive_rows();
    Values initial;
    for (const int id : chain_.exits)
      initial.push_back(Block::initial(*module_, source_.value(id), chain_.members.at(id)));
    const auto body = [&](Dim step, const Values& state) {
      Block block = block_of(select(module_->innermost(), step));
      block.run();
      Values next;
      for (size_t i = 0; i < state.size(); ++i)
        next.push_back(block.updated(state[i], source_.value(chain_.exits[i])));
      return next;
    };
    return counted_loop(blocks(), body, initial);
  }

  Value finished(const Value& state, const Value& exit) {
    const Module::OnBehalfOf scope(*module_, node_of(exit).origin);
    Value total = state;
    if (const std::optional<int> factor = chain_.factors[id_of(exit)]) {
      const Value wide = widen(state);
      Value scaled = wide * cast(reshape(copies_[*factor], {}), wide.dtype());
      // Dropped rows stay 0 when the factor is not finite, as it may be if all are dropped.
      if (mask_) scaled = where(eq(wide, 0), wide, scaled);
      total = cast(scaled, state.dtype());
    }
    return Block::finished(total, exit, chain_.members.at(id_of(exit)));
  }

  const Chain& chain_;
  const std::optional<RowMask>& mask_;
  Module& source_;
  std::shared_ptr<Module> module_;
  std::vector<Value> copies_, unscaled_;
  Dim rows_, block_;
  bool drops_rows_;
};

// Whether the chain gives the whole of a product that may be wider than its own, as a layer before
// the head would give the logits.
bool may_hold_wider(const Chain& chain) {
  Module& module = module_of(chain.seed);
  return std::ranges::any_of(chain.exits, [&](int id) {
    const Value exit = module.value(id);
    const std::optional<Rows>& rows = chain.members.at(id).result;
    if (as<Matmul>(exit) == nullptr || !rows) return false;
    const Dim width = product(rows->rest_of(exit.shape()));
    return std::ranges::none_of(chain.members, [&](const auto& member) {
      const auto* op = as<Matmul>(module.node(member.first));
      return op != nullptr && module.facts().same(op->a.size(1), width);
    });
  });
}

std::string subject_of(const Value& seed) {
  return node_of(seed).origin->prefix() + seed.type().str();
}

// The first chain that holds nothing wider, or else the first. If there is none, says why.
std::optional<Chain> choose_chain(Module& module, const ChainFinder& finder, std::string& report) {
  const NodeSet live = module.live();
  std::optional<Chain> first;
  std::string declined;
  for (int id = 0; id < module.size(); ++id) {
    const Value seed = module.value(id);
    if (!live[id] || as<Matmul>(seed) == nullptr || seed.rank() != 2) continue;
    std::variant<Chain, std::string> found = finder.find(seed);
    auto* chain = std::get_if<Chain>(&found);
    if (chain == nullptr) {
      declined +=
          fmt::format("{} is not streamed: {}\n", subject_of(seed), std::get<std::string>(found));
    } else if (!may_hold_wider(*chain)) {
      return std::move(*chain);
    } else if (!first) {
      first = std::move(*chain);
    }
  }
  if (!first) report += declined;
  return first;
}

// Streams one chain. The report gains its line, or else those of all the products that are left.
bool stream_one(Streamed& result, size_t first_late, const CompileOptions& options,
                const BlockLimits& limits) {
  Module& module = Module::of(result.graph);
  const ChainFinder finder(module, nodes_of(module, std::span(module.inputs()).subspan(first_late)),
                           options);
  const std::optional<Chain> chain = choose_chain(module, finder, result.report);
  if (!chain) return false;
  const Value& seed = chain->seed;
  const std::optional<RowMask> mask = find_row_mask(*chain);
  const Dim block = block_rows(limits, as<Matmul>(seed)->a.size(1), seed.size(1));
  std::string rows = "with every row";
  if (mask) {
    rows = fmt::format("{} those that {} drops", limits.drops_rows ? "without" : "masking",
                       node_of(mask->condition).origin->op);
  }
  result.report +=
      fmt::format("{} is streamed in blocks of {} rows, {}\n", subject_of(seed), block.str(), rows);
  result.graph = Streamer(*chain, mask, block, mask && limits.drops_rows && !is_cheap(seed)).run();
  ++result.loops;
  return true;
}

}  // namespace

BlockLimits BlockLimits::of(Device device) {
  return device == Device::cpu() ? BlockLimits{256, 512, 1 << 18, true}
                                 : BlockLimits{1024, 4096, 1 << 24, false};
}

Streamed stream_rows(const Graph& graph, size_t first_late, const CompileOptions& options,
                     const BlockLimits& limits) {
  Streamed result{graph};
  while (stream_one(result, first_late, options, limits)) continue;
  return result;
}

}  // namespace frit
