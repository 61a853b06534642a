#pragma once

#include <llvm/ADT/SmallVector.h>

#include <ranges>

#include "fusion/plan/plan.h"
#include "runtime/backend.h"

namespace frit {

/// Where a product's operand or result lies. A Tensor would cost a small product more than its
/// sums.
struct MatrixView {
  MatrixView(DType dtype, const step::Multiply::Operand& operand, const int64_t* registers)
      : element_bytes(static_cast<int64_t>(size_of(dtype))),
        rows(registers[operand.shape.end()[-2]]),
        columns(registers[operand.shape.back()]) {}

  /// Finds the operand in its buffer, which is row-major if `steps` is null, and else has those
  /// strides. They may allow no view.
  bool locate(const step::Multiply::Operand& operand, const int64_t* registers, void* buffer,
              const int64_t* steps = nullptr) {
    if (!find_strides(operand, registers, steps)) return false;
    data = static_cast<char*>(buffer) + coefficient(operand, registers, steps, 0) * element_bytes;
    for (size_t side = 0; side < 2 && operand.levels; ++side)
      list_offsets(operand.levels->at(side), registers, offsets.at(side));
    return true;
  }

  bool find_strides(const step::Multiply::Operand& operand, const int64_t* registers,
                    const int64_t* steps) {
    if (steps != nullptr && !operand.by_axis) return false;
    strides.clear();
    for (size_t i = 1; i < operand.dense.size(); ++i)
      strides.push_back(coefficient(operand, registers, steps, i));
    return true;
  }

  static int64_t coefficient(const step::Multiply::Operand& operand, const int64_t* registers,
                             const int64_t* steps, size_t i) {
    if (steps == nullptr || !operand.by_axis) return registers[operand.dense[i]];
    int64_t sum = 0;
    for (size_t axis = 0; axis < operand.by_axis->size(); ++axis)
      sum += registers[(*operand.by_axis)[axis][i]] * steps[axis];
    return sum;
  }

  static void list_offsets(std::span<const std::array<Register, 2>> levels,
                           const int64_t* registers, std::vector<int64_t>& list) {
    list = {0};
    for (const auto& [extent, stride] : levels | std::views::reverse) {
      const int64_t inner = std::ssize(list);
      list.resize(inner * registers[extent]);
      for (int64_t at = inner; at < std::ssize(list); ++at)
        list[at] = list[at - inner] + registers[stride];
    }
  }

  /// The first matrix, if a back end can read it. The stride of an axis of size 1 is free.
  std::optional<Matrix> matrix(bool may_be_transposed) const {
    const int64_t down = strides.end()[-2];
    const int64_t right = strides.back();
    if (!offsets[0].empty())
      return Matrix{data, down, right, 0, offsets[0].data(), offsets[1].data()};
    if ((right == 1 || columns == 1) && (down >= columns || rows == 1))
      return Matrix{data, rows == 1 ? columns : down, 1, 0};
    if (may_be_transposed && (down == 1 || rows == 1) && right >= rows)
      return Matrix{data, 1, right, 0};
    return {};
  }

  int64_t element_bytes, rows, columns;
  void* data = nullptr;
  llvm::SmallVector<int64_t, 4> strides;
  /// Of each row and each column, if it is gathered.
  std::array<std::vector<int64_t>, 2> offsets;
  /// Holds the memory, if that is not the buffer's.
  std::optional<Tensor> copy;
};

}  // namespace frit
