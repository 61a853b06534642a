#include "codegen/cuda/index_bounds.h"

#include <algorithm>

#include "codegen/size_list.h"
#include "fusion/kernel/monomials.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

// Below 2^31 by more than any block overshoots the end of its rows or steps.
constexpr int64_t index_limit = (int64_t{1} << 31) - (1 << 24);

// Collects invariant sizes whose largest bounds the magnitude of every step in computing others,
// with the last axis up to `slack` outside its range.
class Bounder {
 public:
  Bounder(const Kernel& kernel, int slack) : kernel_(kernel), slack_(slack) {}

  Dim bound(Dim size) {
    Dim sum = 0;
    for (const auto& [coefficient, variables] : monomials_of(size)) {
      Dim term = max(coefficient, -coefficient);
      note(term);
      for (const Atom* variable : variables) term = term * bound(*variable);
      sum = sum + term;
    }
    note(sum);
    return sum;
  }

  std::vector<Dim> bounds;

 private:
  void note(Dim size) {
    if (std::ranges::count(bounds, size) == 0) bounds.push_back(size);
  }

  Dim bound(const Atom& atom) {
    if (atom.kind == Atom::Kind::index) return index_bound(to_dim(&atom));
    const Dim a = bound(atom.a);
    const Dim b = bound(atom.b);
    if (atom.kind == Atom::Kind::floordiv) return is_invariant(atom.b) ? a / b + 1 : a;
    // A remainder is below its divisor, unless that is 0.
    if (atom.kind == Atom::Kind::mod && is_invariant(atom.b)) return b + a * (1 - min(b, 1));
    return max(a, b);
  }

  Dim index_bound(Dim index) {
    const auto axis = std::ranges::find(kernel_.axes, index, &Axis::index);
    if (axis != kernel_.axes.end()) return axis->extent + (axis + 1 == kernel_.axes.end()) * slack_;
    const int bind = kernel_.bind_of(index);
    ensure(bind != none, "an index is an axis or is bound");
    const std::optional<Dim> limit = limit_of(kernel_, kernel_.code[bind]);
    return limit ? *limit : Dim(int64_t{1} << 31);
  }

  const Kernel& kernel_;
  int slack_;
};

}  // namespace

std::optional<Dim> limit_of(const Kernel& kernel, const Instruction& bind) {
  std::optional<Dim> limit;
  for (const Instruction& in : kernel.code) {
    if (in.opcode != Opcode::check_index || in.operands != bind.operands) continue;
    if (!is_invariant(in.size)) return std::nullopt;
    limit = limit ? max(*limit, in.size) : in.size;
  }
  return limit;
}

std::function<bool(const Arguments&)> narrow_indices(const Nest& nest) {
  return narrow_indices(nest.kernel, 2 * nest.width,
                        {nest.steps() * nest.width, nest.rows() * nest.steps()});
}

std::function<bool(const Arguments&)> narrow_indices(const Kernel& kernel, int slack,
                                                     const Shape& others) {
  Bounder bounder(kernel, slack);
  bounder.bound(kernel.extent(kernel.kept_axes()));
  for (const Dim size : others) bounder.bound(size);
  for (const Axis& axis : kernel.axes) bounder.bound(axis.extent);
  for (const Parameter& buffer : kernel.buffers) bounder.bound(product(buffer.shape));
  for (const Instruction& in : kernel.code) bounder.bound(in.size);
  return [bounds = SizeList(kernel, bounder.bounds)](const Arguments& arguments) {
    try {
      return std::ranges::max(bounds.evaluate(arguments)) < index_limit;
    } catch (const Error&) {
      return false;  // A bound overflowed 64 bits.
    }
  };
}

}  // namespace frit::cuda
