#include "codegen/cuda/index_bounds.h"

#include <algorithm>

#include "support/fail.h"

namespace frit::cuda {
namespace {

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

SizeList::SizeList(std::span<const Dim> symbols, std::span<const Dim> sizes) : program_(symbols) {
  for (const Dim size : sizes) results_.push_back(program_.add(size));
}

SizeList::Values SizeList::evaluate(std::span<const int64_t> given) const {
  Values values(results_.size() + program_.registers());
  int64_t* registers = values.data() + results_.size();
  std::ranges::copy(given, registers);
  program_.run(registers);
  for (size_t i = 0; i < results_.size(); ++i) values[i] = registers[results_[i]];
  values.resize(results_.size());
  return values;
}

std::optional<Dim> limit_of(const Kernel& kernel, const Instruction& bind) {
  std::optional<Dim> limit;
  for (const Instruction& in : kernel.code) {
    if (in.opcode != Opcode::check_index || in.operands != bind.operands) continue;
    if (!is_invariant(in.size)) return std::nullopt;
    limit = limit ? max(*limit, in.size) : in.size;
  }
  return limit;
}

std::vector<Dim> bounds_of(const Kernel& kernel, std::span<const Dim> sizes, int slack) {
  Bounder bounder(kernel, slack);
  for (const Dim size : sizes) bounder.bound(size);
  return bounder.bounds;
}

}  // namespace frit::cuda
