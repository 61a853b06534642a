#pragma once

// The reference interpreter, and the checker that is built on it. The interpreter computes a graph
// one primitive at a time, in f64 and i64. It refuses what a compiled program refuses, with an
// Error: inputs that do not fit, an unmet requirement, a bad index, an integer division by zero.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frit/program.h"

namespace frit::reference {

#pragma GCC visibility push(default)

struct Options {
  /// Off, floats stay f64 except at a cast to a narrower float. On, each node's value is rounded to
  /// its dtype.
  bool round_each_op = false;
  /// As in RunOptions.
  int64_t max_iterations = INT64_MAX;
};

/// The outputs, on the CPU. Floating ones are f64, unless each op is rounded.
Outputs run(const Graph& graph, const std::vector<Tensor>& inputs, const Options& options = {});

struct Comparison {
  /// Whether no element is wrong. That means little unless the comparison is `conclusive`.
  bool agrees = true;
  int64_t wrong = 0;
  /// Elements whose bounds are too loose to judge them.
  int64_t undecided = 0;
  /// Whether at least half of the elements were judged.
  bool conclusive = true;
  /// Over the judged elements at which both sides are finite.
  double largest_error = 0;
  /// One line: the verdict, and the element that is furthest off for what it is allowed.
  std::string summary;

  bool passes() const { return agrees && conclusive; }
};

/// Judges each of the `outputs` that were found for `inputs`. An element may be off by what
/// rounding in the graph's own dtypes could explain. Summaries begin with the output's name.
std::vector<Comparison> check(const Graph& graph, const std::vector<Tensor>& inputs,
                              std::span<const Tensor> outputs, int64_t max_iterations = INT64_MAX);

/// Runs `program`, which was compiled from `graph`, and judges each step. Gives one line that names
/// the first wrong step, its value and the op that this came from; empty if all agree. A loop or a
/// branch counts as one step.
std::string first_mismatch(const Graph& graph, const Program& program,
                           const std::vector<Tensor>& inputs, int64_t max_iterations = INT64_MAX);

struct SampleOptions {
  /// Inputs to keep, in order. An undefined or missing one is made up.
  std::vector<Tensor> given{};
  /// Values for some of the inputs' symbols.
  std::map<std::string, int64_t> sizes{};
  uint64_t seed = 0;
  /// About how many the largest input has. By default, few enough for a quick check.
  std::optional<int64_t> elements{};
  int64_t max_iterations = INT64_MAX;
};

struct Sample {
  std::vector<Tensor> inputs;
  std::map<std::string, int64_t> sizes;  ///< The value of each symbol.
};

/// Random CPU inputs that `graph` accepts: its requirements hold, indices are in range, and no
/// divisor is 0. Floats are standard normal, and bools are fair.
Sample sample_inputs(const Graph& graph, const SampleOptions& options = {});

#pragma GCC visibility pop

}  // namespace frit::reference
