// A convolution is a matrix product, one of whose operands is a view of sliding windows. Channels
// come last inside, so that a window's elements lie in long runs. The permutes around it cancel
// against those of its neighbours.

#include "frontend/ops/convolve.h"

#include <numeric>

#include "frontend/ir/op.h"
#include "frontend/ops/windows.h"
#include "frontend/primitives/overlap.h"
#include "support/rounding.h"

namespace frit {
namespace {

using AxisList = std::vector<int>;

AxisList run(int first, int count) {
  AxisList axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

template <class List>
List joined(std::initializer_list<List> parts) {
  List all;
  for (const List& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Shape image_of(const Value& x) { return {x.shape().begin() + 2, x.shape().end()}; }

Value channels_last(const Value& x) {
  return permute(x, joined<AxisList>({{0}, run(2, x.rank() - 2), {1}}));
}

Value channels_first(const Value& x) {
  return permute(x, joined<AxisList>({{0, x.rank() - 1}, run(1, x.rank() - 2)}));
}

struct Lowering {
  const Convolve& op;
  Module& module = module_of(op.a);
  int rank = op.a.rank() - 2;
  Dim groups = module.facts().simplify(op.groups);

  // `x` with the zeros that the windows reach.
  Value padded(const Value& x, const std::vector<Sweep>& sweeps) const {
    Shape shape = x.shape();
    std::vector<bool> pads(rank);
    for (int i = 0; i < rank; ++i) {
      const auto& [count, size, step, dilation, before] = sweeps[i];
      const Dim reach = (count - 1) * step + span_of(size, dilation);
      pads[i] =
          !module.facts().same(before, 0) || !module.facts().proves(at_least(shape[i + 1], reach));
      if (pads[i]) shape[i + 1] = module.facts().simplify(max(reach, 0));
    }
    std::vector<Value> at = coordinates(module, shape);
    Value inside;
    for (int i = 0; i < rank; ++i) {
      if (!pads[i]) continue;
      const Value place = at[i + 1] = at[i + 1] - sweeps[i].before;
      const Value here = (place >= 0) & (place < x.size(i + 1));
      inside = inside.defined() ? inside & here : here;
    }
    return inside.defined() ? take_at(x, at, inside) : x;
  }

  // From [n, image..., channels] to [groups, n, counts..., sizes..., channels of a group].
  Value patches(Value x, const std::vector<Sweep>& sweeps, Dim channels) const {
    x = padded(x, sweeps);
    x = reshape(x, joined<Shape>({{x.shape().begin(), x.shape().end() - 1}, {groups, channels}}));
    for (int i = 0; i < rank; ++i) {
      const auto& [count, size, step, dilation, before] = sweeps[i];
      x = sliding_windows(x, i + 1, count, size, step, dilation);
    }
    return permute(
        x, joined<AxisList>({{rank + 1}, run(0, rank + 1), run(rank + 3, rank), {rank + 2}}));
  }

  // `x` has the groups first. Its next `count` axes become the rows, and the rest the columns.
  Value as_matrices(const Value& x, int count) const {
    const std::span shape(x.shape());
    const Shape matrix = {product(shape.subspan(1, count)), product(shape.subspan(1 + count))};
    return reshape(x, groups == 1 ? matrix : joined<Shape>({{groups}, matrix}));
  }

  static Value groups_inward(const Value& x) {
    return permute(x, joined<AxisList>({run(1, x.rank() - 2), {0, x.rank() - 1}}));
  }
  static Value groups_first(const Value& x) {
    return permute(x, joined<AxisList>({{x.rank() - 2}, run(0, x.rank() - 2), {x.rank() - 1}}));
  }

  // With one channel to a group, a product would have no work for its vectors.
  bool is_depthwise(Dim channels) const { return groups != 1 && module.facts().same(channels, 1); }

  // `kernel` is [groups, sizes..., in, out]. Gives [n, counts..., groups * out].
  Value correlate(const Value& x, const Value& kernel, const std::vector<Sweep>& sweeps) const {
    const Value windows = patches(x, sweeps, kernel.size(-2));
    const Shape places(windows.shape().begin() + 1, windows.shape().begin() + rank + 2);
    const Dim out = kernel.size(-1);
    const Shape shape = joined<Shape>({places, {groups * out}});
    if (is_depthwise(kernel.size(-2))) {
      const Value terms = widen(groups_inward(windows)) * widen(groups_inward(squeeze(kernel, -2)));
      return reshape(reduce(terms, run(rank + 1, rank), Combiner::sum), shape);
    }
    const Value y = matrix_product(as_matrices(windows, rank + 1), as_matrices(kernel, rank + 1));
    return reshape(groups == 1 ? y : groups_inward(y), shape);
  }

  std::vector<Sweep> sweeps_of(const Shape& counts, const Shape& sizes) const {
    std::vector<Sweep> sweeps(rank);
    for (int i = 0; i < rank; ++i)
      sweeps[i] = {counts[i], sizes[i], op.stride[i], op.dilation[i], op.padding[i]};
    return sweeps;
  }

  // [groups, out, in, sizes...].
  Value grouped_weight() const {
    return reshape(op.b,
                   joined<Shape>({{groups, op.b.size(0) / groups, op.b.size(1)}, image_of(op.b)}));
  }

  // [groups, n, counts..., out].
  Value grouped_output(const Value& y) const {
    return groups_first(reshape(
        channels_last(y), joined<Shape>({{y.size(0)}, image_of(y), {groups, y.size(1) / groups}})));
  }

  Value output() const {
    const Value kernel = permute(grouped_weight(), joined<AxisList>({{0}, run(3, rank), {2, 1}}));
    return channels_first(
        correlate(channels_last(op.a), kernel, sweeps_of(op.sizes, image_of(op.b))));
  }

  Value weight() const {
    const Dim in = op.a.size(1) / groups;
    const Value windows = patches(channels_last(op.a), sweeps_of(image_of(op.b), op.sizes), in);
    const Value y = grouped_output(op.b);
    const Shape shape = joined<Shape>({{op.b.size(1)}, op.sizes, {in}});
    if (!is_depthwise(in)) {
      const Value left = transpose(as_matrices(y, rank + 1), -1, -2);
      return channels_first(reshape(matrix_product(left, as_matrices(windows, rank + 1)), shape));
    }
    Value factor = groups_inward(y);
    for (int i = 0; i < rank; ++i) factor = unsqueeze(factor, rank + 1);
    const Value sums =
        reduce(widen(groups_inward(windows)) * widen(factor), run(0, rank + 1), Combiner::sum);
    return channels_first(
        reshape(permute(reshape(sums, {product(op.sizes), op.b.size(1)}), {1, 0}), shape));
  }

  // The places of the input that are alike modulo the stride are a *phase*. Each phase meets its
  // own share of the kernel's taps, in a convolution with no stride. This does the axes from
  // `sweeps.size()` on.
  Value by_phases(const Value& y, const Value& kernel, std::vector<Sweep> sweeps) const {
    const int i = static_cast<int>(sweeps.size());
    if (i == rank) {
      if (kernel.numel() != 0) return correlate(y, kernel, sweeps);
      Shape shape = with_size(y.shape(), rank + 1, groups * kernel.size(-1));
      for (int axis = 0; axis < rank; ++axis) shape[axis + 1] = sweeps[axis].count;
      return filled(module, 0.0, {y.dtype(), shape});
    }
    const int64_t step = op.stride[i];
    std::vector<Value> phases;
    sweeps.emplace_back();
    for (int64_t phase = 0; phase < step; ++phase) {
      const Dim shifted = op.padding[i] + phase;
      const Dim first = shifted % step;
      const Dim taps = divide_up(kernel.size(i + 1) - first, step);
      sweeps.back() = {divide_up(op.sizes[i], step), taps, 1, op.dilation[i],
                       (taps - 1) * op.dilation[i] - shifted / step};
      phases.push_back(
          by_phases(y, window(kernel, i + 1, first + (taps - 1) * step, taps, -step), sweeps));
    }
    if (step == 1) return phases[0];
    return window(flatten(stack(phases, i + 2), i + 1, i + 2), i + 1, 0, op.sizes[i]);
  }

  // Each place of the output gives a whole patch, and the patches are added where they overlap.
  Value by_patches() const {
    const Value kernel = permute(grouped_weight(), joined<AxisList>({{0, 1}, run(3, rank), {2}}));
    Value x =
        matrix_product(as_matrices(grouped_output(op.a), rank + 1), as_matrices(kernel, 1), true);
    x = reshape(
        x, joined<Shape>({{groups, op.a.size(0)}, image_of(op.a), image_of(op.b), {op.b.size(1)}}));
    x = permute(x, joined<AxisList>({run(1, rank + 1), {0, 2 * rank + 2}, run(rank + 2, rank)}));
    for (int i = rank; i-- > 0;)
      x = overlap_add(x, i + 1, op.sizes[i], sweeps_of(image_of(op.a), image_of(op.b))[i]);
    return flatten(x, rank + 1);
  }

  Value input() const {
    constexpr int64_t most_phases = 4;
    int64_t phases = 1;
    for (int i = 0; i < rank; ++i) {
      phases *= std::min(op.stride[i], most_phases + 1);
      if (phases > most_phases || (op.stride[i] > 1 && op.dilation[i] > 1))
        return channels_first(by_patches());
    }
    const Value kernel = permute(grouped_weight(), joined<AxisList>({{0}, run(3, rank), {1, 2}}));
    return channels_first(by_phases(channels_last(op.a), kernel, {}));
  }
};

}  // namespace

Type Convolve::type(Module& module) const {
  check_choice("gives", gives, {"input", "weight", "output"});
  const DType dtype = floating(a).dtype;
  check_same_dtype("tensor", b, a);
  const int rank = static_cast<int>(sizes.size());
  if (rank == 0 || a.rank() != rank + 2 || b.rank() != rank + 2 || stride.size() != rank ||
      padding.size() != rank || dilation.size() != rank)
    fail("{} and {} do not go with {} sizes, strides, paddings and dilations", a, b, rank);
  fixed_for_each_axis(module, "stride", pack(stride), rank);
  fixed_for_each_axis(module, "dilation", pack(dilation), rank);
  for_each_axis(module, "padding", pack(padding), rank, 0);
  for_each_axis(module, "a size", pack(sizes), rank, 0);
  module.require(at_least(groups, 1), "groups must be at least 1, got {}", groups);
  const auto divides = [&](const Value& x, int axis) {
    module.require(equal(x.size(axis) % groups, 0),
                   "the {} channels on axis {} of {} do not divide into {} groups", x.size(axis),
                   axis, x, groups);
  };
  const auto takes = [&](Dim channels) {
    module.require(equal(a.size(1), channels), "{} has {} channels, but the weight {} takes {}", a,
                   a.size(1), b, channels);
  };
  if (gives == "weight") {
    module.require(equal(a.size(0), b.size(0)), "the batch sizes of {} and {} differ", a, b);
    divides(a, 1);
    divides(b, 1);
    return {dtype, joined<Shape>({{b.size(1), a.size(1) / groups}, sizes})};
  }
  takes(gives == "output" ? b.size(1) * groups : b.size(0));
  divides(b, 0);
  return {dtype,
          joined<Shape>({{a.size(0), gives == "output" ? b.size(0) : b.size(1) * groups}, sizes})};
}

Value Convolve::decompose() const {
  const Lowering lowering{*this};
  return gives == "output"  ? lowering.output()
         : gives == "input" ? lowering.input()
                            : lowering.weight();
}

Gradients Convolve::gradient(Value dy, Value /*y*/) const {
  const Value g = cast(dy, a.dtype());
  const Value x = gives == "input" ? g : a;
  const Value w = gives == "weight" ? g : b;
  const Value y = gives == "output" ? g : gives == "input" ? a : b;
  Gradients terms;
  const auto add = [&](const char* which, const Value& to, const Value& first,
                       const Value& second) {
    if (gives != which)
      terms.push_back(
          {to, convolve({first, second, which, image_of(to), stride, padding, dilation, groups})});
  };
  add("input", x, y, w);
  add("weight", w, x, y);
  add("output", y, x, w);
  return terms;
}

Value convolve(const Convolve& op) { return build(op); }

}  // namespace frit
