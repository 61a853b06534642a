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

class Zeros {
 public:
  Zeros(const Chain& chain, const RowMask& mask)
      : chain_(chain), mask_(mask), module_(module_of(chain.seed)) {
    for (const auto& [id, form] : chain.members) members_[id] = follows(module_.value(id), form, 0);
  }

  bool hold_at_exits() const {
    return std::ranges::all_of(chain_.exits, [&](int id) { return members_.at(id); });
  }

 private:
  // Whether `v` is the mask's condition or its opposite, and so has `value` in each dropped row.
  bool says(Value v, const Rows& rows, bool value) const {
    if (v.dtype() != boolean || !rows.fill(v) || product(rows.rest_of(v.shape())) != 1 ||
        !same(module_.facts(), rows.slice, mask_.rows.slice))
      return false;
    for (;; value = !value) {
      if (same_elements(v, mask_.condition)) return value != mask_.keeps_if;
      if (are_opposite_tests(v, mask_.condition)) return value == mask_.keeps_if;
      const auto* opposite = as<Map>(under_reshapes(v));
      if (opposite == nullptr || opposite->op != ScalarOp::bit_not) return false;
      v = opposite->operands[0];
    }
  }

  // Whether `v`, which has `rows`, is 0 or false in each of those that the mask drops.
  bool is_zero(const Value& v, const Rows& rows, int depth) {
    if (const auto member = members_.find(id_of(v)); member != members_.end())
      return member->second && !chain_.late[member->first];
    if (is_zeros(v) || says(v, rows, false)) return true;
    if (depth == most_traced || !rows.fill(v)) return false;
    const auto [entry, fresh] = others_.emplace(std::pair(id_of(v), rows.axes), Known{rows, false});
    if (!fresh) return entry->second.zero && same(module_.facts(), entry->second.rows, rows);
    const std::optional<RowForm> form = row_form(v, result_port, rows);
    return entry->second.zero = form && follows(v, *form, depth + 1);
  }

  bool follows(const Value& v, const RowForm& form, int depth) {
    const std::vector<Value>& operands = node_of(v).operands;
    std::vector<bool> zero(operands.size());
    for (size_t port = 0; port < operands.size(); ++port)
      zero[port] = form.operands[port] && is_zero(operands[port], *form.operands[port], depth);
    if (std::ranges::count(zero, true) == 0) return false;

    const auto* map = as<Map>(v);
    const auto is = [&](ScalarOp op) { return map != nullptr && map->op == op; };
    if (is(ScalarOp::select)) {
      return (zero[1] || zero[0]) && (zero[2] || says(operands[0], *form.operands[0], true));
    }
    if (as<Take>(v) != nullptr) return zero[0] || zero.back();
    if (as<Put>(v) != nullptr) return zero[0] && (zero.back() || zero.end()[-2]);
    if (is(ScalarOp::mul) || is(ScalarOp::bit_and) || is(ScalarOp::cast) || is_view(v) ||
        as<Matmul>(v) != nullptr)
      return true;
    if (is(ScalarOp::div)) return zero[0];
    if (const auto* op = as<Reduce>(v)) return form.result || op->combiner == Combiner::sum;
    return is_linear(v, zero);
  }

  struct Known {
    Rows rows;
    bool zero;
  };

  const Chain& chain_;
  const RowMask& mask_;
  Module& module_;
  std::unordered_map<int, bool> members_;
  std::map<std::pair<int, std::vector<int>>, Known> others_;
};

// The conditions of the selects that give a row its weight, in the chain or just before it.
void collect(const Chain& chain, const Value& v, const RowForm& form, int depth,
             std::vector<RowMask>& found) {
  const std::vector<Value>& operands = node_of(v).operands;
  const auto* map = as<Map>(v);
  for (size_t port = 0; port < operands.size(); ++port) {
    const Value& operand = operands[port];
    const std::optional<Rows>& rows = form.operands[port];
    if (!rows || chain.follows[id_of(operand)] || !rows->fill(operand) ||
        product(rows->rest_of(operand.shape())) != 1)
      continue;
    if (port == 0 && map != nullptr && map->op == ScalarOp::select) {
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
    if (Zeros(chain, mask).hold_at_exits()) return mask;
  }
  return {};
}

}  // namespace frit::streaming
