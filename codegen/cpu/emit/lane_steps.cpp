// How the sizes of Points change from lane to lane.

#include <algorithm>
#include <ranges>

#include "codegen/cpu/emit/points.h"

namespace frit::cpu {

std::optional<int> Points::step_of(const Atom& atom) {
  if (atom.kind == Atom::Kind::index && bound(atom).lanes > 1) return {};
  if (atom.is_leaf())
    return axis_ != none && to_dim(&atom) == frame_->kernel.axes[axis_].index ? 1 : 0;
  if (std::ranges::count(steady_, &atom) > 0) return atom.kind == Atom::Kind::mod ? 1 : 0;
  if (step_of(atom.a) == Dim(0) && step_of(atom.b) == Dim(0)) return 0;
  return {};
}

std::optional<Dim> Points::step_of(Dim size) {
  Dim step = 0;
  for (const Term& term : terms_of(size)) {
    Term rest{term.coefficient, {}};
    for (const Atom* factor : term.factors) {
      const std::optional<int> own = step_of(*factor);
      if (!own) return {};
      if (*own == 0) rest.factors.push_back(factor);
    }
    const size_t moving = term.factors.size() - rest.factors.size();
    if (moving > 1) return {};
    if (moving == 1) step = step + to_dim(rest);
  }
  return step;
}

// Whether a size mentions an index that was loaded, which is unknown until the body runs.
bool Points::depends_on_data(Dim size) const {
  bool found = false;
  for_each_atom(size, [&](const Atom* atom) {
    found |= atom->kind == Atom::Kind::index &&
             std::ranges::count(frame_->kernel.axes, to_dim(atom), &Axis::index) == 0;
  });
  return found;
}

void Points::by_quotients(std::span<const int> body, const std::function<void(Points&)>& emit) {
  std::vector<const Atom*> divisions;
  for (const int at : body) {
    for_each_atom(frame_->kernel.code[at].size, [&](const Atom* atom) {
      const bool divides = atom->kind == Atom::Kind::floordiv || atom->kind == Atom::Kind::mod;
      if (divides && atom->b.constant().value_or(lanes_) >= lanes_ &&
          !depends_on_data(to_dim(atom)))
        divisions.push_back(atom);
    });
  }
  Points usual = *this;
  Reg holds;
  // Inner atoms come first, since an outer one may divide their remainder.
  for (const Atom* atom : divisions | std::views::reverse) {
    if (usual.step_of(*atom) || usual.step_of(atom->a) != Dim(1) ||
        usual.step_of(atom->b) != Dim(0))
      continue;
    const Reg divisor = evaluate(atom->b, false);
    const bool nonnegative = plainly_nonnegative(atom->a) && plainly_nonnegative(atom->b);
    holds =
        holds & (floor_modulo(evaluate(atom->a, false), divisor, nonnegative) + lanes_ <= divisor);
    usual.steady_.push_back(atom);
  }
  if (!holds) return emit(*this);
  Points crossing = *this;
  frame_->b.branch(holds, [&] { emit(usual); }, [&] { emit(crossing); });
}

}  // namespace frit::cpu
