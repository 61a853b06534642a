// Repeats the steps of a trace's guards, of which a model has thousands. See frit/_outside.

#include <array>

#include "python/bindings/arrays.h"

namespace frit::python {
namespace {

nb::object call(nb::handle function, nb::handle first, nb::handle second) {
  const std::array arguments = {first.ptr(), second.ptr()};
  return nb::steal(PyObject_Vectorcall(function.ptr(), arguments.data(), 2, nullptr));
}

// Sets `values[at] = read(values[parent], key)`. Gives whether that passes the test.
bool passes(nb::handle step, const nb::list& values) {
  const auto part = [&](int at) { return nb::handle(PyTuple_GET_ITEM(step.ptr(), at)); };
  const nb::handle parent = PyList_GET_ITEM(values.ptr(), PyLong_AsSsize_t(part(2).ptr()));
  const nb::object value = call(part(1), parent, part(3));
  if (!value.is_valid()) return false;
  PyList_SetItem(values.ptr(), PyLong_AsSsize_t(part(0).ptr()), value.inc_ref().ptr());
  const nb::handle test = part(4);
  const nb::handle expected = part(5);
  if (test.is(nb::handle(&PyType_Type))) return value.type().is(expected);
  if (test.is_none() || value.is(expected)) return true;
  const nb::object verdict = call(test, value, expected);
  return verdict.is_valid() && PyObject_IsTrue(verdict.ptr()) == 1;
}

int64_t first_failure(const nb::tuple& steps, const nb::list& values) {
  for (int64_t at = 0; at < steps.size(); ++at) {
    if (passes(PyTuple_GET_ITEM(steps.ptr(), at), values)) continue;
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0)
      throw nb::python_error();
    PyErr_Clear();
    return at;
  }
  return -1;
}

}  // namespace

void bind_guards(nb::module_& module) { module.def("first_failure", first_failure); }

}  // namespace frit::python
