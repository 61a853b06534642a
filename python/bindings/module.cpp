// frit._core: what the Python package needs from the library. None of it is public.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "frit/cache.h"
#include "frit/embedding.h"
#include "frit/error.h"
#include "python/bindings/arrays.h"
#include "python/bindings/gil.h"

NB_MODULE(_core, module) {
  using namespace frit::python;
  // Compiled programs are cached in module globals, which may outlive the extension at exit.
  nb::set_leak_warnings(false);
  const nb::exception<frit::Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<frit::InternalError> bug(module, "InternalError", PyExc_RuntimeError);
  error.attr("__doc__") = "A mistake in a program or in its inputs, or a failure of the machine.";
  bug.attr("__doc__") = "A bug in frit itself. Please report it.";
  error.attr("__module__") = "frit";
  bug.attr("__module__") = "frit";
  module.attr("version") = FRIT_VERSION;
  module.def("clear_cache", &frit::clear_cache, "Deletes the kernels that are cached on disk.",
             nb::call_guard<ReleasedGil>());
  module.def("read_cache", [](const std::vector<std::string>& recipe) -> nb::object {
    const std::optional<std::string> found = frit::read_cache(recipe);
    if (!found) return nb::none();
    return nb::bytes(found->data(), found->size());
  });
  module.def("write_cache", [](const std::vector<std::string>& recipe, const nb::bytes& contents) {
    frit::write_cache(recipe, {contents.c_str(), contents.size()});
  });
  module.def(
      "empty_pool",
      [](int cuda_index) {
        frit::empty_pool(cuda_index < 0 ? frit::Device::cpu() : frit::Device::cuda(cuda_index));
      },
      nb::call_guard<ReleasedGil>());
  module.def("cuda_versions", &frit::cuda::toolkit_versions);
  bind_graphs(module);
  bind_arrays(module);
  bind_trees(module);
  bind_guards(module);
  bind_programs(module);
}
