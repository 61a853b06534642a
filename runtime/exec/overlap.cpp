#include "runtime/exec/overlap.h"

#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <cstdlib>

namespace frit {
namespace {

// The axes that have several elements, by rising stride, in bytes and without direction.
struct Footprint {
  struct Step {
    int64_t stride, count;
  };

  explicit Footprint(const Tensor& tensor)
      : start(reinterpret_cast<intptr_t>(tensor.data())),
        element(static_cast<int64_t>(size_of(tensor.dtype()))) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const int64_t stride = tensor.strides()[axis] * element;
      const int64_t count = tensor.shape()[axis];
      if (count > 1) steps.push_back({std::abs(stride), count});
      if (stride < 0) start += stride * (count - 1);
    }
    std::ranges::sort(steps, {}, &Step::stride);
  }

  // The bytes from the first to the last, along the axes whose stride is no multiple of `period`.
  int64_t span(int64_t period = 0) const {
    int64_t bytes = element;
    for (const Step& step : steps)
      bytes += period != 0 && step.stride % period == 0 ? 0 : step.stride * (step.count - 1);
    return bytes;
  }

  int64_t start;
  int64_t element;
  llvm::SmallVector<Step, 4> steps;
};

// Visits the positions of each two tensors whose ranges of addresses meet, the earlier one first.
template <class Visit>
void for_each_meeting(std::span<const Tensor* const> tensors, const Visit& visit) {
  struct Range {
    int64_t start, end;
    size_t position;
  };
  llvm::SmallVector<Range, 16> ranges;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]->defined() || tensors[i]->numel() == 0) continue;
    const Footprint footprint(*tensors[i]);
    ranges.push_back({footprint.start, footprint.start + footprint.span(), i});
  }
  std::ranges::sort(ranges, {}, &Range::start);
  for (auto* x = ranges.begin(); x != ranges.end(); ++x) {
    for (auto* y = x + 1; y != ranges.end() && y->start < x->end; ++y)
      visit(std::min(x->position, y->position), std::max(x->position, y->position));
  }
}

}  // namespace

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0) return false;
  const Footprint x(a);
  const Footprint y(b);
  if (x.start + x.span() <= y.start || y.start + y.span() <= x.start) return false;
  // They are also apart if they take different stretches of each period of some stride.
  return std::ranges::none_of(x.steps, [&](const Footprint::Step& step) {
    if (step.stride == 0) return false;
    const int64_t gap = ((y.start - x.start) % step.stride + step.stride) % step.stride;
    return x.span(step.stride) <= gap && gap + y.span(step.stride) <= step.stride;
  });
}

std::pair<size_t, size_t> first_overlap(std::span<const Tensor* const> tensors,
                                        size_t first_written) {
  std::pair first(tensors.size(), tensors.size());
  for_each_meeting(tensors, [&](size_t earlier, size_t later) {
    if (later >= first_written && may_overlap(*tensors[later], *tensors[earlier]))
      first = std::min(first, {later, earlier});
  });
  return first;
}

std::vector<bool> overlapping(std::span<const Tensor* const> tensors) {
  std::vector<bool> found(tensors.size());
  for_each_meeting(tensors, [&](size_t a, size_t b) {
    if (!(found[a] && found[b]) && may_overlap(*tensors[b], *tensors[a]))
      found[a] = found[b] = true;
  });
  return found;
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  const Footprint footprint(tensor);
  int64_t covered = footprint.element;
  for (const Footprint::Step& step : footprint.steps) {
    if (step.stride < covered) return true;
    covered += step.stride * (step.count - 1);
  }
  return false;
}

}  // namespace frit
