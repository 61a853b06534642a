// The ops of a random program. Each step gives the expression that it would add, or nothing if `x`
// does not suit it. No expression throws the dice twice, since the order would be the compiler's.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tests/fuzz/draft.h"

namespace frit::fuzz {
namespace {

using Text = std::string;
using Texts = std::vector<Text>;

// Fills in `{0}`, `{1}` and so on in one of the patterns.
Text one_of(Draft& d, std::initializer_list<const char*> patterns, const Texts& parts) {
  Text text = d.dice.pick(patterns);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Text hole = fmt::format("{{{}}}", i);
    for (size_t at = 0; (at = text.find(hole)) != Text::npos;) text.replace(at, 3, parts[i]);
  }
  return text;
}

Text number(int64_t n) { return std::to_string(n); }

Text list(const Texts& items) {
  Text text;
  for (const Text& item : items) text += (text.empty() ? "" : ", ") + item;
  return "[" + text + "]";
}

Texts sizes_of(const Named& x) {
  Texts sizes;
  for (int axis = 0; axis < x.rank(); ++axis) sizes.push_back(x.size(axis));
  return sizes;
}

int axis_of(Draft& d, const Named& x) { return d.dice.below(x.rank()); }

Text axes_of(Draft& d, const Named& x) {
  Texts axes;
  const int count = d.dice.chance(60) ? 1 : d.dice.between(1, x.rank());
  for (const int axis : d.dice.order(x.rank())) {
    if (axes.size() < count) axes.push_back(number(axis));
  }
  return list(axes);
}

Text unary(Draft& d, const Named& x) {
  if (!is_floating(x.type.dtype) && d.dice.chance(70)) {
    return one_of(d,
                  {"~{0}", "-{0}", "abs({0})", "sign({0})", "{0} // 3", "{0} % -4", "{0} << 2",
                   "{0} >> 1", "{0} * 3", "logical_not({0})", "{0} & 5", "{0} + 1"},
                  {x.name});
  }
  if (d.dice.chance(60)) {
    return one_of(d,
                  {"-{0}", "abs({0})", "relu({0})", "{0} * {0}", "{0} + 1", "{0} * 0.5", "{0} * 1",
                   "{0} + 0", "2 - {0}", "floor({0})", "round({0})", "clamp({0}, -1, 2)",
                   "leaky_relu({0})", "sign({0})", "stop_gradient({0}) * {0}", "isnan({0})"},
                  {x.name});
  }
  return one_of(d,
                {"exp({0})",
                 "exp({0})",
                 "tanh({0})",
                 "sigmoid({0})",
                 "sqrt(abs({0}) + 1)",
                 "log1p(abs({0}))",
                 "rsqrt({0} * {0} + 1)",
                 "sin({0})",
                 "erf({0})",
                 "gelu({0})",
                 "silu({0})",
                 "elu({0})",
                 "softplus({0})",
                 "hardswish({0})",
                 "expm1({0})",
                 "{0} ** 3",
                 "dropout({0}, 5, 0.25)",
                 "exp2({0})",
                 "log2(abs({0}) + 1)",
                 "atan2({0}, 2)"},
                {x.name});
}

Text convert(Draft& d, const Named& x) {
  const DType to = d.dice.pick({f32, f32, f64, f16, bf16, i64, i32, i8, u8, boolean});
  return fmt::format("cast({}, {})", x.name, name_of(is_floating(x.type.dtype) ? to : d.dtype()));
}

Text binary(Draft& d, const Named& x) {
  Texts both = {x.name, d.partner(x, d.dice.chance(80) ? x.type.dtype : d.dtype()).name};
  if (d.dice.chance(50)) std::swap(both[0], both[1]);
  if (!is_floating(x.type.dtype) && d.dice.chance(40)) {
    return one_of(d,
                  {"{0} & {1}", "{0} | {1}", "{0} ^ {1}", "{0} // ({1} | 1)", "{0} % ({1} | 1)",
                   "fmod({0}, {1} | 1)", "{0} << {1}", "{0} >> {1}", "logical_xor({0}, {1})"},
                  both);
  }
  return one_of(d,
                {"{0} + {1}", "{0} + {1}", "{0} + {1}", "{0} * {1}", "{0} * {1}", "{0} * {1}",
                 "{0} - {1}", "{0} - {1}", "{0} / (abs({1}) + 1)", "maximum({0}, {1})",
                 "minimum({0}, {1})", "{0} < {1}", "{0} == {1}"},
                both);
}

Text divide_integers(Draft& d, const Named& x) {
  if (!is_integer(x.type.dtype)) return "";
  const Named divisor = d.alike(x, x.type.dtype);
  if (!divisor.name.starts_with('x')) return "";
  return one_of(d, {"{0} // {1}", "{0} % {1}", "trunc_divide({0}, {1})"}, {x.name, divisor.name});
}

Text choose(Draft& d, const Named& x) {
  const Texts parts = {d.mask(x).name, x.name,
                       d.dice.chance(50) ? d.partner(x, x.type.dtype).name : "2"};
  return one_of(d, {"where({0}, {1}, {2})", "where({0}, {2}, {1})", "masked_fill({1}, {0}, 0)"},
                parts);
}

Text with_sizes(Draft& d, const Named& x) {
  return one_of(
      d,
      {"{0} + arange({1})", "{0} * {2}", "{0} / max({2}, 1)", "tril({0}, {3})", "triu({0}, {3})",
       "full_like({0}, 2)", "zeros_like({0}) + {0}", "where(arange({1}) % 2 == 0, {0}, 0)",
       "{0} + uniform([{1}], 3)", "{0} * normal([{1}], 4)", "{0} + linspace(0, 1, {1})",
       "eye({1}, {2})", "ones([{1}]) - {0} + zeros([{1}])", "arange({2})", "arange(1, {2} + 1, 2)"},
      {x.name, x.size(-1), x.size(axis_of(d, x)), d.offset()});
}

Text permute(Draft& d, const Named& x) {
  if (x.rank() < 2) return "";
  Texts axes;
  for (const int axis : d.dice.order(x.rank())) axes.push_back(number(axis));
  if (std::ranges::is_sorted(axes)) std::ranges::reverse(axes);
  return fmt::format("permute({}, {})", x.name, list(axes));
}

// Breaks the sizes into factors, and deals those out again.
Text reshape(Draft& d, const Named& x) {
  Texts factors;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.type.shape[axis];
    Text part = number(d.dice.between(2, 4));
    bool splits = size % std::stoi(part) == 0 ? d.dice.chance(70) : d.dice.chance(10);
    for_each_atom(size, [&](const Atom* atom) {
      if (d.is_given(size) && size != to_dim(atom) && size % to_dim(atom) == 0 && d.dice.chance(40))
        part = "(" + to_dim(atom).str() + ")", splits = true;
    });
    factors.push_back(splits ? fmt::format("({} // {})", x.size(axis), part) : x.size(axis));
    if (splits) factors.insert(factors.end() - d.dice.below(2), part);
  }
  if (d.dice.chance(30)) std::ranges::swap(factors.front(), factors[d.dice.below(factors.size())]);
  Texts shape;
  for (const Text& factor : factors) {
    if (shape.size() >= 4 || (!shape.empty() && d.dice.chance(35))) {
      shape.back() += " * " + factor;
    } else {
      shape.push_back(factor);
    }
  }
  if (d.dice.chance(20)) shape[d.dice.below(shape.size())] = "-1";
  if (d.dice.chance(10)) shape.insert(shape.begin() + d.dice.below(shape.size() + 1), "1");
  return fmt::format("reshape({}, {})", x.name, list(shape));
}

Text reshape_simply(Draft& d, const Named& x) {
  const int axis = axis_of(d, x);
  if (x.type.shape[axis] == 1 || d.dice.chance(3))
    return fmt::format("squeeze({}, {})", x.name, axis);
  if (d.dice.chance(10)) {
    const Named other = d.input(x.type.dtype, d.shape(d.dice.between(1, 2)));
    return fmt::format("reshape({0}, shape({1})) + {1}", x.name, other.name);
  }
  return one_of(d, {"flatten({0})", "flatten({0}, {1})", "flatten({0}, 0, {1})"},
                {x.name, number(axis)});
}

Text repeat(Draft& d, const Named& x) {
  if (x.rank() > 3) return "";
  const int axis = d.dice.below(x.rank() + 1);
  const Dim extent = d.size();
  Texts shape = sizes_of(x);
  Texts repeats(x.rank(), "1");
  shape.insert(shape.begin() + axis, extent.str());
  if (axis < x.rank()) repeats[axis] = d.dice.chance(70) ? "2" : extent.str();
  return one_of(
      d,
      {"unsqueeze({0}, {1})", "expand(unsqueeze({0}, {1}), {2})",
       "expand(unsqueeze({0}, {1}), {2})", "tile({0}, {3})", "repeat_interleave({0}, 2, {1})"},
      {x.name, number(axis), list(shape), list(repeats)});
}

Text broadcast_like(Draft& d, const Named& x) {
  return one_of(d, {"expand_as({1}, {0})", "sum_to_shape({0}, shape({1}))"},
                {x.name, d.partner(x, x.type.dtype).name});
}

Text slice(Draft& d, const Named& x) {
  const int axis = axis_of(d, x);
  const Texts parts = {
      x.name,      number(axis), d.offset(), d.offset(), number(d.dice.pick({1, 1, 1, 2, 2, 3, 7})),
      x.size(axis)};
  return one_of(d,
                {"slice({0}, {1}, {2}, {3}, {4})", "slice({0}, {1}, {2}, step={4})",
                 "slice({0}, {1}, end={3}, step={4})", "slice({0}, {1}, 1, step={4})",
                 "slice({0}, {1}, step={4})", "slice({0}, {1}, 1, -1)", "slice({0}, {1}, -1)",
                 "slice({0}, {1}, end=1)", "slice({0}, {1}, {5} // 2)",
                 "slice({0}, {1}, 1) - slice({0}, {1}, end=-1)"},
                parts);
}

Text split(Draft& d, const Named& x) {
  const int axis = axis_of(d, x);
  const Text first = one_of(d, {"{0} // 2", "{0} // 3", "min({0}, 2)", "1"}, {x.size(axis)});
  const Text pieces =
      fmt::format("split({0}, [{1}, {2} - ({1})], {3})", x.name, first, x.size(axis), axis);
  if (d.dice.chance(15)) return fmt::format("swiglu({}, {})", x.name, axis);
  if (d.dice.chance(60)) d.assign(pieces + "[0]");
  return pieces + "[1]";
}

Text shift(Draft& d, const Named& x) {
  return one_of(d, {"flip({0}, {1})", "flip({0}, {1})", "roll({0}, {2}, {3})", "roll({0}, {2})"},
                {x.name, axes_of(d, x), d.offset(), number(axis_of(d, x))});
}

Text join(Draft& d, const Named& x) {
  const bool stacks = x.rank() == 0 || (x.rank() < 4 && d.dice.chance(25));
  const int axis = d.dice.below(x.rank() + (stacks ? 1 : 0));
  Texts pieces = {x.name};
  for (int more = d.dice.pick({1, 1, 1, 1, 2, 2, 4, 9}); more > 0; --more) {
    const Text piece =
        pieces.size() > 2 ? d.dice.pick(pieces) : d.alike(x, x.type.dtype, stacks ? -1 : axis).name;
    pieces.insert(pieces.begin() + d.dice.below(pieces.size() + 1), piece);
  }
  return fmt::format("{}({}, {})", stacks ? "stack" : "concat", list(pieces), axis);
}

Text pad(Draft& d, const Named& x) {
  Texts widths(size_t{2} * d.dice.between(1, std::min(x.rank(), 2)));
  for (Text& width : widths)
    width = d.dice.chance(10) ? x.size(0) : number(d.dice.pick({0, 0, 1, 1, 2, 3, 9, -1}));
  return one_of(
      d,
      {"pad({0}, {1})", "pad({0}, {1})", "pad({0}, {1}, value=1)", R"(pad({0}, {1}, "reflect"))",
       R"(pad({0}, {1}, "replicate"))", R"(pad({0}, {1}, "circular"))"},
      {x.name, list(widths)});
}

Text reduce(Draft& d, const Named& x) {
  const Texts parts = {
      d.dice.pick({"sum", "sum", "sum", "sum", "sum", "mean", "mean", "max", "max", "min", "prod",
                   "var", "argmax", "argmin", "any", "all", "logsumexp", "std"}),
      x.name, axes_of(d, x)};
  return one_of(d,
                {"{0}({1}, {2})", "{0}({1}, {2})", "{0}({1}, {2}, true)", "{0}({1}, {2}, true)",
                 "{0}({1})", "{1} - {0}({1}, {2}, true)"},
                parts);
}

Text normalize(Draft& d, const Named& x) {
  if (!is_floating(x.type.dtype)) return "";
  if (d.dice.chance(50))
    return one_of(d, {"softmax({0}, {1})", "log_softmax({0}, {1})"},
                  {x.name, number(axis_of(d, x))});
  const bool by_channel = x.rank() > 1 && d.dice.chance(35);
  const int count = !by_channel && x.rank() > 1 && d.dice.chance(25) ? 2 : 1;
  const auto first = by_channel ? x.type.shape.begin() + 1 : x.type.shape.end() - count;
  const Texts sizes = sizes_of(x);
  const Texts parts = {
      x.name, list({sizes.end() - count, sizes.end()}),
      d.dice.chance(60) ? d.input(x.type.dtype, {first, first + count}).name : "none"};
  if (!by_channel) {
    return one_of(d,
                  {"layer_norm({0}, {1}, {2}, eps=0.1)", "layer_norm({0}, {1}, {2}, {2}, 0.1)",
                   "rms_norm({0}, {1}, {2}, 0.1)"},
                  parts);
  }
  return one_of(d,
                {"group_norm({0}, 2, {2}, eps=0.1)", "instance_norm({0}, {2}, eps=0.1)",
                 "batch_norm({0}, weight={2}, training=true, eps=0.1)"},
                parts);
}

Text scan(Draft& d, const Named& x) {
  return one_of(d,
                {"cumsum({0}, {1})", "cumsum({0}, {1})", "cumprod({0}, {1})", "cummax({0}, {1})[0]",
                 "cummin({0}, {1})[1]", "norm({0}, 2, {1})"},
                {x.name, number(axis_of(d, x))});
}

Text order(Draft& d, const Named& x) {
  const int axis = axis_of(d, x);
  return one_of(d,
                {"sort({0}, {1})[0]", "argsort({0}, {1}, true)", "topk({0}, {2} // 2, {1})[0]",
                 "topk({0}, 1, {1}, false)[1]", "searchsorted(arange(-2, 3), {0})",
                 "categorical({0}, 9, {1})"},
                {x.name, number(axis), x.size(axis)});
}

Text slide(Draft& d, const Named& x) {
  if (!is_floating(x.type.dtype) || x.rank() < 3 || x.rank() > 4 || !d.is_given(x.type.shape[1]))
    return "";
  const Text stride = number(d.dice.pick({1, 1, 2, 3}));
  if (d.dice.chance(45)) {
    return one_of(d,
                  {"max_pool2d({0}, 3, {1}, 1)", "avg_pool2d({0}, 2, {1}, 1, true)",
                   "adaptive_avg_pool2d({0}, [2, {1}])", "interpolate({0}, scale_factor={1})",
                   R"(interpolate({0}, 5, mode="bilinear"))"},
                  {x.name, stride});
  }
  const bool transposes = d.dice.chance(35);
  Shape shape = {d.size(), x.type.shape[1]};
  if (transposes) std::swap(shape[0], shape[1]);
  while (shape.size() < x.rank()) shape.emplace_back(d.dice.between(1, 3));
  const Text weight = d.input(x.type.dtype, shape).name;
  return fmt::format("conv{}{}d({}, {}, stride={}, padding={})", transposes ? "_transpose" : "",
                     x.rank() - 2, x.name, weight, stride, transposes ? 0 : 1);
}

// The shape of an index for gather and scatter: x's, but for one axis.
Shape index_shape(Draft& d, const Named& x, int axis) {
  Shape shape = x.type.shape;
  for (Dim& size : shape) {
    if (!d.is_given(size)) size = 1;
  }
  if (d.dice.chance(60)) shape[axis] = d.size();
  return shape;
}

Text gather(Draft& d, const Named& x) {
  const int axis = axis_of(d, x);
  const Texts parts = {x.name, number(axis), x.size(axis), d.offset()};
  if (d.dice.chance(30)) {
    return one_of(d,
                  {"gather({0}, {1}, argmax({0}, {1}, true))",
                   "index_select({0}, {1}, {2} - 1 - arange({2}))",
                   "index_select({0}, {1}, arange({2} // 2) * 2 + 1)",
                   "index_select({0}, {1}, (arange({2}) * 3 + ({3})) % max({2}, 1))",
                   "index_select({0}, {1}, arange(3))"},
                  parts);
  }
  if (x.rank() == 2 && d.dice.chance(20))
    return fmt::format("embedding({}, {})", d.indices(x, 0, d.shape(2)).name, x.name);
  const bool whole = d.dice.chance(50);
  const Named index = d.indices(x, axis, whole ? d.shape(1) : index_shape(d, x, axis));
  return fmt::format("{}({}, {}, {})", whole ? "index_select" : "gather", x.name, axis, index.name);
}

Text scatter(Draft& d, const Named& x) {
  const int axis = axis_of(d, x);
  if (d.dice.chance(25)) {
    const Named index = d.indices(x, 0, d.shape(1));
    Shape shape = index_shape(d, x, 0);
    shape[0] = d.dice.chance(70) ? index.type.shape[0] : 1;
    return one_of(d, {"index_put({0}, [{1}], {2}, true)", "index_put({0}, [{1}], 1)"},
                  {x.name, index.name, d.input(x.type.dtype, shape).name});
  }
  const Named index = d.indices(x, axis, index_shape(d, x, axis));
  const Text parts = fmt::format("{}, {}, {}", x.name, axis, index.name);
  return one_of(
      d,
      {"scatter_add({0}, {1})", "scatter_add({0}, {1})", "scatter({0}, {1})", "scatter({0}, 1)",
       R"(scatter_reduce({0}, {1}, "amax"))", R"(scatter_reduce({0}, {1}, "prod"))",
       R"(scatter_reduce({0}, {1}, "mean", false))"},
      {parts, d.alike(index, x.type.dtype).name});
}

Text compact(Draft& d, const Named& x) {
  return one_of(d,
                {"masked_select({0}, {1})", "masked_select({0}, {1})",
                 "reshape(masked_select({0}, {1}), [-1, {2}])", "nonzero({1})",
                 "masked_scatter({0}, {1}, flip({0}))", "slice({0}, -1, end=to_size(sum({1})))",
                 "slice({0}, 0, to_size(sum({1})) // 2)"},
                {x.name, d.mask(x).name, x.size(-1)});
}

Text multiply(Draft& d, const Named& x) {
  if (!is_floating(x.type.dtype)) return "";
  if (x.rank() > 1 && d.dice.chance(40)) {
    return one_of(d,
                  {"{0} @ transpose({1}, -1, -2)", "transpose({1}, -1, -2) @ {0}",
                   R"(einsum("...ij,...ik->k...j", [{0}, {1}]))", "diagonal({0} * {1}, 1)",
                   "scaled_dot_product_attention({0}, {1}, {1}, is_causal=true)"},
                  {x.name, d.alike(x, x.type.dtype).name});
  }
  Shape shape = {x.type.shape.back(), d.size()};
  if (d.dice.chance(25)) {
    return fmt::format("linear({}, {})", x.name, d.input(x.type.dtype, {shape[1], shape[0]}).name);
  }
  if (d.dice.chance(20)) shape.pop_back();
  if (shape.size() == 2 && d.dice.chance(25)) shape.insert(shape.begin(), d.size());
  return x.name + " @ " + d.input(x.type.dtype, shape).name;
}

// Two products, with a mask and some work between them.
Text chain(Draft& d, const Named& x) {
  if (!is_floating(x.type.dtype) || x.rank() < 2) return "";
  const Named keys = d.alike(x, x.type.dtype, x.rank() - 2);
  const Named scores = d.assign(fmt::format("{} @ transpose({}, -1, -2)", x.name, keys.name));
  const Text masked =
      one_of(d, {"{0}", "tril({0})", "where({1}, {0}, -inf)", "{0} + {2}"},
             {scores.name, d.mask(scores).name, d.partner(scores, x.type.dtype).name});
  return one_of(d,
                {"softmax({0}) @ {1}", "sigmoid({0}) @ {1}", "slice(tanh({0}) @ {1}, -2, -1)",
                 "transpose(softmax({0}, -2), -1, -2) @ {2}"},
                {masked, keys.name, x.name});
}

Text loss(Draft& d, const Named& x) {
  if (!is_floating(x.type.dtype) || x.rank() < 2) return "";
  const Text reduction =
      d.dice.pick({R"(reduction="none")", R"(reduction="sum")", R"(reduction="mean")"});
  if (d.dice.chance(30)) {
    return one_of(d, {"mse_loss({0}, {1}, {2})", "binary_cross_entropy_with_logits({0}, {1}, {2})"},
                  {x.name, d.alike(x, x.type.dtype).name, reduction});
  }
  Shape shape = x.type.shape;
  shape.erase(shape.begin() + 1);
  return one_of(d,
                {"cross_entropy({0}, {1}, {2})", "cross_entropy({0}, {1}, ignore_index=0, {2})",
                 "nll_loss({0}, {1}, {2})", "one_hot({1}, size({0}, 1))"},
                {x.name, d.indices(x, 1, shape).name, reduction});
}

Text any_step(Draft& d, const Named& x);

// Wraps a random step in a loop or a branch. Its result may differ from `x` in size, but the front
// end refuses it if the rank differs.
Text control(Draft& d, const Named& x) {
  const Text step = any_step(d, x);
  if (step.empty()) return "";
  const Text next = fmt::format("cast({}, {})", step, name_of(x.type.dtype));
  const Text limit =
      x.rank() > 0 && d.dice.chance(50) ? x.size(0) + " % 3" : number(d.dice.below(4));
  const Text varying = list(Texts(x.rank(), "-1"));
  // The parameter that shadows `x` is the loop's state.
  return one_of(
      d,
      {"while_loop(fn({0}, i) { return i < {2} }, fn({0}, i) { return {1}, i + 1 }, [{0}, 0])[0]",
       "while_loop(fn(i, {0}) { return i < {2} }, fn(i, {0}) { return i + 1, cond(i != 1, fn() { "
       "return {1} }, fn() { return {0} }) }, [0, {0}])[1]",
       "cond(from_size({2}) > 0, fn() { return {1} }, fn() { return {0} })",
       "array_concat(while_loop(fn({0}, a) { return from_size(array_length(a)) <= {2} }, fn({0}, "
       "a) { return {1}, array_append(a, {0}) }, [{0}, tensor_array({3}, {4})])[1])",
       "array_read(array_write(array_of([{0}, {1}]), {2}, {0}), 1)",
       "array_stack(array_write(array_unstack({0}), 0, array_read(array_unstack({1}), {2})), -1)"},
      {x.name, next, limit, Text(name_of(x.type.dtype)), varying});
}

struct Step {
  Text (*write)(Draft&, const Named&);
  int weight;
  bool takes_scalars = false;
};

constexpr std::array<Step, 28> steps = {{
    {unary, 8, true},    {convert, 3, true}, {binary, 16, true},  {divide_integers, 1, true},
    {choose, 3, true},   {with_sizes, 3},    {permute, 9},        {reshape, 9},
    {reshape_simply, 4}, {repeat, 5, true},  {broadcast_like, 2}, {slice, 9},
    {split, 3},          {shift, 4},         {join, 7, true},     {pad, 4},
    {reduce, 14},        {normalize, 5},     {scan, 3},           {gather, 5},
    {scatter, 3},        {compact, 2},       {multiply, 4},       {chain, 2},
    {loss, 1},           {control, 7, true}, {order, 2},          {slide, 4},
}};

const Step& pick_step(Dice& dice) {
  std::vector<const Step*> lots;
  for (const Step& step : steps) lots.insert(lots.end(), step.weight, &step);
  return *dice.pick(lots);
}

Text write(const Step& step, Draft& d, const Named& x) {
  return x.rank() > 0 || step.takes_scalars ? step.write(d, x) : "";
}

Text any_step(Draft& d, const Named& x) { return write(pick_step(d.dice), d, x); }

}  // namespace

void add_step(Draft& draft) {
  const bool dwells = draft.theme % 2 == 0 && draft.dice.chance(80);
  Dice themed(draft.theme + draft.dice.below(3));
  const Step& step = pick_step(dwells ? themed : draft.dice);
  if (const Text expression = write(step, draft, draft.operand()); !expression.empty())
    draft.assign(expression);
}

}  // namespace frit::fuzz
