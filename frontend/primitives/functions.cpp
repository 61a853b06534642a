// Registers the primitives, and defines the functions that add them.

#include "frontend/ir/op.h"
#include "frontend/primitives/primitives.h"

namespace frit {
namespace {

Value or_all_true(Value mask, const Value& beside) {
  return mask.defined() ? mask : constant(module_of(beside), int64_t{1}, boolean);
}

}  // namespace

template <class Op>
  requires(is_among<Op>(std::type_identity<Primitive>()))
constexpr bool is_primitive<Op> = true;

Value add_primitive(Module& module, const Primitive& op) {
  return std::visit([&](const auto& held) -> Value { return build<AnyValue>(module, held); }, op);
}

Value constant(Module& module, Number value, DType dtype) {
  return build(module, Constant{value, dtype});
}
Value iota(Module& module, Dim size) { return build(module, Iota{size}); }
Value from_size(Module& module, Dim size) { return build(module, FromSize{size}); }
Value from_size(Graph& graph, Dim size) { return from_size(Module::of(graph), size); }

Value map(ScalarOp op, const std::vector<Value>& operands) {
  return build(Map{op, operands, is_comparison(op) ? boolean : operands.back().dtype()});
}

Value reshape(Value x, const Shape& shape) { return build(Reshape{x, shape}); }
Value permute(Value x, const std::vector<int>& axes) { return build(Permute{x, axes}); }
Value broadcast_to(Value x, const Shape& shape) { return build(Expand{x, shape}); }

Value window(Value x, int axis, Dim start, Dim length, int64_t step) {
  return build(Window{x, axis, start, length, step});
}

Value concat(const std::vector<Value>& values, int axis) { return build(Concat{values, axis}); }

Value reduce(Value x, const std::vector<int>& axes, Combiner combiner) {
  return build(Reduce{x, axes, combiner});
}

Value sliding_windows(Value x, int axis, Dim count, Dim size, int64_t step, int64_t dilation) {
  return build(Unfold{x, axis, count, size, step, dilation});
}

Value scan(Value x, int axis, Combiner combiner) { return build(Scan{x, axis, combiner}); }

Value sorted_positions(Value x, Dim count, bool descending) {
  return build(Order{x, count, descending});
}

Value take_at(Value x, const std::vector<Value>& indices, Value mask) {
  return build(Take{x, indices, or_all_true(mask, x)});
}

Value put_at(Value base, const std::vector<Value>& indices, Value mask, Value values,
             std::optional<Combiner> combiner, bool unique) {
  return build(Put{base, indices, or_all_true(mask, base), values, combiner, unique});
}

Value matrix_product(Value a, Value b, bool widens) { return build(Matmul{a, b, widens}); }

}  // namespace frit
