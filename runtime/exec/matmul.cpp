// Hands strided operands to BLAS: in place where it can take them, and otherwise as a copy.

#include <array>

#include "runtime/copy.h"
#include "runtime/exec/call.h"
#include "support/fail.h"

namespace frit {
namespace {

// Where an operand or the result lies. A Tensor would cost a small product more than its sums.
struct View {
  explicit View(DType dtype) : element_bytes(static_cast<int64_t>(size_of(dtype))) {}

  /// Finds the operand in its buffer, which is row-major if `steps` is null, and else has those
  /// strides. They may allow no view.
  bool locate(const step::Multiply::Operand& operand, const int64_t* registers, void* buffer,
              const int64_t* steps = nullptr) {
    if (steps != nullptr && !operand.by_axis) return false;
    const auto coefficient = [&](size_t i) {
      if (steps == nullptr) return registers[operand.dense[i]];
      int64_t sum = 0;
      for (size_t axis = 0; axis < operand.by_axis->size(); ++axis)
        sum += registers[(*operand.by_axis)[axis][i]] * steps[axis];
      return sum;
    };
    data = static_cast<char*>(buffer) + coefficient(0) * element_bytes;
    strides.clear();
    for (size_t i = 1; i < operand.dense.size(); ++i) strides.push_back(coefficient(i));
    return true;
  }

  /// The first matrix, if BLAS can read it. The stride of an axis of size 1 is free.
  std::optional<Matrix> matrix(int64_t rows, int64_t columns, bool may_be_transposed) const {
    const int64_t down = strides.end()[-2];
    const int64_t right = strides.back();
    if ((right == 1 || columns == 1) && (down >= columns || rows == 1))
      return Matrix{data, rows == 1 ? columns : down, 1, 0};
    if (may_be_transposed && (down == 1 || rows == 1) && right >= rows)
      return Matrix{data, 1, right, 0};
    return {};
  }

  int64_t element_bytes;
  void* data = nullptr;
  llvm::SmallVector<int64_t, 4> strides;
  /// Holds the memory, if that is not the buffer's.
  std::optional<Tensor> copy;
};

// `product` has the first matrix of each view. Batch axes that all three walk as one go to BLAS
// together, and those before them are looped over.
void multiply_batches(MatrixProduct product, const std::array<View, 3>& views,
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
      matrices.at(i)->data = static_cast<char*>(views.at(i).data) + offset * views[0].element_bytes;
    }
    backend.multiply(product, stream);
  }
}

}  // namespace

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

  const auto in_buffer = [&](View& view, const step::Multiply::Operand& operand) {
    const Slot& slot = slots_[operand.buffer];
    return view.locate(operand, registers(), slot.argument.data,
                       slot.dense ? nullptr : slot.argument.strides);
  };
  const auto readable = [&](View& view, const step::Multiply::Operand& operand, int64_t rows,
                            int64_t columns) {
    if (!in_buffer(view, operand)) {
      view.copy = tensor_of(operand.buffer).contiguous(stream);
      view.locate(operand, registers(), view.copy->data());
    }
    if (const std::optional<Matrix> matrix = view.matrix(rows, columns, true)) return *matrix;
    const Tensor::Sizes strides(view.strides.begin(), view.strides.end());
    view.copy =
        Tensor::borrow(view.data, dtype, values_of(operand.shape), strides, runnable_.device)
            .contiguous(stream);
    view.data = view.copy->data();
    view.strides.assign(view.copy->strides().begin(), view.copy->strides().end());
    return *view.matrix(rows, columns, true);
  };

  std::array views = {View(dtype), View(dtype), View(dtype)};
  auto& [a, b, c] = views;
  if (!in_buffer(c, step.result) || (!result.dense && (k == 0 || !c.matrix(m, n, false)))) {
    c.copy = Tensor::empty(dtype, result.tensor->shape(), runnable_.device, stream);
    c.locate(step.result, registers(), c.copy->data());
  }
  if (k == 0) {
    runnable_.backend->zero(c.copy ? c.copy->data() : result.argument.data, result.bytes, stream);
  } else {
    multiply_batches(
        {dtype, 1, m, n, k, readable(a, step.a, m, k), readable(b, step.b, k, n),
         *c.matrix(m, n, false), step.accumulates, options_.deterministic, options_.allow_tf32},
        views, shape.first(shape.size() - 2), registers(), *runnable_.backend, stream);
  }
  if (c.copy) copy_strided(*result.tensor, *c.copy, stream);
}

}  // namespace frit
