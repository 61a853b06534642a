#include "frontend/primitives/traits.h"

#include "frontend/primitives/primitives.h"

namespace frit {

Placement placement_of(Computation computation) {
  using Out = Placement::Result;
  using In = Placement::Operands;
  switch (computation) {
    case Computation::generator:
    case Computation::view:
    case Computation::elementwise:
    case Computation::join:
    case Computation::gather: return {Out::inlined, In::inlined, nullptr};
    case Computation::reduction:
    case Computation::composite: return {Out::once, In::inlined, nullptr};
    case Computation::input: return {Out::stored, In::inlined, nullptr};
    case Computation::scan: return {Out::stored, In::inlined, "a scan is a step of its own"};
    case Computation::scatter: return {Out::stored, In::inlined, "a scatter is a step of its own"};
    case Computation::product: return {Out::stored, In::strided, "a matmul is a step of its own"};
    case Computation::ordering: return {Out::stored, In::whole, "a sort is a step of its own"};
    case Computation::size:
      return {Out::inlined, In::whole, "the host reads a size between kernels"};
    case Computation::host:
      return {Out::stored, In::whole, "the host runs control flow and arrays"};
  }
  broken("unknown class of computation");
}

IndexMap index_map_of(const Value& v) {
  return visit_primitive(node_of(v), [&]<class Op>(const Op& op) -> IndexMap {
    if constexpr (SourceOp<Op>) {
      return {v.shape(), {node_of(v).operands.size(), reads::Aligned{}}};
    } else {
      return op.index_map(v.shape());
    }
  });
}

Traits traits_of(const Node& node) {
  return visit_primitive(node, [&]<class Op>(const Op& op) -> Traits {
    if constexpr (SourceOp<Op> || OfClass<Op, Computation::view>) {
      const Role role = SourceOp<Op> ? Role::other : Role::term;
      return {Cost::free, std::vector(node.operands.size(), role), {}, Traits::no_operand};
    } else {
      return op.traits();
    }
  });
}

Value under_views(Value value) {
  while (is_view(value)) value = node_of(value).operands[0];
  return value;
}

Value under_reshapes(Value value) {
  while (const auto* op = as<Reshape>(value)) value = op->x;
  return value;
}

}  // namespace frit
