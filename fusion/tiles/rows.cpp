#include "fusion/tiles/rows.h"

#include <algorithm>
#include <functional>

namespace frit::streaming {
namespace {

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
  const Map* choice = as_map(index, ScalarOp::select);
  if (choice == nullptr) return index;
  const Map* both = as_map(choice->operands[0], ScalarOp::bit_and);
  const Map* test = as_map((both != nullptr ? both : choice)->operands[0], ScalarOp::lt);
  if (test == nullptr) return index;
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

// Carries rows through the map of one operand: from there to the domain, or the other way.
struct Carry {
  const Value& v;
  const Shape& domain;
  const Value& operand;
  const Rows& rows;
  bool to_domain;

  std::optional<Rows> operator()(reads::Aligned /*read*/) const { return rows; }

  std::optional<Rows> operator()(reads::Regrouped /*read*/) const {
    return to_domain ? regrouped(facts_of(v), rows, operand.shape(), domain)
                     : regrouped(facts_of(v), rows, domain, operand.shape());
  }

  std::optional<Rows> operator()(const reads::Permuted& read) const {
    return paired(
        [&](int axis) { return read.axes.end()[axis] - static_cast<int>(domain.size()); });
  }

  std::optional<Rows> operator()(const reads::Sliding& /*read*/) const { return {}; }

  // An indexed op goes row by row if each row of its domain indexes only that row of its table.
  std::optional<Rows> operator()(const reads::Indexed& read) const {
    return paired([&](int axis) {
      const std::optional<int> along = counting_axis(read.indices.end()[axis], operand.size(axis));
      return along && facts_of(v).same(size_at(domain, *along), operand.size(axis)) ? along
                                                                                    : std::nullopt;
    });
  }

  // A window's result is a slice of its operand, and a join's operand is a slice of its result.
  std::optional<Rows> operator()(const reads::Shifted& read) const {
    const int axis = read.axis - v.rank();
    if (!rows.has(axis)) return rows;
    const bool joins = computation_of(v) == Computation::join;
    if (!joins && (read.step != 1 || v.size(axis) == 1)) return {};
    const Value& whole = joins ? v : operand;
    const bool from_whole = to_domain != joins;
    Slice slice{from_whole || rows.slice == nullptr ? rows.slice : rows.slice->whole,
                whole.size(axis), joins ? -read.start : read.start,
                (joins ? operand : v).size(axis), 1};
    for (const int other : rows.axes) {
      if (other > axis) slice.inner = slice.inner * whole.size(other);
    }
    Rows part{rows.axes, std::make_shared<const Slice>(slice)};
    if (from_whole) return part;
    return same(facts_of(v), part, rows) ? std::optional(Rows{rows.axes, slice.whole})
                                         : std::nullopt;
  }

  // `partner` gives the axis of the domain that an axis of the operand runs along, if there is one.
  // Each row axis needs a partner, and they must keep their order.
  std::optional<Rows> paired(const std::function<std::optional<int>(int)>& partner) const {
    Rows found{{}, rows.slice};
    for (int axis = -operand.rank(); axis < 0 && found.axes.size() < rows.axes.size(); ++axis) {
      const int next = rows.axes[found.axes.size()];
      if (to_domain && axis != next) continue;
      const std::optional<int> along = partner(axis);
      if (to_domain ? along && (found.axes.empty() || found.axes.back() < *along) : along == next)
        found.axes.push_back(to_domain ? *along : axis);
    }
    return found.axes.size() == rows.axes.size() ? std::optional(found) : std::nullopt;
  }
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
  const Computation computation = computation_of(v);
  const std::vector<Value>& operands = node_of(v).operands;
  if (operands.empty() || placement_of(v).operands == Placement::Operands::whole) return {};
  // A block multiplies only matrices.
  if (computation == Computation::product && (v.rank() != 2 || known.axes.size() != 1)) return {};
  // A row outside a slice holds no defined values, and so must not be able to fail.
  if (const auto* op = as<Map>(v);
      op != nullptr && op->divides_integers() && known.slice != nullptr)
    return {};

  const IndexMap loops = index_map_of(v);
  const auto carry = [&](int at, const Rows& rows, bool to_domain) {
    return std::visit(Carry{v, loops.domain, operands[at], rows, to_domain}, loops.operands[at]);
  };
  const int overwritten = traits_of(node_of(v)).overwrites;
  if (port == result_port) port = overwritten;
  const std::optional<Rows> points = port == result_port ? known : carry(port, known, true);
  if (!points) return {};
  const auto merged = std::ranges::count_if(loops.merged, [&](int axis) {
    return points->has(axis - static_cast<int>(loops.domain.size()));
  });
  if (merged > 0 && (merged < points->axes.size() || computation == Computation::scan)) return {};

  RowForm form{merged == 0 ? points : std::nullopt, {}};
  const bool may_read_whole =
      computation == Computation::gather || computation == Computation::product;
  for (int at = 0; at < operands.size(); ++at) {
    form.operands.push_back(at == port ? known : carry(at, *points, false));
    if (!form.operands.back() && !may_read_whole) return {};
  }
  if (overwritten != result_port) form.result = form.operands[overwritten];
  return form;
}

}  // namespace frit::streaming
