#include "fusion/rewrite/simplify.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "frontend/primitives/operands.h"
#include "fusion/rewrite/rebuild.h"

namespace frit {
namespace {

using Result = std::optional<Value>;

// Offers a rule only the nodes of the op that it takes.
template <class Op>
auto on(Result (*rule)(Value, const Op&)) {
  return [rule](Value v) { return as<Op>(v) != nullptr ? rule(v, *as<Op>(v)) : Result(); };
}

// The constant that every element of `v` is, or null.
const Constant* as_fill(const Value& v) {
  const auto* expand = as<Expand>(v);
  return as<Constant>(expand != nullptr ? expand->x : v);
}

bool is_number(const Value& v, double number) {
  const auto* constant = as<Constant>(v);
  if (constant == nullptr) return false;
  const double held = to_double(constant->value);
  return held == number && (!is_floating(v.dtype()) || std::signbit(held) == std::signbit(number));
}

bool same_shape(const Value& a, const Value& b) { return facts_of(a).same(a.shape(), b.shape()); }

Result idle_view(Value v) {
  if (!is_view(v)) return {};
  const Value& x = node_of(v).operands[0];
  if (as<Expand>(v) != nullptr && x.numel() == v.numel() &&
      std::equal(x.shape().rbegin(), x.shape().rend(), v.shape().rbegin()))
    return reshape(x, v.shape());
  const auto* part = as<Window>(v);
  const bool in_order =
      as<Reshape>(v) != nullptr || (part != nullptr && part->start == 0 && part->step == 1);
  return in_order && x.shape() == v.shape() ? Result(x) : std::nullopt;
}

Result permute_of_unit_axes(Value v, const Permute& op) {
  std::vector<int> moved = op.axes;
  std::erase_if(moved, [&](int axis) { return op.x.size(axis) == 1; });
  return std::ranges::is_sorted(moved) ? Result(reshape(op.x, v.shape())) : std::nullopt;
}

Result view_of_view(Value v) {
  if (!is_view(v) || node_of(node_of(v).operands[0]).def != node_of(v).def) return {};
  const Value& x = node_of(node_of(v).operands[0]).operands[0];
  if (as<Reshape>(v) != nullptr) return reshape(x, v.shape());
  if (as<Expand>(v) != nullptr) return broadcast_to(x, v.shape());
  const auto* second = as<Permute>(v);
  if (second == nullptr) return {};
  std::vector<int> axes = second->axes;
  for (int& axis : axes) axis = as<Permute>(second->x)->axes[axis];
  return permute(x, axes);
}

Result view_of_fill(Value v) {
  if (!is_view(v) || as<Expand>(v) != nullptr) return {};
  const Constant* fill = as_fill(node_of(v).operands[0]);
  // A reshape of a bare constant is what `idle_view` makes of a fill with one element.
  if (fill == nullptr || v.numel() == 1) return {};
  return filled(module_of(v), fill->value, v.type());
}

// Computes before repeating, so that a value shows the axes that it really varies along.
Result map_of_broadcast(Value v, const Map& op) {
  // A divisor of 0 is no error if it is repeated no times.
  if (op.divides_integers()) {
    const Constant* divisor = as_fill(op.operands[1]);
    if (divisor == nullptr || to_double(divisor->value) == 0) return {};
  }
  Map narrow = op;
  for (Value& operand : narrow.operands) {
    const auto* reshaped = as<Reshape>(operand);
    if (as<Expand>(operand) != nullptr ||
        (reshaped != nullptr && as<Constant>(reshaped->x) != nullptr))
      operand = node_of(operand).operands[0];
  }
  if (std::ranges::equal(narrow.operands, op.operands, identical)) return {};
  return spread(add_primitive(module_of(v), narrow), v.shape());
}

Result neutral_operand(Value /*v*/, const Map& op) {
  using enum ScalarOp;
  const Value& a = op.operands.front();
  const Value& b = op.operands.back();
  // Adding +0 is not neutral: it turns -0 into +0.
  if ((op.op == add && is_number(b, -0.0)) || (op.op == sub && is_number(b, 0))) return a;
  if ((op.op == mul || op.op == div) && is_number(b, 1)) return a;
  if ((op.op == add && is_number(a, -0.0)) || (op.op == mul && is_number(a, 1))) return b;
  return {};
}

Result double_negation(Value /*v*/, const Map& op) {
  const bool negates = op.op == ScalarOp::neg || op.op == ScalarOp::bit_not;
  const Map* inner = negates ? as_map(op.operands[0], op.op) : nullptr;
  return inner != nullptr ? Result(inner->operands[0]) : std::nullopt;
}

Result known_size(Value v, const FromSize& op) {
  return op.size.constant() ? Result(constant(module_of(v), *op.size.constant(), i64))
                            : std::nullopt;
}

Result cast_of_constant(Value v, const Map& op) {
  const auto* operand = op.op == ScalarOp::cast ? as<Constant>(op.operands[0]) : nullptr;
  return operand != nullptr ? Result(constant(module_of(v), operand->value, v.dtype()))
                            : std::nullopt;
}

// Only a cast that loses nothing may be skipped: a narrowing one always rounds.
Result cast_of_widening(Value v, const Map& op) {
  const Map* inner = op.op == ScalarOp::cast ? as_map(op.operands[0], ScalarOp::cast) : nullptr;
  if (inner == nullptr) return {};
  const DType from = inner->operands[0].dtype();
  const bool exact = from == boolean || (is_floating(from) == is_floating(inner->dtype) &&
                                         size_of(inner->dtype) > size_of(from));
  return exact ? Result(cast(inner->operands[0], v.dtype())) : std::nullopt;
}

Result reduce_of_unit_axes(Value /*v*/, const Reduce& op) {
  std::vector<int> axes = op.axes;
  std::erase_if(axes, [&](int axis) { return op.x.size(axis) == 1; });
  if (axes.empty()) return op.combiner == Combiner::sum ? op.x + 0 : op.x;
  return axes != op.axes ? Result(reduce(op.x, axes, op.combiner)) : std::nullopt;
}

bool is_empty(const Shape& shape) { return std::ranges::count(shape, 0) > 0; }

// What has no elements, or reads none, lets go of its operands, which may have very many.
Result empty_work(Value v) {
  if (node_of(v).def->on_host || as<Input>(v) != nullptr || as_fill(v) != nullptr) return {};
  const auto has_none = [](const Value& x) { return is_empty(x.shape()); };
  if (!has_none(v) && std::ranges::none_of(node_of(v).operands, has_none)) return {};
  const Traits traits = traits_of(node_of(v));
  const bool idle = is_empty(index_map_of(v).domain);
  // Even into an empty base, an index is checked.
  if (traits.overwrites != Traits::no_operand)
    return idle ? Result(node_of(v).operands[traits.overwrites]) : std::nullopt;
  if (!idle) return {};
  return filled(module_of(v), identity_of(traits.combiner.value_or(Combiner::sum), v.dtype()),
                v.type());
}

// Every index along an axis of size 0 is an error, so the first one is enough.
Result put_into_nothing(Value v, const Put& op) {
  if (!is_empty(v.shape()) || !is_number(op.mask, 1)) return {};
  bool changed = false;
  const auto first_of = [&](Value x, bool matters) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (facts_of(v).proves(at_least(1, x.size(axis)))) continue;
      x = window(x, axis, 0, min(x.size(axis), 1));
      changed = true;
    }
    return matters ? x : filled(module_of(v), 0.0, x.type());
  };
  Put first = op;
  for (int axis = 0; axis < v.rank(); ++axis)
    first.indices[axis] = first_of(op.indices[axis], v.size(axis) == 0);
  first.values = first_of(op.values, false);
  return changed ? Result(add_primitive(module_of(v), first)) : std::nullopt;
}

Result sum_of_one_number(Value v, const Reduce& op) {
  const auto* repeat = op.combiner == Combiner::sum ? as<Expand>(op.x) : nullptr;
  if (repeat == nullptr || repeat->x.rank() > 0 || !is_floating(v.dtype())) return {};
  const Value count = from_size(module_of(v), count_along(op.x, op.axes));
  const Value term = widen(repeat->x);
  // A sum starts from +0, and stays there if it has no terms, whatever they would have been.
  const Value total = where(count > 0, term * cast(count, term.dtype()) + 0, 0);
  return broadcast_to(cast(total, v.dtype()), v.shape());
}

// The gradient of a matrix that a whole batch shares. Joining the batch to the terms copies the
// operands, which is less than a result for each of the batch unless the sums are long.
Result sum_of_products(Value v, const Reduce& op) {
  const auto* each = op.combiner == Combiner::sum ? as<Matmul>(op.x) : nullptr;
  if (each == nullptr || v.rank() < 3 || op.axes.back() >= v.rank() - 2) return {};
  const Dim m = v.size(-2);
  const Dim n = v.size(-1);
  const Dim k = each->a.size(-1);
  const Facts& facts = facts_of(v);
  if (v.numel() != m * n || facts.proves(at_least(k, m)) || facts.proves(at_least(k, n))) return {};
  for (Value x : {each->a, each->b}) {
    // The copy would repeat what the batch shares.
    for (; is_view(x); x = node_of(x).operands[0]) {
      if (as<Expand>(x) != nullptr) return {};
    }
  }
  const Dim terms = count_along(op.x, op.axes) * k;
  const Value left = reshape(transpose(each->a, -1, -2), {terms, m});
  const Value right = reshape(each->b, {terms, n});
  return reshape(matrix_product(transpose(left, 0, 1), right, each->widens), v.shape());
}

Result concat_of_nothing(Value v, const Concat& op) {
  std::vector<Value> pieces = op.values;
  std::erase_if(pieces,
                [&](const Value& piece) { return facts_of(v).same(piece.size(op.axis), 0); });
  if (pieces.size() <= 1) return pieces.empty() ? op.values[0] : pieces[0];
  return pieces.size() < op.values.size() ? Result(concat(pieces, op.axis)) : std::nullopt;
}

Result window_of_concat(Value v, const Window& op) {
  const auto* joined = op.step == 1 ? as<Concat>(op.x) : nullptr;
  if (joined == nullptr || joined->axis != op.axis) return {};
  const Shape starts = joined->starts();
  for (size_t i = 0; i < joined->values.size(); ++i) {
    const Value& piece = joined->values[i];
    if (facts_of(v).same(starts[i], op.start) && same_shape(piece, v)) return piece;
  }
  return {};
}

// The gradients of a split are padded with zeros and added. This makes them one concat again.
Result add_of_concats(Value v, const Map& op) {
  const auto* left = op.op == ScalarOp::add ? as<Concat>(op.operands[0]) : nullptr;
  const auto* right = left != nullptr ? as<Concat>(op.operands[1]) : nullptr;
  if (right == nullptr || left->axis != right->axis || !same_shape(op.operands[0], op.operands[1]))
    return {};

  const int axis = left->axis;
  const Facts& facts = facts_of(v);
  const auto cut_to_match = [&](std::deque<Value>& side, Dim length) {
    const Value piece = side.front();
    const Constant* fill = as_fill(piece);
    if (fill == nullptr || !facts.proves(at_least(piece.size(axis), length))) return false;
    const auto part = [&](Dim size) {
      return filled(module_of(v), fill->value, {v.dtype(), with_size(piece.shape(), axis, size)});
    };
    side.front() = part(piece.size(axis) - length);
    side.push_front(part(length));
    return true;
  };
  std::deque<Value> a(left->values.begin(), left->values.end());
  std::deque<Value> b(right->values.begin(), right->values.end());
  std::vector<Value> pieces;
  for (; !a.empty() && !b.empty(); a.pop_front(), b.pop_front()) {
    const Dim a_length = a.front().size(axis);
    const Dim b_length = b.front().size(axis);
    if (!facts.same(a_length, b_length) && !cut_to_match(a, b_length) && !cut_to_match(b, a_length))
      return {};
    pieces.push_back(a.front() + b.front());
  }
  return concat(pieces, axis);
}

}  // namespace

RewriteReport simplify(Graph& graph, const RewriteLimits& limits) {
  static const std::vector<Rule<Value>> rules = {
      {"idle_view", idle_view},
      {"permute_of_unit_axes", on(permute_of_unit_axes)},
      {"view_of_view", view_of_view},
      {"view_of_fill", view_of_fill},
      {"map_of_broadcast", on(map_of_broadcast)},
      {"neutral_operand", on(neutral_operand)},
      {"double_negation", on(double_negation)},
      {"known_size", on(known_size)},
      {"cast_of_constant", on(cast_of_constant)},
      {"cast_of_widening", on(cast_of_widening)},
      {"reduce_of_unit_axes", on(reduce_of_unit_axes)},
      {"empty_work", empty_work},
      {"put_into_nothing", on(put_into_nothing)},
      {"sum_of_one_number", on(sum_of_one_number)},
      {"sum_of_products", on(sum_of_products)},
      {"concat_of_nothing", on(concat_of_nothing)},
      {"window_of_concat", on(window_of_concat)},
      {"add_of_concats", on(add_of_concats)},
  };
  return rewrite(graph, Module::of(graph).size(), rules, limits);
}

}  // namespace frit
