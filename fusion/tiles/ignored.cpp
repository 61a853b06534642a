#include "fusion/tiles/ignored.h"

#include <algorithm>
#include <unordered_map>

#include "fusion/tiles/linearity.h"

namespace frit::streaming {
namespace {

// How far two conditions are compared, and how far a zero is traced back outside the chain.
constexpr int most_compared = 4;
constexpr int most_traced = 16;

bool same_elements(const Value& a, const Value& b, int depth = most_compared);

bool same_operands(const Value& a, const Value& b, int depth) {
  return std::ranges::equal(
      node_of(a).operands, node_of(b).operands, [&](const Value& p, const Value& q) {
        const bool whole = p.numel() == 1 || (p.numel() == a.numel() && q.numel() == b.numel());
        return whole && same_elements(p, q, depth);
      });
}

std::optional<ScalarOp> op_of(const Value& v) {
  return as<Map>(v) != nullptr ? std::optional(as<Map>(v)->op) : std::nullopt;
}

// Whether two values hold the same elements in row-major order, whatever their shapes.
bool same_elements(const Value& a, const Value& b, int depth) {
  const Value x = under_reshapes(a);
  const Value y = under_reshapes(b);
  return identical(x, y) || (depth > 0 && op_of(x) && op_of(x) == op_of(y) &&
                             x.dtype() == y.dtype() && same_operands(x, y, depth - 1));
}

bool are_opposite_tests(const Value& a, const Value& b) {
  const Value x = under_reshapes(a);
  const Value y = under_reshapes(b);
  const bool opposite = (op_of(x) == ScalarOp::eq && op_of(y) == ScalarOp::ne) ||
                        (op_of(x) == ScalarOp::ne && op_of(y) == ScalarOp::eq);
  return opposite && same_operands(x, y, most_compared);
}

// Follows the zeros that a mask puts in the rows that it drops.
struct Zeros {
  const Chain& chain;
  const RowMask& mask;
  Module& module = module_of(chain.seed);
  std::unordered_map<int, bool> members{};
  std::map<std::pair<int, std::vector<int>>, std::pair<Rows, bool>> others{};

  bool reach_all_exits() {
    for (const auto& [id, form] : chain.members) members[id] = follows(module.value(id), form, 0);
    return std::ranges::all_of(chain.exits, [&](int id) { return members.at(id); });
  }

  // Whether `v` is the mask's condition or its opposite, and so has `value` in each dropped row.
  bool says(Value v, const Rows& rows, bool value) const {
    if (v.dtype() != boolean || !rows.fill(v) || rows.width_of(v) != 1 ||
        !same(module.facts(), rows.slice, mask.rows.slice))
      return false;
    for (;; value = !value) {
      if (same_elements(v, mask.condition)) return value != mask.keeps_if;
      if (are_opposite_tests(v, mask.condition)) return value == mask.keeps_if;
      const auto* opposite = as_map(under_reshapes(v), ScalarOp::bit_not);
      if (opposite == nullptr) return false;
      v = opposite->operands[0];
    }
  }

  // Whether `v`, which has `rows`, is 0 or false in each of those that the mask drops.
  bool is_zero(const Value& v, const Rows& rows, int depth) {
    if (const auto member = members.find(id_of(v)); member != members.end())
      return member->second && !chain.late[member->first];
    if (is_zeros(v) || says(v, rows, false)) return true;
    if (depth == most_traced || !rows.fill(v)) return false;
    const auto [entry, fresh] = others.try_emplace({id_of(v), rows.axes}, rows, false);
    auto& [asked, zero] = entry->second;
    if (!fresh) return zero && same(module.facts(), asked, rows);
    const std::optional<RowForm> form = row_form(v, result_port, rows);
    return zero = form && follows(v, *form, depth + 1);
  }

  bool follows(const Value& v, const RowForm& form, int depth) {
    const std::vector<Value>& operands = node_of(v).operands;
    std::vector<bool> zero(operands.size());
    for (size_t port = 0; port < operands.size(); ++port)
      zero[port] = form.operands[port] && is_zero(operands[port], *form.operands[port], depth);
    if (std::ranges::count(zero, true) == 0) return false;
    // Where its condition holds, a select does not read its last operand.
    if (op_of(v) == ScalarOp::select && !zero[2])
      zero[2] = says(operands[0], *form.operands[0], true);
    // A total takes nothing from a dropped row, which is the same as a 0 only in a sum.
    return (form.result || traits_of(node_of(v)).combiner == Combiner::sum) &&
           vanishes_with(v, zero);
  }
};

// The conditions of the selects that give a row its weight, in the chain or just before it.
void collect(const Chain& chain, const Value& v, const RowForm& form, int depth,
             std::vector<RowMask>& found) {
  const std::vector<Value>& operands = node_of(v).operands;
  for (size_t port = 0; port < operands.size(); ++port) {
    const Value& operand = operands[port];
    const std::optional<Rows>& rows = form.operands[port];
    if (!rows || chain.follows[id_of(operand)] || !rows->fill(operand) ||
        rows->width_of(operand) != 1)
      continue;
    if (port == 0 && op_of(v) == ScalarOp::select) {
      const RowMask mask{operand, *rows, !is_zeros(operands[1])};
      const auto is_it = [&](const RowMask& other) {
        return other.keeps_if == mask.keeps_if && same_elements(other.condition, operand);
      };
      if (std::ranges::none_of(found, is_it)) found.push_back(mask);
    } else if (depth > 0) {
      if (const auto earlier = row_form(operand, result_port, *rows))
        collect(chain, operand, *earlier, depth - 1, found);
    }
  }
}

}  // namespace

std::optional<RowMask> find_row_mask(const Chain& chain) {
  std::vector<RowMask> candidates;
  for (const auto& [id, form] : chain.members)
    collect(chain, module_of(chain.seed).value(id), form, most_compared, candidates);
  for (const RowMask& mask : candidates) {
    if (Zeros{chain, mask}.reach_all_exits()) return mask;
  }
  return {};
}

}  // namespace frit::streaming
