#include "runtime/exec/matmul.h"

#include <algorithm>

#include "runtime/copy.h"
#include "support/fail.h"

namespace frit {
namespace {

using Operand = step::Multiply::Operand;

// The operand as a view of its buffer, if the buffer's strides allow one.
std::optional<Tensor> view_of(const Operand& operand, const Tensor& buffer,
                              const int64_t* registers) {
  Tensor::Sizes map(operand.dense.size());
  const auto add = [&](const step::Multiply::Affine& affine, int64_t scale) {
    for (size_t i = 0; i < map.size(); ++i) map[i] += registers[affine[i]] * scale;
  };
  if (buffer.is_contiguous()) {
    add(operand.dense, 1);
  } else if (operand.by_axis) {
    for (int axis = 0; axis < buffer.rank(); ++axis)
      add((*operand.by_axis)[axis], buffer.strides()[axis]);
  } else {
    return {};
  }
  Tensor::Sizes shape;
  for (const Register size : operand.shape) shape.push_back(registers[size]);
  char* data =
      static_cast<char*>(buffer.data()) + map[0] * static_cast<int64_t>(size_of(buffer.dtype()));
  return Tensor::borrow(data, buffer.dtype(), std::move(shape), {map.begin() + 1, map.end()},
                        buffer.device(), buffer.owner());
}

// The matrix, if BLAS can read it. The stride of an axis of size 1 is free.
std::optional<Matrix> as_matrix(void* data, int64_t rows, int64_t columns, int64_t down,
                                int64_t right, bool may_be_transposed) {
  if ((right == 1 || columns == 1) && (down >= columns || rows == 1))
    return Matrix{data, rows == 1 ? columns : down, 1, 0};
  if (may_be_transposed && (down == 1 || rows == 1) && right >= rows)
    return Matrix{data, 1, right, 0};
  return {};
}

std::optional<Matrix> as_matrix(const Tensor& x, bool may_be_transposed) {
  return as_matrix(x.data(), x.shape().end()[-2], x.shape().back(), x.strides().end()[-2],
                   x.strides().back(), may_be_transposed);
}

Tensor readable(const Operand& operand, const Tensor& buffer, const int64_t* registers,
                Stream stream) {
  std::optional<Tensor> view = view_of(operand, buffer, registers);
  if (!view) view = view_of(operand, buffer.contiguous(stream), registers);
  return as_matrix(*view, true) ? *view : view->contiguous(stream);
}

// Batch axes that all three walk as one go to BLAS together. Those before them are looped over.
void multiply_batches(const std::array<Tensor, 3>& tensors, bool accumulates,
                      const RunOptions& options) {
  const Tensor& c = tensors[2];
  const Tensor::Sizes& shape = c.shape();
  std::array matrices = {*as_matrix(tensors[0], true), *as_matrix(tensors[1], true),
                         *as_matrix(c, false)};
  int64_t batch = 1;
  int looped = c.rank() - 2;
  for (; looped > 0; --looped) {
    const int axis = looped - 1;
    bool joins = true;
    for (size_t i = 0; i < 3; ++i) {
      if (batch == 1) matrices.at(i).batch_stride = tensors.at(i).strides()[axis];
      joins &= batch == 1 || shape[axis] == 1 ||
               tensors.at(i).strides()[axis] == matrices.at(i).batch_stride * batch;
    }
    if (!joins) break;
    batch *= shape[axis];
  }

  int64_t count = 1;
  for (int axis = 0; axis < looped; ++axis) count *= shape[axis];
  for (int64_t item = 0; item < count; ++item) {
    std::array moved = matrices;
    int64_t rest = item;
    for (int axis = looped - 1; axis >= 0; rest /= shape[axis--]) {
      for (size_t i = 0; i < 3; ++i) {
        const int64_t bytes = rest % shape[axis] * tensors.at(i).strides()[axis] *
                              static_cast<int64_t>(size_of(c.dtype()));
        moved.at(i).data = static_cast<char*>(moved.at(i).data) + bytes;
      }
    }
    backend_for(c.device())
        .multiply(
            {c.dtype(), batch, shape.end()[-2], shape.back(), tensors[0].shape().back(), moved[0],
             moved[1], moved[2], accumulates, options.deterministic, options.allow_tf32},
            options.stream);
  }
}

}  // namespace

std::optional<MatrixProduct> as_one_product(const step::Multiply& step, const int64_t* registers,
                                            DType dtype, std::span<void* const, 3> data,
                                            const RunOptions& options) {
  if (step.a.shape.size() != 2) return {};
  const auto matrix = [&](const step::Multiply::Operand& x, void* buffer, bool may_be_transposed) {
    return as_matrix(
        static_cast<char*>(buffer) + registers[x.dense[0]] * static_cast<int64_t>(size_of(dtype)),
        registers[x.shape[0]], registers[x.shape[1]], registers[x.dense[1]], registers[x.dense[2]],
        may_be_transposed);
  };
  const int64_t m = registers[step.a.shape[0]];
  const int64_t k = registers[step.a.shape[1]];
  const int64_t n = registers[step.b.shape[1]];
  const std::optional<Matrix> a = matrix(step.a, data[0], true);
  const std::optional<Matrix> b = matrix(step.b, data[1], true);
  const std::optional<Matrix> c = matrix(step.result, data[2], false);
  if (m == 0 || n == 0 || k == 0 || !a || !b || !c) return {};
  return MatrixProduct{
      dtype, 1, m, n, k, *a, *b, *c, step.accumulates, options.deterministic, options.allow_tf32};
}

void run_multiply(const step::Multiply& step, const int64_t* registers,
                  std::span<const Tensor, 3> buffers, const RunOptions& options) {
  Stream stream = options.stream;
  const Tensor& result = buffers[2];
  const bool nothing_to_sum = registers[step.a.shape.back()] == 0;
  if (result.numel() == 0 || (nothing_to_sum && step.accumulates)) return;
  ensure(result.is_contiguous() || !step.accumulates, "a running total is dense");
  const std::optional<Tensor> direct = view_of(step.result, result, registers);
  const bool in_place =
      result.is_contiguous() || (!nothing_to_sum && direct && as_matrix(*direct, false));
  const Tensor target =
      in_place ? result : Tensor::empty(result.dtype(), result.shape(), result.device(), stream);

  if (nothing_to_sum) {
    backend_for(target.device())
        .zero(target.data(), target.numel() * size_of(target.dtype()), stream);
  } else {
    multiply_batches({readable(step.a, buffers[0], registers, stream),
                      readable(step.b, buffers[1], registers, stream),
                      in_place ? *direct : *view_of(step.result, target, registers)},
                     step.accumulates, options);
  }
  if (!in_place) copy_strided(result, target, stream);
}

}  // namespace frit
