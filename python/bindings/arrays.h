#pragma once

// Arrays cross between Python and frit by DLPack, without a copy. All of this needs the GIL.

#include <nanobind/nanobind.h>

#include <optional>

#include "frit/embedding.h"
#include "frit/program.h"
#include "python/bindings/dlpack.h"

namespace frit::python {

namespace nb = nanobind;

/// What a call must know about the type of an argument.
struct ArrayType {
  /// Null if it has no exchange table that frit can use.
  const dlpack::Exchange* exchange = nullptr;
  bool has_dlpack = false;
  // DLPack cannot say that PyTorch has put off a negation, or that some elements are absent.
  bool may_be_negated = false;
  bool is_masked = false;

  static const ArrayType& of(nb::handle type);
};

/// A view of `array`, valid for as long as the caller keeps `array` alive and unchanged. One that
/// is not aligned to its elements is copied.
Tensor borrow_array(nb::handle array, const dlpack::Exchange* exchange);

/// An array of some library that shares `tensor`'s memory. It is made by `exchange` if there is
/// one, and otherwise by that library's `from_dlpack`.
nb::object share_tensor(Tensor tensor, const dlpack::Exchange* exchange, nb::handle from_dlpack);

/// While one lives, calls use the threads of the library that owns `exchange`, if any, and if asked
/// its memory on `device`.
struct Guest {
  Guest(Device device, const dlpack::Exchange* exchange, bool shares_memory);

  /// With that library's current stream and switches.
  RunOptions options;
  std::optional<ForeignMemory> memory;
  std::optional<ForeignThreads> threads;
};

void bind_arrays(nb::module_& module);
void bind_trees(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_programs(nb::module_& module);

}  // namespace frit::python
