// The part of Call that gives a tile kernel's sweeps their tensors.

#include <algorithm>

#include "runtime/copy.h"
#include "runtime/exec/call.h"
#include "support/fail.h"
#include "support/rounding.h"

namespace frit {
namespace {

// A sweep fetches a matrix in pieces of this many bytes.
constexpr int64_t piece_bytes = 16;

}  // namespace

// The matrix may be read where it lies, in a dense copy of its buffer, or in a padded copy.
Tensor::Sizes Call::largest_strides(const step::Tile::Matrix& matrix) const {
  const step::Multiply::Operand& operand = matrix.operand;
  const Slot& slot = slots_[operand.buffer];
  MatrixView view(plan_.slots[operand.buffer].buffer.type.dtype, operand, registers_.data());
  Tensor::Sizes shape = matrix.by_lines(values_of(operand.shape));
  shape.back() = round_up(shape.back(), piece_bytes);
  Tensor::Sizes largest(shape.size(), 1);
  for (size_t axis = shape.size(); --axis > 0;)
    largest[axis - 1] = checked_mul(largest[axis], shape[axis]);
  for (const int64_t* steps : {static_cast<const int64_t*>(nullptr), slot.argument.strides}) {
    if ((steps != nullptr && slot.dense) || !view.find_strides(operand, registers_.data(), steps))
      continue;
    const auto strides = matrix.by_lines(view.strides);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      largest[axis] = std::max(largest[axis], std::abs(strides[axis]));
  }
  return largest;
}

int Call::variant_of(const step::Tile::Sweep& sweep) const {
  const step::Launch& launch = sweep.launch;
  llvm::SmallVector<int64_t, 64> sizes;
  for (const std::optional<step::Tile::Matrix>& matrix : sweep.matrices) {
    if (matrix) std::ranges::copy(largest_strides(*matrix), std::back_inserter(sizes));
  }
  for (const Register size : launch.sizes) sizes.push_back(registers_[size]);
  const llvm::SmallVector<BufferArgument, 16> buffers(launch.buffers.size());
  return runnable_.kernels[launch.kernel]->find({sizes, buffers, true});
}

bool Call::can_sweep(const step::Tile& step) const {
  // An observer must see every buffer.
  if (step.sweeps.empty() || observer_ != nullptr) return false;
  for (const step::Tile::Sweep& sweep : step.sweeps) {
    const Kernel& kernel = *plan_.kernels[sweep.launch.kernel].kernel;
    for (size_t at = 0; at < kernel.buffers.size(); ++at) {
      const Parameter& x = kernel.buffers[at];
      const Tensor* given = given_for(plan_.slots[sweep.launch.buffers[at]].buffer);
      if (given != nullptr && !given->is_contiguous()) return false;
      if (x.line_step && !x.written && x.dtype == f32 && !options_.allow_tf32) return false;
    }
    if (variant_of(sweep) == none) return false;
  }
  return true;
}

Tensor Call::lines_of(const step::Tile::Matrix& matrix, bool is_read) {
  const step::Multiply::Operand& operand = matrix.operand;
  move_to_device(operand.buffer);
  const MatrixView view = located(operand);
  const DType dtype = plan_.slots[operand.buffer].buffer.type.dtype;
  Tensor::Sizes shape = matrix.by_lines(values_of(operand.shape));
  const Tensor::Sizes strides =
      matrix.by_lines(Tensor::Sizes(view.strides.begin(), view.strides.end()));
  Tensor lines = Tensor::borrow(view.data, dtype, shape, strides, runnable_.device,
                                view.copy ? view.copy->owner() : nullptr);
  const int64_t piece = piece_bytes / view.element_bytes;
  bool is_aligned = reinterpret_cast<uintptr_t>(view.data) % piece_bytes == 0 &&
                    strides.back() == 1 && shape.back() % piece == 0;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
    is_aligned &= shape[axis] == 1 || (strides[axis] >= 0 && strides[axis] % piece == 0);
  if (is_aligned || !is_read) return lines;

  shape.back() = round_up(shape.back(), piece);
  Tensor padded = Tensor::empty(dtype, shape, runnable_.device, options_.stream);
  if (shape != lines.shape())
    runnable_.backend->zero(padded.data(), bytes_of(padded), options_.stream);
  copy_strided(view_of(padded, lines.shape(), padded.strides()), lines, options_.stream);
  return padded;
}

std::string Call::run(const step::Tile::Sweep& sweep) {
  const step::Launch& launch = sweep.launch;
  const std::shared_ptr<const Kernel>& kernel = plan_.kernels[launch.kernel].kernel;
  llvm::SmallVector<int64_t, 64> sizes;
  llvm::SmallVector<BufferArgument, 16> buffers;
  std::vector<Tensor> views;
  for (size_t at = 0; at < launch.buffers.size(); ++at) {
    const int buffer = launch.buffers[at];
    if (const std::optional<step::Tile::Matrix>& matrix = sweep.matrices[at]) {
      const Tensor& lines = views.emplace_back(lines_of(*matrix, !kernel->buffers[at].written));
      sizes.append(lines.strides().begin(), lines.strides().end());
      buffers.push_back({lines.data(), nullptr});
    } else if (slots_[buffer].dense) {
      buffers.push_back(slots_[buffer].argument);
    } else {
      buffers.push_back(
          {views.emplace_back(tensor_of(buffer).contiguous(options_.stream)).data(), nullptr});
    }
  }
  for (const Register size : launch.sizes) sizes.push_back(registers_[size]);
  std::string variant;
  runnable_.kernels[launch.kernel]->launch({kernel, sizes, buffers, true, options_.stream, &variant,
                                            options_.deterministic, options_.fatal_faults,
                                            [this] { compile_ahead(); }});
  ensure(variant != "empty", "a sweep that was promised a variant has one");
  return variant;
}

void Call::run_sweeps(const step::Tile& step, std::string* variant) {
  std::vector<int> temporaries = step.shared;
  if (step.mask) temporaries.push_back(step.mask->buffer);
  for (const int buffer : temporaries) perform(step::Allocate{buffer});
  if (step.mask) perform(step.mask->probe);
  std::string variants;
  for (const step::Tile::Sweep& sweep : step.sweeps)
    variants += (variants.empty() ? "" : "+") + run(sweep);
  for (const int buffer : temporaries) perform(step::Free{buffer});
  if (variant != nullptr) *variant = "tile " + variants;
}

}  // namespace frit
