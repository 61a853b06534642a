#include "fusion/kernel/masks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "frontend/primitives/indexer.h"
#include "fusion/kernel/builder.h"

namespace frit {
namespace {

using Maybe = std::optional<Known>;

constexpr double infinity = std::numeric_limits<double>::infinity();
// In every dtype, `exp` of a number this far from 0 is 0 or infinite.
constexpr double least_bound = 1000;

// An addend at or below this drops its point.
double floor_of(DType dtype) { return dtype == f64 ? -1e308 : dtype == f16 ? -6e4 : -3e38; }

bool is(const Maybe& x, double value) { return x == Known{value}; }
bool is_infinite(const Maybe& x) { return x && std::isinf(x->value); }
bool is_large(const Maybe& x) { return x && std::abs(x->value) >= least_bound; }

// Only 0, 1 and the infinities come out, since no rounding or approximation can change those.
Maybe exact(double x) { return x == 0 || x == 1 || std::isinf(x) ? Maybe(Known{x}) : std::nullopt; }

// It leaves room for rounding.
Maybe bound(double x) {
  const Known known{std::clamp(x, -1e308, 1e308) * 0.99, true};
  return is_large(known) ? Maybe(known) : std::nullopt;
}

Maybe negated(Maybe x) { return x ? Maybe(Known{-x->value, x->is_bound}) : x; }

// `result` is what arithmetic gives for the two values themselves.
Maybe rounded(double result, const Known& a, const Known& b) {
  if (is_infinite(a) || is_infinite(b)) return exact(result);
  return a.is_bound || b.is_bound || is_large(Known{result}) ? bound(result) : exact(result);
}

class Folder {
 public:
  Folder(const Kernel& kernel, const BlockAxes& axes, Limits& limits)
      : kernel_(kernel), columns_(set_of(axes.columns)), limits_(limits) {}

  bool ignores(std::optional<Dropped> mask, Constants& known) {
    for (const Instruction& in : kernel_.code) {
      const int at = static_cast<int>(values_.size());
      values_.push_back(mask && mask->at == at ? mask->known : value_of(in, known));
      if (in.opcode == Opcode::store && !in.per_row) known[in.buffer] = values_[in.operands[0]];
      const bool checks = in.opcode == Opcode::check_index || in.opcode == Opcode::check_divisor;
      if (checks && (in.axes & columns_) != 0) return false;
      if (!in.is_reduction()) continue;
      const Maybe term = values_[in.operands[0]];
      if (in.operands.size() > 1) return false;
      if (is(term, to_double(identity_of(*in.combiner, in.dtype)))) continue;
      if (!in.reduces(Combiner::max) || !is_large(term) || term->value > 0) return false;
      limit(at, *term);
    }
    return true;
  }

 private:
  // Keeps an instruction under half of `large`.
  void limit(int at, const Known& large) {
    double& most = limits_.emplace(at, infinity).first->second;
    most = std::min(most, std::abs(large.value) / 2);
  }

  // Integers are never known, as a double could not hold them.
  Maybe value_of(const Instruction& in, const Constants& known) {
    if (is_integer(in.dtype)) return {};
    if (in.opcode == Opcode::load) return in.predicate == none ? known[in.buffer] : std::nullopt;
    if (in.opcode == Opcode::constant)
      return std::isnan(to_double(in.number)) ? std::nullopt : Maybe(Known{to_double(in.number)});
    if (in.opcode != Opcode::map) return {};
    const Maybe result = fold(in);
    // A finite bound must be one that the dtype can hold.
    if (!result || !result->is_bound) return result;
    const double most = -floor_of(in.dtype);
    return Known{std::clamp(result->value, -most, most), true};
  }

  Maybe sum(const Instruction& in) {
    const Maybe a = values_[in.operands[0]];
    const Maybe b =
        in.is(ScalarOp::sub) ? negated(values_[in.operands[1]]) : values_[in.operands[1]];
    if (a && b) {
      const bool may_cancel = is_large(a) && is_large(b) && (a->value < 0) != (b->value < 0);
      return may_cancel ? std::nullopt : rounded(a->value + b->value, *a, *b);
    }
    const Maybe term = a ? a : b;
    if (!is_large(term) || is_infinite(term)) return is_large(term) ? term : std::nullopt;
    const int other = in.operands[a ? 1 : 0];
    if ((kernel_.code[other].axes & columns_) == 0) {
      limit(other, *term);
    } else if (std::abs(term->value) < -floor_of(in.dtype) / 64) {
      return {};
    }
    return bound(term->value / 2);
  }

  Maybe fold(const Instruction& in) {
    using enum ScalarOp;
    const Maybe a = values_[in.operands.front()];
    const Maybe b = values_[in.operands.back()];
    switch (in.op) {
      case select:
        if (a) return a->value != 0 ? values_[in.operands[1]] : b;
        return values_[in.operands[1]] == b ? b : std::nullopt;
      case mul:
      case bit_and:
        if (is(a, 0) || is(b, 0)) return is_large(a) || is_large(b) ? std::nullopt : exact(0);
        return a && b ? rounded(a->value * b->value, *a, *b) : std::nullopt;
      case div:
        if (is(b, 0) || (b && b->is_bound) || (is_large(a) && is_large(b))) return {};
        if (is(a, 0) || is_infinite(b)) return exact(0);
        return a && b ? rounded(a->value / b->value, *a, *b) : std::nullopt;
      case add:
      case sub: return sum(in);
      case bit_or: return is(a, 1) || is(b, 1) ? exact(1) : a == b ? a : std::nullopt;
      default: break;
    }
    if (!a || !b) return {};
    switch (in.op) {
      case cast:
        if (in.dtype == boolean) return exact(a->value != 0 ? 1 : 0);
        return rounded(a->value, *a, *a);
      case neg: return negated(a);
      case abs: return Known{std::abs(a->value), a->is_bound};
      case exp: return is(a, 0) || is_large(a) ? exact(std::exp(a->value)) : std::nullopt;
      case tanh: return is(a, 0) ? a : std::nullopt;
      case bit_not: return exact(1 - a->value);
      default: break;
    }
    // A bound orders itself only against a number that is nearer to 0.
    const auto is_unclear = [](const Known& x, const Known& other) {
      return x.is_bound && (other.is_bound || std::abs(other.value) >= std::abs(x.value));
    };
    if (is_unclear(*a, *b) || is_unclear(*b, *a)) return {};
    switch (in.op) {
      case minimum: return a->value < b->value ? a : b;
      case maximum: return a->value > b->value ? a : b;
      case eq: return exact(a->value == b->value ? 1 : 0);
      case lt: return exact(a->value < b->value ? 1 : 0);
      case le: return exact(a->value <= b->value ? 1 : 0);
      default: return {};
    }
  }

  const Kernel& kernel_;
  AxisSet columns_;
  Limits& limits_;
  std::vector<Maybe> values_;
};

}  // namespace

std::vector<Dropped> masks_in(const Kernel& kernel, const BlockAxes& axes,
                              const std::vector<bool>& late) {
  std::vector<bool> is_late;
  std::vector<Dropped> masks;
  const auto offer = [&](Dropped mask) {
    if (!is_late[mask.at] && (kernel.code[mask.at].axes & set_of(axes.columns)) != 0 &&
        std::ranges::count(masks, mask) == 0)
      masks.push_back(mask);
  };
  for (const Instruction& in : kernel.code) {
    is_late.push_back(in.is_accumulator() || (in.opcode == Opcode::load && late[in.buffer]) ||
                      std::ranges::any_of(in.inputs, [&](int at) -> bool { return is_late[at]; }));
    if (!is_floating(in.dtype)) continue;
    for (int side = 0; side < 2; ++side) {
      if (in.is(ScalarOp::select) && kernel.code[in.operands[1 + side]].opcode == Opcode::constant)
        offer({in.operands[0], {1.0 - side}});
      if (in.is(ScalarOp::add) && is_late.back() &&
          !kernel.code[in.operands[side]].is(ScalarOp::select))
        offer({in.operands[side], {floor_of(in.dtype), true}});
    }
  }
  return masks;
}

bool ignores(const Kernel& kernel, const BlockAxes& axes, std::optional<Dropped> mask,
             Constants& known, Limits& limits) {
  return Folder(kernel, axes, limits).ignores(mask, known);
}

Kernel with_limits_checked(const Kernel& kernel, const BlockAxes& axes, const Limits& limits) {
  Position position;
  Shape shape;
  for (const std::vector<int>* some : {&axes.batch, &axes.rows}) {
    for (const int axis : *some) {
      position.push_back(kernel.axes[axis].index);
      shape.push_back(kernel.axes[axis].extent);
    }
  }
  Kernel frame = kernel;
  frame.buffers.push_back({"within", boolean, shape, true});
  for (const int axis : axes.columns) frame.axes[axis].reduced = true;
  KernelBuilder builder(std::move(frame));
  std::vector<int> copies;
  builder.append(kernel, [&](Instruction in, int /*at*/) {
    return copies.emplace_back(builder.add(std::move(in)));
  });
  int within = none;
  for (const auto& [at, most] : limits) {
    const int magnitude = builder.map(ScalarOp::abs, {copies[at]});
    const int limit = builder.constant(most, kernel.code[at].dtype);
    within = builder.both(within, builder.map(ScalarOp::lt, {magnitude, limit}));
  }
  builder.add({.opcode = Opcode::store,
               .dtype = boolean,
               .operands = {within},
               .size = flatten(position, shape),
               .buffer = static_cast<int>(kernel.buffers.size()),
               .coordinates = position,
               .per_row = true});
  return builder.kernel();
}

Probe probe_of(const Kernel& kernel, const BlockAxes& axes, const std::vector<Dropped>& masks) {
  AxisSet used = 0;
  for (const Dropped& mask : masks) used |= kernel.code[mask.at].axes;
  if ((used & set_of(axes.rows)) != 0) used |= set_of(axes.rows);

  Kernel frame = kernel;
  frame.axes.clear();
  frame.sizes.clear();
  Position position;
  Shape shape;
  std::vector<int> kept = axes.batch;
  kept.insert(kept.end(), axes.rows.begin(), axes.rows.end());
  for (const int axis : kept) {
    if ((used >> axis & 1) == 0) continue;
    position.push_back(frame.axes.emplace_back(kernel.axes[axis]).index);
    shape.push_back(kernel.axes[axis].extent);
  }
  Dim column = 0;
  Dim columns = 1;
  for (const int axis : axes.columns) {
    const Axis& each =
        frame.axes.emplace_back(kernel.axes[axis].index, kernel.axes[axis].extent, true);
    column = column * each.extent + each.index;
    columns = columns * each.extent;
  }
  shape.emplace_back(2);
  frame.buffers.push_back({"ranges", i64, shape, true});

  std::vector<bool> needed(kernel.code.size());
  for (const Dropped& mask : masks) needed[mask.at] = true;
  for (size_t at = needed.size(); at-- > 0;) {
    for (const int input : needed[at] ? kernel.code[at].inputs : std::vector<int>())
      needed[input] = true;
  }
  KernelBuilder builder(std::move(frame));
  std::vector<int> copies;
  builder.append(kernel, [&](Instruction in, int at) {
    return copies.emplace_back(needed[at] ? builder.add(std::move(in)) : none);
  });
  int keeps = none;
  for (const auto& [at, known] : masks) {
    const DType dtype = kernel.code[at].dtype;
    const int condition =
        dtype == boolean
            ? copies[at]
            : builder.map(ScalarOp::le, {copies[at], builder.constant(floor_of(dtype), dtype)});
    keeps = builder.both(
        keeps, known.value == 0 ? condition : builder.map(ScalarOp::bit_not, {condition}));
  }
  Dim offset = 0;
  for (const int side : {0, 1}) {
    const int place = builder.map(ScalarOp::select, {keeps, builder.index(column + side),
                                                     builder.index(side == 0 ? columns : Dim(0))});
    const int bound = builder.add({.opcode = Opcode::reduce,
                                   .dtype = i64,
                                   .operands = {place},
                                   .combiner = side == 0 ? Combiner::min : Combiner::max});
    Position coordinates = position;
    coordinates.emplace_back(side);
    offset = flatten(coordinates, shape);
    builder.add({.opcode = Opcode::store,
                 .dtype = i64,
                 .operands = {bound},
                 .size = offset,
                 .buffer = static_cast<int>(kernel.buffers.size()),
                 .coordinates = coordinates,
                 .per_row = true});
  }
  Probe probe{with_index_tests(builder.kernel()), {}, *step_along(kernel, offset, axes.rows)};
  for (const int axis : axes.batch) probe.steps.push_back(*step_along(kernel, offset, {axis}));
  return probe;
}

}  // namespace frit
