#pragma once

// Finds the first step of a call whose result differs from the reference interpreter's.

#include "runtime/exec/executable.h"
#include "runtime/reference/compare.h"

namespace frit {

class MismatchFinder {
 public:
  /// Interprets what `program`, compiled from `graph`, would run for `inputs`.
  MismatchFinder(const Graph& graph, const Program& program, const std::vector<Tensor>& inputs,
                 int64_t max_iterations = INT64_MAX);

  /// The work of an Observer for that call.
  void observe(const std::string& step, const Buffer& buffer, const Tensor& tensor);
  /// One line that names the step, its value and the op that this came from; empty if all agree.
  /// A loop or a branch counts as one step.
  std::string verdict() const;

 private:
  // A concat or a scatter fills its buffer in several steps, so only the last state counts.
  struct Written {
    std::vector<std::string> steps;
    int64_t time = 0;
    Value node;
    reference::Comparison comparison;
  };

  std::vector<reference::Estimate> nodes_;
  std::map<const Buffer*, Written> written_;
  int64_t clock_ = 0;
};

}  // namespace frit
