#pragma once

// Finds out how a call's tensors lie in memory, and shows them that way to the plan for it.

#include "fusion/pipeline.h"
#include "runtime/exec/call.h"

namespace frit {

/// A null input is an array.
using CallInputs = std::span<const Tensor* const>;

/// `usual` is the usual plan for the call's direction.
Arrangement arrangement_of(CallInputs inputs, const RunOptions& options,
                           const CompileRequest& request, const Plan& usual, bool backward = false);

class ArrangedCall {
 public:
  /// `rearranged` is null for the usual plan.
  ArrangedCall(const Runnable& runnable, const Rearranged* rearranged, const RunOptions& options,
               const Observer* observer = nullptr);

  /// The sizes and any arrays have been given to `call`. Leaves the results there.
  void run(CallInputs inputs);

 private:
  const Rearranged* rearranged_;
  /// With the caller's buffers as the plan sees them.
  std::optional<RunOptions> options_;
  std::vector<Tensor> views_;

 public:
  CallContext context;
  Call call;
};

}  // namespace frit
