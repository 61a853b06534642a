#include "fusion/tiles/narrow.h"

#include <algorithm>

#include "frontend/primitives/operands.h"
#include "frontend/sizes/nominal.h"
#include "fusion/tiles/block.h"

namespace frit {
namespace {

using namespace streaming;

// The positions of a mask come from a scatter in which none meet, so they are no more than its
// rows.
bool comes_from_a_mask(const Value& index, int depth = 0) {
  constexpr int most_depth = 8;
  if (const auto* put = as<Put>(index)) return put->unique;
  return depth < most_depth && placement_of(index).result == Placement::Result::inlined &&
         std::ranges::any_of(
             node_of(index).operands,
             [&](const Value& x) { return comes_from_a_mask(x, depth + 1); });
}

// Whether `v` takes whole lines of its first operand, and surely fewer than that has.
bool selects_rows(const Value& v) {
  const auto* part = as<Window>(v);
  const auto* take = as<Take>(v);
  if (part == nullptr && take == nullptr) return false;
  const Value& x = node_of(v).operands[0];
  if (x.rank() < 2 || v.rank() < 1 || x.size(-1) == 1 || v.size(-1) != x.size(-1)) return false;
  const Dim all = product(std::span(x.shape()).first(x.rank() - 1));
  const Dim some = product(std::span(v.shape()).first(v.rank() - 1));
  if (all == 1 || all == some) return false;
  if (part != nullptr) return part->axis + 1 < x.rank() && 2 * nominal(some) <= nominal(all);

  const auto names_a_row = [](const Value& at) { return at.rank() == 0 || at.size(-1) == 1; };
  const auto rows = std::span(take->indices).first(x.rank() - 1);
  const std::optional<RowForm> columns = row_form(v, 0, {{-1}, nullptr});
  const auto* mask = as<Constant>(take->mask);
  return columns && columns->result->axes == std::vector{-1} && mask != nullptr &&
         to_double(mask->value) != 0 && std::ranges::all_of(rows, names_a_row) &&
         (all % some == 0 || facts_of(v).proves(at_least(all, 2 * some)) ||
          std::ranges::any_of(rows, [](const Value& at) { return comes_from_a_mask(at); }));
}

// These have no form for a part of the rows.
bool may_skip_rows(const Value& v) {
  const Computation kind = computation_of(v);
  return kind != Computation::gather && kind != Computation::scatter &&
         (as<Map>(v) == nullptr || !as<Map>(v)->divides_integers());
}

// The nodes that serve the selection alone. `uses` counts, for each node, all that read it.
Chain chain_before(const Value& selection, const std::vector<int>& uses) {
  Module& module = module_of(selection);
  const Value& x = node_of(selection).operands[0];
  Chain chain{x};
  Rows rows;
  for (int axis = -x.rank(); axis < -1; ++axis) {
    if (x.size(axis) != 1) rows.axes.push_back(axis);
  }
  std::map<int, std::vector<Rows>, std::greater<>> wanted = {{id_of(x), {rows}}};
  for (const auto& [id, demands] : wanted) {
    const Value v = module.value(id);
    const auto agrees = [&](const Rows& other) { return same(module.facts(), other, demands[0]); };
    if (demands.size() != uses[id] || !std::ranges::all_of(demands, agrees) ||
        !demands[0].fill(v) || !may_skip_rows(v))
      continue;
    const std::optional<RowForm> form = row_form(v, result_port, demands[0]);
    const auto is_sliced = [](const std::optional<Rows>& its) { return its && its->slice; };
    if (!form || !form->result || std::ranges::any_of(form->operands, is_sliced)) continue;
    chain.members.emplace(id, *form);
    for (size_t port = 0; port < form->operands.size(); ++port) {
      if (form->operands[port])
        wanted[id_of(node_of(v).operands[port])].push_back(*form->operands[port]);
    }
  }
  return chain;
}

// The selection, from the chain's work on just its rows.
Value narrowed(const Value& selection, const Chain& chain, Module& to,
               const std::vector<Value>& copies) {
  const OnBehalfOf scope(to, node_of(selection).origin);
  const Shape column = with_size(chain.seed.shape(), chain.seed.rank() - 1, 1);
  std::vector<Value> operands = node_of(selection).operands;
  for (Value& operand : operands) operand = copies[id_of(operand)];
  operands[0] = reshape(iota(to, product(column)), column);
  if (as<Take>(selection) != nullptr) operands[column.size()] = constant(to, int64_t{0}, i64);
  const Value numbers = to.builder().copy(node_of(selection), operands, Recheck::always);
  const Shape rows = with_size(selection.shape(), selection.rank() - 1, 1);
  Block block(chain, {product(rows), viewed(spread(numbers, rows), {product(rows)}), {}}, copies);
  block.run();
  return viewed(block.value_of(chain.seed), selection.shape());
}

}  // namespace

std::optional<Graph> narrow_rows(const Graph& graph) {
  Module& module = Module::of(graph);
  const NodeSet live = module.live();
  std::vector<int> uses(module.size());
  for (const NamedValue& output : module.outputs()) ++uses[id_of(output.value)];
  for (int id = 0; id < module.size(); ++id) {
    for (const Value& operand : module.node(id).operands) uses[id_of(operand)] += live[id] ? 1 : 0;
  }
  std::map<int, Chain> chains;  // By selection.
  NodeSet replaced(module.size());
  for (int id = module.size(); id-- > 0;) {
    if (!live[id] || replaced[id] || !selects_rows(module.value(id))) continue;
    Chain chain = chain_before(module.value(id), uses);
    const auto is_product = [&](const auto& member) {
      return module.node(member.first).def->computation == Computation::product;
    };
    if (std::ranges::none_of(chain.members, is_product)) continue;
    for (const auto& [member, form] : chain.members) replaced[member] = true;
    chain.late.resize(module.size());
    chain.factors.resize(module.size());
    chains.emplace(id, std::move(chain));
  }
  if (chains.empty()) return {};

  const std::shared_ptr<Module> to = module.empty_copy();
  std::vector<Value> copies(module.size());
  for (int id = 0; id < module.size(); ++id) {
    if (!live[id] || replaced[id]) continue;
    std::vector<Value> operands = module.node(id).operands;
    for (Value& operand : operands) operand = copies[id_of(operand)];
    copies[id] = chains.contains(id) ? narrowed(module.value(id), chains.at(id), *to, copies)
                                     : to->builder().copy(module.node(id), operands);
  }
  for (const auto& [name, value] : module.outputs()) to->add_output(name, copies[id_of(value)]);
  return to->graph();
}

}  // namespace frit
