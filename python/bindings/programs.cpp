// Compiling graphs, and running them on Python's arrays with the GIL released.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "frit/dump.h"
#include "frit/files.h"
#include "python/bindings/arrays.h"
#include "python/bindings/fail.h"
#include "python/bindings/gil.h"

namespace frit::python {
namespace {

// OpenMP's number of threads is a setting of each thread. PyTorch gives a new thread the user's
// number only when that thread first runs an op of its own, or asks.
void adopt_torch_threads() {
  thread_local bool adopted = false;
  if (adopted) return;
  static PyObject* const name = PyUnicode_InternFromString("torch._C");
  const nb::handle torch = PyDict_GetItem(PyImport_GetModuleDict(), name);
  if (!torch.is_valid() || !nb::hasattr(torch, "get_num_threads")) return;
  torch.attr("get_num_threads")();
  adopted = true;
}

template <class T>
Tensor scalar(T number) {
  Tensor tensor = Tensor::empty(dtype_of<T>(), {});
  tensor.elements<T>()[0] = number;
  return tensor;
}

// A GPU's kernels take these as arguments.
bool is_host_scalar(const Tensor& tensor) {
  return tensor.rank() == 0 && tensor.device() == Device::cpu();
}

// The tensors of one call. They run on the first device among them that is not the CPU.
struct Inputs {
  nb::list leaves;
  std::vector<Tensor> tensors;
  /// The dtype and rank of each, whether it is a Python number, and the device.
  std::string signature;
  Device device;
  /// The first array, whose library the results come back in.
  nb::object first = nb::none();
  const dlpack::Exchange* exchange = nullptr;

  explicit Inputs(nb::list given) : leaves(std::move(given)) {
    tensors.reserve(leaves.size());
    for (const nb::handle leaf : leaves) {
      const bool number = PyLong_CheckExact(leaf.ptr()) || PyFloat_CheckExact(leaf.ptr());
      const Tensor& tensor = tensors.emplace_back(number ? read_number(leaf) : read_array(leaf));
      if (device == Device::cpu()) device = tensor.device();
      signature +=
          {static_cast<char>(tensor.dtype()), static_cast<char>(number ? -1 : tensor.rank())};
    }
    signature += {static_cast<char>(device.kind), static_cast<char>(device.index)};
  }

  static Tensor read_number(nb::handle number) {
    if (PyFloat_CheckExact(number.ptr())) return scalar(nb::cast<double>(number));
    int64_t integer = 0;
    if (!nb::try_cast(number, integer)) fail("{} does not fit in i64", nb::repr(number).c_str());
    return scalar(integer);
  }

  Tensor read_array(nb::handle array) {
    const ArrayType& type = ArrayType::of(array.type());
    if (type.is_masked)
      fail("a masked array would lose its mask: fill it in, or pass its data and its mask apart");
    if (!type.has_dlpack) return borrow_array(array.attr("__array__")(), nullptr);
    static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
    if (type.may_be_negated && array.attr(is_neg)().is(Py_True))
      fail("a tensor is lazily negated: call its resolve_neg() first");
    if (first.is_none() || (exchange == nullptr && type.exchange != nullptr)) {
      first = nb::borrow(array);
      exchange = type.exchange;
    }
    return borrow_array(array, type.exchange);
  }

  // Scalars may join tensors on another device, as in PyTorch, and NumPy's arrays, as in JAX.
  void gather(Stream stream) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].device() == device || is_host_scalar(tensors[i])) continue;
      if (tensors[i].rank() == 0 ||
          nb::isinstance(leaves[i], nb::module_::import_("numpy").attr("ndarray")))
        tensors[i] = tensors[i].to(device, stream);
    }
  }

  nb::list share(std::vector<Tensor> results, nb::handle from_dlpack) const {
    nb::list arrays;
    for (Tensor& tensor : results)
      arrays.append(share_tensor(std::move(tensor), exchange, from_dlpack));
    return arrays;
  }
};

// Identical gradients share their memory, but callers scale and accumulate each one in place.
std::vector<Tensor> unshared(std::vector<Tensor> gradients, Stream stream) {
  std::unordered_set<const void*> seen;
  for (Tensor& tensor : gradients) {
    if (tensor.numel() > 0 && !seen.insert(tensor.data()).second) tensor = tensor.clone(stream);
  }
  return gradients;
}

// What a backward call needs from its forward call, besides the saved tensors.
struct Pass {
  Saved saved;
  /// The inputs, if there are arrays, whose elements may borrow their memory.
  nb::object lenders;
  /// For a `Step`, the outputs' types.
  std::vector<std::pair<DType, Tensor::Sizes>> outputs{};
};

// By output, the input that it updates.
using Updates = std::map<int, int>;

// A call that has failed after it began to write to its inputs, and so cannot be made again.
struct PartialUpdate : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::vector<Tensor> run_updating(const Program& program, const std::vector<Tensor>& inputs,
                                 const Updates& updates, RunOptions& options) {
  for (const auto& [output, input] : updates) {
    // Only a copy, such as of a misaligned tensor, has memory of frit's own.
    if (inputs.at(input).owner() != nullptr) fail("a tensor cannot be updated where it lies");
    options.outputs.resize(output + 1);
    options.outputs[output] = inputs[input];
  }
  bool began = false;
  options.began_updating = &began;
  try {
    return program.run(inputs, options).tensors();
  } catch (const std::exception& error) {
    if (!began || updates.empty()) throw;
    throw PartialUpdate(std::string(error.what()) + "; some tensors may have been updated already");
  }
}

struct Compiled {
  std::variant<Program, Vjp> program;
  Device device;
  /// Whether its calls use the memory, the stream and the switches of the arrays' library.
  bool is_guest;

  Compiled(const Graph& graph, const std::optional<std::vector<std::string>>& sources,
           int cuda_index, bool is_guest, bool fuse, bool optional_cotangents, bool keep_layout)
      : device(cuda_index < 0 ? Device::cpu() : Device::cuda(cuda_index)), is_guest(is_guest) {
    const CompileOptions options{.device = device,
                                 .fuse = fuse,
                                 .share_kernels = true,
                                 .optional_cotangents = optional_cotangents,
                                 .keep_layout = keep_layout};
    const ReleasedGil released;
    Watcher::ask_during([&] {
      if (sources) {
        program = compile_vjp(graph, *sources, options);
      } else {
        program = compile(graph, options);
      }
    });
  }

  CompiledGraph either() const {
    return std::visit([](const CompiledGraph& held) { return held; }, program);
  }

  Guest guest_of(const dlpack::Exchange* exchange) const {
    adopt_torch_threads();
    return {device, exchange, is_guest};
  }

  template <class Work>
  auto call(Inputs& inputs, const Work& work) const {
    Guest guest = guest_of(inputs.exchange);
    inputs.gather(guest.options.stream);
    const ReleasedGil released;
    return work(guest.options);
  }

  nb::list run(Inputs& inputs, nb::handle from_dlpack) const {
    Outputs outputs = call(inputs, [&](const RunOptions& options) {
      return std::get<Program>(program).run(inputs.tensors, options);
    });
    return inputs.share(std::move(outputs).tensors(), from_dlpack);
  }

  // An output that has an input's memory comes back as that input's own array.
  nb::list run_in_place(Inputs& inputs, nb::handle from_dlpack, const Updates& updates,
                        std::vector<int> donated) const {
    std::vector<Tensor> results = call(inputs, [&](RunOptions& options) {
      options.donated = donated;
      return run_updating(std::get<Program>(program), inputs.tensors, updates, options);
    });
    std::unordered_map<const void*, int> by_address;
    for (const int at : donated) by_address[inputs.tensors[at].data()] = at;
    nb::list arrays;
    for (int port = 0; port < results.size(); ++port) {
      const auto taken = by_address.find(results[port].data());
      if (updates.contains(port)) {
        arrays.append(inputs.leaves[updates.at(port)]);
      } else if (taken != by_address.end() && results[port].numel() > 0) {
        arrays.append(inputs.leaves[taken->second]);
      } else {
        arrays.append(share_tensor(std::move(results[port]), inputs.exchange, from_dlpack));
      }
    }
    return arrays;
  }

  // Saved tensors go to Python, where PyTorch can watch, move or drop them.
  nb::tuple forward(Inputs& inputs, nb::handle from_dlpack) const {
    Vjp::Forward done = call(inputs, [&](const RunOptions& options) {
      return std::get<Vjp>(program).forward(inputs.tensors, options);
    });
    const nb::list outputs = inputs.share(std::move(done.outputs).tensors(), from_dlpack);
    std::vector<Tensor> tensors = std::exchange(done.saved.tensors, {});
    nb::list saved;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto [input, output] = done.saved.sources[i];
      if (input >= 0 || output >= 0) {
        saved.append(input >= 0 ? inputs.leaves[input] : outputs[output]);
      } else {
        saved.append(share_tensor(std::move(tensors[i]), inputs.exchange, from_dlpack));
      }
    }
    Pass pass{std::move(done.saved), {}};
    // An array may hold any of these, so none of them may change either.
    if (pass.saved.has_arrays()) {
      pass.lenders = inputs.leaves;
      saved.extend(inputs.leaves);
      saved.extend(outputs);
    }
    return nb::make_tuple(outputs, saved, std::move(pass));
  }

  // `inputs` are what `forward` saved, followed by this many cotangents. It uses them up.
  nb::list backward(const Pass& pass, Inputs& inputs, size_t cotangents,
                    nb::handle from_dlpack) const {
    Saved saved = pass.saved;
    if (inputs.tensors.size() < saved.sources.size() + cotangents)
      throw InternalError("internal error: a backward call lacks some of its tensors");
    // They are dropped once the GIL is back, since their owners may need it.
    std::vector<Tensor> given;
    std::vector<Tensor> gradients = call(inputs, [&](const RunOptions& options) {
      const auto end = std::make_move_iterator(inputs.tensors.end());
      given.assign(end - cotangents, end);
      const auto begin = std::make_move_iterator(inputs.tensors.begin());
      saved.tensors.assign(begin, begin + saved.sources.size());
      return unshared(std::get<Vjp>(program).backward(saved, given, options).tensors(),
                      options.stream);
    });
    return inputs.share(std::move(gradients), from_dlpack);
  }
};

Tensor permuted(Tensor tensor, const std::vector<int>& axes) {
  if (axes.empty()) return tensor;
  if (axes.size() != tensor.rank()) fail("expected {} axes, got {}", axes.size(), tensor.str());
  Tensor::Sizes shape;
  Tensor::Sizes strides;
  for (const int axis : axes) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(tensor.strides()[axis]);
  }
  return Tensor::borrow(tensor.data(), tensor.dtype(), std::move(shape), std::move(strides),
                        tensor.device(), tensor.owner());
}

std::vector<int> inverse(const std::vector<int>& axes) {
  std::vector<int> back(axes.size());
  for (int at = 0; at < axes.size(); ++at) back.at(axes[at]) = at;
  return back;
}

// A program as one step of a PyTorch graph. Each tensor is permuted on its way in and out, so that
// the program sees dense memory whatever the layout. An integer `n` arrives as a bool[0, n].
struct Step {
  Compiled compiled;
  const dlpack::Exchange* exchange;
  std::vector<std::vector<int>> input_axes, output_axes;
  Updates updates;
  // For a Vjp: the inputs that get gradients, and whether each output passes any on.
  std::vector<int> sources;
  std::vector<bool> active;

  Tensor read(nb::handle argument, const std::vector<int>& axes, Stream stream) const {
    if (PyLong_Check(argument.ptr()))
      return Tensor::borrow(nullptr, boolean, {0, nb::cast<int64_t>(argument)}, {},
                            compiled.device);
    Tensor tensor = PyFloat_Check(argument.ptr())
                        ? scalar(nb::cast<double>(argument))
                        : permuted(borrow_array(argument, exchange), axes);
    if (tensor.rank() > 0 || is_host_scalar(tensor)) return tensor;
    return tensor.to(compiled.device, stream);
  }

  std::vector<Tensor> read_all(const nb::args& arguments, Stream stream) const {
    std::vector<Tensor> inputs;
    inputs.reserve(arguments.size());
    for (const nb::handle argument : arguments)
      inputs.push_back(read(argument, input_axes.at(inputs.size()), stream));
    return inputs;
  }

  nb::object share(Tensor tensor, const std::vector<int>& axes) const {
    return share_tensor(permuted(std::move(tensor), axes), exchange, {});
  }

  nb::list operator()(const nb::args& arguments) const {
    Guest guest = compiled.guest_of(exchange);
    const std::vector<Tensor> inputs = read_all(arguments, guest.options.stream);
    std::vector<Tensor> tensors = [&] {
      const ReleasedGil released;
      return run_updating(std::get<Program>(compiled.program), inputs, updates, guest.options);
    }();
    nb::list results;
    for (int i = 0; i < tensors.size(); ++i) {
      results.append(updates.contains(i) ? nb::borrow(arguments[updates.at(i)])
                                         : share(std::move(tensors[i]), output_axes.at(i)));
    }
    return results;
  }

  nb::tuple forward(const nb::args& arguments) const {
    const Guest guest = compiled.guest_of(exchange);
    const std::vector<Tensor> inputs = read_all(arguments, guest.options.stream);
    Vjp::Forward done = [&] {
      const ReleasedGil released;
      return std::get<Vjp>(compiled.program).forward(inputs, guest.options);
    }();
    Pass pass{std::move(done.saved), {}};
    nb::list outputs;
    for (Tensor& tensor : std::move(done.outputs).tensors()) {
      pass.outputs.emplace_back(tensor.dtype(), tensor.shape());
      outputs.append(share(std::move(tensor), output_axes.at(outputs.size())));
    }
    nb::list saved;
    for (Tensor& tensor : std::exchange(pass.saved.tensors, {})) {
      const auto [input, output] = pass.saved.sources[saved.size()];
      saved.append(input >= 0    ? nb::borrow(arguments[input])
                   : output >= 0 ? nb::borrow(outputs[output])
                                 : share(std::move(tensor), {}));
    }
    return nb::make_tuple(outputs, saved, std::move(pass));
  }

  // One that does not count may hold anything, and takes no memory if the program reads it.
  Tensor blank(const Pass& pass, size_t output, Stream stream) const {
    const auto& [dtype, shape] = pass.outputs[output];
    if (!active[output]) return Tensor::empty(dtype, shape, compiled.device, stream);
    const Tensor one = Tensor::empty(dtype, {}, compiled.device, stream);
    return Tensor::borrow(one.data(), dtype, shape, Tensor::Sizes(shape.size(), 0), one.device(),
                          one.owner());
  }

  // There is a cotangent or None for each output. The last pass may write over what was saved.
  nb::list backward(const Pass& pass, const nb::list& kept, const nb::list& cotangents,
                    bool is_last) const {
    Guest guest = compiled.guest_of(exchange);
    Stream stream = guest.options.stream;
    Saved saved = pass.saved;
    for (const auto [input, output] : saved.sources) {
      if (is_last && input < 0 && output < 0)
        guest.options.donated.push_back(static_cast<int>(saved.tensors.size()));
      const std::vector<int> axes = input >= 0    ? input_axes[input]
                                    : output >= 0 ? inverse(output_axes[output])
                                                  : std::vector<int>();
      saved.tensors.push_back(read(kept[saved.tensors.size()], axes, stream));
    }
    std::vector<Tensor> given;
    std::vector<Tensor> flags;
    for (size_t at = 0; at < pass.outputs.size(); ++at) {
      if (!is_floating(pass.outputs[at].first)) continue;
      const bool counts = !cotangents[at].is_none();
      given.push_back(counts ? read(cotangents[at], inverse(output_axes[at]), stream)
                             : blank(pass, at, stream));
      flags.push_back(scalar(counts));
    }
    if (std::ranges::count(active, true) > 1) given.insert(given.end(), flags.begin(), flags.end());
    std::vector<Tensor> gradients = [&] {
      const ReleasedGil released;
      const Vjp& vjp = std::get<Vjp>(compiled.program);
      return unshared(vjp.backward(saved, given, guest.options).tensors(), stream);
    }();
    nb::list results;
    for (const int source : sources) {
      Tensor& gradient = gradients[results.size()];
      const std::vector<int> axes = inverse(input_axes[source]);
      const auto taken = std::ranges::find_if(guest.options.donated, [&](int at) {
        return gradient.numel() > 0 && saved.tensors[at].data() == gradient.data();
      });
      if (taken == guest.options.donated.end()) {
        results.append(share(std::move(gradient), axes));
      } else {
        results.append(axes.empty() ? nb::borrow(kept[*taken])
                                    : kept[*taken].attr("permute")(axes));
      }
    }
    return results;
  }
};

}  // namespace

void bind_programs(nb::module_& module) {
  module.def("save",
             [](const Graph& graph, const std::vector<std::string>& names, const Inputs& constants,
                const std::string& note, const std::filesystem::path& folder) {
               Function function{graph, {}, note};
               for (size_t i = 0; i < names.size(); ++i)
                 function.constants[names[i]] = constants.tensors.at(i);
               const ReleasedGil released;
               save(function, folder);
             });
  nb::class_<Function>(module, "Function")
      .def("__init__",
           [](Function* self, const std::filesystem::path& path) {
             new (self) Function(load_function(path));
           })
      .def_ro("graph", &Function::graph)
      .def_ro("note", &Function::note)
      // By input: its name, its dtype, and its constant on that device or else None.
      .def("inputs",
           [](const Function& function, int cuda_index) {
             nb::list all;
             const nb::object itself = nb::cpp_function([](nb::object x) { return x; });
             for (const auto& [name, type] : function.graph.inputs()) {
               const auto found = function.constants.find(name);
               const Device device = cuda_index < 0 ? Device::cpu() : Device::cuda(cuda_index);
               all.append(
                   nb::make_tuple(name, type.dtype,
                                  found == function.constants.end()
                                      ? nb::none()
                                      : share_tensor(found->second.to(device), nullptr, itself)));
             }
             return all;
           })
      .def("outputs", [](const Function& function) {
        nb::list all;
        for (const auto& [name, type] : function.graph.outputs())
          all.append(nb::make_tuple(name, type.dtype));
        return all;
      });
  const nb::exception<PartialUpdate> partial(module, "PartialUpdate", module.attr("Error"));

  nb::class_<Inputs>(module, "Inputs")
      .def(nb::init<nb::list>())
      .def_ro("first", &Inputs::first)
      .def_prop_ro("library",
                   [](const Inputs& inputs) {
                     // Subclasses of an array type share its exchange table.
                     return inputs.exchange != nullptr
                                ? nb::cast(reinterpret_cast<uintptr_t>(inputs.exchange))
                                : nb::borrow(inputs.first.type());
                   })
      .def_prop_ro("signature",
                   [](const Inputs& inputs) {
                     return nb::bytes(inputs.signature.data(), inputs.signature.size());
                   })
      .def_prop_ro("cuda_index",
                   [](const Inputs& inputs) {
                     return inputs.device == Device::cpu() ? -1 : inputs.device.index;
                   })
      .def("types", [](const Inputs& inputs) {
        nb::list types;
        for (const Tensor& tensor : inputs.tensors)
          types.append(nb::make_tuple(tensor.dtype(), tensor.shape()));
        return types;
      });

  // The second argument makes it a guard's step.
  module.def(
      "type_key",
      [](nb::handle array, nb::handle /*unused*/) {
        const Tensor tensor = borrow_array(array, ArrayType::of(array.type()).exchange);
        Tensor::Sizes key = tensor.shape();
        key.insert(key.end(), {static_cast<int64_t>(tensor.dtype()),
                               static_cast<int64_t>(tensor.device().kind), tensor.device().index});
        return nb::bytes(key.data(), key.size() * sizeof(int64_t));
      },
      nb::arg(), nb::arg().none());

  const nb::class_<Pass> pass(module, "Pass");

  nb::class_<Compiled>(module, "Program")
      .def(nb::init<const Graph&, const std::optional<std::vector<std::string>>&, int, bool, bool,
                    bool, bool>(),
           nb::arg("graph"), nb::arg("sources").none(), nb::arg("cuda_index"), nb::arg("is_guest"),
           nb::arg("fuse"), nb::arg("optional_cotangents"), nb::arg("keep_layout"))
      .def("run", &Compiled::run)
      .def("run_in_place", &Compiled::run_in_place)
      .def("forward", &Compiled::forward)
      .def("backward", &Compiled::backward)
      .def("report", [](const Compiled& self) { return self.either().report(); })
      .def("stats", [](const Compiled& self) {
        const Stats stats = self.either().stats();
        return nb::make_tuple(stats.graph_compiles, stats.specializations, stats.kernel_compiles,
                              stats.kernels, stats.peak_bytes);
      });

  using Left = std::tuple<std::string, std::string, int64_t, std::vector<Location>>;
  module.def("dump", [](const std::filesystem::path& folder,
                        const std::map<std::string, const Compiled*>& by_subfolder, bool adds,
                        const std::vector<Left>& left, std::vector<std::string> notes) {
    std::map<std::string, CompiledGraph> programs;
    for (const auto& [subfolder, compiled] : by_subfolder)
      programs.emplace(subfolder, compiled->either());
    PageExtras extras{.notes = std::move(notes)};
    for (const Left& each : left) extras.left.push_back(std::make_from_tuple<LeftOp>(each));
    const ReleasedGil released;
    dump_all(folder, programs, adds, extras);
  });

  using Axes = std::vector<std::vector<int>>;
  nb::class_<Step>(module, "Step")
      .def("__init__",
           [](Step* self, const Compiled& compiled, nb::handle type, Axes inputs, Axes outputs,
              Updates updates, std::vector<int> sources, std::vector<bool> active) {
             const dlpack::Exchange* exchange = ArrayType::of(type).exchange;
             if (exchange == nullptr)
               fail("this PyTorch is too old: it has no DLPack exchange API");
             new (self)
                 Step{compiled,           exchange,           std::move(inputs), std::move(outputs),
                      std::move(updates), std::move(sources), std::move(active)};
           })
      .def("__call__", &Step::operator())
      .def("forward", &Step::forward)
      .def("backward", &Step::backward);
}

}  // namespace frit::python
