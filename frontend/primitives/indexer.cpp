#include "frontend/primitives/indexer.h"

#include <algorithm>

#include "support/overloaded.h"

namespace frit {
namespace {

std::optional<Affine> as_affine(Dim size, const Position& indices) {
  Affine result{size, {}};
  for (const Dim index : indices) {
    const std::optional<Dim> slope = index == 0 ? Dim(0) : slope_in(size, index);
    if (!slope || std::ranges::any_of(indices, [&](Dim other) { return mentions(*slope, other); }))
      return {};
    result.strides.push_back(*slope);
    result.offset = result.offset - *slope * index;
  }
  return result;
}

}  // namespace

Dim flatten(std::span<const Dim> position, std::span<const Dim> shape) {
  Dim offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + position[axis];
  return offset;
}

Shape permuted(const Shape& shape, const std::vector<int>& axes) {
  Shape result;
  result.reserve(axes.size());
  for (const int axis : axes) result.push_back(shape[axis]);
  return result;
}

Position Indexer::regroup(const Position& position, const Shape& from, const Shape& to) const {
  Position result(to.size(), 0);
  size_t from_end = from.size();
  size_t to_end = to.size();
  // Working from the back, the shortest runs of axes with equal products map onto each other alone.
  while (to_end > 0) {
    if (to[to_end - 1] == 1) {
      --to_end;
      continue;
    }
    const auto run = [](const Shape& shape, size_t begin, size_t end) {
      return product(std::span(shape).subspan(begin, end - begin));
    };
    const auto [from_begin, to_begin] = [&]() -> std::pair<size_t, size_t> {
      for (size_t t = to_end; t-- > 0;) {
        for (size_t f = from_end; f-- > 0;) {
          if (run(to, t, to_end) == run(from, f, from_end)) return {f, t};
        }
      }
      return {0, 0};
    }();

    const Dim offset = flatten(std::span(position).subspan(from_begin),
                               std::span(from).first(from_end).subspan(from_begin));
    for (size_t axis = to_begin; axis < to_end; ++axis) {
      if (to[axis] == 1) continue;
      const Dim above = offset / run(to, axis + 1, to_end);
      result[axis] = simplify(run(to, to_begin, axis) == 1 ? above : simplify(above) % to[axis]);
    }
    from_end = from_begin;
    to_end = to_begin;
  }
  return result;
}

Position Indexer::unbroadcast(const Position& position, const Shape& from, const Shape& to) const {
  const size_t added = from.size() - to.size();
  Position result(position.begin() + added, position.end());
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1 || (to[axis] != from[axis + added] && facts_.same(to[axis], 1)))
      result[axis] = 0;
  }
  return result;
}

Position Indexer::in_operand(const OperandMap& how, Position position, const Shape& domain,
                             const Shape& operand) const {
  const auto follow = Overloaded{
      [&](reads::Aligned) { return unbroadcast(position, domain, operand); },
      [&](reads::Regrouped) { return regroup(position, domain, operand); },
      [&](const reads::Permuted& read) { return permuted(position, read.axes); },
      [&](const reads::Shifted& read) {
        position[read.axis] = read.start + position[read.axis] * read.step;
        return position;
      },
      [&](const reads::Sliding& read) {
        position[read.axis] = position[read.axis] * read.step + position.back() * read.dilation;
        position.pop_back();
        return position;
      },
      [](const reads::Indexed&) -> Position { broken("only a kernel can follow an index"); }};
  return std::visit(follow, how);
}

Position Indexer::through(const Value& view, const Position& position) const {
  return in_operand(index_map_of(view).operands[0], position, view.shape(),
                    node_of(view).operands[0].shape());
}

std::optional<StridedView> strided_view(Value value, const Value& base, const Shape& shape) {
  Indexer indexer(facts_of(value), {});
  Position indices;
  for (const Dim extent : value.shape()) {
    indices.push_back(extent == 1 ? Dim(0) : index_symbol(fmt::format("i{}", indices.size())));
    if (extent != 1) indexer.scope().ranges.push_back({as_atom(indices.back()), extent});
  }
  Position position = indices;
  for (; !identical(value, base); value = node_of(value).operands[0])
    position = indexer.through(value, position);

  const std::optional<Affine> dense =
      as_affine(indexer.simplify(flatten(position, base.shape())), indices);
  if (!dense) return {};
  StridedView result{*dense, std::vector<Affine>()};
  for (const Dim coordinate : indexer.regroup(position, base.shape(), shape)) {
    const std::optional<Affine> affine = as_affine(coordinate, indices);
    if (!affine) return StridedView{*dense, std::nullopt};
    result.by_axis->push_back(*affine);
  }
  return result;
}

std::optional<NestedView> nested_view(const Value& value, const Value& base) {
  const auto* turned = as<Permute>(value);
  const auto* joined = as<Reshape>(turned != nullptr ? turned->x : value);
  if (joined == nullptr) return {};
  const Value& split = joined->x;
  for (Value at = split; !identical(at, base); at = node_of(at).operands[0]) {
    if (!is_view(at)) return {};
  }
  const std::optional<StridedView> view = strided_view(split, base, base.shape());
  if (!view) return {};

  NestedView result{view->dense.offset, {}};
  int next = 0;
  const Facts& facts = facts_of(value);
  for (const Dim size : joined->shape) {
    std::vector<NestedView::Level>& levels = result.axes.emplace_back();
    for (Dim covered = 1; !facts.same(covered, size); covered = covered * split.size(next++)) {
      if (next == split.rank()) return {};
      if (split.size(next) != 1) levels.push_back({split.size(next), view->dense.strides[next]});
    }
  }
  if (product(std::span(split.shape()).subspan(next)) != 1) return {};
  if (turned == nullptr) return result;
  const auto axes = std::exchange(result.axes, {});
  for (const int axis : turned->axes) result.axes.push_back(axes[axis]);
  return result;
}

}  // namespace frit
