#include "fusion/tiles/chain.h"

#include <algorithm>
#include <set>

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

bool has_one_number_a_row(const Value& v, const Rows& rows) {
  return product(rows.rest_of(v.shape())) == 1;
}

class Search {
 public:
  Search(Module& module, const std::vector<std::vector<Use>>& uses, const Value& seed)
      : module_(module),
        uses_(uses),
        width_(seed.size(1)),
        members_(chain.members),
        late_(chain.late) {
    chain.seed = seed;
    const Dim depth = as<Matmul>(seed)->a.size(1);
    if (seed.size(0) == 1) decline("it has one row");
    if (width_ == 1 || module.facts().same(width_, depth) ||
        module.facts().proves(below(width_, 2 * depth)))
      decline("it is not twice as wide as its operand");
  }

  // Spreads from the seed to whatever makes or reads a wide value.
  void flood() {
    reach(chain.seed, result_port, {{-2}, nullptr});
    while (!pending_.empty()) {
      const Value v = module_.value(pending_.back());
      pending_.pop_back();
      const RowForm& form = members_.at(id_of(v));
      const std::vector<Value>& operands = node_of(v).operands;
      for (int port = 0; port < operands.size() && as<Matmul>(v) == nullptr; ++port) {
        const std::optional<Rows>& rows = form.operands[port];
        if (rows && rows->fill(operands[port]) && !has_one_number_a_row(operands[port], *rows))
          reach(operands[port], result_port, *rows);
      }
      if (!wide_.contains(id_of(v))) continue;
      for (const auto [user, port] : uses_[id_of(v)])
        reach(module_.value(user), port, *form.result);
    }
    const auto merges_columns = [&](const auto& member) {
      const Value v = module_.value(member.first);
      const auto* op = as<Reduce>(v);
      return op != nullptr && product(member.second.operands[0]->rest_of(op->x.shape())) !=
                                  product(member.second.operands[0]->rest_of(v.shape()));
    };
    if (std::ranges::none_of(members_, merges_columns)) decline("nothing reduces its columns");
  }

  // Decides, in order, what can be known while the loop runs.
  void classify(const NodeSet& live, const NodeSet& late_inputs) {
    late_ = late_inputs;
    chain.follows.resize(module_.size());
    chain.factors.resize(module_.size());
    for (int id = 0; id < module_.size(); ++id) {
      if (live[id] && !module_.node(id).operands.empty()) classify(module_.value(id));
    }
    for (int id = 0; id < members_.rbegin()->first; ++id) {
      if (chain.follows[id] && !module_.node(id).binds.empty())
        decline("a size is computed from it before its last use");
    }
  }

  void find_exits() {
    const NodeSet outputs = nodes_of(module_, module_.outputs());

    for (const auto& [id, form] : members_) {
      const auto is_outside = [&](const Use& use) { return !members_.contains(use.user); };
      if (outputs[id] || late_[id] || std::ranges::any_of(uses_[id], is_outside))
        chain.exits.push_back(id);
    }
  }

  Chain chain;

 private:
  bool is_too_wide(const Value& v, const Rows& rows) const {
    return 2 * nominal(product(rows.rest_of(v.shape()))) > nominal(width_);
  }

  void reach(const Value& v, int port, const Rows& rows) {
    if (members_.contains(id_of(v))) return;
    std::optional<RowForm> form = row_form(v, port, rows);
    if (!form) {
      const Value& known = port == result_port ? v : node_of(v).operands[port];
      if (!is_too_wide(known, rows)) return;
      if (as<Input>(v) != nullptr) decline("{} is as wide", describe(v));
      decline("{} does not go row by row", describe(v));
    }
    const bool projects = as<Matmul>(v) != nullptr && port != result_port;
    if (form->result && !projects && !has_one_number_a_row(v, *form->result)) {
      wide_.insert(id_of(v));
      for (const auto& [name, output] : module_.outputs()) {
        if (identical(output, v) && is_too_wide(v, *form->result))
          decline("the output {} is as wide", name);
      }
    }
    pending_.push_back(id_of(v));
    members_.emplace(id_of(v), std::move(*form));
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
      chain.follows[id] = chain.follows[id] || chain.follows[at];
      reads_member |= members_.contains(at) && !late_[at];
      const std::optional<int> own = late_[at] ? at : chain.factors[at];
      in_time &= !late_[at] || (operand.numel() == 1 && is_floating(operand.dtype()) &&
                                operand.type().nesting == 0);
      in_time &= !own || !factor || own == factor;
      scaled.push_back(own.has_value());
      if (own) factor = own;
    }
    in_time = in_time && (!factor || is_linear(v, scaled));

    if (reads_member && in_time && !members_.contains(id)) join(v);
    const auto member = members_.find(id);
    if (member == members_.end()) {
      late_[id] = reads_member || !in_time;
      if (!late_[id]) chain.factors[id] = factor;
      return;
    }
    if (!in_time) decline("{} needs a value that is known only after the last row", describe(v));
    if (!agrees(v, member->second)) decline("{} does not go row by row", describe(v));
    if (factor && v.dtype() == f16) decline("an f16 gradient needs its scale before it is rounded");
    const std::optional<Rows>& rows = member->second.result;
    chain.follows[id] = true;
    chain.factors[id] = factor;
    late_[id] = !rows || !(wide_.contains(id) || has_one_number_a_row(v, *rows));
  }

  void join(const Value& v) {
    const std::vector<Value>& operands = node_of(v).operands;
    for (int port = 0; port < operands.size(); ++port) {
      const auto member = members_.find(id_of(operands[port]));
      if (member == members_.end() || late_[member->first]) continue;
      std::optional<RowForm> form = row_form(v, port, *member->second.result);
      if (form && as<Matmul>(v) == nullptr && agrees(v, *form) &&
          (!form->result || has_one_number_a_row(v, *form->result)))
        members_.emplace(id_of(v), std::move(*form));
      return;
    }
  }

  // Whether the members among the operands have their rows where `form` expects them.
  bool agrees(const Value& v, const RowForm& form) const {
    for (size_t port = 0; port < form.operands.size(); ++port) {
      const auto member = members_.find(id_of(node_of(v).operands[port]));
      if (member == members_.end() || late_[member->first]) continue;
      const std::optional<Rows>& wanted = form.operands[port];
      if (!wanted || !same(module_.facts(), *wanted, *member->second.result)) return false;
    }
    return true;
  }

  Module& module_;
  const std::vector<std::vector<Use>>& uses_;
  Dim width_;
  std::map<int, RowForm>& members_;
  NodeSet& late_;
  std::set<int> wide_;
  std::vector<int> pending_;
};

}  // namespace

ChainFinder::ChainFinder(Module& module, NodeSet late, const CompileOptions& options)
    : module_(module),
      live_(module.live()),
      late_(std::move(late)),
      uses_(module.size()),
      options_(options) {
  for (int id = 0; id < module.size(); ++id) {
    const std::vector<Value>& operands = module.node(id).operands;
    for (int port = 0; port < operands.size() && live_[id]; ++port)
      uses_[id_of(operands[port])].push_back({id, port});
  }
}

std::variant<Chain, std::string> ChainFinder::find(const Value& seed) const {
  try {
    Search search(module_, uses_, seed);
    search.flood();
    search.classify(live_, late_);
    for (const auto& [id, form] : search.chain.members) {
      if (!options_.fuse ||
          std::ranges::count(options_.unfused_ops, module_.node(id).origin->op) > 0)
        decline("the options keep its steps apart");
    }
    search.find_exits();
    return std::move(search.chain);
  } catch (const Declined& declined) {
    return declined.reason;
  }
}

}  // namespace frit::streaming
