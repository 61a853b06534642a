#pragma once

// What DLPack cannot say about PyTorch: its own tensors, and its switches. A tensor that it adopts
// through DLPack has a foreign storage, for which `record_stream` does nothing.

#include <nanobind/nanobind.h>

#include "frit/embedding.h"
#include "frit/program.h"

namespace frit::python::pytorch {

namespace nb = nanobind;

/// Gives the memory of new PyTorch tensors, and fails as `torch.empty` does. What this returns is
/// called, and its memory dropped, with or without the GIL. All else here needs the GIL.
ForeignMemory::Allocate allocator(Device device);

/// A PyTorch tensor on the storage that `tensor` is in. Invalid unless that is from `allocator`.
nb::object own_tensor(const Tensor& tensor);

/// Sets the options that make a call behave as PyTorch's own kernels would now.
void read_switches(RunOptions& options);

/// If PyTorch's profiler is on, makes each step of a call one of its events.
void join_profiler(RunOptions& options);

}  // namespace frit::python::pytorch
