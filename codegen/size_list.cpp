#include "codegen/size_list.h"

#include <algorithm>

namespace frit {

SizeList::SizeList(std::span<const Dim> symbols, std::span<const Dim> sizes)
    : program_(symbols), symbols_(symbols.size()) {
  for (const Dim size : sizes) results_.push_back(program_.add(size));
}

SizeList::SizeList(const Kernel& kernel, std::span<const Dim> sizes)
    : SizeList(kernel.sizes, sizes) {
  for (const Parameter& buffer : kernel.buffers)
    strides_.push_back(buffer.external ? buffer.shape.size() : 0);
}

SizeList::Values SizeList::evaluate(const Arguments& arguments) const {
  Values values;
  values.resize_for_overwrite(results_.size() + program_.registers());
  int64_t* registers = values.data() + results_.size();
  int64_t* next = std::ranges::copy(arguments.sizes, registers).out;
  for (size_t i = 0; next != registers + symbols_; ++i)
    next = std::copy_n(arguments.buffers[i].strides, strides_[i], next);
  program_.run(registers);
  for (size_t i = 0; i < results_.size(); ++i) values[i] = registers[results_[i]];
  values.truncate(results_.size());
  return values;
}

}  // namespace frit
