#include "fusion/tiles/block.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "frontend/primitives/indexer.h"
#include "frontend/primitives/operands.h"
#include "support/overloaded.h"

namespace frit::streaming {
namespace {

// An op that treats each line along one axis of its only operand by itself.
template <class Op>
concept AlongAnAxis =
    OfClass<Op, Computation::view, Computation::scan> && requires(Op op) { op.axis; };

template <class T>
std::vector<T> with_first(std::type_identity_t<T> first, std::vector<T> rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Shape padded(Shape shape, int rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

// The axes, with the row axes first.
std::vector<int> rows_first(const Rows& rows, int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int axis) { return rows.has(axis - rank); });
  return order;
}

// Where those of some axes that are no row axes go in a block.
std::vector<int> in_block(const Rows& rows, int rank, const std::vector<int>& axes) {
  std::vector<int> moved;
  for (const int axis : axes) {
    const auto before = [&](int row_axis) { return row_axis + rank < axis; };
    if (!rows.has(axis - rank))
      moved.push_back(axis + 1 - static_cast<int>(std::ranges::count_if(rows.axes, before)));
  }
  return moved;
}

// A vector along the first of `rank` axes. It may be undefined.
Value down(const Value& vector, int rank) {
  return vector.defined() ? viewed(vector, with_first(vector.size(0), Shape(rank - 1, 1))) : vector;
}

// Whether `v` is a view through which whole vectors can still be gathered.
bool keeps_lines(const Value& v) {
  const auto* op = as<Reshape>(v);
  if (op == nullptr) return is_view(v);
  return v.rank() > 0 && op->x.rank() > 0 && module_of(v).facts().same(v.size(-1), op->x.size(-1));
}

// Of two conditions, each of which holds everywhere if it is undefined.
Value both(const Value& a, const Value& b) { return !a.defined() ? b : b.defined() ? a & b : a; }

Combiner combiner_of(const Value& total) { return *traits_of(node_of(total)).combiner; }

}  // namespace

void Block::run() {
  for (const auto& [id, form] : chain_.members) {
    const Value v = module_of(chain_.seed).value(id);
    const OnBehalfOf scope(module_, node_of(v).origin);
    values_[id] = compute(v, form);
  }
}

Value Block::kept_by(const RowMask& mask) {
  const Value condition =
      reshape(read(mask.condition, mask.rows, mask.condition.shape()), {selection_.length});
  return within(mask.rows.slice, mask.keeps_if ? condition : map(ScalarOp::bit_not, {condition}),
                constant(module_, int64_t{0}, boolean));
}

Block::Places Block::places_in(const SlicePtr& slice) {
  if (slice == nullptr) return {selection_.numbers, {}};
  const auto [number, inside] = places_in(slice->whole);
  // A size of 0 leaves no row inside, but would still be a divisor.
  const auto divided = [&](const Value& x, Dim by) {
    return by == 1 ? x : trunc_divide(x, from_size(module_, max(by, 1)));
  };
  const Value line = divided(number, slice->inner);
  const Value outer = divided(line, slice->extent);
  const Value at = line - outer * slice->extent - slice->start;
  const Value here = (at >= 0) & (at < slice->length);
  return {number + (outer * slice->length + at - line) * slice->inner, both(inside, here)};
}

Value Block::within(const SlicePtr& slice, const Value& block, const Value& otherwise) {
  const Value rows = down(both(places_in(slice).inside, selection_.kept), block.rank());
  return rows.defined() ? where(rows, block, otherwise) : block;
}

// A view is taken again in the block, since one that the loop was given would be a copy. Where rows
// are masked, each block copies them anyway, and can gather them as it does.
Value Block::whole(const Value& v, bool gathers) {
  const int id = id_of(v);
  const bool repeats =
      is_view(v) || (gathers && computation_of(v) == Computation::gather && !chain_.factors[id]);
  if (!repeats || chain_.late[id]) return module_.builder().import(outside_[id]);
  std::vector<Value> operands;
  for (const Value& operand : node_of(v).operands)
    operands.push_back(whole(operand, gathers && keeps_lines(v)));
  return module_.builder().copy(node_of(v), operands, Recheck::always);
}

Value Block::read(const Value& v, const Rows& rows, const Shape& domain, bool gathers) {
  const int rank = static_cast<int>(domain.size());
  const Shape shape = padded(v.shape(), rank);
  const Shape rest = rows.rest_of(shape);
  const auto member = chain_.members.find(id_of(v));
  if (member != chain_.members.end() && member->second.result)
    return viewed(values_.at(id_of(v)), with_first(selection_.length, rest));
  if (product(rows.sizes_in(shape)) == 1) return viewed(whole(v), with_first(1, rest));

  Shape repeated = shape;
  for (const int axis : rows.axes) repeated.end()[axis] = domain.end()[axis];
  const Value table = reshape(permute(spread(whole(v, gathers), repeated), rows_first(rows, rank)),
                              with_first(product(rows.sizes_in(domain)), rest));
  if (selection_.start && rows.slice == nullptr)
    return window(table, 0, *selection_.start, selection_.length);
  const auto [numbers, inside] = places_in(rows.slice);
  std::vector<Value> indices = coordinates(module_, table.shape());
  indices[0] = down(numbers, table.rank());
  return take_at(table, indices, down(inside, table.rank()));
}

Value Block::all_rows(const Value& block) const {
  return spread(block, with_size(block.shape(), 0, selection_.length));
}

Value Block::compute(const Value& v, const RowForm& form) {
  const auto blocks = [&](bool of_all_rows) {
    std::vector<Value> found = node_of(v).operands;
    const IndexMap loops = index_map_of(v);
    for (size_t port = 0; port < found.size(); ++port) {
      const bool broadcasts = std::holds_alternative<reads::Aligned>(loops.operands[port]);
      found[port] =
          read(found[port], *form.operands[port], broadcasts ? loops.domain : found[port].shape());
    }
    if (of_all_rows)
      std::ranges::transform(found, found.begin(), [&](const Value& x) { return all_rows(x); });
    return found;
  };
  const auto x = [&] { return blocks(true)[0]; };
  const auto moved = [&](const std::vector<int>& axes) {
    return in_block(*form.operands[0], v.rank(), axes);
  };
  const auto shape = [&] { return with_first(selection_.length, form.result->rest_of(v.shape())); };
  const auto on_block =
      Overloaded{[](const SourceOp auto& /*op*/) -> Value { broken("a source has no row form"); },
                 [](const Order& /*op*/) -> Value { broken("a sort has no row form"); },
                 [&](const Map& op) {
                   return all_rows(add_primitive(module_, Map{op.op, blocks(false), op.dtype}));
                 },
                 [&](const Reshape& /*op*/) { return viewed(x(), shape()); },
                 [&](const Expand& /*op*/) { return spread(x(), shape()); },
                 [&](const Permute& op) { return permute(x(), with_first(0, moved(op.axes))); },
                 // A slice of the rows changes only which of them count.
                 [&]<AlongAnAxis Op>(const Op& op) {
                   const std::vector<int> axes = moved({op.axis});
                   if (axes.empty()) return x();
                   Op part = op;
                   part.x = x();
                   part.axis = axes[0];
                   return add_primitive(module_, part);
                 },
                 [&](const Concat& op) {
                   const std::vector<Value> pieces = blocks(true);
                   if (const std::vector<int> axes = moved({op.axis}); !axes.empty())
                     return concat(pieces, axes[0]);
                   Value chosen = pieces[0];
                   for (size_t port = 1; port < pieces.size(); ++port)
                     chosen = within(form.operands[port]->slice, pieces[port], chosen);
                   return chosen;
                 },
                 [&](const Reduce& /*op*/) { return compute_reduction(v, form, x()); },
                 [&](const Take& /*op*/) { return compute_indexed(v, form); },
                 [&](const Put& /*op*/) { return compute_indexed(v, form); },
                 [&](const Matmul& op) { return compute_product(op, form); }};
  return visit_primitive(node_of(v), on_block);
}

Value Block::compute_reduction(const Value& v, const RowForm& form, Value x) {
  const Rows& rows = *form.operands[0];
  const Combiner combiner = combiner_of(v);
  std::vector<int> axes = in_block(rows, v.rank(), index_map_of(v).merged);
  if (form.result) return reduce(x, axes, combiner);
  x = widen(x);
  x = within(rows.slice, x, constant(module_, identity_of(combiner, x.dtype()), x.dtype()));
  // A kernel that has each row in cache can merge it there.
  if (!axes.empty() && x.numel() != selection_.length)
    x = reduce(x, std::exchange(axes, {}), combiner);
  return reshape(reduce(x, with_first(0, axes), combiner), v.shape());
}

Value Block::compute_indexed(const Value& v, const RowForm& form) {
  const std::vector<Value>& operands = node_of(v).operands;
  const auto* put = as<Put>(v);
  const Value& table = operands[0];
  const std::optional<Rows>& table_rows = form.operands[0];
  const Rows& rows = *form.operands[1];
  const Shape domain = index_map_of(v).domain;
  const Shape shape = with_first(selection_.length, rows.rest_of(domain));
  const auto operand = [&](int port) { return read(operands[port], rows, domain); };

  std::vector<Value> indices;
  if (table_rows) indices.push_back(coordinate(module_, shape, 0));
  for (int axis = 0; axis < table.rank(); ++axis) {
    if (!table_rows || !table_rows->has(axis - table.rank())) indices.push_back(operand(1 + axis));
  }
  Value mask = under_views(operands[1 + table.rank()]);
  mask = as<Constant>(mask) != nullptr ? whole(mask) : operand(1 + table.rank());
  if (rows.slice != nullptr)
    mask = mask & down(places_in(rows.slice).inside, static_cast<int>(shape.size()));

  const Value base = table_rows ? all_rows(read(table, *table_rows, table.shape())) : whole(table);
  if (put == nullptr) return spread(take_at(base, indices, mask), shape);
  return put_at(base, indices, mask, spread(operand(2 + table.rank()), shape), put->combiner,
                put->unique);
}

Value Block::compute_product(const Matmul& op, const RowForm& form) {
  const bool masks = selection_.kept.defined();
  const auto all = [&](const Value& operand, const Rows& rows) {
    return all_rows(read(operand, rows, operand.shape(), masks));
  };
  const auto terms = [&](const Value& operand, const Rows& rows) {
    return within(rows.slice, all(operand, rows), constant(module_, 0.0, operand.dtype()));
  };
  // An operand that is stored at all is stored once, for both of its products.
  const auto block = [&](const Value& operand, const Rows& rows) {
    return masks || chain_.members.contains(id_of(operand)) ? terms(operand, rows)
                                                            : all(operand, rows);
  };
  if (!form.operands[1])
    return matrix_product(block(op.a, *form.operands[0]), whole(op.b), op.widens);
  if (!form.operands[0])
    return matrix_product(block(op.b, *form.operands[1]), permute(whole(op.a), {1, 0}), op.widens);
  return matrix_product(permute(terms(op.a, *form.operands[0]), {1, 0}),
                        terms(op.b, *form.operands[1]), true);
}

Value Block::initial(Module& module, const Value& exit, const RowForm& form) {
  if (form.result) {
    const Shape shape = with_first(product(form.result->sizes_in(exit.shape())),
                                   form.result->rest_of(exit.shape()));
    return filled(module, int64_t{0}, {exit.dtype(), shape});
  }
  const DType working = compute_dtype(exit.dtype());
  return filled(module, identity_of(combiner_of(exit), working), {working, exit.shape()});
}

Value Block::updated(const Value& state, const Value& exit) {
  const Value& block = values_.at(id_of(exit));
  const std::optional<Rows>& rows = chain_.members.at(id_of(exit)).result;
  if (!rows) return map(scalar_op_of(combiner_of(exit), state.dtype()), {state, block});
  const auto [numbers, inside] = places_in(rows->slice);
  std::vector<Value> indices = coordinates(module_, block.shape());
  indices[0] = down(numbers, block.rank());
  const Value zero = constant(module_, int64_t{0}, block.dtype());
  return put_at(state, indices, down(inside, block.rank()), within(nullptr, block, zero), {}, true);
}

Value Block::finished(const Value& state, const Value& exit, const RowForm& form) {
  if (!form.result) return cast(state, exit.dtype());
  const std::vector<int> order = rows_first(*form.result, exit.rank());
  return permute(reshape(state, permuted(exit.shape(), order)), inverse_of(order));
}

}  // namespace frit::streaming
