#include <algorithm>

#include "runtime/copy.h"
#include "runtime/exec/host_work.h"

namespace frit {
namespace {

// An array that may be changed: the datum itself if no one else holds it.
DatumPtr writable(DatumPtr datum) {
  if (datum.use_count() > 1) datum = std::make_shared<Datum>(datum->array);
  return datum;
}

DatumPtr carrier_of(Tensor::Sizes shape, Device device) {
  return std::make_shared<Datum>(Tensor::borrow(nullptr, boolean, std::move(shape), {}, device));
}

// Elements [start, start + length) of an axis or, with no length, element `start` without the axis.
Tensor piece_of(const Tensor& whole, int axis, int64_t start, std::optional<int64_t> length) {
  Tensor::Sizes shape = whole.shape();
  Tensor::Sizes strides = whole.strides();
  const int64_t offset =
      whole.numel() > 0 ? start * strides[axis] * static_cast<int64_t>(size_of(whole.dtype())) : 0;
  if (length) {
    shape[axis] = *length;
  } else {
    shape.erase(shape.begin() + axis);
    strides.erase(strides.begin() + axis);
  }
  return Tensor::borrow(static_cast<char*>(whole.data()) + offset, whole.dtype(), std::move(shape),
                        std::move(strides), whole.device(), whole.owner());
}

std::vector<const Tensor*> all_elements(const HostWork& work, const DatumArray& array) {
  std::vector<const Tensor*> elements;
  array.for_each([&](int64_t index, const DatumPtr& element) {
    if (index != elements.size())
      work.refuse("element {} of an array of length {} was never written", elements.size(),
                  array.length());
    elements.push_back(&element->tensor);
  });
  return elements;
}

DatumPtr sum_of(const HostWork& work, DatumPtr a, DatumPtr b) {
  if (a->tensor.defined()) {
    if (a->tensor.shape() != b->tensor.shape())
      work.refuse("cannot add {} and {}", a->tensor.str(), b->tensor.str());
    DatumPtr sum =
        work.context.allocate(a->tensor.dtype(), a->tensor.shape(), work.runnable.device);
    add_strided(sum->tensor, a->tensor, b->tensor, work.context.options.stream);
    return sum;
  }
  if (a->array.count() < b->array.count()) std::swap(a, b);
  a = writable(std::move(a));
  b->array.for_each([&](int64_t index, const DatumPtr& term) {
    DatumPtr before = a->array.get(index);
    a->array.set(index, before != nullptr ? sum_of(work, std::move(before), term) : term);
  });
  return a;
}

}  // namespace

Tensor::Sizes HostWork::expected_shape() const {
  Tensor::Sizes shape(step.shape.size());
  std::ranges::transform(step.shape, shape.begin(), [&](const step::Host::Size& size) {
    return size.binds ? -1 : registers[size.size];
  });
  return shape;
}

DatumPtr HostWork::operator()(const host::Pack& /*pack*/) const {
  return carrier_of(expected_shape(), runnable.device);
}
DatumPtr HostWork::operator()(const host::Empty& /*empty*/) const {
  return std::make_shared<Datum>();
}
DatumPtr HostWork::operator()(const host::Measure& /*measure*/) const {
  return carrier_of({0, operands[0]->array.length()}, runnable.device);
}
DatumPtr HostWork::operator()(const host::Add& /*add*/) const {
  return sum_of(*this, std::move(operands[0]), std::move(operands[1]));
}

DatumPtr HostWork::operator()(const host::Set& set) const {
  if (registers[set.index] == INT64_MAX) refuse("the index {} is too large", registers[set.index]);
  DatumPtr result = writable(std::move(operands[0]));
  result->array.set(registers[set.index], operands.size() > 1 ? std::move(operands[1]) : nullptr);
  return result;
}

DatumPtr HostWork::operator()(const host::Get& get) const {
  const DatumArray& array = operands[0]->array;
  if (DatumPtr element = array.get(registers[get.index])) return element;
  if (!get.or_zeros)
    refuse("element {} of an array of length {} was never written", registers[get.index],
           array.length());
  if (step.type.nesting > 0) return std::make_shared<Datum>();
  DatumPtr zeros = context.allocate(step.type.dtype, expected_shape(), runnable.device);
  runnable.backend->zero(zeros->tensor.data(), bytes_of(zeros->tensor), context.options.stream);
  return zeros;
}

DatumPtr HostWork::operator()(const host::Has& has) const {
  const DatumArray& array = operands[0]->array;
  const bool found = has.index ? array.get(registers[*has.index]) != nullptr : array.count() > 0;
  // On the host, where a branch can read it without a wait.
  DatumPtr result = context.allocate(boolean, {}, Device::cpu());
  result->tensor.elements<bool>()[0] = found;
  return result;
}

DatumPtr HostWork::operator()(const host::Sizes& sizes) const {
  std::vector<int64_t> values;
  for (const Tensor* element : all_elements(*this, operands[0]->array))
    values.push_back(element->shape()[sizes.axis]);
  DatumPtr result = context.allocate(i64, {std::ssize(values)}, runnable.device);
  if (!values.empty())
    runnable.backend->upload(result->tensor.data(), values.data(), bytes_of(result->tensor),
                             context.options.stream);
  return result;
}

DatumPtr HostWork::operator()(const host::Join& join) const {
  const std::vector<const Tensor*> elements = all_elements(*this, operands[0]->array);
  Tensor::Sizes shape = expected_shape();
  if (!elements.empty()) {
    shape = elements[0]->shape();
    if (join.stacks) shape.insert(shape.begin() + join.axis, 0);
  } else if (std::ranges::count(shape, -1) > 0) {
    refuse("the array is empty, so the result has no shape");
  }
  shape[join.axis] = 0;
  for (size_t i = 0; i < elements.size(); ++i) {
    Tensor::Sizes others = elements[i]->shape();
    shape[join.axis] = checked_add(
        shape[join.axis],
        join.stacks ? 1 : std::exchange(others[join.axis], elements[0]->shape()[join.axis]));
    if (others == elements[0]->shape()) continue;
    refuse("element 0 is {}, but element {} is {}{}", elements[0]->str(), i, elements[i]->str(),
           join.stacks ? "" : fmt::format("; they may differ only in axis {}", join.axis));
  }

  DatumPtr result = context.allocate(step.type.dtype, std::move(shape), runnable.device);
  int64_t start = 0;
  for (const Tensor* element : elements) {
    const std::optional<int64_t> length =
        join.stacks ? std::nullopt : std::optional(element->shape()[join.axis]);
    copy_strided(piece_of(result->tensor, join.axis, start, length), *element,
                 context.options.stream);
    start += length.value_or(1);
  }
  return result;
}

DatumPtr HostWork::operator()(const host::Split& split) const {
  const Tensor& whole = operands[0]->tensor;
  const int64_t extent = whole.shape()[split.axis];
  auto result = std::make_shared<Datum>();
  if (operands.size() == 1) {
    for (int64_t i = 0; i < extent; ++i) {
      context.check_cancelled();
      result->array.set(i, std::make_shared<Datum>(piece_of(whole, split.axis, i, {})));
    }
    return result;
  }
  const Tensor sizes = operands[1]->tensor.to(Device::cpu(), context.options.stream).contiguous();
  int64_t total = 0;
  for (const int64_t size : sizes.elements<int64_t>()) {
    if (size < 0) refuse("the size {} is negative", size);
    total = checked_add(total, size);
  }
  if (total != extent)
    refuse("the sizes add up to {}, but axis {} of {} has {}", total, split.axis, whole.str(),
           extent);
  int64_t start = 0;
  for (const int64_t size : sizes.elements<int64_t>()) {
    result->array.set(result->array.count(),
                      std::make_shared<Datum>(
                          piece_of(whole, split.axis, std::exchange(start, start + size), size)));
  }
  return result;
}

}  // namespace frit
