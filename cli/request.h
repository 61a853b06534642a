#pragma once

// What the command line asks for, and its meaning for a given program.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frit/error.h"
#include "frit/files.h"

namespace frit::cli {

/// A command line that would be wrong for any program.
struct UsageError : Error {
  using Error::Error;
};

/// By symbol.
using SizeValues = std::map<std::string, int64_t>;

struct Request {
  std::string program;
  std::string device = "cpu";
  std::string arch;
  bool no_fuse = false;
  std::vector<std::string> unfused;

  std::vector<std::string> files;  ///< "x=x.npy".
  std::vector<std::string> sizes;  ///< "cols=16,1000".
  std::string seed = "0";
  bool random = false;
  std::optional<std::string> max_iterations;

  std::string out;
  bool check = false;
  double seconds = 0.3;

  bool wants_reference() const { return device == "reference"; }
  CompileOptions compile_options() const;
  /// Compiles, and prints the compile report to stderr.
  Program compile(const Graph& graph) const;
  int64_t iteration_limit() const;
  uint64_t seed_value() const;
  /// Every combination of the values in `sizes`.
  std::vector<SizeValues> size_grid(const Graph& graph) const;
  /// One tensor for each input. It is undefined where the input is to be random.
  std::vector<Tensor> read_files(const Function& function) const;
  /// The program's and the inputs'.
  std::vector<std::string> paths_read() const;
};

/// "rows=4096 cols=1000".
std::string describe_sizes(const Graph& graph, const SizeValues& sizes);

std::vector<Tensor> on_device(std::vector<Tensor> tensors, Device device);

}  // namespace frit::cli
