// Nested tuples, lists, dicts and dataclasses, taken apart and put together again on every call.
//
// A structure is a flat tuple in prefix order, so it is quick to hash. Each entry is `...` for a
// leaf; `None`, a type and a value for something static; or a container's type and its length, or
// its keys, followed by its items.

#include <nanobind/stl/optional.h>

#include "python/bindings/arrays.h"
#include "python/bindings/fail.h"

namespace frit::python {
namespace {

constexpr int deepest = 200;

bool is_leaf(nb::handle item) {
  static PyObject* const array = PyUnicode_InternFromString("__dlpack__");
  static PyObject* const scalar_or_traced = PyUnicode_InternFromString("__array__");
  // NumPy's strings have the methods of its numbers.
  if (PyUnicode_Check(item.ptr()) || PyBytes_Check(item.ptr())) return false;
  return PyLong_CheckExact(item.ptr()) || PyFloat_CheckExact(item.ptr()) ||
         (!item.is_none() && (PyObject_HasAttr(item.type().ptr(), array) != 0 ||
                              PyObject_HasAttr(item.type().ptr(), scalar_or_traced) != 0));
}

// What is rare is left to Python.
nb::object helper(const char* name) {
  static PyObject* const helpers = nb::module_::import_("frit._support.trees").release().ptr();
  return nb::handle(helpers).attr(name);
}

struct Flattener {
  /// For a call's arguments, the structure holds a key in place of each static value.
  bool for_call;
  /// The depth from which a dataclass that is a setting is static.
  int settings_from;
  nb::list leaves, structure, statics;

  void add(nb::handle tree, int depth) {
    static PyObject* const fields = PyUnicode_InternFromString("__dataclass_fields__");
    if (depth > deepest) fail("containers nest more than {} deep; does one hold itself?", deepest);
    if (PyTuple_Check(tree.ptr()) || PyList_Check(tree.ptr())) {
      structure.append(tree.type());
      structure.append(nb::len(tree));
      for (const nb::handle item : tree) add(item, depth + 1);
    } else if (PyDict_Check(tree.ptr())) {
      add_named(tree.type(), tree, depth);
    } else if (is_leaf(tree)) {
      structure.append(nb::ellipsis());
      leaves.append(tree);
    } else if (tree.is_none() || PyBool_Check(tree.ptr()) || PyUnicode_Check(tree.ptr())) {
      add_static(tree, tree);
    } else if (nb::hasattr(tree.type(), fields) &&
               !(depth >= settings_from && nb::cast<bool>(helper("is_setting")(tree)))) {
      add_named(tree.type(), helper("fields_of")(tree), depth);
    } else {
      add_static(tree, for_call ? helper("static_key")(tree) : nb::borrow(tree));
    }
  }

  void add_named(nb::handle type, nb::handle items, int depth) {
    const nb::tuple keys(items);
    structure.append(type);
    structure.append(keys);
    for (const nb::handle key : keys) add(nb::object(items[key]), depth + 1);
  }

  void add_static(nb::handle value, nb::handle key) {
    structure.append(nb::none());
    structure.append(value.type());
    structure.append(key);
    statics.append(value);
  }
};

struct Builder {
  nb::tuple structure;
  nb::list leaves;
  std::optional<nb::list> statics;
  size_t next_entry = 0, next_leaf = 0, next_static = 0;

  nb::object entry() { return structure[next_entry++]; }

  nb::object build() {
    const nb::object type = entry();
    if (type.is(nb::ellipsis())) return leaves[next_leaf++];
    const nb::object extent = entry();
    if (type.is_none()) {
      const nb::object value = entry();
      return statics ? nb::object((*statics)[next_static++]) : value;
    }
    if (PyTuple_Check(extent.ptr())) {
      nb::object items = nb::dict();
      for (const nb::handle key : extent) items[key] = build();
      if (type.is(items.type())) return items;
      if (PyObject_IsSubclass(type.ptr(), items.type().ptr()) == 0)
        return helper("with_fields")(type, items);
      return nb::hasattr(type, "default_factory") ? type(nb::none(), items) : type(items);
    }
    nb::list items;
    for (auto left = nb::cast<size_t>(extent); left > 0; --left) items.append(build());
    if (type.is(nb::handle(&PyTuple_Type))) return nb::tuple(items);
    return nb::hasattr(type, "_fields") ? type(*items) : type(items);
  }
};

}  // namespace

void bind_trees(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "flatten",
      [](nb::handle tree, int settings_from) {
        Flattener found{false, settings_from};
        found.add(tree, 0);
        return nb::make_tuple(found.leaves, nb::tuple(found.structure));
      },
      "tree"_a.none(), "settings_from"_a = deepest + 1);
  module.def(
      "flatten_arguments",
      [](nb::handle tree) {
        Flattener found{true, 0};
        found.add(tree, 0);
        return nb::make_tuple(found.leaves, nb::tuple(found.structure), found.statics);
      },
      "tree"_a.none());
  module.def(
      "unflatten",
      [](nb::tuple structure, nb::list leaves, std::optional<nb::list> statics) {
        return Builder{std::move(structure), std::move(leaves), std::move(statics)}.build();
      },
      "structure"_a, "leaves"_a, "statics"_a = nb::none());
}

}  // namespace frit::python
