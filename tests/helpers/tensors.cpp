#include "tests/helpers/tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "frontend/ir/dtype.h"
#include "support/fail.h"

namespace frit::test {
namespace {

// The standard distributions differ between libraries, and a seed should mean one test.
double unit_draw(Random& random) { return std::ldexp(static_cast<double>(random() >> 11), -53); }

// The address of the element at a row-major position.
char* address_of(const Tensor& tensor, int64_t position) {
  int64_t offset = 0;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    offset += position % tensor.shape()[axis] * tensor.strides()[axis];
    position /= tensor.shape()[axis];
  }
  return static_cast<char*>(tensor.data()) + offset * static_cast<int64_t>(size_of(tensor.dtype()));
}

template <class Element>
Tensor generated(DType dtype, const Tensor::Sizes& shape, const Element& element) {
  Tensor result = Tensor::empty(dtype, shape);
  for (int64_t at = 0; at < result.numel(); ++at) {
    write_number(address_of(result, at), dtype, element(at));
  }
  return result;
}

}  // namespace

Number element_of(const Tensor& tensor, int64_t position) {
  return read_number(address_of(tensor, position), tensor.dtype());
}

Tensor random_tensor(Random& random, DType dtype, const Tensor::Sizes& shape,
                     std::optional<Interval> interval) {
  Interval from = interval.value_or(is_floating(dtype) ? Interval{-3, 3} : Interval{-9, 10});
  if (dtype == u8) from.low = std::max(from.low, 0.0);
  return generated(dtype, shape, [&](int64_t) -> Number {
    const double drawn = from.low + (from.high - from.low) * unit_draw(random);
    if (is_floating(dtype)) return drawn;
    const auto whole = static_cast<int64_t>(std::floor(drawn));
    return dtype == boolean ? whole & 1 : whole;
  });
}

Tensor coarse_tensor(Random& random, DType dtype, const Tensor::Sizes& shape) {
  static constexpr std::array choices = {0.0, -0.0, 1.0, -1.0, 2.0, 3.0, -3.0, 0.5, -1.5, 2.5};
  return generated(dtype, shape, [&](int64_t) { return choices.at(random() % choices.size()); });
}

Tensor with_special_values(Random& random, const Tensor& tensor, double share) {
  const DType dtype = tensor.dtype();
  std::vector<Number> specials = {lowest(dtype), highest(dtype), 0.0};
  if (is_floating(dtype)) specials.insert(specials.end(), {-0.0, std::nan("")});
  return generated(dtype, tensor.shape(), [&](int64_t at) {
    return unit_draw(random) < share ? specials[random() % specials.size()]
                                     : element_of(tensor, at);
  });
}

Tensor strided_copy(Random& random, const Tensor& tensor) {
  std::vector<int> order(tensor.rank());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random() % i]);

  Tensor::Sizes strides(tensor.rank());
  int64_t span = 1 + static_cast<int64_t>(random() % 2);
  int64_t first = 1;
  for (const int axis : order) {
    const int64_t size = std::max<int64_t>(tensor.shape()[axis], 1);
    const bool reversed = random() % 4 == 0;
    strides[axis] = reversed ? -span : span;
    if (reversed) first += span * (size - 1);
    span = span * size + static_cast<int64_t>(random() % 3);
  }

  // All bits set is NaN, or an index out of range, so that reading a gap shows.
  const size_t width = size_of(tensor.dtype());
  const Tensor memory = Tensor::empty(tensor.dtype(), {span + 1});
  std::memset(memory.data(), 0xff, memory.numel() * width);
  Tensor result = Tensor::borrow(static_cast<char*>(memory.data()) + first * width, tensor.dtype(),
                                 tensor.shape(), strides, Device::cpu(), memory.owner());
  for (int64_t at = 0; at < tensor.numel(); ++at) {
    std::memcpy(address_of(result, at), address_of(tensor, at), width);
  }
  return result;
}

Tensor placed_on(Device device, const Tensor& tensor) {
  if (device == tensor.device()) return tensor;
  if (tensor.numel() == 0) return Tensor::empty(tensor.dtype(), tensor.shape(), device);
  int64_t before = 0;
  int64_t after = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  const size_t lead = before * size_of(tensor.dtype());
  const Tensor memory = Tensor::borrow(static_cast<char*>(tensor.data()) - lead, tensor.dtype(),
                                       {before + after + 1}, {}, tensor.device())
                            .to(device);
  return Tensor::borrow(static_cast<char*>(memory.data()) + lead, tensor.dtype(), tensor.shape(),
                        tensor.strides(), device, memory.owner());
}

testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance,
                                  double least_scale) {
  if (got.shape() != want.shape()) {
    return testing::AssertionFailure() << "got " << got.str() << ", want " << want.str();
  }
  const Tensor host = got.to(Device::cpu());
  double scale = least_scale;
  for (const double value : want.values()) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  const double allowed = tolerance * scale;

  for (int64_t at = 0; at < got.numel(); ++at) {
    const Number a = element_of(host, at);
    const Number b = element_of(want, at);
    bool close = a == convert(b, got.dtype());
    if (!close && is_floating(got.dtype())) {
      close = std::isnan(to_double(b)) ? std::isnan(to_double(a))
                                       : std::abs(to_double(a) - to_double(b)) <= allowed;
    }
    if (!close) {
      return testing::AssertionFailure()
             << fmt::format("element {} of {} is {}, but should be {} within {}", at, got.str(),
                            to_string(a), to_string(b), allowed);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace frit::test
