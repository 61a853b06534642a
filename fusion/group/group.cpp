#include "fusion/group/group.h"

#include <algorithm>
#include <map>

#include "fusion/group/contraction.h"
#include "fusion/group/materialize.h"
#include "fusion/group/order.h"
#include "fusion/group/tiles.h"
#include "fusion/kernel/cost.h"
#include "support/interruption.h"

namespace frit {
namespace {

// A launch costs about as much as moving this many bytes.
constexpr double launch_bytes = 1024;
// Caches and prefetchers follow only so many buffers at once. A kernel gets more only from a
// merge that spares it this share of its bytes.
constexpr size_t most_streams = 8;
constexpr double least_saving = 1.0 / 32;
// Of a buffer's many users, each is offered only to this many of the next.
constexpr size_t most_siblings = 8;

struct Candidate {
  int first, second;  // Roots.
  double shared_bytes;
};

std::vector<Candidate> candidates_of(const Roots& roots) {
  std::map<std::pair<int, int>, double> shared;
  for (const Buffer& buffer : roots.buffers) {
    const double bytes = nominal_bytes(buffer.type);
    for (const int writer : buffer.writers) {
      for (const int reader : buffer.readers) shared[{writer, reader}] += 2 * bytes;
    }
    for (const std::vector<int>* users : {&buffer.readers, &buffer.writers}) {
      for (size_t i = 0; i < users->size(); ++i) {
        for (size_t j = i + 1; j < std::min(users->size(), i + 1 + most_siblings); ++j) {
          shared[{(*users)[i], (*users)[j]}] += users == &buffer.readers ? bytes : 0;
        }
      }
    }
  }
  std::vector<Candidate> candidates;
  candidates.reserve(shared.size());
  for (const auto& [pair, bytes] : shared) candidates.push_back({pair.first, pair.second, bytes});
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::shared_bytes);
  return candidates;
}

// The costly operations of a kernel. One that varies along neither the last axis nor a reduced one
// is done once for each row.
double costly_work(const Kernel& kernel) {
  const AxisSet looped =
      kernel.reduced_axes() != 0 ? kernel.reduced_axes() : (kernel.all_axes() + 1) >> 1;
  double work = 0;
  for (const Instruction& in : kernel.code) {
    if (in.opcode != Opcode::map || !is_expensive(in.op) || in.axes == 0) continue;
    work += nominal(
        kernel.extent((in.axes & looped) != 0 ? kernel.all_axes() : kernel.all_axes() & ~looped));
  }
  return work;
}

const char* advice_on(const Root& alone) {
  if (alone.kind == Computation::size)
    return "Keep the shape whatever the data: mask with where, in place of selecting.";
  // The loop of a streamed head is not the user's.
  const std::string& op = node_of(alone.source).origin->op;
  return alone.kind == Computation::host && (op == "while_loop" || op == "cond" || op == "scan")
             ? "Work fuses only on one side of a loop or a branch. Move it inside, or use where "
               "for a short branch."
             : "";
}

class Grouper {
 public:
  Grouper(Roots roots, const CompileOptions& options)
      : roots_(std::move(roots)), options_(options) {}

  Groups run() {
    const std::vector<Candidate> candidates = candidates_of(roots_);
    // A merge can make an earlier refusal moot, so the candidates are offered until none is taken.
    for (bool merged = true; merged;) {
      merged = false;
      for (const Candidate& candidate : candidates)
        merged |=
            offer(contraction_.group_of(candidate.first), contraction_.group_of(candidate.second));
    }

    Groups result;
    std::vector<int> order = running_order(roots_, groups_);
    if (options_.fuse) result.tiles = form_tiles(roots_, groups_, options_, order, result.untiled);
    std::map<int, int> positions;
    for (const int id : order) {
      positions[id] = static_cast<int>(result.list.size());
      result.list.push_back(std::move(groups_[id]));
    }
    for (Tile& tile : result.tiles) {
      for (Tile::Stage& stage : tile.stages) stage.group = positions.at(stage.group);
    }
    for (auto& [seed, other, why] : result.untiled) {
      seed = positions.at(seed);
      other = positions.at(other);
    }
    for (const auto& [pair, reason] : refusals_) {
      if (!positions.contains(pair.first) || !positions.contains(pair.second)) continue;
      const auto [first, second] = std::minmax(positions[pair.first], positions[pair.second]);
      result.refused.push_back({first, second, reason});
    }
    std::ranges::sort(result.refused, {},
                      [](const Groups::Refused& r) { return std::pair(r.first, r.second); });
    result.roots = std::move(roots_);
    return result;
  }

 private:
  // A merge makes a group with a new id, so a refusal stands for as long as both ids do.
  bool offer(int a, int b) {
    stop_if_abandoned();
    if (a == b || refusals_.contains(std::minmax(a, b))) return false;
    std::variant<Group, Refusal> outcome = merged(a, b);
    if (const auto* refusal = std::get_if<Refusal>(&outcome)) {
      refusals_[std::minmax(a, b)] = *refusal;
      return false;
    }
    contraction_.merge(a, b);
    groups_[a] = groups_[b] = {};
    groups_.push_back(std::get<Group>(std::move(outcome)));
    return true;
  }

  std::variant<Group, Refusal> merged(int a, int b) const {
    const Root& first = roots_.list[groups_[a].members[0]];
    const Root& second = roots_.list[groups_[b].members[0]];
    for (const Root* root : {&first, &second}) {
      if (const char* reason = placement_of(root->kind).why_alone)
        return Refusal{reason, advice_on(*root)};
    }
    if (roots_.copies_base(groups_[a].members[0]) || roots_.copies_base(groups_[b].members[0])) {
      return Refusal{"a copy may be skipped, by taking the buffer"};
    }
    if (kept_apart(options_, first.source, second.source))
      return Refusal{"the options keep them apart", "Compile with fusion on, and no unfused ops."};
    if (const std::optional<int> between = contraction_.root_between(a, b))
      return Refusal{roots_.name(*between) + " must run between them"};
    if (reads_widened(a, b) || reads_widened(b, a))
      return Refusal{"one spreads a value that the other reads in rows"};
    if (overwrites_logits(a, b) || overwrites_logits(b, a))
      return Refusal{"alone, one writes its result over a product that is too large to hold twice"};
    if (would_leave_tile(a, b) || would_leave_tile(b, a))
      return Refusal{"one sums across the batch, and the other can be in a tile kernel"};

    Group both;
    std::ranges::merge(groups_[a].members, groups_[b].members, std::back_inserter(both.members));
    std::variant<GroupKernel, Refusal> lowered = lower(roots_, both.members);
    if (const auto* refusal = std::get_if<Refusal>(&lowered)) return *refusal;
    both.lowered = std::get<GroupKernel>(std::move(lowered));

    const auto grows = [&](double (*cost)(const Kernel&), double factor, double allowance) {
      const double apart = cost(groups_[a].lowered->kernel) + cost(groups_[b].lowered->kernel);
      return cost(both.lowered->kernel) > apart * factor + allowance;
    };
    if (grows(traffic, 1, launch_bytes)) return Refusal{"it would move more bytes"};
    const Kernel& kernel = both.lowered->kernel;
    const auto orders = [&](int id) { return orders_walked(groups_[id].lowered->kernel); };
    if (orders_walked(kernel) > std::max({2, orders(a), orders(b)}))
      return Refusal{"together they would walk memory in three orders"};
    const auto streams = [&](const Instruction& in) {
      return in.is_access() && in.axes != 0 && in.axes == kernel.all_axes();
    };
    if (kernel.find_all(streams).size() > most_streams && grows(traffic, 1 - least_saving, 0))
      return Refusal{"they share too little to walk so many buffers at once"};
    if (grows(costly_work, 1.25, launch_bytes)) return Refusal{"it would repeat costly arithmetic"};
    return both;
  }

  // A broadcast is stored only so that its readers need not tell its last two axes apart.
  bool reads_widened(int reader, int writer) const {
    return std::ranges::any_of(groups_[writer].members, [&](int member) {
      const Root& root = roots_.list[member];
      const Buffer& buffer = roots_.buffers[root.buffer];
      const auto is_reader = [&](int other) { return contraction_.group_of(other) == reader; };
      return root.whole && as<Expand>(root.source) != nullptr && !buffer.escapes() &&
             std::ranges::any_of(buffer.readers, is_reader);
    });
  }

  // Whether `writer` keeps what it makes of a product that is far wider than deep. It could not do
  // that in place in a kernel that also reduces, as `other` does.
  bool overwrites_logits(int writer, int other) const {
    if (groups_[writer].lowered->kernel.reduced_axes() != 0 ||
        groups_[other].lowered->kernel.reduced_axes() == 0)
      return false;
    return std::ranges::any_of(groups_[writer].members, [&](int member) {
      const Root& root = roots_.list[member];
      const auto is_logits = [&](int read) {
        const Buffer& buffer = roots_.buffers[read];
        const auto* op = as<Matmul>(buffer.value);
        return op != nullptr && !buffer.escapes() && buffer.readers.size() == 1 &&
               buffer.value.numel() == root.source.numel() &&
               facts_of(op->a).proves(at_least(op->b.size(-1), 8 * op->a.size(-1)));
      };
      return roots_.buffers[root.buffer].role == Buffer::Role::output &&
             std::ranges::any_of(root.reads, is_logits);
    });
  }

  // Whether `other` makes the terms for `summer` from a product, in whose tile kernel it could be.
  bool would_leave_tile(int summer, int other) const {
    std::vector<int> theirs;
    for (const int member : groups_[other].members)
      std::ranges::copy(roots_.list[member].reads, std::back_inserter(theirs));
    return std::ranges::any_of(groups_[summer].members, [&](int member) {
      const Root& root = roots_.list[member];
      const auto is_product = [&](int buffer) {
        const Value& value = roots_.buffers[buffer].value;
        return value.defined() && sums_across(root.source, value);
      };
      const auto is_made_there = [&](int read) {
        return std::ranges::any_of(roots_.buffers[read].writers, [&](int writer) {
          return contraction_.group_of(writer) == other;
        });
      };
      return root.kind == Computation::reduction && std::ranges::any_of(theirs, is_product) &&
             std::ranges::any_of(root.reads, is_made_there);
    });
  }

  static std::vector<Group> lone_groups(const Roots& roots) {
    std::vector<Group> groups;
    for (int root = 0; root < roots.list.size(); ++root) {
      Group& alone = groups.emplace_back(Group{{root}, {}});
      if (roots.list[root].is_kernel())
        alone.lowered = std::get<GroupKernel>(lower(roots, alone.members));
    }
    return groups;
  }

  Roots roots_;
  const CompileOptions& options_;
  std::vector<Group> groups_ = lone_groups(roots_);  // One that was merged away has no members.
  Contraction contraction_{roots_, groups_};
  std::map<std::pair<int, int>, Refusal> refusals_;
};

}  // namespace

Groups group(const Graph& graph, const CompileOptions& options,
             const std::vector<Update>& updates) {
  return Grouper(find_roots(graph, options, updates), options).run();
}

}  // namespace frit
