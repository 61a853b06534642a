#include "frontend/ops/windows.h"

namespace frit {

Argument pack(const Extents& x) { return x.list.size() == 1 ? pack(x.list[0]) : pack(x.list); }

Shape for_each_axis(Module& module, std::string_view name, const Argument& given, int count,
                    int least) {
  Shape sizes;
  try {
    sizes = unpacked<OneOrMany>(given).list;
  } catch (const Error& error) {
    fail("argument {}: {}", name, error.what());
  }
  if (sizes.size() == 1) sizes.resize(count, sizes[0]);
  if (sizes.size() != count)
    fail("{} must be one size, or one for each of {} axes, got {}", name, count, to_string(sizes));
  for (const Dim size : sizes)
    module.require(at_least(size, least), "{} must be at least {}, got {}", name, least, size);
  return sizes;
}

std::vector<int64_t> fixed_for_each_axis(Module& module, std::string_view name,
                                         const Argument& given, int count) {
  std::vector<int64_t> numbers;
  for (const Dim size : for_each_axis(module, name, given, count, 1)) {
    if (!size.constant()) fail("{} must be known while compiling, got {}", name, size);
    numbers.push_back(*size.constant());
  }
  return numbers;
}

void require_kernel_fits(const Value& x, int axis, Dim padding, Dim span) {
  module_of(x).require(at_least(x.size(axis) + padding, span),
                       "the kernel covers {}, but axis {} of {} has only {} with its padding", span,
                       axis, x, x.size(axis) + padding);
}

}  // namespace frit
