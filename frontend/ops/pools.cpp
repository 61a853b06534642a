// Reductions over the windows of an image, which is the last two axes.

#include <limits>

#include "frontend/ir/op.h"
#include "frontend/ops/windows.h"
#include "frontend/primitives/overlap.h"
#include "support/rounding.h"

namespace frit {
namespace {

void check_image(const Value& x) {
  if (x.rank() < 3 || x.rank() > 4)
    fail("expected [n, channels, height, width], with or without n, got {}", x);
}

struct Windows {
  Value x;
  Shape kernel, padding, counts;
  std::vector<int64_t> stride, dilation;
  bool ceil_mode;

  Windows(const Value& x, const Argument& sizes, const Argument& steps, const Argument& pads,
          const Argument& gaps, bool ceil_mode)
      : x(x), ceil_mode(ceil_mode) {
    check_image(x);
    Module& module = module_of(x);
    kernel = for_each_axis(module, "kernel_size", sizes, 2, 1);
    stride = fixed_for_each_axis(module, "stride", steps.is<Argument::None>() ? sizes : steps, 2);
    padding = for_each_axis(module, "padding", pads, 2, 0);
    dilation = fixed_for_each_axis(module, "dilation", gaps, 2);
    for (const int i : {0, 1}) {
      const Dim size = x.size(axis(i));
      const Dim span = span_of(kernel[i], dilation[i]);
      module.require(at_least(kernel[i], 2 * padding[i]),
                     "the padding {} is more than half the kernel's size {}", padding[i],
                     kernel[i]);
      module.require(at_least(size, 1), "axis {} of {} is empty", axis(i), x);
      require_kernel_fits(x, axis(i), 2 * padding[i] + overhang(i), span);
      Dim last = (size + 2 * padding[i] + overhang(i) - span) / stride[i];
      // No window starts in the padding at the end.
      if (ceil_mode) last = module.facts().simplify(min(last, (size + padding[i] - 1) / stride[i]));
      counts.push_back(last + 1);
    }
  }

  int axis(int i) const { return x.rank() - 2 + i; }
  int64_t overhang(int i) const { return ceil_mode ? stride[i] - 1 : 0; }
  Shape shape() const {
    return with_size(with_size(x.shape(), axis(0), counts[0]), axis(1), counts[1]);
  }
  Sweep sweep(int i) const { return {counts[i], kernel[i], stride[i], dilation[i], padding[i]}; }

  // [..., counts..., kernel...].
  Value of(Value v, const Operand& fill) const {
    v = pad(v, {padding[1], padding[1] + overhang(1), padding[0], padding[0] + overhang(0)},
            "constant", fill);
    for (const int i : {0, 1})
      v = sliding_windows(v, axis(i), counts[i], kernel[i], stride[i], dilation[i]);
    return v;
  }
};

// Whether so many values are better spelled out one by one than reduced.
bool are_few(Dim rows, Dim columns) {
  constexpr int64_t few = 9;
  const int64_t a = rows.constant().value_or(few + 1);
  const int64_t b = columns.constant().value_or(few + 1);
  return std::max(a, b) <= few && a * b <= few;
}

// What an element of a window adds, given its row and its column there.
using Term = std::function<Value(const Value& element, const Value& row, const Value& column)>;

// Keeps the windows' two axes, at size 1.
Value merge_windows(const Value& windows, Combiner combiner, const Term& term = {}) {
  Module& module = module_of(windows);
  const int rank = windows.rank();
  const Shape kernel = {windows.size(-2), windows.size(-1)};
  if (!are_few(kernel[0], kernel[1])) {
    return reduce(term ? term(windows, coordinate(module, kernel, 0), coordinate(module, kernel, 1))
                       : windows,
                  {rank - 2, rank - 1}, combiner);
  }
  Value merged;
  for (int64_t row = 0; row < *kernel[0].constant(); ++row) {
    for (int64_t column = 0; column < *kernel[1].constant(); ++column) {
      Value one = window(window(windows, rank - 2, row, 1), rank - 1, column, 1);
      if (term) one = term(one, constant(module, row, i64), constant(module, column, i64));
      merged = merged.defined() ? map(scalar_op_of(combiner, one.dtype()), {merged, one}) : one;
    }
  }
  return merged;
}

struct MaxPool {
  static constexpr auto signature =
      "max_pool2d(x, kernel_size, stride=none, padding=0, dilation=1, ceil_mode=false)";
  static constexpr auto summary = "The largest of each window; the first such gets the gradient.";
  Value x;
  Argument kernel_size, stride, padding, dilation;
  bool ceil_mode;

  Windows windows() const { return {x, kernel_size, stride, padding, dilation, ceil_mode}; }
  Value elements() const {
    return windows().of(x,
                        constant(module_of(x), identity_of(Combiner::max, x.dtype()), x.dtype()));
  }

  Type type() const { return {x.dtype(), windows().shape()}; }
  Value decompose() const {
    return reshape(merge_windows(elements(), Combiner::max), windows().shape());
  }

  // The place in its window of each result. As in PyTorch, it is the last NaN if there is any.
  Value winners(const Windows& w, const Value& y) const {
    const Value top = unsqueeze(unsqueeze(y, -1), -1);
    const auto is_inside = [&](int i, const Value& element) {
      const Value place = coordinate(module_of(x), top.shape(), w.axis(i)) * w.stride[i] +
                          (element * w.dilation[i] - w.padding[i]);
      return (place >= 0) & (place < x.size(w.axis(i)));
    };
    const Value best =
        merge_windows(elements(), Combiner::min,
                      [&](const Value& element, const Value& row, const Value& column) {
                        const Value place = cast(row * w.kernel[1] + column, i32);
                        Value wins = eq(element, top);
                        if (w.padding != Shape{0, 0})
                          wins = wins & (is_inside(0, row) & is_inside(1, column));
                        return where(ne(element, element), -1 - place,
                                     where(wins, place, std::numeric_limits<int32_t>::max()));
                      });
    return reshape(maximum(best, -1 - best), y.shape());
  }

  Gradients gradient(Value dy, Value y) const {
    const Windows w = windows();
    Module& module = module_of(x);
    const Value best = winners(w, y);
    const Shape layers = {w.sweep(0).layers(), w.sweep(1).layers()};
    if (!are_few(layers[0], layers[1])) {
      const auto outer = [](const Value& v) { return unsqueeze(unsqueeze(v, -1), -1); };
      Value dx =
          where(eq(reshape(iota(module, product(w.kernel)), w.kernel), outer(best)), outer(dy), 0);
      for (const int i : {1, 0}) dx = overlap_add(dx, w.axis(i), x.size(w.axis(i)), w.sweep(i));
      return {{x, dx}};
    }
    // Each element asks the windows that cover it, so that nothing as large as them all is made.
    Value dx;
    const int64_t across = *layers[1].constant();
    for (int64_t layer = 0; layer < *product(layers).constant(); ++layer) {
      std::vector<Value> at = coordinates(module, x.shape());
      const auto row = w.sweep(0).cover(at[w.axis(0)], constant(module, layer / across, i64));
      const auto column = w.sweep(1).cover(at[w.axis(1)], constant(module, layer % across, i64));
      at[w.axis(0)] = row.window;
      at[w.axis(1)] = column.window;
      const Value exists = row.exists & column.exists;
      const Value won =
          eq(take_at(best, at, exists), cast(row.element * w.kernel[1] + column.element, i32));
      const Value term = where(won, widen(take_at(dy, at, exists)), 0);
      dx = dx.defined() ? dx + term : term;
    }
    return {{x, dx}};
  }
};

struct AvgPool {
  static constexpr auto signature =
      "avg_pool2d(x, kernel_size, stride=none, padding=0, ceil_mode=false, count_include_pad=true, "
      "divisor_override=none)";
  static constexpr auto summary = "The mean of each window.";
  Value x;
  Argument kernel_size, stride, padding;
  bool ceil_mode, count_include_pad;
  std::optional<int64_t> divisor_override;

  Windows windows() const { return {x, kernel_size, stride, padding, pack(1), ceil_mode}; }

  Operand divisor() const {
    if (divisor_override) return *divisor_override;
    const Windows w = windows();
    if (!ceil_mode && count_include_pad) return product(w.kernel);
    const auto covered = [&](int i) {
      const Value start = coordinate(module_of(x), w.counts, i) * w.stride[i] - w.padding[i];
      const Dim margin = count_include_pad ? w.padding[i] : 0;
      return minimum(start + w.kernel[i], x.size(w.axis(i)) + margin) - maximum(start, -margin);
    };
    return covered(0) * covered(1);
  }

  Type type() const {
    if (divisor_override == 0) fail("divisor_override must not be 0");
    return {floating(x).dtype, windows().shape()};
  }
  Value decompose() const {
    return reshape(merge_windows(windows().of(widen(x), 0), Combiner::sum), windows().shape()) /
           divisor();
  }

  Gradients gradient(Value dy, Value /*y*/) const {
    const Windows w = windows();
    Value dx = widen(dy) / divisor();
    for (const int i : {1, 0}) {
      dx = unsqueeze(dx, -1);
      dx = broadcast_to(dx, with_size(dx.shape(), x.rank(), w.kernel[i]));
      dx = overlap_add(dx, w.axis(i), x.size(w.axis(i)), w.sweep(i));
    }
    return {{x, dx}};
  }
};

struct AdaptiveAvgPool {
  static constexpr auto signature = "adaptive_avg_pool2d(x, output_size)";
  static constexpr auto summary =
      "The means of as many windows as output_size says, evenly spread.";
  Value x;
  Argument output_size;

  static Value along(const Value& v, int axis, Dim count) {
    Module& module = module_of(v).builder().innermost();
    const Dim size = v.size(axis);
    if (count == 1) return mean(v, axis, keepdims);
    if (count == size) return v;
    Shape domain = with_size(v.shape(), axis, count);
    domain.insert(domain.begin() + axis + 1, divide_up(size, count) + 1);
    std::vector<Value> at = coordinates(module, domain);
    const Value start = trunc_divide(at[axis] * size, count);
    const Value end = trunc_divide((at[axis] + 1) * size + (count - 1), count);
    at[axis] = start + at[axis + 1];
    at.erase(at.begin() + axis + 1);
    const Value total = reduce(take_at(v, at, at[axis] < end), {axis + 1}, Combiner::sum);
    return squeeze(total / (end - start), axis + 1);
  }

  Value expand(Module& module) const {
    check_image(x);
    Argument wanted = output_size;
    if (auto* list = std::get_if<Argument::List>(&wanted.held);
        list != nullptr && list->size() == 2) {
      for (const int i : {0, 1}) {
        if ((*list)[i].is<Argument::None>()) (*list)[i] = pack(x.size(i - 2));
      }
    }
    const Shape counts = for_each_axis(module, "output_size", wanted, 2, 1);
    const DType dtype = floating(x).dtype;
    for (const int axis : {x.rank() - 2, x.rank() - 1})
      module.require(at_least(x.size(axis), 1), "axis {} of {} is empty", axis, x);
    if (counts == Shape{1, 1}) return mean(x, {-2, -1}, keepdims);
    return cast(along(along(widen(x), x.rank() - 2, counts[0]), x.rank() - 1, counts[1]), dtype);
  }
};

}  // namespace

Value max_pool2d(Value x, const Extents& kernel_size, const PoolOptions& options) {
  return build(MaxPool{x, pack(kernel_size), pack(options.stride.value_or(kernel_size)),
                       pack(options.padding), pack(options.dilation), options.ceil_mode});
}

Value avg_pool2d(Value x, const Extents& kernel_size, const PoolOptions& options) {
  return build(AvgPool{x, pack(kernel_size), pack(options.stride.value_or(kernel_size)),
                       pack(options.padding), options.ceil_mode, options.count_include_pad});
}

Value adaptive_avg_pool2d(Value x, const Extents& output_size) {
  return build(AdaptiveAvgPool{x, pack(output_size)});
}

}  // namespace frit
