#include "runtime/cuda/sort.h"

#include <array>
#include <bit>

#include "codegen/cuda/sort.h"
#include "frontend/sizes/polynomial.h"

namespace frit::cuda {

const Function& Sorter::function_for(Gpu& gpu, DType dtype) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = functions_.find(dtype); found != functions_.end()) return found->second;
  return functions_
      .try_emplace(dtype, gpu, emit_row_sort(dtype), target_for(gpu.capability()), compiles_)
      .first->second;
}

void Sorter::sort(Gpu& gpu, const Sorting& sorting, Stream stream) {
  const Function& function = function_for(gpu, sorting.dtype);
  const auto bits = static_cast<int64_t>(std::bit_width<uint64_t>(sorting.length - 1));
  const int64_t width = int64_t{1} << bits;
  const int64_t total = checked_mul(sorting.rows, width);
  const std::shared_ptr<void> entries =
      width > sort_tile ? gpu.allocate(checked_mul(total, 2 * sizeof(int64_t)), stream) : nullptr;
  const std::array<BufferArgument, 3> buffers{
      {{sorting.keys, nullptr}, {entries.get(), nullptr}, {sorting.positions, nullptr}}};
  const auto step = [&](int64_t run, int64_t gap) {
    const std::array<int64_t, 7> sizes{
        total, sorting.length, bits, sorting.count, sorting.descending ? 1 : 0, run, gap};
    function.launch({nullptr, sizes, buffers, true, stream, nullptr});
  };
  step(2, 1);
  for (int64_t run = int64_t{2} * sort_tile; run <= width; run *= 2) {
    for (int64_t gap = run / 2; gap >= sort_tile / 2; gap /= 2) step(run, gap);
  }
}

}  // namespace frit::cuda
