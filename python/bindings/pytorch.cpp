#include "python/bindings/pytorch.h"

#include <dlfcn.h>

#include <array>
#include <string>

#include "python/bindings/fail.h"

namespace frit::python::pytorch {
namespace {

using namespace nb::literals;

// In the order of DType.
constexpr auto dtype_names = std::to_array(
    {"bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"});

// Part of PyTorch's stable C interface, torch/csrc/inductor/aoti_torch/c/shim.h. Each function
// gives 0 on success. Using it needs neither PyTorch's headers nor the GIL.
struct Torch {
  using Handle = void*;

  nb::module_ module = nb::module_::import_("torch");
  nb::object core = module.attr("_C");
  nb::object steal_tensors = core.attr("_aoti").attr("alloc_tensors_by_stealing_from_void_ptrs");
  nb::object is_deterministic = core.attr("_get_deterministic_algorithms");
  // Unlike `allow_tf32`, it answers whichever of the old and the new switches were used.
  nb::object f32_precision = core.attr("_get_fp32_precision_getter");
  nb::str cuda{"cuda"}, matmul{"matmul"}, tf32{"tf32"};

  void* library = dlopen(nb::str(core.attr("__file__")).c_str(), RTLD_LAZY | RTLD_NOLOAD);

  template <class Function>
  Function* find(const std::string& name) const {
    void* function = library != nullptr ? dlsym(library, ("aoti_torch_" + name).c_str()) : nullptr;
    if (function == nullptr) fail("frit cannot use this PyTorch: it has no aoti_torch_{}", name);
    return reinterpret_cast<Function*>(function);
  }

  using Empty = int32_t(int64_t rank, const int64_t* shape, const int64_t* strides, int32_t dtype,
                        int32_t device_kind, int32_t device_index, Handle* result);
  using Reinterpret = int32_t(Handle tensor, int64_t rank, const int64_t* shape,
                              const int64_t* strides, int64_t offset, Handle* result);
  using DataOf = int32_t(Handle tensor, void** result);
  using Drop = int32_t(Handle tensor);
  Empty* empty = find<Empty>("empty_strided");
  Reinterpret* reinterpret = find<Reinterpret>("_reinterpret_tensor");
  DataOf* data_of = find<DataOf>("get_data_ptr");
  Drop* drop = find<Drop>("delete_tensor_object");

  int32_t cpu_kind = find<int32_t()>("device_type_cpu")();
  int32_t cuda_kind = find<int32_t()>("device_type_cuda")();
  std::array<int32_t, dtype_names.size()> dtype_codes{};

  Torch() {
    for (size_t i = 0; i < dtype_names.size(); ++i)
      dtype_codes.at(i) = find<int32_t()>(std::string("dtype_") + dtype_names.at(i))();
  }

  nb::object dtype_named(DType dtype) const {
    return module.attr(dtype_names.at(static_cast<size_t>(dtype)));
  }

  // A new tensor, which autograd does not take for a view.
  nb::object on_storage_of(Handle block, const Tensor::Sizes& shape, const Tensor::Sizes& strides,
                           int64_t offset) const {
    Handle made = nullptr;
    if (reinterpret(block, std::ssize(shape), shape.data(), strides.data(), offset, &made) != 0)
      throw InternalError("internal error: PyTorch cannot lay a tensor over its own storage");
    return steal_tensors(nb::make_tuple(nb::capsule(made)))[0];
  }
};

// The GIL guards it. A static's own lock would deadlock if an import let another thread run.
const Torch& torch() {
  static const Torch* loaded = nullptr;
  if (loaded == nullptr) loaded = new Torch;
  return *loaded;
}

// The deleter of memory from `allocator`, and so the way back to its tensor.
struct Block {
  const Torch* api;
  Torch::Handle tensor;
  DType dtype;
  int64_t count;

  void operator()(void* /*data*/) const { api->drop(tensor); }
};

}  // namespace

ForeignMemory::Allocate allocator(Device device) {
  return [api = &torch(), device](DType dtype, int64_t count) {
    Block block{api, nullptr, dtype, count};
    const auto attempt = [&] {
      const int64_t stride = 1;
      return api->empty(1, &count, &stride, api->dtype_codes.at(static_cast<size_t>(dtype)),
                        device == Device::cpu() ? api->cpu_kind : api->cuda_kind, device.index,
                        &block.tensor) == 0;
    };
    if (!attempt()) {
      // The C interface drops the exception, which is usually a torch.OutOfMemoryError.
      const nb::gil_scoped_acquire held;
      api->module.attr("empty")(count, "dtype"_a = api->dtype_named(dtype),
                                "device"_a = device.str().c_str());
      if (!attempt())
        fail("PyTorch cannot allocate {} on {}", Type{dtype, {count}}.str(), device.str());
    }
    void* data = nullptr;
    api->data_of(block.tensor, &data);
    return std::shared_ptr<void>(data, block);
  };
}

nb::object own_tensor(const Tensor& tensor) {
  const Block* block = std::get_deleter<Block>(tensor.owner());
  if (block == nullptr) return {};
  const Torch& api = *block->api;
  const int64_t offset =
      (static_cast<char*>(tensor.data()) - static_cast<char*>(tensor.owner().get())) /
      static_cast<int64_t>(size_of(tensor.dtype()));
  if (block->dtype == tensor.dtype())
    return api.on_storage_of(block->tensor, tensor.shape(), tensor.strides(), offset);

  // A kernel wrote it over a temporary of another dtype.
  nb::list shape;
  nb::list strides;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    shape.append(tensor.shape()[axis]);
    strides.append(tensor.strides()[axis]);
  }
  return api.on_storage_of(block->tensor, {block->count}, {1}, 0)
      .attr("view")(api.dtype_named(tensor.dtype()))
      .attr("as_strided")(shape, strides, offset)
      .attr("data");
}

void read_switches(RunOptions& options) {
  const Torch& api = torch();
  options.deterministic = api.is_deterministic().is(Py_True);
  options.allow_tf32 = api.f32_precision(api.cuda, api.matmul).equal(api.tf32);
  // PyTorch's own waits, as in `loss.item()`, see no other kind of failure.
  options.fatal_faults = true;
}

void join_profiler(RunOptions& options) {
  static PyObject* const module = PyUnicode_InternFromString("torch.autograd.profiler");
  static PyObject* const flag = PyUnicode_InternFromString("_is_profiler_enabled");
  PyObject* const profiler = PyDict_GetItem(PyImport_GetModuleDict(), module);
  if (profiler == nullptr || PyDict_GetItem(PyModule_GetDict(profiler), flag) != Py_True) return;
  options.around_step = [](const std::string& name, const std::function<void()>& step) {
    const nb::gil_scoped_acquire held;
    const nb::object event = nb::module_::import_("torch._C._profiler")
                                 .attr("_RecordFunctionFast")(("frit::" + name).c_str());
    event.attr("__enter__")();
    const auto end = [&] { event.attr("__exit__")(nb::none(), nb::none(), nb::none()); };
    try {
      const nb::gil_scoped_release released;
      step();
    } catch (const std::exception&) {
      end();
      throw;
    }
    end();
  };
}

}  // namespace frit::python::pytorch
