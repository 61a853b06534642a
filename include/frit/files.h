#pragma once

// Tensors and whole functions in files.

#include <filesystem>
#include <map>
#include <ostream>

#include "frit/program.h"

namespace frit {

#pragma GCC visibility push(default)

// NumPy's .npy files. NumPy has no bf16: two-byte void elements, as ml_dtypes saves it, are read as
// bf16, and bf16 is written as f32, which holds it exactly.

/// Reads format versions 1 to 3, in either byte order, and in C's or Fortran's order of axes.
Tensor read_npy(const std::filesystem::path& path);
/// Takes a tensor on any device. The header's padding holds a hash of the file, as its seal.
void write_npy(std::ostream& file, const Tensor& tensor);
/// Whether `write_npy` wrote the file, and nothing has changed it since.
bool is_sealed_npy(const std::filesystem::path& path);

/// A graph with values for some of its inputs, such as a model with its weights.
struct Function {
  Graph graph;
  std::map<std::string, Tensor> constants{};  ///< By input.
  std::string note{};                         ///< One line of the caller's own, kept as it is.

  /// The inputs that a call still has to give.
  std::vector<Port> parameters() const;
};

/// Writes `function.frit`, and a .npy file for each constant, into a folder. If that is
/// interrupted, what the folder held before still loads. The constants' inputs get new names.
void save(const Function& function, const std::filesystem::path& folder);
/// Takes such a folder, or any .frit file. It runs nothing that it reads.
Function load_function(const std::filesystem::path& path);

/// A compiled Function, with its constants on the device.
class BoundProgram {
 public:
  explicit BoundProgram(const Function& function, const CompileOptions& options = {});

  /// Takes the function's parameters, in order.
  Outputs run(const std::vector<Tensor>& parameters, const RunOptions& options = {}) const;
  const Program& program() const { return program_; }

 private:
  Program program_;
  std::vector<Tensor> inputs_;  ///< Undefined for a parameter.
};

#pragma GCC visibility pop

}  // namespace frit
