#include "fusion/kernel/masks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "frontend/primitives/indexer.h"
#include "fusion/kernel/builder.h"

namespace frit {
namespace {

using Known = std::optional<double>;

constexpr double infinity = std::numeric_limits<double>::infinity();

// A number at or below this stands for minus infinity.
double floor_of(DType dtype) { return dtype == f64 ? -1e308 : dtype == f16 ? -6e4 : -3e38; }

AxisSet set_of(const std::vector<int>& axes) {
  AxisSet set = 0;
  for (const int axis : axes) set |= AxisSet{1} << axis;
  return set;
}

// Only 0, 1 and the infinities come out, since no rounding or approximation can change those.
Known exact(double x) { return x == 0 || x == 1 || std::isinf(x) ? Known(x) : std::nullopt; }

Known fold(ScalarOp op, std::span<const Known> operands) {
  using enum ScalarOp;
  const Known a = operands.front();
  const Known b = operands.back();
  const auto is_infinite = [](Known x) { return x && std::isinf(*x); };
  switch (op) {
    case select:
      if (a) return *a != 0 ? operands[1] : b;
      return operands[1] == b ? b : std::nullopt;
    case mul:
    case bit_and:
      if (a == 0 || b == 0) return 0;
      return a && b ? exact(*a * *b) : std::nullopt;
    case div:
      if (a == 0 || is_infinite(b)) return is_infinite(a) ? std::nullopt : Known(0);
      return a && b && b != 0 ? exact(*a / *b) : std::nullopt;
    case add:
    case sub: {
      const Known term = b && op == sub ? Known(-*b) : b;
      if (a && term) return exact(*a + *term);
      return is_infinite(a) ? a : is_infinite(term) ? term : std::nullopt;
    }
    case bit_or: return a == 1 || b == 1 ? Known(1) : a == b ? a : std::nullopt;
    default: break;
  }
  if (!a || !b) return {};
  switch (op) {
    case neg: return -*a;
    case abs: return std::abs(*a);
    case minimum: return std::min(*a, *b);
    case maximum: return std::max(*a, *b);
    case exp: return a == 0 || is_infinite(a) ? Known(std::exp(*a)) : std::nullopt;
    case tanh: return a == 0 ? a : std::nullopt;
    case bit_not: return 1 - *a;
    case eq: return a == b ? Known(1) : std::nullopt;
    case lt: return *a < *b ? 1 : 0;
    case le: return *a <= *b ? 1 : 0;
    default: return {};
  }
}

// Integers are never known, as a double could not hold them.
Known value_of(const Instruction& in, std::span<const Known> values, const Constants& known) {
  if (is_integer(in.dtype)) return {};
  if (in.opcode == Opcode::load) return in.predicate == none ? known[in.buffer] : std::nullopt;
  if (in.opcode == Opcode::constant) {
    const double number = to_double(in.number);
    if (std::isnan(number)) return {};
    return number <= floor_of(in.dtype) ? -infinity : number;
  }
  if (in.opcode != Opcode::map) return {};
  std::vector<Known> operands;
  operands.reserve(in.operands.size());
  for (const int operand : in.operands) operands.push_back(values[operand]);
  if (!in.is(ScalarOp::cast)) return fold(in.op, operands);
  if (!operands[0]) return {};
  return in.dtype == boolean ? Known(operands[0] != 0 ? 1 : 0) : exact(*operands[0]);
}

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
        offer({in.operands[0], 1.0 - side});
      if (in.is(ScalarOp::add) && is_late.back() &&
          !kernel.code[in.operands[side]].is(ScalarOp::select))
        offer({in.operands[side], -infinity});
    }
  }
  return masks;
}

bool ignores(const Kernel& kernel, const BlockAxes& axes, std::optional<Dropped> mask,
             Constants& known) {
  std::vector<Known> values;
  for (const Instruction& in : kernel.code) {
    const bool is_mask = mask && mask->at == std::ssize(values);
    values.push_back(is_mask ? mask->value : value_of(in, values, known));
    if (in.opcode == Opcode::store && !in.per_row) known[in.buffer] = values[in.operands[0]];
    const bool checks = in.opcode == Opcode::check_index || in.opcode == Opcode::check_divisor;
    if (checks && (in.axes & set_of(axes.columns)) != 0) return false;
    if (in.is_reduction() &&
        (in.operands.size() > 1 ||
         values[in.operands[0]] != to_double(identity_of(*in.combiner, in.dtype))))
      return false;
  }
  return true;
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
  for (const auto [at, value] : masks) {
    const DType dtype = kernel.code[at].dtype;
    const int condition =
        dtype == boolean
            ? copies[at]
            : builder.map(ScalarOp::le, {copies[at], builder.constant(floor_of(dtype), dtype)});
    keeps =
        builder.both(keeps, value == 0 ? condition : builder.map(ScalarOp::bit_not, {condition}));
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
