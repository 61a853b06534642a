#include "fusion/tiles/block.h"

#include <algorithm>

#include "frontend/primitives/operands.h"

namespace frit::streaming {
namespace {

Shape with_first(Dim first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Shape padded(Shape shape, int rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

// The axes, with the row axes first.
std::vector<int> rows_first(const Rows& rows, int rank) {
  std::vector<int> order;
  for (const bool of_rows : {true, false}) {
    for (int axis = 0; axis < rank; ++axis) {
      if (rows.has(axis - rank) == of_rows) order.push_back(axis);
    }
  }
  return order;
}

// Where an axis that is no row axis goes in a block.
int in_block(const Rows& rows, int rank, int axis) {
  const auto before = [&](int row_axis) { return row_axis + rank < axis; };
  return axis + 1 - static_cast<int>(std::ranges::count_if(rows.axes, before));
}

// A vector along the first of `rank` axes.
Value down(const Value& vector, int rank) {
  return viewed(vector, with_first(vector.size(0), Shape(rank - 1, 1)));
}

// Whether `v` is a view through which whole vectors can still be gathered.
bool keeps_lines(const Value& v) {
  const auto* op = as<Reshape>(v);
  if (op == nullptr) return is_view(v);
  return v.rank() > 0 && op->x.rank() > 0 && module_of(v).facts().same(v.size(-1), op->x.size(-1));
}

Combiner combiner_of(const Value& total) {
  return as<Reduce>(total) != nullptr ? as<Reduce>(total)->combiner : Combiner::sum;
}

}  // namespace

Block::Block(const Chain& chain, Selection selection, std::function<Value(const Value&)> outside)
    : chain_(chain),
      selection_(std::move(selection)),
      outside_(std::move(outside)),
      module_(module_of(selection_.numbers)) {}

void Block::run() {
  for (const auto& [id, form] : chain_.members) {
    const Value v = module_of(chain_.seed).value(id);
    const Module::OnBehalfOf scope(module_, node_of(v).origin);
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
  return {number + (outer * slice->length + at - line) * slice->inner,
          inside.defined() ? inside & here : here};
}

Value Block::counted(const SlicePtr& slice, int rank) {
  const Value inside = places_in(slice).inside;
  const Value& kept = selection_.kept;
  const Value both = !kept.defined() ? inside : inside.defined() ? inside & kept : kept;
  return both.defined() ? down(both, rank) : both;
}

Value Block::within(const SlicePtr& slice, const Value& block, const Value& otherwise) {
  const Value rows = counted(slice, block.rank());
  return rows.defined() ? where(rows, block, otherwise) : block;
}

// A view is taken again in the block, since one that the loop was given would be a copy. Where rows
// are masked, each block copies them anyway, and can gather them as it does.
Value Block::whole(const Value& v, bool gathers) {
  const int id = id_of(v);
  const bool repeats = is_view(v) || (gathers && as<Take>(v) != nullptr && !chain_.factors[id]);
  if (!repeats || chain_.late[id]) return module_.import(outside_(v));
  std::vector<Value> operands;
  for (const Value& operand : node_of(v).operands)
    operands.push_back(whole(operand, gathers && keeps_lines(v)));
  return module_.copy(node_of(v), operands, Module::Recheck::always);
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
  return take_at(table, indices, inside.defined() ? down(inside, table.rank()) : inside);
}

Value Block::compute(const Value& v, const RowForm& form) {
  const std::vector<Value>& operands = node_of(v).operands;
  if (as<Matmul>(v) != nullptr) return compute_product(v, form);
  if (as<Take>(v) != nullptr || as<Put>(v) != nullptr) return compute_indexed(v, form);

  const int rank = as<Reshape>(v) != nullptr ? operands[0].rank() : v.rank();
  const Rows& rows = *form.operands[0];
  std::vector<Value> blocks;
  const bool broadcasts = as<Map>(v) != nullptr || as<Expand>(v) != nullptr;
  for (size_t port = 0; port < operands.size(); ++port) {
    const Value& operand = operands[port];
    blocks.push_back(read(operand, *form.operands[port], (broadcasts ? v : operand).shape()));
  }
  const auto all_rows = [&](const Value& block) {
    return spread(block, with_size(block.shape(), 0, selection_.length));
  };
  if (const auto* op = as<Map>(v))
    return all_rows(add_primitive(module_, Map{op->op, blocks, op->dtype}));
  std::ranges::transform(blocks, blocks.begin(), all_rows);
  Value x = blocks[0];

  if (const auto* op = as<Reduce>(v)) {
    std::vector<int> axes;
    for (const int axis : op->axes) {
      if (!rows.has(axis - rank)) axes.push_back(in_block(rows, rank, axis));
    }
    if (form.result) return reduce(x, axes, op->combiner);
    x = widen(x);
    x = within(rows.slice, x, constant(module_, identity_of(op->combiner, x.dtype()), x.dtype()));
    // A kernel that has each row in cache can merge it there.
    if (!axes.empty() && x.numel() != selection_.length)
      x = reduce(x, std::exchange(axes, {}), op->combiner);
    axes.insert(axes.begin(), 0);
    return reshape(reduce(x, axes, op->combiner), v.shape());
  }
  if (const auto* op = as<Scan>(v)) return scan(x, in_block(rows, rank, op->axis));
  if (const auto* op = as<Permute>(v)) {
    std::vector<int> axes = {0};
    for (const int axis : op->axes) {
      if (!rows.has(axis - rank)) axes.push_back(in_block(rows, rank, axis));
    }
    return permute(x, axes);
  }
  if (const auto* op = as<Window>(v)) {
    if (rows.has(op->axis - rank)) return x;
    return window(x, in_block(rows, rank, op->axis), op->start, op->length, op->step);
  }
  if (const auto* op = as<Concat>(v)) {
    if (!rows.has(op->axis - rank)) return concat(blocks, in_block(rows, rank, op->axis));
    for (size_t port = 1; port < blocks.size(); ++port)
      x = within(form.operands[port]->slice, blocks[port], x);
    return x;
  }
  const Shape shape = with_first(selection_.length, form.result->rest_of(v.shape()));
  return as<Expand>(v) != nullptr ? spread(x, shape) : viewed(x, shape);
}

Value Block::compute_indexed(const Value& v, const RowForm& form) {
  const std::vector<Value>& operands = node_of(v).operands;
  const auto* put = as<Put>(v);
  const Value& table = operands[0];
  const std::optional<Rows>& table_rows = form.operands[0];
  const Rows& rows = *form.operands[1];
  const Shape domain = put != nullptr ? put->domain() : v.shape();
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

  Value base = table_rows ? read(table, *table_rows, table.shape()) : whole(table);
  if (table_rows) base = spread(base, with_size(base.shape(), 0, selection_.length));
  if (put == nullptr) return spread(take_at(base, indices, mask), shape);
  return put_at(base, indices, mask, spread(operand(2 + table.rank()), shape), put->combiner,
                put->unique);
}

Value Block::compute_product(const Value& v, const RowForm& form) {
  const Matmul& op = *as<Matmul>(v);
  const bool masks = selection_.kept.defined();
  const auto all = [&](const Value& operand, const Rows& rows) {
    const Value x = read(operand, rows, operand.shape(), masks);
    return spread(x, {selection_.length, x.size(1)});
  };
  const auto terms = [&](const Value& operand, const Rows& rows) {
    return within(rows.slice, all(operand, rows), constant(module_, 0.0, v.dtype()));
  };
  // An operand that is stored at all is stored once, for both of its products.
  const auto block = [&](const Value& operand, const Rows& rows) {
    return masks || chain_.members.contains(id_of(operand)) ? terms(operand, rows)
                                                            : all(operand, rows);
  };
  if (!form.operands[1]) return matrix_product(block(op.a, *form.operands[0]), whole(op.b));
  if (!form.operands[0])
    return matrix_product(block(op.b, *form.operands[1]), permute(whole(op.a), {1, 0}));

  return widen(matrix_product(permute(terms(op.a, *form.operands[0]), {1, 0}),
                              terms(op.b, *form.operands[1])));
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
  return put_at(state, indices, inside.defined() ? down(inside, block.rank()) : inside,
                within(nullptr, block, zero), {}, true);
}

Value Block::finished(const Value& state, const Value& exit, const RowForm& form) {
  if (!form.result) return cast(state, exit.dtype());
  const std::vector<int> order = rows_first(*form.result, exit.rank());
  Shape shape;
  std::vector<int> inverse(order.size());
  for (int axis = 0; axis < exit.rank(); ++axis) {
    shape.push_back(exit.size(order[axis]));
    inverse[order[axis]] = axis;
  }
  return permute(reshape(state, shape), inverse);
}

}  // namespace frit::streaming
