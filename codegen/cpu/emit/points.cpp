// Sizes and arithmetic. Loads and stores are in accesses.cpp, and steps in lane_steps.cpp.

#include "codegen/cpu/emit/points.h"

#include <algorithm>

#include "codegen/cpu/vector/half.h"
#include "codegen/cpu/vector/instructions.h"
#include "fusion/kernel/monomials.h"
#include "fusion/kernel/reductions.h"
#include "support/fail.h"

namespace frit::cpu {

Points::Points(Frame& frame)
    : index(frame.kernel.axes.size()),
      frame_(&frame),
      values_(frame.kernel.code.size()),
      lanes_(frame.lanes) {}

void Points::spread(int axis, Reg first, int lanes, bool may_stream) {
  axis_ = axis;
  index[axis] = first;
  lanes_ = lanes;
  may_stream_ = may_stream;
  mask_ = count_ = fresh_ = {};
}

void Points::spread_partly(int axis, Reg first, Reg count) {
  spread(axis, first, frame_->lanes, false);
  mask_ = frame_->b.first_lanes(minimum(count, lanes_), lanes_);
  count_ = count;
}

void Points::spread_overlapping(int axis, Reg first, Reg end) {
  spread(axis, minimum(first, end - frame_->lanes), frame_->lanes, false);
  fresh_ = frame_->b.iota(i32, lanes_) > cast(first - index[axis] - 1, i32);
}

Reg Points::get(int at) {
  if (!values_[at]) values_[at] = fetch(*this, at);
  return values_[at];
}

Reg Points::or_identity(Reg x, Combiner combiner) const {
  x = frame_->b.splat(x, lanes_);
  return select(mask_ & fresh_, x, frame_->b.constant(x.dtype, identity_of(combiner, x.dtype)));
}

Reg Points::bound(const Atom& symbol) {
  const int bind = frame_->kernel.bind_of(to_dim(&symbol));
  return bind != none ? get(bind) : Reg{};
}

Reg Points::evaluate(const Atom& atom, bool by_lane) {
  if (atom.kind == Atom::Kind::index) {
    const std::vector<Axis>& axes = frame_->kernel.axes;
    const auto axis = std::ranges::find(axes, to_dim(&atom), &Axis::index) - axes.begin();
    if (axis == axes.size()) return bound(atom);
    return by_lane && axis == axis_ ? index[axis] + frame_->b.iota(i64, lanes_) : index[axis];
  }
  if (by_lane && std::ranges::count(steady_, &atom) > 0) {
    const Reg first = evaluate(atom, false);
    return atom.kind == Atom::Kind::mod ? first + frame_->b.iota(i64, lanes_) : first;
  }
  const Reg a = evaluate(atom.a, by_lane);
  const Reg b = evaluate(atom.b, by_lane);
  const bool nonnegative = plainly_nonnegative(atom.a) && plainly_nonnegative(atom.b);
  switch (atom.kind) {
    case Atom::Kind::floordiv: return floor_divide(a, b, nonnegative);
    case Atom::Kind::mod: return floor_modulo(a, b, nonnegative);
    case Atom::Kind::min: return minimum(a, b);
    case Atom::Kind::max: return maximum(a, b);
    case Atom::Kind::broadcast: return select(equal(a, 1), b, a);
    case Atom::Kind::symbol:
    case Atom::Kind::index:
    case Atom::Kind::quotient: break;
  }
  broken("the host computes sizes that have no index");
}

Reg Points::evaluate(Dim size, bool by_lane) {
  Reg sum = frame_->b.integer(0);
  for (const Reg term : addends(size, by_lane)) sum = sum + term;
  return sum;
}

std::vector<Reg> Points::addends(Dim size, bool by_lane) {
  std::vector<Monomial> products = monomials_of(size);
  // The invariant part is added first and what the innermost loop changes last, so that as much as
  // possible can be hoisted.
  std::ranges::stable_partition(products, [](const Monomial& m) { return m.variables.empty(); });
  std::ranges::stable_partition(products, [&](const Monomial& m) {
    const int innermost = frame_->loops.is_narrow() ? frame_->loops.tile_axis : axis_;
    return innermost == none ||
           !mentions(to_dim(Term{1, m.variables}), frame_->kernel.axes[innermost].index);
  });
  std::vector<Reg> terms;
  for (const auto& [coefficient, atoms] : products) {
    Reg term = frame_->size(coefficient);
    // Vectors of i64 are slow to multiply, and this product is the same for every vector.
    const bool steps = by_lane && axis_ != none && atoms.size() == 1 &&
                       to_dim(atoms[0]) == frame_->kernel.axes[axis_].index;
    const Reg by_step = steps ? frame_->b.iota(i64, lanes_) * term : frame_->b.integer(0);
    for (const Atom* atom : atoms) term = term * evaluate(*atom, by_lane && !steps);
    terms.push_back(term + by_step);
  }
  return terms;
}

// The lanes in which an instruction takes effect; absent means all.
Reg Points::active(const Instruction& in) {
  const Reg predicate = in.predicate != none ? get(in.predicate) : Reg{};
  if (!predicate) return mask_;
  return predicate & mask_;
}

// Two vectors of i32 that compare as `size` and `other` do, in a fraction of the instructions that
// i64 lanes take.
std::optional<std::array<Reg, 2>> Points::in_narrow_lanes(Dim size, Reg other) {
  constexpr int64_t far = 1 << 28;
  Builder& b = frame_->b;
  const std::optional<int64_t> step = step_of(size).value_or(0).constant();
  if (!step || *step == 0 || std::abs(*step) > 1024 || other.lanes > 1) return {};
  const auto narrow = [&](Reg x) { return cast(minimum(maximum(x, -far), far), i32); };
  const Reg steps = b.iota(i32, lanes_) * *step;
  const Reg first = evaluate(size, false);
  // A short row's own index is small, so only the other side needs a bound, once for the row.
  const Axis& axis = frame_->kernel.axes[axis_];
  const std::optional<int64_t> start = (size - axis.index * *step).constant();
  if (frame_->loops.is_short() && start && std::abs(*start) < far / 2)
    return std::array{cast(first, i32) + steps, narrow(other)};
  // No index is near this bound, so the difference cannot overflow.
  constexpr int64_t bound = int64_t{1} << 62;
  return std::array{steps, narrow(minimum(maximum(other, -bound), bound) - first)};
}

Reg Points::test(const Instruction& in) {
  const auto narrow = in_narrow_lanes(in.size, frame_->b.integer(0));
  return narrow ? (*narrow)[0] >= (*narrow)[1] : evaluate(in.size, true) >= 0;
}

Reg Points::map(const Instruction& in) {
  for (int side = 0; side < 2 && is_comparison(in.op); ++side) {
    const Instruction& index = frame_->kernel.code[in.operands[side]];
    if (index.opcode != Opcode::index || !index.inputs.empty()) continue;
    if (const auto narrow = in_narrow_lanes(index.size, get(in.operands[1 - side])))
      return apply(in.op, boolean, std::array{narrow->at(side), narrow->at(1 - side)});
  }
  std::vector<Reg> operands;
  operands.reserve(in.operands.size());
  for (const int operand : in.operands) operands.push_back(get(operand));
  if (is_exp_below_max(frame_->kernel, in)) return exp_nonpositive(operands[0]);
  const auto is_plain = [&](int at) { return frame_->is_plain(at); };
  if (in.dtype == bf16 && std::ranges::all_of(in.operands, is_plain)) {
    if (in.op == ScalarOp::cast && operands[0].dtype == f32)
      return round_plain_to_bf16(operands[0]);
    if (in.op == ScalarOp::add || in.op == ScalarOp::sub || in.op == ScalarOp::mul) {
      const Reg wide =
          apply(in.op, f32, std::array{cast(operands[0], f32), cast(operands[1], f32)});
      const bool is_exact = std::ranges::any_of(in.operands, [&](int at) {
        const Instruction& operand = frame_->kernel.code[at];
        return operand.opcode == Opcode::constant && to_double(operand.number) == 0;
      });
      return is_exact ? reinterpret(wide, bf16) : round_plain_to_bf16(wide);
    }
  }
  return apply(in.op, in.dtype, operands);
}

Reg Points::check(const Instruction& in) {
  Builder& b = frame_->b;
  const Reg value = get(in.operands[0]);
  const Reg limit = evaluate(in.size, false);
  const bool of_index = in.opcode == Opcode::check_index;
  const Reg passed = of_index ? (value >= 0) & (value < limit) : ~equal(value, 0);
  const Reg failed = ~passed & active(in);
  const auto report = [&] {
    const Reg lane = fold_lanes(Combiner::min, select(failed, b.iota(i32, failed.lanes),
                                                      b.constant(i32, int64_t{failed.lanes})));
    b.store(b.scratch(b.integer(0), i64),
            cast(value.lanes > 1 ? b.extract(value, lane) : value, i64));
    b.store(b.scratch(b.integer(8), i64), limit);
    b.set_status(b.constant(i32, int64_t{in.fault + 1}));
  };
  b.branch(b.any(failed), report, {}, Builder::Odds::unlikely);
  return of_index && in.predicate != none ? passed & get(in.predicate) : passed;
}

void Points::run(int at) {
  const Instruction& in = frame_->kernel.code[at];
  // Fetched here, outside any branch, they stay valid for later instructions.
  for (const int input : in.inputs) get(input);
  switch (in.opcode) {
    case Opcode::constant: return set(at, frame_->b.constant(in.dtype, in.number));
    case Opcode::index: return set(at, evaluate(in.size, true));
    case Opcode::test: return set(at, test(in));
    case Opcode::map: return set(at, map(in));
    case Opcode::load: return set(at, load(in));
    case Opcode::check_index:
    case Opcode::check_divisor: return set(at, check(in));
    case Opcode::bind: return set(at, get(in.operands[0]));
    case Opcode::store:
    case Opcode::total: return store(in);
    case Opcode::reduce:
    case Opcode::scan: break;
  }
  broken("an accumulator belongs to its pass");
}

}  // namespace frit::cpu
