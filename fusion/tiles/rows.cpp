#include "fusion/tiles/rows.h"

#include <algorithm>

namespace frit::streaming {
namespace {

using Form = std::optional<RowForm>;

Dim size_at(const Shape& shape, int axis) {
  return -axis <= std::ssize(shape) ? shape.end()[axis] : 1;
}

std::vector<int> long_axes(const Shape& shape) {
  std::vector<int> axes;
  for (int axis = -static_cast<int>(shape.size()); axis < 0; ++axis) {
    if (shape.end()[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

// The same rows, after a reshape from one shape to another.
std::optional<Rows> regrouped(const Facts& facts, const Rows& rows, const Shape& from,
                              const Shape& to) {
  const std::vector<int> old_axes = long_axes(from);
  const std::vector<int> new_axes = long_axes(to);
  Rows result{{}, rows.slice};
  const auto same_size = [&](int a, int b) { return facts.same(from.end()[a], to.end()[b]); };
  if (std::ranges::equal(old_axes, new_axes, same_size)) {
    for (size_t i = 0; i < old_axes.size(); ++i) {
      if (rows.has(old_axes[i])) result.axes.push_back(new_axes[i]);
    }
    return result;
  }
  const auto run = [](const Shape& shape, int begin, int end) {
    return product(std::span(shape.end() + begin, shape.end() + end));
  };
  const Dim count = product(rows.sizes_in(from));
  if (run(from, rows.axes.front(), rows.axes.back() + 1) != count) return {};
  const Dim before = run(from, -static_cast<int>(from.size()), rows.axes.front());
  const Dim after = run(from, rows.axes.back() + 1, 0);
  for (auto first = new_axes.begin(); first != new_axes.end(); ++first) {
    if (!facts.same(run(to, new_axes.front(), *first), before)) continue;
    for (auto last = first; last != new_axes.end(); ++last) {
      if (facts.same(run(to, *first, *last + 1), count) && facts.same(run(to, *last + 1, 0), after))
        return result.axes.assign(first, last + 1), result;
    }
  }
  return {};
}

// Indexing counts a negative index from the end, which does nothing to a position.
Value unwrapped(const Value& index) {
  const auto* choice = as<Map>(index);
  if (choice == nullptr || choice->op != ScalarOp::select) return index;
  const auto* test = as<Map>(choice->operands[0]);
  if (test != nullptr && test->op == ScalarOp::bit_and) test = as<Map>(test->operands[0]);
  if (test == nullptr || test->op != ScalarOp::lt) return index;
  const auto* bound = as<Constant>(test->operands[1]);
  const bool if_negative = bound != nullptr && to_double(bound->value) == 0 &&
                           identical(test->operands[0], choice->operands[2]);
  return if_negative ? choice->operands[2] : index;
}

// The axis along which `index` is 0, 1, ..., size - 1.
std::optional<int> counting_axis(Value index, Dim size) {
  while (const auto* repeated = as<Expand>(index)) index = repeated->x;
  const std::vector<int> axes = long_axes(index.shape());
  const auto* source = as<Iota>(under_reshapes(unwrapped(under_reshapes(index))));
  if (axes.size() != 1 || source == nullptr || !facts_of(index).same(source->size, size)) return {};
  return axes[0];
}

class Rule {
 public:
  Rule(const Value& v, int port, const Rows& known)
      : v_(v), facts_(facts_of(v)), port_(port), known_(known) {}

  Form operator()(const Input& /*op*/) const { return {}; }
  Form operator()(const Constant& /*op*/) const { return {}; }
  Form operator()(const Iota& /*op*/) const { return {}; }
  Form operator()(const FromSize& /*op*/) const { return {}; }
  Form operator()(const ToSize& /*op*/) const { return {}; }
  Form operator()(const Expand& /*op*/) const { return everywhere(); }
  Form operator()(const Scan& op) const { return is_row_axis(op.axis) ? Form() : everywhere(); }

  // A row outside a slice holds no defined values, and so must not be able to fail.
  Form operator()(const Map& op) const {
    const bool may_fail =
        is_integer(op.dtype) && (op.op == ScalarOp::trunc_div || op.op == ScalarOp::fmod);
    return may_fail && known_.slice != nullptr ? Form() : everywhere();
  }

  Form operator()(const Reshape& op) const {
    return one_operand(backward() ? regrouped(facts_, known_, v_.shape(), op.x.shape())
                                  : regrouped(facts_, known_, op.x.shape(), v_.shape()));
  }

  Form operator()(const Permute& op) const {
    Rows other = known_;
    const int rank = v_.rank();
    for (int& axis : other.axes) {
      axis = backward() ? op.axes[axis + rank] - rank
                        : static_cast<int>(std::ranges::find(op.axes, axis + rank) - op.axes.end());
    }
    return std::ranges::is_sorted(other.axes) ? one_operand(other) : Form();
  }

  Form operator()(const Window& op) const {
    if (!is_row_axis(op.axis)) return everywhere();
    if (op.step != 1 || op.length == 1) return {};
    const SlicePtr whole = backward() ? whole_of(known_.slice) : known_.slice;
    const Rows part{known_.axes, sliced(whole, op.x, op.axis, op.start, op.length)};
    if (backward() && !same(facts_, part, known_)) return {};
    return RowForm{part, {Rows{known_.axes, whole}}};
  }

  Form operator()(const Concat& op) const {
    if (!is_row_axis(op.axis)) return everywhere();
    RowForm form{Rows{known_.axes, backward() ? known_.slice : whole_of(known_.slice)}, {}};
    Dim start = 0;
    for (const Value& piece : op.values) {
      form.operands.emplace_back(
          Rows{known_.axes, sliced(form.result->slice, v_, op.axis, start, piece.size(op.axis))});
      start = start + piece.size(op.axis);
    }
    return backward() || same(facts_, *form.operands[port_], known_) ? form : Form();
  }

  Form operator()(const Reduce& op) const {
    const auto merged = std::ranges::count_if(op.axes, [&](int axis) { return is_row_axis(axis); });
    if (merged == 0) return everywhere();
    return merged == known_.axes.size() ? Form(RowForm{{}, {known_}}) : Form();
  }

  Form operator()(const Matmul& /*op*/) const {
    if (v_.rank() != 2 || known_.axes.size() != 1) return {};
    const Rows down{{-2}, known_.slice};
    const Rows across{{-1}, known_.slice};
    if (known_.has(-2) && port_ != 1) return RowForm{down, {down, {}}};
    if (known_.has(-1) && port_ != 0) return RowForm{across, {{}, across}};
    return RowForm{{}, {across, down}};
  }

  Form operator()(const Take& op) const {
    const std::optional<Rows> other =
        port_ == 0 ? of_places(op.x, op.indices, v_.shape()) : of_table(op.x, op.indices);
    if (port_ == 0 && !other) return {};
    const Rows& places = port_ == 0 ? *other : known_;
    RowForm form{places, {op.indices.size() + 2, places}};
    form.operands[0] = port_ == 0 ? known_ : other;
    return form;
  }

  Form operator()(const Put& op) const {
    const std::optional<Rows> other =
        port_ <= 0 ? of_places(op.base, op.indices, op.domain()) : of_table(op.base, op.indices);
    if (!other) return {};
    RowForm form{port_ <= 0 ? known_ : other, {op.indices.size() + 3, port_ <= 0 ? other : known_}};
    form.operands[0] = form.result;
    return form;
  }

 private:
  bool backward() const { return port_ == result_port; }
  bool is_row_axis(int axis) const { return known_.has(axis - v_.rank()); }
  static SlicePtr whole_of(const SlicePtr& slice) { return slice ? slice->whole : nullptr; }

  RowForm everywhere() const { return {known_, {node_of(v_).operands.size(), known_}}; }

  Form one_operand(const std::optional<Rows>& other) const {
    if (!other) return {};
    return backward() ? RowForm{known_, {other}} : RowForm{other, {known_}};
  }

  SlicePtr sliced(SlicePtr whole, const Value& x, int axis, Dim start, Dim length) const {
    Slice slice{std::move(whole), x.size(axis), start, length, 1, length};
    for (const int other : known_.axes) {
      if (other != axis - x.rank()) slice.count = slice.count * x.size(other);
      if (other > axis - x.rank()) slice.inner = slice.inner * x.size(other);
    }
    return std::make_shared<const Slice>(std::move(slice));
  }

  // An indexed op goes row by row if each row of its places indexes only that row of its table.
  std::optional<Rows> of_places(const Value& table, const std::vector<Value>& indices,
                                const Shape& places) const {
    Rows rows = known_;
    for (int& axis : rows.axes) {
      const std::optional<int> along = counting_axis(indices.end()[axis], table.size(axis));
      if (!along || !facts_.same(size_at(places, *along), table.size(axis))) return {};
      axis = *along;
    }
    const bool rising =
        std::ranges::adjacent_find(rows.axes, std::greater_equal()) == rows.axes.end();
    return rising ? std::optional(rows) : std::nullopt;
  }

  std::optional<Rows> of_table(const Value& table, const std::vector<Value>& indices) const {
    Rows rows{{}, known_.slice};
    for (int axis = -table.rank(); axis < 0 && rows.axes.size() < known_.axes.size(); ++axis) {
      if (counting_axis(indices.end()[axis], table.size(axis)) == known_.axes[rows.axes.size()])
        rows.axes.push_back(axis);
    }
    return rows.axes.size() == known_.axes.size() ? std::optional(rows) : std::nullopt;
  }

  const Value& v_;
  const Facts& facts_;
  int port_;
  const Rows& known_;
};

}  // namespace

bool Rows::has(int axis) const { return std::ranges::count(axes, axis) > 0; }

Shape Rows::sizes_in(const Shape& shape) const {
  Shape sizes;
  for (const int axis : axes) sizes.push_back(size_at(shape, axis));
  return sizes;
}

Shape Rows::rest_of(const Shape& shape) const {
  Shape sizes;
  for (int axis = -static_cast<int>(shape.size()); axis < 0; ++axis) {
    if (!has(axis)) sizes.push_back(shape.end()[axis]);
  }
  return sizes;
}

bool Rows::fill(const Value& v) const {
  return std::ranges::count(sizes_in(v.shape()), Dim(1)) == 0;
}

bool same(const Facts& facts, const SlicePtr& a, const SlicePtr& b) {
  if (a == b || a == nullptr || b == nullptr) return a == b;
  return facts.same({a->extent, a->start, a->length, a->inner},
                    {b->extent, b->start, b->length, b->inner}) &&
         same(facts, a->whole, b->whole);
}

bool same(const Facts& facts, const Rows& a, const Rows& b) {
  return a.axes == b.axes && same(facts, a.slice, b.slice);
}

std::optional<RowForm> row_form(const Value& v, int port, const Rows& known) {
  if (node_of(v).def->on_host) return {};
  return visit_primitive(node_of(v), Rule(v, port, known));
}

}  // namespace frit::streaming
