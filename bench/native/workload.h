#pragma once

// The workloads of bench/workloads/table.txt. That folder is looked for beside the running program,
// where the build links it, so that a copy of the two works anywhere.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "frit/frit.h"

namespace frit::bench {

enum class Scale : uint8_t {
  full,
  few_rows,  ///< Rows of the full length, few enough to emulate.
  tiny,      ///< Every named size is at most 4.
};

struct Workload {
  struct Size {
    std::string name;
    int64_t full = 0;
    int64_t few_rows = 0;
  };
  struct Input {
    std::string distribution;
    std::string parameter;
    std::vector<std::string> shape;
  };

  std::string name;
  std::filesystem::path program;
  /// The least memory traffic, in units of the first input's size.
  double forward_passes = 0;
  double backward_passes = 0;
  std::vector<Size> sizes;
  std::vector<Input> inputs;

  /// The names of the inputs of `graph`, its program, that the table marks as differentiated.
  std::vector<std::string> sources(const Graph& graph) const;
  /// Parses the program, and differentiates it with respect to the inputs that the table marks.
  Vjp compile(const CompileOptions& options = {}) const;
  /// The same values on every call. `batches` multiplies the first size.
  std::vector<Tensor> make_inputs(Scale scale, Device device = {}, int64_t batches = 1) const;
  /// The size of the first input, at full scale.
  int64_t first_input_bytes() const;
};

const std::vector<Workload>& workloads();
/// The small RNN. It is bound by the cost of a step and not by traffic, so it is not in the table.
const Workload& recurrence();
const Workload& workload_named(std::string_view name);

/// A standard normal cotangent for each output, on that output's device.
std::vector<Tensor> make_cotangents(const Outputs& outputs);

int64_t bytes_of(const Tensor& tensor);

}  // namespace frit::bench
