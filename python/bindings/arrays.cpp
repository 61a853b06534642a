#include "python/bindings/arrays.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_map>

#include "python/bindings/fail.h"
#include "python/bindings/pytorch.h"

namespace frit::python {
namespace {

using namespace nb::literals;

// In the order of DType.
constexpr auto elements = std::to_array<dlpack::Element>({
    {dlpack::truth, 8},
    {dlpack::natural, 8},
    {dlpack::integer, 8},
    {dlpack::integer, 32},
    {dlpack::integer, 64},
    {dlpack::real, 16},
    {dlpack::brain_float, 16},
    {dlpack::real, 32},
    {dlpack::real, 64},
});

// Known once a tensor of that library has been seen.
const dlpack::Exchange* pytorch_exchange = nullptr;
const dlpack::Exchange* paddle_exchange = nullptr;

// Paddle's x86 wheels bring Intel's OpenMP. Its others use the same library as frit.
const std::optional<ForeignThreads::OpenMp>& paddle_openmp() {
  using OpenMp = ForeignThreads::OpenMp;
  static const auto found = []() -> std::optional<OpenMp> {
    void* const library = dlopen("libiomp5.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return std::nullopt;
    return OpenMp{
        reinterpret_cast<decltype(OpenMp::parallel)>(dlsym(library, "GOMP_parallel")),
        reinterpret_cast<decltype(OpenMp::thread_number)>(dlsym(library, "omp_get_thread_num"))};
  }();
  return found;
}

int32_t kind_of(Device device) {
  return device.kind == Device::Kind::cpu ? dlpack::cpu : dlpack::cuda;
}

Device device_of(const dlpack::View& view) {
  if (view.device_kind == dlpack::cpu || view.device_kind == dlpack::pinned) return Device::cpu();
  if (view.device_kind == dlpack::cuda || view.device_kind == dlpack::managed)
    return Device::cuda(view.device_index);
  fail("an array is on DLPack's device type {}, but frit runs only on the CPU and CUDA",
       view.device_kind);
}

// A tensor laid out as `like`, with the elements that start at `data`. Weights that are mapped from
// a file may start at any byte.
Tensor aligned_copy(const Tensor& like, const char* data) {
  if (like.numel() == 0) return like;
  if (like.device() != Device::cpu())
    fail("the tensor {} is not aligned to its elements", like.str());
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int axis = 0; axis < like.rank(); ++axis) {
    const int64_t reach = like.strides()[axis] * (like.shape()[axis] - 1);
    (reach < 0 ? lowest : highest) += reach;
  }
  const auto element = static_cast<int64_t>(size_of(like.dtype()));
  const Tensor block = Tensor::empty(like.dtype(), {highest - lowest + 1});
  std::memcpy(block.data(), data + lowest * element, block.numel() * element);
  return Tensor::borrow(static_cast<char*>(block.data()) - lowest * element, like.dtype(),
                        like.shape(), like.strides(), {}, block.owner());
}

Tensor tensor_of(const dlpack::View& view, nb::handle array, std::shared_ptr<void> owner) {
  const auto* found = std::ranges::find(elements, view.element);
  if (found == elements.end()) {
    fail(
        "an array has the dtype {}, but frit takes only bool, u8, i8, i32, i64, f16, bf16, f32 "
        "and f64",
        nb::str(nb::getattr(array, "dtype", nb::none())).c_str());
  }
  Tensor::Sizes strides;
  if (view.strides != nullptr) strides.assign(view.strides, view.strides + view.rank);
  const auto dtype = static_cast<DType>(found - elements.begin());
  char* data = static_cast<char*>(view.data) + view.byte_offset;
  const size_t excess = reinterpret_cast<uintptr_t>(data) & (size_of(dtype) - 1);
  Tensor tensor = Tensor::borrow(data - excess, dtype, {view.shape, view.shape + view.rank},
                                 std::move(strides), device_of(view), std::move(owner));
  return excess != 0 ? aligned_copy(tensor, data) : tensor;
}

template <class Managed>
void release(Managed* managed) {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

// In another major version, only the deleter is sure to be in the same place.
void check_version(const dlpack::Versioned& managed) {
  const auto [major, minor] = managed.version;
  if (major != 1)
    fail("an array comes in DLPack {}.{}, but frit reads only version 1", major, minor);
}

template <class Managed>
Tensor consume(nb::handle capsule, nb::handle array) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::name));
  if (managed == nullptr) throw nb::python_error();
  PyCapsule_SetName(capsule.ptr(), Managed::used_name);
  std::shared_ptr<Managed> owner(managed, release<Managed>);
  if constexpr (std::same_as<Managed, dlpack::Versioned>) check_version(*managed);
  return tensor_of(managed->view, array, std::move(owner));
}

PyObject* dlpack_method() {
  static PyObject* const name = PyUnicode_InternFromString("__dlpack__");
  return name;
}

// For a buffer in the host's byte order.
std::optional<dlpack::Element> element_of(const Py_buffer& buffer) {
  std::string_view format = buffer.format;
  if (format.starts_with('=') || format.starts_with('@')) format.remove_prefix(1);
  if (format.size() != 1) return std::nullopt;
  const auto bits = static_cast<uint8_t>(8 * buffer.itemsize);
  const auto among = [&](std::string_view codes) { return codes.find(format) < codes.size(); };
  if (among("?")) return dlpack::Element{dlpack::truth, bits};
  if (among("B")) return dlpack::Element{dlpack::natural, bits};
  if (among("bilq")) return dlpack::Element{dlpack::integer, bits};
  if (among("efd")) return dlpack::Element{dlpack::real, bits};
  return std::nullopt;
}

// Where `__dlpack__` is written in Python, as JAX's is, the buffer protocol gives the same memory
// several times sooner. It refuses what is not on the host.
std::optional<Tensor> borrow_buffer(nb::handle array) {
  if (PyObject_CheckBuffer(array.ptr()) == 0 ||
      !PyFunction_Check(nb::getattr(array.type(), dlpack_method(), nb::none()).ptr()))
    return std::nullopt;
  auto lent = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(array.ptr(), lent.get(), PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::shared_ptr<Py_buffer> buffer(lent.release(), [](Py_buffer* done) {
    const nb::gil_scoped_acquire held;
    PyBuffer_Release(done);
    delete done;
  });
  const auto element = element_of(*buffer);
  if (!element) return std::nullopt;
  return tensor_of({buffer->buf, dlpack::cpu, 0, buffer->ndim, *element, buffer->shape}, array,
                   buffer);
}

nb::object capsule_of(nb::handle array) {
  static PyObject* const keywords = nb::make_tuple("max_version").release().ptr();
  static PyObject* const version = nb::make_tuple(1, 0).release().ptr();
  const std::array arguments = {array.ptr(), version};
  PyObject* capsule = PyObject_VectorcallMethod(dlpack_method(), arguments.data(), 1, keywords);
  if (capsule != nullptr) return nb::steal(capsule);
  if (PyErr_ExceptionMatches(PyExc_BufferError) != 0) {
    const nb::python_error refusal;
    fail("an array cannot be shared as it is, so copy it to a plain one: {}",
         nb::str(refusal.value()).c_str());
  }
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
  PyErr_Clear();
  return array.attr("__dlpack__")();
}

template <class Managed>
Managed* manage(Tensor tensor) {
  struct Holder {
    Tensor tensor;
    Managed managed{};
  };
  auto* holder = new Holder{std::move(tensor)};
  const Tensor& held = holder->tensor;
  holder->managed.view = {held.data(),
                          kind_of(held.device()),
                          held.device().index,
                          held.rank(),
                          elements.at(static_cast<size_t>(held.dtype())),
                          const_cast<int64_t*>(held.shape().data()),
                          const_cast<int64_t*>(held.strides().data()),
                          0};
  holder->managed.context = holder;
  holder->managed.deleter = [](Managed* self) { delete static_cast<Holder*>(self->context); };
  return &holder->managed;
}

template <class Managed>
nb::object encapsulate(const Tensor& tensor) {
  return nb::steal(PyCapsule_New(manage<Managed>(tensor), Managed::name, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Managed::name) != 0)
      release(static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::name)));
  }));
}

// Needs no GIL.
std::shared_ptr<void> allocate(const dlpack::Exchange& exchange, Device device, size_t bytes) {
  auto size = static_cast<int64_t>(bytes);
  dlpack::View wanted{nullptr, kind_of(device), device.index, 1, {dlpack::natural, 8}, &size};
  dlpack::Versioned* block = nullptr;
  std::string problem;
  const auto note = [](void* to, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(to) = message;
  };
  if (exchange.allocate(&wanted, &block, &problem, note) != 0)
    fail("cannot allocate {} bytes on {}: {}", bytes, device.str(), problem);
  const std::shared_ptr<dlpack::Versioned> owner(block, release<dlpack::Versioned>);
  check_version(*block);
  return {owner, static_cast<char*>(block->view.data) + block->view.byte_offset};
}

// What a library's `from_dlpack` is given. It was computed on the default stream.
struct Result {
  Tensor tensor;

  nb::object capsule(nb::handle stream, nb::handle max_version, nb::handle /*dl_device*/,
                     nb::handle /*copy*/) const {
    constexpr int default_stream = 1;
    if (!stream.is_none() && !stream.equal(nb::int_(default_stream))) synchronize(tensor.device());
    return max_version.is_none() ? encapsulate<dlpack::Legacy>(tensor)
                                 : encapsulate<dlpack::Versioned>(tensor);
  }
};

const dlpack::Exchange* exchange_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const dlpack::Exchange* table = nullptr;
  if (constexpr auto name = "dlpack_exchange_api"; PyCapsule_IsValid(capsule.ptr(), name) != 0)
    table = static_cast<const dlpack::Exchange*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (table != nullptr && table->version.major != 1) table = table->older;
  return table != nullptr && table->borrow != nullptr ? table : nullptr;
}

// A module that has not been imported has made no arrays.
bool derives_from(nb::handle type, const char* module, const char* name) {
  const nb::object found = nb::module_::import_("sys").attr("modules").attr("get")(module);
  const nb::object base = nb::getattr(found, name, nb::none());
  return !base.is_none() && PyObject_IsSubclass(type.ptr(), base.ptr()) == 1;
}

}  // namespace

const ArrayType& ArrayType::of(nb::handle type) {
  static auto& known = *new std::unordered_map<PyObject*, ArrayType>;
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  ArrayType traits;
  traits.exchange = exchange_of(type);
  traits.has_dlpack = traits.exchange != nullptr || nb::hasattr(type, dlpack_method());
  traits.may_be_negated = traits.exchange != nullptr && nb::hasattr(type, "is_neg");
  traits.is_masked = derives_from(type, "numpy.ma", "MaskedArray") ||
                     derives_from(type, "torch.masked", "MaskedTensor");
  if (traits.exchange != nullptr && derives_from(type, "torch", "Tensor"))
    pytorch_exchange = exchange_of(nb::module_::import_("torch").attr("Tensor"));
  if (derives_from(type, "paddle", "Tensor")) paddle_exchange = traits.exchange;
  // The reference keeps another type from taking this address.
  return known[type.inc_ref().ptr()] = traits;
}

Tensor borrow_array(nb::handle array, const dlpack::Exchange* exchange) {
  if (exchange != nullptr) {
    dlpack::View view{};
    if (exchange->borrow(array.ptr(), &view) != 0) throw nb::python_error();
    return tensor_of(view, array, nullptr);
  }
  if (auto tensor = borrow_buffer(array)) return *std::move(tensor);
  const nb::object capsule = capsule_of(array);
  return PyCapsule_IsValid(capsule.ptr(), dlpack::Versioned::name) != 0
             ? consume<dlpack::Versioned>(capsule, array)
             : consume<dlpack::Legacy>(capsule, array);
}

nb::object share_tensor(Tensor tensor, const dlpack::Exchange* exchange, nb::handle from_dlpack) {
  if (exchange == nullptr) return from_dlpack(Result{std::move(tensor)});
  if (nb::object own = pytorch::own_tensor(tensor); own.is_valid()) return own;
  PyObject* array = nullptr;
  if (exchange->adopt(manage<dlpack::Versioned>(std::move(tensor)), &array) != 0)
    throw nb::python_error();
  return nb::steal(array);
}

Guest::Guest(Device device, const dlpack::Exchange* exchange, bool shares_memory) {
  if (exchange == nullptr) return;
  if (exchange == paddle_exchange) {
    if (const auto& library = paddle_openmp()) threads.emplace(*library);
  }
  if (exchange == pytorch_exchange) pytorch::join_profiler(options);
  if (!shares_memory) return;
  if (device.kind == Device::Kind::cuda &&
      exchange->current_stream(dlpack::cuda, device.index, &options.stream) != 0)
    throw nb::python_error();
  if (exchange == pytorch_exchange) {
    pytorch::read_switches(options);
    memory.emplace(device, pytorch::allocator(device));
  } else {
    memory.emplace(device, [=](DType dtype, int64_t count) {
      return allocate(*exchange, device, count * size_of(dtype));
    });
  }
}

void bind_arrays(nb::module_& module) {
  nb::class_<Result>(module, "Result")
      .def("__dlpack__", &Result::capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Result& result) {
        const Device device = result.tensor.device();
        return nb::make_tuple(kind_of(device), device.index);
      });
}

}  // namespace frit::python
