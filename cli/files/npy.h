#pragma once

// NumPy's .npy files. NumPy has no bf16: two-byte void elements, as ml_dtypes saves it, are read as
// bf16, and bf16 is written as f32, which holds it exactly.

#include <filesystem>
#include <ostream>

#include "frit/tensor.h"

namespace frit::cli {

/// Reads format versions 1 to 3, in either byte order. Fortran order gives a strided tensor.
Tensor read_npy(const std::filesystem::path& path);

/// What to give `astype` for an array that is to be an input of this dtype.
std::string_view numpy_name(DType dtype);

/// Takes a tensor on any device. The header's padding holds a hash of the file, as its seal.
void write_npy(std::ostream& file, const Tensor& tensor);

/// Whether `write_npy` wrote the file, and nothing has changed it since.
bool is_sealed_npy(const std::filesystem::path& path);

}  // namespace frit::cli
