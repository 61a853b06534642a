#include "fusion/kernel/bounds.h"

#include "fusion/kernel/folding.h"

namespace frit {
namespace {

// Adds to `scope` what follows from the bool instruction `at` being `truth`.
void assume(const Kernel& kernel, int at, bool truth, Scope& scope) {
  if (at == none) return;
  const Instruction& in = kernel.code[at];
  if (in.opcode == Opcode::test)
    scope.conditions.push_back(truth ? at_least(in.size, 0) : below(in.size, 0));
  if (in.is(ScalarOp::bit_not)) assume(kernel, in.operands[0], !truth, scope);
  if (!truth) return;
  if (in.is(ScalarOp::bit_and)) {
    for (const int operand : in.operands) assume(kernel, operand, true, scope);
  }
  if (in.opcode != Opcode::check_index) return;
  assume(kernel, in.predicate, true, scope);
  if (const std::optional<Dim> checked = as_size(kernel, in.operands[0])) {
    scope.conditions.insert(scope.conditions.end(),
                            {at_least(*checked, 0), below(*checked, in.size)});
  }
  for (const Instruction& bind : kernel.code) {
    if (bind.opcode == Opcode::bind && bind.operands == in.operands)
      scope.ranges.push_back({as_atom(bind.size), in.size});
  }
}

}  // namespace

std::string bounds_gap(const Kernel& kernel, int at, const Facts& facts) {
  const Instruction& in = kernel.code[at];
  Scope scope = scope_of(kernel.axes);
  for (const Axis& axis : kernel.axes) {
    // What a row does once, it does even if the reduced axes are empty.
    if (!axis.reduced || kernel.varies_in_row(in))
      scope.conditions.push_back(at_least(axis.extent, 1));
  }
  assume(kernel, in.predicate, true, scope);

  const Shape& shape = kernel.buffers[in.buffer].shape;
  const Shape coordinates = in.opcode == Opcode::total ? Shape{in.size} : in.coordinates;
  for (size_t back = 1; back <= coordinates.size(); ++back) {
    const Dim coordinate = coordinates[coordinates.size() - back];
    const Dim size = shape[shape.size() - back];
    if (!facts.proves(at_least(coordinate, 0), scope)) return coordinate.str() + " >= 0";
    if (!facts.proves(below(coordinate, size), scope)) return coordinate.str() + " < " + size.str();
  }
  return "";
}

std::vector<BoundsProof> prove_bounds(const Kernel& kernel, const Facts& facts) {
  std::vector<BoundsProof> proofs;
  for (int at = 0; at < kernel.code.size(); ++at) {
    if (kernel.code[at].is_access()) proofs.push_back({at, bounds_gap(kernel, at, facts)});
  }
  return proofs;
}

}  // namespace frit
