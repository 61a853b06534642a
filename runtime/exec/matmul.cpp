// Hands strided operands to a back end: in place where it can take them, and otherwise as a copy.

#include <array>

#include "runtime/copy.h"
#include "runtime/exec/call.h"
#include "support/fail.h"

namespace frit {
namespace {

// `product` has the first matrix of each view. Batch axes that all three walk as one go to the back
// end together, and those before them are looped over.
void multiply_batches(MatrixProduct product, const std::array<MatrixView, 3>& views,
                      std::span<const Register> batch_shape, const int64_t* registers,
                      Backend& backend, Stream stream) {
  if (batch_shape.empty()) return backend.multiply(product, stream);
  const std::array matrices = {&product.a, &product.b, &product.c};
  int64_t count = 1;
  size_t looped = 0;
  for (size_t axis = batch_shape.size(); axis-- > 0;) {
    const int64_t extent = registers[batch_shape[axis]];
    for (size_t i = 0; i < 3 && looped == 0; ++i) {
      int64_t& stride = matrices.at(i)->batch_stride;
      if (product.batch == 1) stride = views.at(i).strides[axis];
      if (extent > 1 && views.at(i).strides[axis] != stride * product.batch) looped = axis + 1;
    }
    (looped == 0 ? product.batch : count) *= extent;
  }
  for (int64_t item = 0; item < count; ++item) {
    for (size_t i = 0; i < 3; ++i) {
      int64_t offset = 0;
      int64_t rest = item;
      for (size_t axis = looped; axis-- > 0; rest /= registers[batch_shape[axis]])
        offset += rest % registers[batch_shape[axis]] * views.at(i).strides[axis];
      matrices.at(i)->data =
          static_cast<char*>(views.at(i).data) + offset * views.at(i).element_bytes;
    }
    backend.multiply(product, stream);
  }
}

}  // namespace

MatrixView Call::located(const step::Multiply::Operand& operand) const {
  const Slot& slot = slots_[operand.buffer];
  const DType dtype = plan_.slots[operand.buffer].buffer.type.dtype;
  const int64_t* const registers = registers_.data();
  MatrixView view(dtype, operand, registers);
  if (!view.locate(operand, registers, slot.argument.data,
                   slot.dense ? nullptr : slot.argument.strides)) {
    view.copy = tensor_of(operand.buffer).contiguous(options_.stream);
    view.locate(operand, registers, view.copy->data());
  }
  return view;
}

MatrixView Call::readable(const step::Multiply::Operand& operand) const {
  MatrixView view = located(operand);
  if (view.matrix(true)) return view;
  const DType dtype = plan_.slots[operand.buffer].buffer.type.dtype;
  const Tensor::Sizes strides(view.strides.begin(), view.strides.end());
  view.copy = Tensor::borrow(view.data, dtype, values_of(operand.shape), strides, runnable_.device)
                  .contiguous(options_.stream);
  view.data = view.copy->data();
  view.strides.assign(view.copy->strides().begin(), view.copy->strides().end());
  return view;
}

void Call::multiply(const step::Multiply& step) {
  const Slot& result = slots_[step.result.buffer];
  const DType dtype = plan_.slots[step.result.buffer].buffer.type.dtype;
  const std::span<const Register> shape = step.result.shape;
  const int64_t m = registers_[shape.end()[-2]];
  const int64_t n = registers_[shape.back()];
  const int64_t k = registers_[step.a.shape.back()];
  Stream stream = options_.stream;
  if (result.bytes == 0 || (k == 0 && step.accumulates)) return;
  ensure(result.dense || !step.accumulates, "a running total is dense");

  MatrixView c(dtype, step.result, registers());
  if (!c.locate(step.result, registers(), result.argument.data,
                result.dense ? nullptr : result.argument.strides) ||
      (!result.dense && (k == 0 || !c.matrix(false)))) {
    c.copy = Tensor::empty(dtype, result.tensor->shape(), runnable_.device, stream);
    c.locate(step.result, registers(), c.copy->data());
  }
  if (k == 0) {
    runnable_.backend->zero(c.copy ? c.copy->data() : result.argument.data, result.bytes, stream);
  } else {
    const std::array views = {readable(step.a), readable(step.b), c};
    multiply_batches({plan_.slots[step.a.buffer].buffer.type.dtype, 1, m, n, k,
                      *views[0].matrix(true), *views[1].matrix(true), *c.matrix(false),
                      step.accumulates, dtype, options_.deterministic, options_.allow_tf32},
                     views, shape.first(shape.size() - 2), registers(), *runnable_.backend, stream);
  }
  if (c.copy) copy_strided(*result.tensor, *c.copy, stream);
}

}  // namespace frit
