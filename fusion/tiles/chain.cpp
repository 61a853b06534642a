#include "fusion/tiles/chain.h"

#include <algorithm>
#include <set>

#include "frontend/primitives/indexer.h"
#include "frontend/sizes/nominal.h"
#include "fusion/tiles/linearity.h"

namespace frit::streaming {
namespace {

struct Declined {
  std::string reason;
};

template <class... Args>
[[noreturn]] void decline(fmt::format_string<Args...> format, Args&&... args) {
  throw Declined{fmt::format(format, std::forward<Args>(args)...)};
}

std::string describe(const Value& v) {
  if (const auto* input = as<Input>(v)) return "the input " + input->name;
  return fmt::format("{} from {}", v.type().str(), node_of(v).origin->op);
}

bool is_product(const Value& v) { return computation_of(v) == Computation::product; }

// The number of terms in each sum of a product.
Dim depth_of(const Value& v) {
  const IndexMap loops = index_map_of(v);
  return product(permuted(loops.domain, loops.merged));
}

// What the searches from all seeds share.
struct Survey {
  struct Use {
    int user, port;
  };
  Module& module;
  NodeSet live, outputs;
  std::vector<std::vector<Use>> uses;
};

Survey survey(Module& module) {
  Survey graph{module, module.live(), nodes_of(module, module.outputs()), {}};
  graph.uses.resize(module.size());
  for (int id = 0; id < module.size(); ++id) {
    const std::vector<Value>& operands = module.node(id).operands;
    for (int port = 0; port < operands.size() && graph.live[id]; ++port)
      graph.uses[id_of(operands[port])].push_back({id, port});
  }
  return graph;
}

struct Search : Chain {
  const Survey& graph;
  Module& module = graph.module;
  std::set<int> wide{};
  std::vector<int> pending{};

  Chain run(const NodeSet& late_inputs, const CompileOptions& options) {
    const Dim width = seed.size(1);
    if (seed.size(0) == 1) decline("it has one row");
    if (width == 1 || module.facts().same(width, depth) ||
        module.facts().proves(below(width, 2 * depth)))
      decline("it is not twice as wide as its operand");
    flood();
    classify_all(late_inputs);
    for (const auto& [id, form] : members) {
      if (!options.fuse || std::ranges::count(options.unfused_ops, module.node(id).origin->op) > 0)
        decline("the options keep its steps apart");
      const auto is_outside = [&](const Survey::Use& use) { return !members.contains(use.user); };
      if (graph.outputs[id] || late[id] || std::ranges::any_of(graph.uses[id], is_outside))
        exits.push_back(id);
    }
    return std::move(*this);
  }

  // Spreads from the seed to whatever makes or reads a wide value.
  void flood() {
    reach(seed, result_port, {{-2}, nullptr});
    while (!pending.empty()) {
      const Value v = module.value(pending.back());
      pending.pop_back();
      const RowForm& form = members.at(id_of(v));
      const std::vector<Value>& operands = node_of(v).operands;
      for (int port = 0; port < operands.size() && !is_product(v); ++port) {
        const std::optional<Rows>& rows = form.operands[port];
        if (rows && rows->fill(operands[port]) && rows->width_of(operands[port]) != 1)
          reach(operands[port], result_port, *rows);
      }
      if (!wide.contains(id_of(v))) continue;
      for (const auto [user, port] : graph.uses[id_of(v)])
        reach(module.value(user), port, *form.result);
    }
    const auto merges_columns = [&](const auto& member) {
      const Value v = module.value(member.first);
      const std::optional<Rows>& rows = member.second.operands[0];
      return computation_of(v) == Computation::reduction &&
             rows->width_of(node_of(v).operands[0]) != rows->width_of(v);
    };
    // A softmax's sums are saved, and its gradient computes only its terms again.
    const auto is_softmax = [&](const auto& member) {
      if (is_product(seed)) return merges_columns(member);
      return wide.contains(member.first) && as_map(module.value(member.first), ScalarOp::exp);
    };
    if (std::ranges::none_of(members, is_softmax)) decline("nothing reduces its columns");
  }

  // Decides, in order, what can be known while the loop runs.
  void classify_all(const NodeSet& late_inputs) {
    late = late_inputs;
    follows.resize(module.size());
    factors.resize(module.size());
    for (int id = 0; id < module.size(); ++id) {
      if (graph.live[id] && !module.node(id).operands.empty()) classify(module.value(id));
    }
    for (int id = 0; id < members.rbegin()->first; ++id) {
      if (follows[id] && !module.node(id).binds.empty())
        decline("a size is computed from it before its last use");
    }
  }

  void reach(const Value& v, int port, const Rows& rows) {
    if (members.contains(id_of(v))) return;
    std::optional<RowForm> form = row_form(v, port, rows);
    const auto is_too_wide = [&](const Value& x, const Rows& its) {
      return 2 * nominal(its.width_of(x)) > nominal(seed.size(1));
    };
    if (!form) {
      if (!is_too_wide(port == result_port ? v : node_of(v).operands[port], rows)) return;
      if (as<Input>(v) != nullptr && !is_product(seed)) return;
      if (as<Input>(v) != nullptr) decline("{} is as wide", describe(v));
      decline("{} does not go row by row", describe(v));
    }
    const bool projects = is_product(v) && port != result_port;
    if (form->result && !projects && form->result->width_of(v) != 1) {
      wide.insert(id_of(v));
      if (graph.outputs[id_of(v)] && is_too_wide(v, *form->result)) {
        const auto is_it = [&](const NamedValue& output) { return identical(output.value, v); };
        decline("the output {} is as wide", std::ranges::find_if(module.outputs(), is_it)->name);
      }
    }
    pending.push_back(id_of(v));
    members.emplace(id_of(v), std::move(*form));
  }

  void classify(const Value& v) {
    const int id = id_of(v);
    const std::vector<Value>& operands = node_of(v).operands;
    std::vector<bool> scaled;
    std::optional<int> factor;
    bool in_time = true;
    bool reads_member = false;
    for (const Value& operand : operands) {
      const int at = id_of(operand);
      follows[id] = follows[id] || follows[at];
      reads_member |= members.contains(at) && !late[at];
      const std::optional<int> own = late[at] ? at : factors[at];
      in_time &= !late[at] || (operand.numel() == 1 && is_floating(operand.dtype()) &&
                               operand.type().nesting == 0);
      in_time &= !own || !factor || own == factor;
      scaled.push_back(own.has_value());
      if (own) factor = own;
    }
    in_time = in_time && (!factor || is_linear(v, scaled));

    if (reads_member && in_time && !members.contains(id)) join(v);
    const auto member = members.find(id);
    if (member == members.end()) {
      late[id] = reads_member || !in_time;
      if (!late[id]) factors[id] = factor;
      return;
    }
    if (!in_time) decline("{} needs a value that is known only after the last row", describe(v));
    if (!agrees(v, member->second)) decline("{} does not go row by row", describe(v));
    if (factor && v.dtype() == f16) decline("an f16 gradient needs its scale before it is rounded");
    const std::optional<Rows>& rows = member->second.result;
    follows[id] = true;
    factors[id] = factor;
    late[id] = !rows || !(wide.contains(id) || rows->width_of(v) == 1);
  }

  void join(const Value& v) {
    const std::vector<Value>& operands = node_of(v).operands;
    for (int port = 0; port < operands.size(); ++port) {
      const auto member = members.find(id_of(operands[port]));
      if (member == members.end() || late[member->first]) continue;
      std::optional<RowForm> form = row_form(v, port, *member->second.result);
      if (form && !is_product(v) && agrees(v, *form) &&
          (!form->result || form->result->width_of(v) == 1))
        members.emplace(id_of(v), std::move(*form));
      return;
    }
  }

  // Whether the members among the operands have their rows where `form` expects them.
  bool agrees(const Value& v, const RowForm& form) const {
    for (size_t port = 0; port < form.operands.size(); ++port) {
      const auto member = members.find(id_of(node_of(v).operands[port]));
      if (member == members.end() || late[member->first]) continue;
      const std::optional<Rows>& wanted = form.operands[port];
      if (!wanted || !same(module.facts(), *wanted, *member->second.result)) return false;
    }
    return true;
  }
};

// Whether the chain gives the whole of a product that may be wider than its own, as a layer before
// the head would give the logits.
bool may_hold_wider(const Chain& found) {
  Module& module = module_of(found.seed);
  return std::ranges::any_of(found.exits, [&](int id) {
    const std::optional<Rows>& rows = found.members.at(id).result;
    const auto is_as_deep = [&](const auto& member) {
      const Value v = module.value(member.first);
      return is_product(v) && module.facts().same(depth_of(v), rows->width_of(module.value(id)));
    };
    return is_product(module.value(id)) && rows && std::ranges::none_of(found.members, is_as_deep);
  });
}

}  // namespace

std::string subject_of(const Value& seed) {
  return node_of(seed).origin->prefix() + seed.type().str();
}

std::optional<Chain> find_chain(Module& module, const NodeSet& late, const CompileOptions& options,
                                std::string& report) {
  const Survey graph = survey(module);
  std::optional<Chain> first;
  std::string reasons;
  for (int id = 0; id < module.size(); ++id) {
    const Value seed = module.value(id);
    if (!graph.live[id] || !is_product(seed) || seed.rank() != 2) continue;
    try {
      Chain found = Search{{seed, depth_of(seed)}, graph}.run(late, options);
      if (!may_hold_wider(found)) return found;
      if (!first) first = std::move(found);
    } catch (const Declined& declined) {
      reasons += fmt::format("{} is not streamed: {}\n", subject_of(seed), declined.reason);
    }
  }
  if (!first) report += reasons;
  return first;
}

std::optional<Chain> find_gradient_chain(Module& module, const CompileOptions& options) {
  const Survey graph = survey(module);
  for (int id = 0; id < module.size(); ++id) {
    const Value v = module.value(id);
    if (!graph.live[id] || !is_product(v) || v.rank() != 2) continue;
    const Value seed = node_of(v).operands[0];
    if (is_product(seed) || module.facts().proves(below(seed.size(1), 8 * v.size(1)))) continue;
    try {
      return Search{{seed, v.size(1)}, graph}.run(NodeSet(module.size()), options);
    } catch (const Declined&) {
      continue;
    }
  }
  return {};
}

}  // namespace frit::streaming
