#include "fusion/kernel/block.h"

#include <algorithm>
#include <ranges>

#include "fusion/kernel/folding.h"
#include "fusion/kernel/monomials.h"

namespace frit {
namespace {

// `size`, where `axes` together have the position `flat`.
Dim at_position(const Kernel& kernel, Dim size, const std::vector<int>& axes, Dim flat) {
  const bool is_one = step_along(kernel, size, axes).has_value();
  Dim below = 1;
  for (const int axis : axes | std::views::reverse) {
    const auto& [index, extent, reduced] = kernel.axes[axis];
    const Dim digit = axis == axes.front() ? flat / below : flat / below % extent;
    size = substitute(size, index, !is_one ? digit : axis == axes.back() ? flat : Dim(0));
    below = below * extent;
  }
  return size;
}

}  // namespace

AxisSet set_of(const std::vector<int>& axes) {
  AxisSet set = 0;
  for (const int axis : axes) set |= AxisSet{1} << axis;
  return set;
}

std::optional<Dim> step_along(const Kernel& kernel, Dim size, const std::vector<int>& axes) {
  std::optional<Dim> step;
  Dim below = 1;
  for (const int axis : axes | std::views::reverse) {
    const std::optional<Dim> slope = slope_in(size, kernel.axes[axis].index);
    if (!slope || !is_invariant(*slope) || (step && *slope != *step * below)) return {};
    step = step.value_or(*slope);
    below = below * kernel.axes[axis].extent;
  }
  return step.value_or(0);
}

Dim on_domain(const Kernel& kernel, const BlockAxes& axes, Dim size, Dim item, Dim row,
              Dim column) {
  size = at_position(kernel, size, axes.batch, item);
  size = at_position(kernel, size, axes.rows, row);
  return at_position(kernel, size, axes.columns, column);
}

Kernel on_block(const Kernel& kernel, const BlockAxes& axes, const std::vector<bool>& inner,
                bool cuts_columns) {
  std::vector<Dim> taken;
  for (const Dim size : kernel.sizes) note_symbols(size, taken);
  const auto named = [&](std::string name) {
    while (std::ranges::count(taken, Dim::symbol(name)) > 0) name += "_";
    return Dim::symbol(name);
  };
  const Block<Dim> block{named("item"),         named("first_row"),     named("block_rows"),
                         named("first_column"), named("block_columns"), named("block_stride")};
  Dim columns = 1;
  for (const int axis : axes.columns) columns = columns * kernel.axes[axis].extent;
  const Axis row{index_symbol("row"), block.rows};
  const Axis column{index_symbol("column"), cuts_columns ? block.columns : columns,
                    kernel.reduced_axes() != 0};

  Kernel result = with_axes(kernel, {row, column}, [&](Instruction& in) {
    if (in.is_access() && inner[in.buffer]) {
      in.size = row.index * block.stride + column.index;
      in.coordinates = {row.index, column.index};
      return;
    }
    map_sizes(in, [&](Dim size) {
      return on_domain(kernel, axes, size, block.item, block.row + row.index,
                       cuts_columns ? block.column + column.index : column.index);
    });
  });
  for (size_t at = 0; at < inner.size(); ++at) {
    if (inner[at]) result.buffers[at].shape = {block.rows, block.stride};
  }
  const auto own = block.listed();
  result.sizes.assign(own.begin(), own.end());
  return with_index_tests(result);
}

Kernel with_index_tests(const Kernel& kernel) {
  return rebuild(rebuild(kernel, [](Scalar x) -> Scalar {
    if (!x->is(ScalarOp::lt) && !x->is(ScalarOp::le)) return x;
    const std::optional<Dim> a = as_size(x.builder->kernel(), x->operands[0]);
    const std::optional<Dim> b = as_size(x.builder->kernel(), x->operands[1]);
    if (!a || !b) return x;
    return {x.builder, x.builder->test(*b - *a - (x->is(ScalarOp::lt) ? 1 : 0))};
  }));
}

}  // namespace frit
