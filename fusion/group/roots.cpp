#include "fusion/group/roots.h"

#include <algorithm>
#include <map>
#include <set>

#include "fusion/group/materialize.h"

namespace frit {
namespace {

// Up to this many pieces of unlike shapes share one kernel, which tests each element's position.
constexpr size_t most_tested_pieces = 4;

// From an operand to the result, if each element has exactly one place there.
std::optional<OperandMap> reversed(const OperandMap& how, bool joins) {
  if (const auto* read = std::get_if<reads::Permuted>(&how))
    return reads::Permuted{inverse_of(read->axes)};
  if (const auto* read = std::get_if<reads::Shifted>(&how); read != nullptr && joins)
    return reads::Shifted{read->axis, -read->start, 1};
  return std::holds_alternative<reads::Regrouped>(how) ? std::optional(how) : std::nullopt;
}

int epoch_of(const Value& v) {
  int epoch = 0;
  for (const Dim size : v.shape()) epoch = std::max(epoch, facts_of(v).epoch(size));
  if (placement_of(v).result != Placement::Result::inlined) return epoch;
  for (const Argument& argument : node_of(v).arguments) {
    if (const auto* size = argument.get<Dim>()) epoch = std::max(epoch, facts_of(v).epoch(*size));
  }
  return epoch;
}

struct RootFinder : Roots {
  std::vector<bool> materialized;
  Module& module = Module::of(graph);
  std::map<int, int>
      binders{};  // By epoch: the root that computes that symbol, unless it is given.

  Roots run() {
    buffer_of.assign(module.size(), none);
    for (int port = 0; port < module.inputs().size(); ++port) {
      const auto& [name, value] = module.inputs()[port];
      buffer_of[id_of(value)] = add_buffer({name, value.type(), Buffer::Role::input, port, value});
    }
    std::vector<Root> copies;
    for (int port = 0; port < module.outputs().size(); ++port) {
      const auto& [name, value] = module.outputs()[port];
      if (is_returned(value)) continue;
      const Value base = under_reshapes(value);
      const int buffer = add_buffer({name, value.type(), Buffer::Role::output, port, base});
      int& home = buffer_of[id_of(base)];
      // An output's shape may have a size that is computed from this very value.
      if (home == none && !node_of(base).def->on_host && epoch_of(value) <= epoch_of(base)) {
        home = buffer;
      } else {
        copies.push_back({Root::store, base, buffer, false});
      }
    }

    const std::vector<bool> live = module.live();
    for (int id = 0; id < module.size(); ++id) {
      if (live[id]) add_roots_of(module.value(id));
    }
    for (const Root& copy : copies) add(copy, {copy.source});
    for (const auto& [name, value] : module.outputs()) {
      if (is_returned(value)) buffers[buffer_of[id_of(under_reshapes(value))]].returned = true;
    }
    for (Root& root : list) {
      const auto later = binders.upper_bound(root.epoch);
      if (later != binders.begin()) root.after.push_back(std::prev(later)->second);
    }
    return std::move(*this);
  }

  int add_buffer(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return static_cast<int>(buffers.size()) - 1;
  }

  int buffer_for(const Value& v, Buffer::Role role) {
    int& home = buffer_of[id_of(v)];
    if (home == none) home = add_buffer({fmt::format("v{}", id_of(v)), v.type(), role, none, v});
    return home;
  }

  // The host's steps run after every size before them is known, and so after the checks on it.
  void add_host_root(const Value& v, int buffer) {
    add({computation_of(v), v, buffer}, node_of(v).operands);
    list.back().epoch = binders.empty() ? 0 : binders.rbegin()->first;
    for (const Dim symbol : node_of(v).binds)
      binders[module.facts().epoch(symbol)] = static_cast<int>(list.size()) - 1;
  }

  void add_roots_of(const Value& v) {
    const Computation kind = computation_of(v);
    if (kind == Computation::host) return add_host_root(v, buffer_for(v, Buffer::Role::made));
    if (kind == Computation::size) add_host_root(v, none);
    if (!materialized[id_of(v)] || kind == Computation::input) return;

    std::vector<Value> operands = node_of(v).operands;
    const bool adds = accumulates_product(v) && !materialized[id_of(operands[1])];
    const int buffer = buffer_for(v, Buffer::Role::temporary);
    if (!adds && placement_of(kind).result == Placement::Result::inlined)
      return add_stores({Root::store, v, buffer});

    Root root{adds ? Computation::product : kind, v, buffer};
    if (const int base = adds ? 0 : traits_of(node_of(v)).overwrites; base != Traits::no_operand) {
      add_stores({Root::store, operands[base], buffer, false});
      operands.erase(operands.begin() + base);
      root.whole = false;
      root.after = buffers[buffer].writers;
    } else {
      root.epoch = epoch_of(v);
    }
    add(std::move(root), std::move(operands));
  }

  // Moves rearrangements from the value into the store, where they cannot block a merge.
  void add_stores(Root root) {
    const Value v = root.source;
    const bool splits = is_inlined_join(root, v) && is_stored_in_pieces(root, v);
    const bool rearranges = splits || (is_view(v) && !reads_from_memory(root, v));
    const IndexMap from = rearranges ? index_map_of(v) : IndexMap();
    if (!rearranges || !reversed(from.operands[0], splits)) return add(std::move(root), {v});

    const std::vector<Value>& operands = node_of(v).operands;
    root.whole &= !splits;
    root.epoch = std::max(root.epoch, epoch_of(v));
    for (const Value& operand : operands) root.epoch = std::max(root.epoch, epoch_of(operand));
    for (size_t port = 0; port < operands.size(); ++port) {
      Root piece = root;
      piece.source = operands[port];
      piece.hops.insert(piece.hops.begin(), {*reversed(from.operands[port], splits), v.shape()});
      add_stores(std::move(piece));
    }
  }

  bool is_stored_in_pieces(const Root& root, const Value& joined) const {
    const auto are_alike = [&](const std::vector<Value>& pieces) {
      return std::ranges::all_of(pieces, [&](const Value& piece) {
        return module.facts().same(piece.shape(), pieces[0].shape());
      });
    };
    std::vector<Value> innermost;
    collect_pieces(root, joined, innermost);
    return innermost.size() > most_tested_pieces || are_alike(node_of(joined).operands) ||
           are_alike(innermost);
  }

  void collect_pieces(const Root& root, const Value& v, std::vector<Value>& pieces) const {
    if (!is_inlined_join(root, v)) return pieces.push_back(v);
    for (const Value& piece : node_of(v).operands) collect_pieces(root, piece, pieces);
  }

  bool is_inlined_join(const Root& root, const Value& v) const {
    return computation_of(v) == Computation::join && !reads_from_memory(root, v);
  }

  bool reads_from_memory(const Root& root, const Value& v) const {
    const int home = buffer_of[id_of(v)];
    return home != none && home != root.buffer;
  }

  // `pending` are the values that the root evaluates.
  void add(Root root, std::vector<Value> pending) {
    const int id = static_cast<int>(list.size());
    for (std::set<int> seen; !pending.empty();) {
      const Value v = pending.back();
      pending.pop_back();
      if (!seen.insert(id_of(v)).second) continue;
      root.epoch = std::max(root.epoch, epoch_of(v));
      if (reads_from_memory(root, v)) {
        Buffer& read = buffers[root.reads.emplace_back(buffer_of[id_of(v)])];
        read.readers.push_back(id);
        root.after.insert(root.after.end(), read.writers.begin(), read.writers.end());
      } else {
        pending.insert(pending.end(), node_of(v).operands.begin(), node_of(v).operands.end());
      }
    }
    if (root.buffer != none) {
      Buffer& target = buffers[root.buffer];
      target.writers.push_back(id);
      for (const Dim size : target.type.shape)
        root.epoch = std::max(root.epoch, module.facts().epoch(size));
    }
    list.push_back(std::move(root));
  }
};

}  // namespace

std::string Roots::name(int root) const {
  const Root& r = list[root];
  if (r.kind == Computation::size) return node_of(r.source).binds[0].str();
  const Buffer& buffer = buffers[r.buffer];
  if (buffer.writers.size() == 1) return buffer.name;
  return fmt::format("{}.{}", buffer.name,
                     std::ranges::lower_bound(buffer.writers, root) - buffer.writers.begin());
}

bool Roots::copies_base(int root) const {
  const Root& r = list[root];
  const auto reshapes = [](const Root::Hop& hop) {
    return std::holds_alternative<reads::Regrouped>(hop.to);
  };
  if (r.kind != Root::store || !std::ranges::all_of(r.hops, reshapes)) return false;
  const int from = buffer_of[id_of(r.source)];
  if (from == none || from == r.buffer) return false;
  const Buffer& to = buffers[r.buffer];
  return list[to.writers.back()].kind != Root::store ||
         (to.role == Buffer::Role::output && buffers[from].role == Buffer::Role::made);
}

std::vector<int> Roots::versions_of(const Update& update) const {
  std::vector versions = {static_cast<int>(Module::of(graph).inputs().size()) + update.output};
  for (;;) {
    const Buffer& later = buffers[versions.back()];
    if (!copies_base(later.writers[0])) return versions;
    const int from = list[later.writers[0]].reads.at(0);
    if (buffers[from].role != Buffer::Role::temporary ||
        (!update.is_dense && buffers[from].type != later.type))
      return versions;
    versions.push_back(from);
  }
}

std::pair<int, StridedView> Roots::locate(const Value& value) const {
  for (Value base = value;; base = node_of(base).operands.at(0)) {
    const int buffer = buffer_of[id_of(base)];
    if (buffer == none) continue;
    if (auto view = strided_view(value, base, buffers[buffer].type.shape))
      return {buffer, std::move(*view)};
  }
}

std::optional<std::pair<int, NestedView>> Roots::locate_nested(const Value& value) const {
  Value base = value;
  while (buffer_of[id_of(base)] == none) base = node_of(base).operands.at(0);
  if (!is_gathered(value, base)) return {};
  return std::pair(buffer_of[id_of(base)], *nested_view(value, base));
}

bool accumulates_product(const Value& v) {
  const auto* sum = as_map(v, ScalarOp::add);
  if (sum == nullptr || is_half(v.dtype())) return false;
  const Value& total = sum->operands[0];
  const Value& term = sum->operands[1];
  const Module& module = module_of(v);
  const auto carries = [&](const NamedValue& output) {
    return identical(output.value, v) && output.name == as<Input>(total)->name;
  };
  return module.is_region() && as<Input>(total) != nullptr &&
         computation_of(term) == Computation::product && total.shape() == term.shape() &&
         std::ranges::any_of(module.outputs(), carries);
}

bool is_returned(const Value& output) {
  return module_of(output).is_region() || output.type().nesting > 0;
}

Roots find_roots(const Graph& graph, const CompileOptions& options,
                 const std::vector<Update>& updates) {
  return RootFinder{{graph, updates}, choose_materialized(graph, options, updates)}.run();
}

bool kept_apart(const CompileOptions& options, const Value& a, const Value& b) {
  const auto is_named = [&](const Value& v) {
    return std::ranges::count(options.unfused_ops, node_of(v).origin->op) > 0;
  };
  return !options.fuse || (node_of(a).origin->written() != node_of(b).origin->written() &&
                           (is_named(a) || is_named(b)));
}

}  // namespace frit
