// The array ops that users write, and the registration of the host primitives.

#include "frit/control.h"
#include "frontend/control/host_ops.h"
#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {

template <class Op>
  requires(is_among<Op>(std::type_identity<HostOp>()))
constexpr bool is_host_op<Op> = true;

Value add_host_op(Module& module, const HostOp& op) {
  return std::visit([&](const auto& held) -> Value { return build<AnyValue>(module, held); }, op);
}

namespace {

Dim as_index(const Operand& index) {
  const Argument given = pack(index);
  if (given.is<bool>() || given.is<double>())
    fail("an index must be an integer, got {}", describe(given));
  return given.is<Value>() ? to_size(*given.get<Value>()) : unpacked<Dim>(given);
}

struct ArrayOf {
  static constexpr auto signature = "array_of(elements)";
  static constexpr auto summary = "An array of these tensors, which may differ in size.";
  std::vector<Value> elements;

  Value expand(Module& module) const {
    if (elements.empty()) fail("needs at least one tensor; make an empty array with tensor_array");
    Type type = elements[0].type();
    for (const Value& element : elements) {
      for (int axis = 0; axis < std::min(element.rank(), elements[0].rank()); ++axis) {
        if (!module.facts().same(type.shape[axis], element.size(axis))) type.shape[axis] = varying;
      }
    }
    type.nesting = 1;
    Value array = zeros_of(module, type);
    for (size_t i = 0; i < elements.size(); ++i) array = array_write(array, i, elements[i]);
    return array;
  }
};

struct ArrayWrite {
  static constexpr auto signature = "array_write(array, index, element)";
  static constexpr auto summary = "A new array, with element at index.";
  AnyValue array;
  Operand index;
  Value element;

  Value expand(Module& module) const {
    return add_host_op(module, SetElement{array, as_index(index), AnyValue{element}});
  }
};

struct ArrayAppend {
  static constexpr auto signature = "array_append(array, element)";
  static constexpr auto summary = "A new array, with element after the last.";
  AnyValue array;
  Value element;

  Value expand() const { return array_write(array, array_length(array), element); }
};

struct ArrayRead {
  static constexpr auto signature = "array_read(array, index)";
  static constexpr auto summary = "The element at index, which must have been written.";
  AnyValue array;
  Operand index;

  Value expand(Module& module) const {
    Type type = element_type(array.type());
    const Dim position = as_index(index);
    const Shape binds = bind_varying(module, type);
    return add_host_op(module, GetElement{array, position, type.shape, binds, false});
  }
};

struct ArrayLength {
  static constexpr auto signature = "array_length(array)";
  static constexpr auto summary = "A size: one more than the highest index written.";
  AnyValue array;

  Dim expand(Module& module) const {
    for (int id = id_of(array); id < module.size(); ++id) {
      const auto* earlier = as<MeasureArray>(module.node(id));
      if (earlier != nullptr && identical(earlier->array, array)) return earlier->shape[1];
    }
    const Dim length = module.sizes().fresh_symbol();
    add_host_op(module, MeasureArray{array, {0, length}, {length}});
    return length;
  }
};

struct ArraySizes {
  static constexpr auto signature = "array_sizes(array, axis=0)";
  static constexpr auto summary = "The size of each element along an axis, as an i64 vector.";
  AnyValue array;
  int axis;

  Value expand(Module& module) const {
    return add_host_op(module, ElementSizes{array, axis, array_length(array)});
  }
};

struct ArrayStack {
  static constexpr auto signature = "array_stack(array, axis=0)";
  static constexpr auto summary = "Joins an array's elements, of one shape, along a new axis.";
  AnyValue array;
  int axis;

  Value expand(Module& module) const {
    Type type = element_type(array.type());
    const int at = axis < 0 ? axis + array.rank() + 1 : axis;
    if (at < 0 || at > array.rank()) fail("axis {} is out of range for stacking {}", axis, array);
    type.shape.insert(type.shape.begin() + at, array_length(array));
    const Shape binds = bind_varying(module, type);
    return add_host_op(module, JoinArray{array, at, true, type.shape, binds});
  }
};

struct ArrayConcat {
  static constexpr auto signature = "array_concat(array, axis=0)";
  static constexpr auto summary =
      "Joins an array's elements along an axis in which they may differ.";
  AnyValue array;
  int axis;

  Value expand(Module& module) const {
    Type type = element_type(array.type());
    type.shape[checked_axis(axis, type)] = varying;
    const Shape binds = bind_varying(module, type);
    return add_host_op(module, JoinArray{array, axis, false, type.shape, binds});
  }
};

struct ArrayUnstack {
  static constexpr auto signature = "array_unstack(x, axis=0)";
  static constexpr auto summary = "An array of the slices of x along an axis, without that axis.";
  Value x;
  int axis;

  Value expand(Module& module) const { return add_host_op(module, SplitTensor{x, axis, {}}); }
};

struct ArraySplit {
  static constexpr auto signature = "array_split(x, sizes, axis=0)";
  static constexpr auto summary = "An array of the pieces of x along an axis, given their sizes.";
  Value x;
  Value sizes;
  int axis;

  Value expand(Module& module) const {
    return add_host_op(module,
                       SplitTensor{x, axis, is_integer(sizes.dtype()) ? cast(sizes, i64) : sizes});
  }
};

}  // namespace

Value tensor_array(Graph& graph, DType dtype, const Shape& element_shape) {
  return add_host_op(Module::of(graph), EmptyArray{dtype, element_shape, 1});
}
Value array_of(const Values& elements) { return build<AnyValue>(ArrayOf{elements}); }
Value array_write(Value array, Operand index, Value element) {
  return build<AnyValue>(ArrayWrite{{array}, index, element});
}
Value array_append(Value array, Value element) {
  return build<AnyValue>(ArrayAppend{{array}, element});
}
Value array_read(Value array, Operand index) { return build<AnyValue>(ArrayRead{{array}, index}); }
Dim array_length(Value array) { return build<Dim>(ArrayLength{{array}}); }
Value array_sizes(Value array, int axis) { return build(ArraySizes{{array}, axis}); }
Value array_stack(Value array, int axis) { return build(ArrayStack{{array}, axis}); }
Value array_concat(Value array, int axis) { return build(ArrayConcat{{array}, axis}); }
Value array_unstack(Value x, int axis) { return build<AnyValue>(ArrayUnstack{x, axis}); }
Value array_split(Value x, Value sizes, int axis) {
  return build<AnyValue>(ArraySplit{x, sizes, axis});
}

}  // namespace frit
