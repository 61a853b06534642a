#include "fusion/rewrite/updates.h"

#include <algorithm>
#include <set>

#include "frontend/primitives/operands.h"
#include "fusion/rewrite/rebuild.h"

namespace frit {
namespace {

// What `v` is a rearranged or partly changed copy of, if anything.
std::optional<Value> changed_from(const Value& v) {
  if (node_of(v).def->on_host) return {};
  if (as<Reshape>(v) != nullptr || as<Permute>(v) != nullptr) return node_of(v).operands[0];
  const int base = traits_of(node_of(v)).overwrites;
  return base != Traits::no_operand ? std::optional(node_of(v).operands[base]) : std::nullopt;
}

Value original_of(Value v) {
  while (const std::optional<Value> before = changed_from(v)) v = *before;
  return v;
}

struct Range {
  Dim least, most;
};

// Of an index that is made of positions and sizes, as that of a slice is.
std::optional<Range> range_of(const Value& index) {
  const Value x = under_views(index);
  if (const auto* op = as<Iota>(x)) return Range{0, op->size - 1};
  if (const auto* op = as<FromSize>(x)) return Range{op->size, op->size};
  if (const auto* op = as<Constant>(x); op != nullptr && x.dtype() == i64)
    return Range{std::get<int64_t>(op->value), std::get<int64_t>(op->value)};
  const auto* op = as<Map>(x);
  if (op == nullptr || (op->op != ScalarOp::add && op->op != ScalarOp::mul)) return {};
  // An index is shallow on the right, so this never follows one operand along many paths.
  const std::optional<Range> b =
      as<Map>(under_views(op->operands[1])) == nullptr ? range_of(op->operands[1]) : std::nullopt;
  const std::optional<Range> a = b ? range_of(op->operands[0]) : std::nullopt;
  if (!a || !b) return {};
  if (op->op == ScalarOp::add) return Range{a->least + b->least, a->most + b->most};
  if (b->least != b->most || b->least.constant().value_or(0) <= 0) return {};
  return Range{a->least * b->least, a->most * b->least};
}

bool is_in_range(const Value& index, Dim size) {
  const std::optional<Range> range = range_of(index);
  const Facts& facts = facts_of(index);
  return range && facts.proves(at_least(range->least, 0)) && facts.proves(below(range->most, size));
}

// A gather reports a bad index just as the scatter would, and gives false for it.
Value checked_first(const Value& v, Put op) {
  Module& module = module_of(v);
  const Value wanted = logical_and(op.mask, from_size(module, product(op.domain())) > 0);
  for (int axis = 0; axis < v.rank(); ++axis) {
    if (is_in_range(op.indices[axis], v.size(axis))) continue;
    const Value inside = filled(module, int64_t{1}, {boolean, {v.size(axis)}});
    const Value found = take_at(inside, {op.indices[axis]}, wanted);
    op.mask = logical_and(op.mask, all(logical_or(found, logical_not(wanted))));
  }
  return identical(op.mask, as<Put>(v)->mask) ? v : add_primitive(module, op);
}

}  // namespace

std::vector<Update> choose_updates(const Graph& graph, const Arrangement& arrangement) {
  const Module& module = Module::of(graph);
  std::vector<Update> updates = arrangement.updates;
  std::vector<int> free = arrangement.donated;
  std::vector<bool> is_placed(module.outputs().size());
  for (const auto& [port, order] : arrangement.outputs) is_placed[port] = true;
  for (const bool only_changed : {true, false}) {
    for (int port = 0; port < is_placed.size(); ++port) {
      if (is_placed[port]) continue;
      const Value& output = module.outputs()[port].value;
      const Value original = original_of(output);
      const auto found = std::ranges::find_if(free, [&](int at) {
        const Value& input = module.inputs()[at].value;
        return (!only_changed || identical(input, original)) && input.type() == output.type();
      });
      if (found == free.end()) continue;
      updates.push_back({*found, port, Update::Kind::wanted});
      free.erase(found);
      is_placed[port] = true;
    }
  }
  return updates;
}

Graph check_indices_first(const Graph& graph, const std::vector<Update>& updates) {
  std::set<std::string> names;
  for (const Update& update : updates) {
    if (update.kind != Update::Kind::copied)
      names.insert(Module::of(graph).inputs()[update.input].name);
  }
  std::set<int> updated;  // The new nodes that are such an input, or a change to one.
  return rebuild(graph, [&](Value v) {
    if (module_of(v).is_region()) return v;
    const auto* input = as<Input>(v);
    const std::optional<Value> before = changed_from(v);
    if (input != nullptr ? !names.contains(input->name)
                         : !before || !updated.contains(id_of(*before)))
      return v;
    if (const auto* op = as<Put>(v)) v = checked_first(v, *op);
    updated.insert(id_of(v));
    return v;
  });
}

}  // namespace frit
