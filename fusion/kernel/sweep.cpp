#include "fusion/kernel/sweep.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "fusion/kernel/builder.h"

namespace frit {
namespace {

// A term as what the first pass can add up, and what makes that sum the one that was asked for.
struct Peeled {
  int early;
  std::vector<std::function<int(int sum)>> finishes;
  // A bound for `early`, which lacks the factors that may have kept the term small.
  double largest = std::exp(most_lag);
};

class Peeler {
 public:
  explicit Peeler(KernelBuilder& builder) : builder_(builder) {}

  std::optional<Peeled> peel(int at) {
    const Instruction in = builder_[at];
    if (in.opcode != Opcode::map || compute_dtype(in.dtype) != f32 || in.stage == 0 ||
        is_of_row(at))
      return {};
    switch (in.op) {
      case ScalarOp::exp: return peel_exp(builder_[in.operands[0]]);
      case ScalarOp::cast: return through(in, 0);
      case ScalarOp::div: return scaled(in, 0);
      case ScalarOp::mul: {
        const std::optional<Peeled> left = scaled(in, 0);
        return left ? left : scaled(in, 1);
      }
      case ScalarOp::select:
        return is_zero(in.operands[2])   ? chosen(in, 1)
               : is_zero(in.operands[1]) ? chosen(in, 2)
                                         : std::nullopt;
      default: return {};
    }
  }

  int reduce(Combiner combiner, int x) {
    return builder_.add(
        {.opcode = Opcode::reduce, .dtype = f32, .operands = {x}, .combiner = combiner});
  }

 private:
  bool is_of_row(int at) { return !builder_.kernel().varies_in_row(builder_[at]); }
  bool is_zero(int at) const {
    return builder_[at].opcode == Opcode::constant && to_double(builder_[at].number) == 0;
  }

  // Whether `shift` is at least the largest x, unless that is a special value. Otherwise a term
  // that the program keeps could underflow beside one that it drops.
  bool follows_max(int shift, int x) const {
    const Instruction& in = builder_[shift];
    const auto follows = [&](int at) { return follows_max(at, x); };
    if (in.is(ScalarOp::maximum)) return std::ranges::any_of(in.operands, follows);
    if (!in.is(ScalarOp::select)) return in.reduces(Combiner::max) && in.operands[0] == x;
    return (follows(in.operands[1]) || follows(in.operands[2])) && is_of_max_alone(shift, x);
  }

  bool is_of_max_alone(int at, int x) const {
    const Instruction& in = builder_[at];
    if (in.opcode != Opcode::map) return in.opcode == Opcode::constant || follows_max(at, x);
    return std::ranges::all_of(in.operands, [&](int read) { return is_of_max_alone(read, x); });
  }

  // Of a factor, or of the reciprocal of a divisor.
  double largest_of(const Instruction& in, bool divides) const {
    if (in.opcode == Opcode::constant)
      return std::pow(std::abs(to_double(in.number)), divides ? -1 : 1);
    if (in.is(ScalarOp::cast)) return largest_of(builder_[in.operands[0]], divides);
    return in.dtype == boolean && !divides ? 1 : std::numeric_limits<double>::infinity();
  }

  std::optional<Peeled> peel_exp(const Instruction& power) {
    if (!power.is(ScalarOp::sub) || power.dtype != f32) return {};
    const int x = power.operands[0];
    const int shift = power.operands[1];
    if (builder_[x].stage != 0 || !is_of_row(shift) || !follows_max(shift, x)) return {};
    const int running = builder_.add(
        {.opcode = Opcode::scan, .dtype = f32, .operands = {x}, .combiner = Combiner::max});
    const auto exp_of_difference = [this](int a, int b) {
      return builder_.map(ScalarOp::exp, {builder_.map(ScalarOp::sub, {a, b})});
    };
    // In a row that is all minus infinity this is 0 times infinity: the plain program's NaN.
    const int factor = exp_of_difference(reduce(Combiner::max, running), shift);
    return Peeled{exp_of_difference(x, running),
                  {[=, this](int sum) { return builder_.map(ScalarOp::mul, {sum, factor}); }}};
  }

  std::optional<Peeled> through(Instruction in, int port, double factor = 1) {
    constexpr double largest_f16 = 65504;
    std::optional<Peeled> peeled = peel(in.operands[port]);
    if (!peeled) return {};
    peeled->largest *= factor;
    if (in.dtype == f16 && peeled->largest > largest_f16) return {};
    in.operands[port] = peeled->early;
    peeled->early = builder_.add(std::move(in));
    return peeled;
  }

  std::optional<Peeled> scaled(const Instruction& in, int port) {
    const int factor = in.operands[1 - port];
    if (builder_[factor].stage == 0)
      return through(in, port, largest_of(builder_[factor], in.is(ScalarOp::div)));
    std::optional<Peeled> peeled = is_of_row(factor) ? peel(in.operands[port]) : std::nullopt;
    if (!peeled) return {};
    peeled->finishes.emplace_back([this, op = in.op, factor](int sum) {
      return builder_.map(op, {sum, builder_.cast(factor, f32)});
    });
    return peeled;
  }

  std::optional<Peeled> chosen(const Instruction& in, int port) {
    const int condition = in.operands[0];
    if (builder_[condition].stage == 0) return through(in, port);
    std::optional<Peeled> peeled = is_of_row(condition) ? peel(in.operands[port]) : std::nullopt;
    if (!peeled) return {};
    peeled->finishes.emplace_back([this, condition, port](int sum) {
      const int zero = builder_.constant(0.0, f32);
      return builder_.map(ScalarOp::select,
                          {condition, port == 1 ? sum : zero, port == 1 ? zero : sum});
    });
    return peeled;
  }

  KernelBuilder& builder_;
};

}  // namespace

std::vector<int> lines_in(const Kernel& sweep) {
  std::vector<int> lines;
  for (const Instruction& in : sweep.code) {
    int line = in.is_access() && sweep.buffers[in.buffer].line_step ? in.buffer : none;
    for (const int operand : in.is_sink() ? std::vector<int>() : in.operands) {
      if (lines[operand] != none) line = line == none ? lines[operand] : none;
    }
    lines.push_back(line);
  }
  return lines;
}

Kernel with_running_maxima(const Kernel& sweep) {
  KernelBuilder builder(sweep);
  Peeler peeler(builder);
  builder.append(sweep, [&](Instruction in, int /*at*/) {
    const std::optional<Peeled> peeled =
        in.reduces(Combiner::sum) ? peeler.peel(in.operands[0]) : std::nullopt;
    if (!peeled) return builder.add(std::move(in));
    int sum = peeler.reduce(Combiner::sum, peeled->early);
    for (const auto& finish : peeled->finishes) sum = finish(sum);
    return sum;
  });
  // The largest x tells a back end when the running maximum must rise, so it has to stay.
  const Kernel result = rebuild(builder.kernel());
  const auto has_its_max = [&](int scan) {
    return std::ranges::any_of(result.code, [&](const Instruction& in) {
      return in.reduces(Combiner::max) && in.operands == result.code[scan].operands;
    });
  };
  const auto is_scan = [](const Instruction& in) { return in.opcode == Opcode::scan; };
  return std::ranges::all_of(result.find_all(is_scan), has_its_max) ? result : sweep;
}

}  // namespace frit
