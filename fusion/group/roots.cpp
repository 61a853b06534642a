#include "fusion/group/roots.h"

#include <algorithm>
#include <map>
#include <set>

#include "frontend/primitives/indexer.h"
#include "fusion/group/materialize.h"

namespace frit {
namespace {

// Up to this many pieces of unlike shapes share one kernel, which tests each element's position.
constexpr size_t most_tested_pieces = 4;

class RootFinder {
 public:
  RootFinder(const Graph& graph, const CompileOptions& options)
      : module_(Module::of(graph)),
        materialized_(choose_materialized(graph, options)),

        roots_{graph, {}, {}, std::vector<int>(module_.size(), none)} {}

  Roots run() {
    for (int port = 0; port < module_.inputs().size(); ++port) {
      const auto& [name, value] = module_.inputs()[port];
      roots_.buffer_of[id_of(value)] =
          add_buffer({name, value.type(), Buffer::Role::input, port, value});
    }
    std::vector<int> copies;
    for (int port = 0; port < module_.outputs().size(); ++port) {
      const auto& [name, value] = module_.outputs()[port];
      if (is_returned(value)) continue;
      const Value base = under_reshapes(value);
      const int buffer = add_buffer({name, value.type(), Buffer::Role::output, port, base});
      int& home = roots_.buffer_of[id_of(base)];
      // An output's shape may have a size that is computed from this very value.
      if (home == none && !node_of(base).def->on_host && epoch_of(value) <= epoch_of(base)) {
        home = buffer;
      } else {
        copies.push_back(buffer);
      }
    }

    const std::vector<bool> live = module_.live();
    for (int id = 0; id < module_.size(); ++id) {
      if (live[id]) add_roots_of(module_.value(id));
    }
    for (const int buffer : copies) {
      add({.kind = Root::Kind::store,
           .source = roots_.buffers[buffer].value,
           .buffer = buffer,
           .whole = false});
    }
    for (const NamedValue& output : module_.outputs()) {
      if (is_returned(output.value))
        roots_.buffers[roots_.buffer_of[id_of(under_reshapes(output.value))]].returned = true;
    }
    for (int root = 0; root < epochs_.size(); ++root) {
      const auto later = binders_.upper_bound(epochs_[root]);
      if (later != binders_.begin()) roots_.list[root].after.push_back(std::prev(later)->second);
    }
    return std::move(roots_);
  }

 private:
  int add_buffer(Buffer buffer) {
    roots_.buffers.push_back(std::move(buffer));
    return static_cast<int>(roots_.buffers.size()) - 1;
  }

  static std::string name_of(const Value& v) { return fmt::format("v{}", id_of(v)); }

  // The host's steps run after every size before them is known, and so after the checks on it.
  void add_host_root(Root root) {
    const Shape& binds = node_of(root.source).binds;
    add(std::move(root));
    epochs_.back() = binders_.empty() ? 0 : binders_.rbegin()->first;
    for (const Dim symbol : binds)
      binders_[module_.facts().epoch(symbol)] = static_cast<int>(epochs_.size()) - 1;
  }

  void add_roots_of(const Value& v) {
    if (node_of(v).def->on_host) {
      const int buffer = add_buffer({name_of(v), v.type(), Buffer::Role::made, none, v});
      roots_.buffer_of[id_of(v)] = buffer;
      return add_host_root({.kind = Root::Kind::host, .source = v, .buffer = buffer});
    }
    if (as<ToSize>(v) != nullptr) add_host_root({.kind = Root::Kind::size, .source = v});
    if (!materialized_[id_of(v)] || as<Input>(v) != nullptr) return;
    int& buffer = roots_.buffer_of[id_of(v)];

    if (buffer == none)
      buffer = add_buffer({name_of(v), v.type(), Buffer::Role::temporary, none, v});

    Root root{.kind = Root::Kind::store, .source = v, .buffer = buffer};
    if (as<Reduce>(v) != nullptr) root.kind = Root::Kind::reduce;
    if (as<Scan>(v) != nullptr) root.kind = Root::Kind::scan;
    if (as<Matmul>(v) != nullptr) root.kind = Root::Kind::matmul;
    const bool adds = accumulates_product(v) && !materialized_[id_of(node_of(v).operands[1])];
    if (adds || as<Put>(v) != nullptr) {
      const Value& base = node_of(v).operands[0];
      add_stores({.kind = Root::Kind::store, .source = base, .buffer = buffer, .whole = false});
      root.kind = adds ? Root::Kind::matmul : Root::Kind::scatter;
      root.whole = false;
      root.after = roots_.buffers[buffer].writers;
    }
    root.kind == Root::Kind::store ? add_stores(std::move(root)) : add(std::move(root));
  }

  // Moves rearrangements from the value into the store, where they cannot block a merge.
  void add_stores(Root root) {
    const Value v = root.source;
    if (reads_from_memory(root, v)) return add(std::move(root));
    const bool splits = as<Concat>(v) != nullptr && is_stored_in_pieces(root, v);
    if (!splits && as<Reshape>(v) == nullptr && as<Permute>(v) == nullptr)
      return add(std::move(root));

    const std::vector<Value>& operands = node_of(v).operands;
    for (int operand = 0; operand < operands.size(); ++operand) {
      Root piece = root;
      piece.source = operands[operand];
      piece.hops.insert(piece.hops.begin(), {v, operand});
      piece.whole &= !splits;
      add_stores(std::move(piece));
    }
  }

  bool is_stored_in_pieces(const Root& root, const Value& joined) const {
    const auto are_alike = [&](const std::vector<Value>& pieces) {
      return std::ranges::all_of(pieces, [&](const Value& piece) {
        return module_.facts().same(piece.shape(), pieces[0].shape());
      });
    };
    std::vector<Value> innermost;
    collect_pieces(root, joined, innermost);
    return innermost.size() > most_tested_pieces || are_alike(node_of(joined).operands) ||
           are_alike(innermost);
  }

  void collect_pieces(const Root& root, const Value& v, std::vector<Value>& pieces) const {
    if (as<Concat>(v) == nullptr || reads_from_memory(root, v)) return pieces.push_back(v);
    for (const Value& piece : node_of(v).operands) collect_pieces(root, piece, pieces);
  }

  bool reads_from_memory(const Root& root, const Value& v) const {
    const int home = roots_.buffer_of[id_of(v)];
    return home != none && home != root.buffer;
  }

  int epoch_of(const Value& v) const {
    const Facts& facts = module_.facts();
    int epoch = 0;
    for (const Dim size : v.shape()) epoch = std::max(epoch, facts.epoch(size));
    if (const auto* op = as<FromSize>(v)) epoch = std::max(epoch, facts.epoch(op->size));
    if (const auto* op = as<Window>(v)) epoch = std::max(epoch, facts.epoch(op->start));
    return epoch;
  }

  void add(Root root) {
    const int id = static_cast<int>(roots_.list.size());
    int epoch = 0;
    std::set<int> seen;
    std::vector<Value> pending = {root.source};
    if (const auto* put = root.kind == Root::Kind::scatter ? as<Put>(root.source) : nullptr) {
      pending = put->indices;
      pending.insert(pending.end(), {put->mask, put->values});
    }
    if (root.kind == Root::Kind::matmul) pending = {root.product()};
    while (!pending.empty()) {
      const Value v = pending.back();
      pending.pop_back();
      if (!seen.insert(id_of(v)).second) continue;
      epoch = std::max(epoch, epoch_of(v));
      if (reads_from_memory(root, v)) {
        root.reads.push_back(roots_.buffer_of[id_of(v)]);
      } else {
        pending.insert(pending.end(), node_of(v).operands.begin(), node_of(v).operands.end());
      }
    }
    for (const Root::Hop& hop : root.hops) {
      for (const Value& v : node_of(hop.node).operands)
        epoch = std::max({epoch, epoch_of(v), epoch_of(hop.node)});
    }

    for (const int buffer : root.reads) {
      roots_.buffers[buffer].readers.push_back(id);
      const std::vector<int>& writers = roots_.buffers[buffer].writers;
      root.after.insert(root.after.end(), writers.begin(), writers.end());
    }
    if (root.buffer != none) {
      Buffer& target = roots_.buffers[root.buffer];
      target.writers.push_back(id);
      for (const Dim size : target.type.shape) epoch = std::max(epoch, module_.facts().epoch(size));
    }
    epochs_.push_back(epoch);
    roots_.list.push_back(std::move(root));
  }

  Module& module_;
  std::vector<bool> materialized_;

  Roots roots_;
  std::map<int, int> binders_;  // By epoch: the root that computes that symbol, unless it is given.
  std::vector<int> epochs_;     // By root: the latest computed size that it needs.
};

}  // namespace

std::string Roots::name(int root) const {
  const Root& r = list[root];
  if (r.kind == Root::Kind::size) return as<ToSize>(r.source)->symbol.str();
  const Buffer& buffer = buffers[r.buffer];
  if (buffer.writers.size() == 1) return buffer.name;
  return fmt::format("{}.{}", buffer.name,
                     std::ranges::find(buffer.writers, root) - buffer.writers.begin());
}

bool Roots::copies_base(int root) const {
  const Root& r = list[root];
  const auto reshapes = [](const Root::Hop& hop) { return as<Reshape>(hop.node) != nullptr; };
  if (r.kind != Root::Kind::store || !std::ranges::all_of(r.hops, reshapes)) return false;
  const int from = buffer_of[id_of(r.source)];
  if (from == none || from == r.buffer) return false;
  const Buffer& to = buffers[r.buffer];
  return list[to.writers.back()].kind != Root::Kind::store ||
         (to.role == Buffer::Role::output && buffers[from].role == Buffer::Role::made);
}

Value Root::product() const {
  return as<Matmul>(source) != nullptr ? source : node_of(source).operands[1];
}

bool accumulates_product(const Value& v) {
  const auto* sum = as<Map>(v);
  if (sum == nullptr || sum->op != ScalarOp::add || is_half(v.dtype())) return false;
  const Value& total = sum->operands[0];
  const Value& term = sum->operands[1];
  const Module& module = module_of(v);
  const auto carries = [&](const NamedValue& output) {
    return identical(output.value, v) && output.name == as<Input>(total)->name;
  };
  return module.is_region() && as<Input>(total) != nullptr && as<Matmul>(term) != nullptr &&
         total.shape() == term.shape() && std::ranges::any_of(module.outputs(), carries);
}

bool is_returned(const Value& output) {
  return module_of(output).is_region() || output.type().nesting > 0;
}

Roots find_roots(const Graph& graph, const CompileOptions& options) {
  return RootFinder(graph, options).run();
}

bool kept_apart(const CompileOptions& options, const Value& a, const Value& b) {
  const auto is_named = [&](const Value& v) {
    return std::ranges::count(options.unfused_ops, node_of(v).origin->op) > 0;
  };
  return !options.fuse || (node_of(a).origin != node_of(b).origin && (is_named(a) || is_named(b)));
}

}  // namespace frit
