#include "fusion/kernel/layout.h"

#include <algorithm>

#include "fusion/kernel/builder.h"
#include "fusion/kernel/cost.h"
#include "fusion/kernel/monomials.h"
#include "support/fail.h"

namespace frit {
namespace {

constexpr size_t most_split_axes = 12;

Kernel flatten_accesses(Kernel kernel, Layout layout) {
  std::vector<Shape> strides(kernel.buffers.size());
  for (size_t i = 0; i < strides.size() && layout != Layout::dense; ++i) {
    if (!kernel.buffers[i].external) continue;
    for (size_t axis = 0; axis < kernel.buffers[i].shape.size(); ++axis) {
      Dim stride = Dim::symbol(fmt::format("stride{}_{}", i, axis));
      while (std::ranges::count(kernel.sizes, stride) > 0) stride = Dim::symbol(stride.str() + "_");
      strides[i].push_back(kernel.sizes.emplace_back(stride));
    }
    if (layout == Layout::sliced && !strides[i].empty()) strides[i].back() = 1;
  }
  return with_axes(kernel, kernel.axes, [&](Instruction& in) {
    if (in.is_access() && !strides[in.buffer].empty()) {
      in.size = 0;
      for (size_t axis = 0; axis < in.coordinates.size(); ++axis) {
        in.size = in.size + in.coordinates[axis] * strides[in.buffer][axis];
      }
    }
    in.coordinates.clear();
  });
}

// Copies `kernel` onto `axes`, given what each of its own indices is there.
Kernel reindexed(const Kernel& kernel, std::vector<Axis> axes, const Shape& old_indices) {
  const Scope scope = scope_of(axes);
  const Facts facts;
  return with_axes(kernel, std::move(axes), [&](Instruction& in) {
    map_sizes(in, [&](Dim size) {
      const Dim moved = map_leaves(size, [&](const Atom* leaf) {
        const auto axis = std::ranges::find(kernel.axes, to_dim(leaf), &Axis::index);
        return axis != kernel.axes.end() ? old_indices[axis - kernel.axes.begin()] : to_dim(leaf);
      });
      return moved == size ? size : facts.simplify(moved, scope);
    });
  });
}

Shape indices_of(const std::vector<Axis>& axes) {
  Shape indices;
  for (const Axis& axis : axes) indices.push_back(axis.index);
  return indices;
}

// A proper factor of the axis's extent by which some size divides its index.
std::optional<Dim> dividing_factor(const Kernel& kernel, const Axis& axis) {
  std::optional<Dim> found;
  for (const Instruction& in : kernel.code) {
    for_each_atom(in.size, [&](const Atom* atom) {
      if (atom->kind != Atom::Kind::floordiv && atom->kind != Atom::Kind::mod) return;
      const std::optional<Dim> slope = slope_in(atom->a, axis.index);
      if (!slope || *slope == 0 || !is_invariant(atom->b) || atom->b % *slope != 0) return;
      const Dim factor = atom->b / *slope;
      if (factor != 1 && factor != axis.extent && plainly_nonnegative(factor) &&
          axis.extent % factor == 0) {
        found = factor;
      }
    });
  }
  return found;
}

Kernel split_axes(Kernel kernel) {
  for (size_t i = 0; i < kernel.axes.size() && kernel.axes.size() < most_split_axes;) {
    const Axis axis = kernel.axes[i];
    const bool fixed = axis.reduced && kernel.has(Opcode::scan);
    const std::optional<Dim> factor = fixed ? std::nullopt : dividing_factor(kernel, axis);
    if (!factor) {
      ++i;
      continue;
    }
    const Axis high{index_symbol(axis.index.str() + "h"), axis.extent / *factor, axis.reduced};
    const Axis low{index_symbol(axis.index.str() + "l"), *factor, axis.reduced};
    std::vector<Axis> axes = kernel.axes;
    axes[i] = low;
    axes.insert(axes.begin() + i, high);
    Shape old_indices = indices_of(kernel.axes);
    old_indices[i] = high.index * *factor + low.index;
    kernel = reindexed(kernel, std::move(axes), old_indices);
    i = 0;
  }
  return kernel;
}

// The bytes that are contiguous along an axis. A scattered store costs more than a gathered load.
// Only accesses that move along all the `later` axes count.
double contiguity(const Kernel& kernel, const Axis& axis, std::span<const Axis> later) {
  double bytes = 0;
  for (const Instruction& in : kernel.code) {
    const auto is_still = [&](const Axis& other) { return !mentions(in.size, other.index); };
    if (!in.is_access() || std::ranges::any_of(later, is_still)) continue;
    const std::optional<Dim> slope = slope_in(in.size, axis.index);
    if (slope == Dim(1) || slope == Dim(-1))
      bytes += footprint(kernel, in) * (in.is_sink() ? 1.5 : 1);
  }
  return bytes;
}

Kernel order_axes(const Kernel& kernel, Layout layout) {
  std::vector<Axis> axes = kernel.axes;
  const bool collides = std::ranges::any_of(kernel.code, &Instruction::collides);
  if (layout != Layout::strided && !collides && !axes.empty()) {
    // In a pointwise kernel the runner-up goes next to it, so that a transpose can be tiled.
    const int places = kernel.reduced_axes() == 0 && axes.size() > 1 ? 2 : 1;
    for (auto end = axes.end(); axes.end() - end < places; --end) {
      const std::span<const Axis> later(end, axes.end());
      auto best = end - 1;
      for (auto axis = axes.begin(); axis != end; ++axis) {
        if (contiguity(kernel, *axis, later) > contiguity(kernel, *best, later)) best = axis;
      }
      std::rotate(best, best + 1, end);
    }
  }
  // Only the kept axes that end the order can be inner.
  auto inner = axes.end();
  while (inner != axes.begin() && !(inner - 1)->reduced && !kernel.has(Opcode::total)) --inner;
  std::stable_partition(axes.begin(), inner, [](const Axis& axis) { return !axis.reduced; });
  return with_axes(kernel, std::move(axes));
}

// The step of a test along `high`, if that is 1 or -1 and the test does not mention `low`.
int64_t direction_of(const Instruction& in, const Axis& high, const Axis& low) {
  if (in.opcode != Opcode::test || mentions(in.size, low.index)) return 0;
  const Dim slope = slope_in(in.size, high.index).value_or(0);
  return slope == 1 ? 1 : slope == -1 ? -1 : 0;
}

// The same tests, of the position in the two axes together.
Kernel with_flat_tests(const Kernel& kernel, const Axis& high, const Axis& low) {
  return with_axes(kernel, kernel.axes, [&](Instruction& in) {
    if (const int64_t direction = direction_of(in, high, low); direction != 0)
      in.size = in.size * low.extent + (direction > 0 ? low.index : low.extent - 1 - low.index);
  });
}

Kernel join_axes(Kernel kernel, bool joins_tests) {
  for (size_t i = kernel.axes.size(); i-- > 1;) {
    const Axis high = kernel.axes[i - 1];
    const Axis low = kernel.axes[i];
    const auto is_joined_test = [&](const Instruction& in) {
      return joins_tests && direction_of(in, high, low) != 0;
    };
    const auto walks_as_one = [&](const Instruction& in) {
      if (is_joined_test(in)) return true;
      const std::optional<Dim> big = slope_in(in.size, high.index);
      const std::optional<Dim> small = slope_in(in.size, low.index);
      return big && small && *big == *small * low.extent;
    };
    if (high.reduced != low.reduced || !std::ranges::all_of(kernel.code, walks_as_one)) continue;
    if (std::ranges::any_of(kernel.code, is_joined_test))
      kernel = with_flat_tests(kernel, high, low);
    std::vector<Axis> axes = kernel.axes;
    axes[i].extent = high.extent * low.extent;
    axes.erase(axes.begin() + i - 1);
    Shape old_indices = indices_of(kernel.axes);
    old_indices[i - 1] = 0;
    kernel = reindexed(kernel, std::move(axes), old_indices);
  }
  return kernel;
}

Kernel rename_axes(const Kernel& kernel) {
  std::vector<Axis> axes = kernel.axes;
  int kept = 0;
  int reduced = 0;
  for (Axis& axis : axes) {
    axis.index =
        index_symbol(axis.reduced ? fmt::format("r{}", reduced++) : fmt::format("i{}", kept++));
  }
  const Shape old_indices = indices_of(axes);
  if (kept == 0) axes.insert(axes.begin(), {index_symbol("i0"), 1});
  return reindexed(kernel, std::move(axes), old_indices);
}

}  // namespace

Kernel lay_out(const Kernel& kernel, Layout layout, bool joins_tests) {
  const Kernel ordered = order_axes(split_axes(flatten_accesses(kernel, layout)), layout);
  return rename_axes(join_axes(ordered, joins_tests));
}

}  // namespace frit
