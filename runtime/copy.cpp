#include "runtime/copy.h"

#include <cstring>
#include <map>
#include <tuple>

#include "frit/frit.h"
#include "support/mutex.h"

namespace frit {
namespace {

// Up to here one thread's memcpy beats a kernel.
constexpr int64_t small_bytes = 64 << 10;

Program compile_sum(const Tensor& to, const std::vector<Tensor>& terms) {
  Shape shape;
  for (int axis = 0; axis < to.rank(); ++axis)
    shape.push_back(Dim::symbol("n" + std::to_string(axis)));
  Graph graph;
  Value sum = graph.input("from", terms[0].dtype(), shape);
  if (terms.size() > 1) sum = sum + graph.input("other", terms[0].dtype(), shape);
  graph.output("to", cast(sum, to.dtype()));
  return compile(graph, {.device = to.device()});
}

Tensor without_unit_axes(const Tensor& x) {
  Tensor::Sizes shape;
  Tensor::Sizes strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == 1) continue;
    shape.push_back(x.shape()[axis]);
    strides.push_back(x.strides()[axis]);
  }
  return view_of(x, shape, strides);
}

void store_sum(Tensor to, std::vector<Tensor> terms, Stream stream) {
  // A tensor may have more axes than a kernel, but only if most of them are 1.
  constexpr int usual_rank = 8;
  if (to.rank() > usual_rank) {
    to = without_unit_axes(to);
    for (Tensor& term : terms) term = without_unit_axes(term);
  }

  using Key = std::tuple<Device::Kind, int, DType, DType, int, size_t>;
  static Mutex mutex;
  static auto& programs = *new std::map<Key, Program>;

  const Key key{to.device().kind, to.device().index, terms[0].dtype(),
                to.dtype(),       to.rank(),         terms.size()};
  std::unique_lock lock(mutex);
  auto found = programs.find(key);
  if (found == programs.end()) found = programs.emplace(key, compile_sum(to, terms)).first;
  lock.unlock();
  found->second.run(terms, {.stream = stream, .outputs = {to}});
}

}  // namespace

int64_t bytes_of(const Tensor& tensor) {
  return tensor.numel() * static_cast<int64_t>(size_of(tensor.dtype()));
}

Tensor view_of(const Tensor& tensor, Tensor::Sizes shape, Tensor::Sizes strides, int64_t offset) {
  const auto width = static_cast<int64_t>(size_of(tensor.dtype()));
  return Tensor::borrow(static_cast<char*>(tensor.data()) + offset * width, tensor.dtype(),
                        std::move(shape), std::move(strides), tensor.device(), tensor.owner());
}

void copy_strided(const Tensor& to, const Tensor& from, Stream stream) {
  const int64_t bytes = bytes_of(to);
  if (bytes == 0) return;
  if (bytes <= small_bytes && to.device() == Device::cpu() && to.dtype() == from.dtype() &&
      to.is_contiguous() && from.is_contiguous()) {
    std::memcpy(to.data(), from.data(), bytes);
    return;
  }
  store_sum(to, {from}, stream);
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor.contiguous();
  Tensor result = Tensor::empty(dtype, tensor.shape(), tensor.device());
  copy_strided(result, tensor, nullptr);
  return result;
}

void add_strided(const Tensor& to, const Tensor& a, const Tensor& b, Stream stream) {
  store_sum(to, {a, b}, stream);
}

}  // namespace frit
