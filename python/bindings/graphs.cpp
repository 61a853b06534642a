// Graphs, values and sizes. No op is named here: they all go through the registry.

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "frit/transforms.h"
#include "python/bindings/arrays.h"
#include "python/bindings/fail.h"

namespace frit::python {
namespace {

// The text of a file, which many locations share.
struct Source {
  std::shared_ptr<const std::string> text;
};

Argument to_argument(Dim size) {
  return size.constant() ? Argument{*size.constant()} : Argument{size};
}

Argument to_argument(nb::handle object) {
  if (object.is_none()) return {};
  if (PyBool_Check(object.ptr())) return {nb::cast<bool>(object)};
  if (nb::isinstance<Value>(object)) return {nb::cast<Value>(object)};
  if (nb::isinstance<Dim>(object)) return to_argument(nb::cast<Dim>(object));
  if (PyLong_Check(object.ptr())) {
    int64_t integer = 0;
    if (!nb::try_cast(object, integer)) fail("{} does not fit in i64", nb::repr(object).c_str());
    return {integer};
  }
  if (PyFloat_Check(object.ptr())) return {nb::cast<double>(object)};
  if (PyUnicode_Check(object.ptr())) return {nb::cast<std::string>(object)};
  if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
    Argument::List list;
    for (const nb::handle item : object) list.push_back(to_argument(item));
    return {std::move(list)};
  }
  if (DType dtype{}; nb::try_cast(object, dtype, false)) return {dtype};
  fail("{} cannot be an argument of an op", nb::repr(object).c_str());
}

nb::object to_object(const Argument& argument) {
  return std::visit(
      []<class Held>(const Held& held) -> nb::object {
        if constexpr (std::same_as<Held, Argument::None>) {
          return nb::none();
        } else if constexpr (std::same_as<Held, Argument::List>) {
          nb::list items;
          for (const Argument& item : held) items.append(to_object(item));
          return items;
        } else {
          return nb::cast(held, nb::rv_policy::copy);
        }
      },
      argument.held);
}

Dim to_dim(const Argument& argument) {
  if (const auto* integer = argument.get<int64_t>()) return *integer;
  if (const auto* size = argument.get<Dim>()) return *size;
  fail("expected a size, got {}", describe(argument));
}

Dim read_size(nb::handle object) { return to_dim(to_argument(object)); }

std::optional<Dim> read_length(nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(read_size(object));
}

Argument::List read_list(nb::handle object) {
  Argument argument = to_argument(object);
  if (auto* list = std::get_if<Argument::List>(&argument.held)) return std::move(*list);
  fail("expected a list, got {}", describe(argument));
}

Shape read_shape(nb::handle object) {
  Shape shape;
  for (const Argument& size : read_list(object)) shape.push_back(to_dim(size));
  return shape;
}

nb::list shape_of(const Value& value) {
  nb::list sizes;
  for (const Dim size : value.shape()) sizes.append(to_object(to_argument(size)));
  return sizes;
}

nb::list describe_ops() {
  nb::list ops;
  for (const OpInfo& op : list_ops()) {
    nb::list names;
    const nb::dict defaults;
    for (const OpInfo::Parameter& parameter : op.parameters) {
      names.append(parameter.name);
      if (parameter.fallback) defaults[parameter.name.c_str()] = to_object(*parameter.fallback);
    }
    ops.append(nb::make_tuple(op.name, names, defaults, op.summary));
  }
  return ops;
}

nb::object size_arithmetic(std::string_view sign, nb::handle left, nb::handle right) {
  const Dim a = read_size(left);
  const Dim b = read_size(right);
  const auto result = [&] {
    if (sign == "+") return a + b;
    if (sign == "-") return a - b;
    if (sign == "*") return a * b;
    if (sign == "min") return min(a, b);
    if (sign == "max") return max(a, b);
    if (b == 0) fail("the size {} is divided by zero", a.str());
    return sign == "//" ? a / b : a % b;
  };
  return to_object(to_argument(result()));
}

}  // namespace

void bind_graphs(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType", "The type of a tensor's elements.");
  for (int i = 0; i <= static_cast<int>(f64); ++i) {
    const auto dtype = static_cast<DType>(i);
    dtypes.value(dtype == boolean ? "boolean" : std::string(name_of(dtype)).c_str(), dtype);
  }

  nb::class_<Dim>(module, "Dim").def("__str__", &Dim::str);
  module.def("symbol", &Dim::symbol);
  module.def("size_arithmetic", size_arithmetic);

  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", &Value::dtype)
      .def_prop_ro("is_array", [](const Value& value) { return value.type().nesting > 0; })
      .def_prop_ro("shape", shape_of)
      .def("__str__", [](const Value& value) { return value.type().str(); });

  nb::class_<Source>(module, "Source").def("__init__", [](Source* self, std::string text) {
    new (self) Source{std::make_shared<const std::string>(std::move(text))};
  });
  nb::class_<Location>(module, "Location")
      .def("__init__", [](Location* self, std::string place, std::string name, std::string op,
                          const Source& source) {
        new (self) Location{std::move(place), std::move(name), std::move(op), source.text};
      });

  nb::class_<Graph>(module, "Graph")
      .def("__init__", [](Graph* self) { (new (self) Graph)->set_location(""); })
      .def("input", [](Graph& graph, const std::string& name, DType dtype,
                       nb::handle shape) { return graph.input(name, dtype, read_shape(shape)); })
      .def("output", &Graph::output)
      .def("require_equal", [](Graph& graph, nb::handle a,
                               nb::handle b) { graph.require_equal(read_size(a), read_size(b)); })
      .def("locate", nb::overload_cast<Location>(&Graph::set_location))
      .def("apply",
           [](Graph& graph, std::string_view name, nb::handle positional) {
             return to_object(apply_op(graph, name, read_list(positional)));
           })
      .def("__str__", [](const Graph& graph) { return graph.str(false); });

  module.def("gradients",
             nb::overload_cast<const Values&, const Values&, const Values&>(gradients));
  module.def("cond", [](const Value& predicate, const Body& then, const Body& otherwise) {
    return cond(predicate, then, otherwise);
  });
  module.def("while_loop", while_loop, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def(
      "scan",
      [](Graph& graph, const ScanStep& step, const Values& initial, const Values& xs,
         nb::handle length,
         bool reverse) { return scan(graph, step, initial, xs, {read_length(length), reverse}); },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("checkpoint", [](Graph& graph, const Body& body) { return checkpoint(graph, body); });
  module.def(
      "vmap",
      [](Graph& graph, const Body& body, const Values& xs, nb::handle length) {
        std::vector<bool> varies;
        const Values results = vmap(graph, body, xs, read_length(length), &varies);
        return std::pair(results, varies);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("jvp", jvp);
  using Rule = std::function<std::vector<std::optional<Value>>(const Values&, const Values&)>;
  module.def("custom_vjp", [](const Body& body, const Rule& rule, const Values& operands) {
    const auto with_zeros = [&](const Values& xs, const Values& cotangents) {
      Values terms;
      for (const std::optional<Value>& term : rule(xs, cotangents))
        terms.push_back(term.value_or(Value()));
      return terms;
    };
    return custom_vjp(body, with_zeros, operands);
  });
  module.def("ops", describe_ops);
}

}  // namespace frit::python
