#pragma once

// What a node gives in the reference interpreter, and what each array primitive computes.

#include <map>
#include <memory>

#include "runtime/reference/error_bounds.h"

namespace frit::reference {

struct NodeValue;
using NodeValuePtr = std::shared_ptr<const NodeValue>;

/// A tensor, an array or the outcome of a control op, as the node's type says.
struct NodeValue {
  Estimate tensor;
  std::map<int64_t, NodeValuePtr> elements;
  std::map<std::string, NodeValuePtr> results;
  /// By region and output name.
  std::map<std::pair<int, std::string>, std::map<int64_t, NodeValuePtr>> collected;
};

inline NodeValuePtr share(NodeValue result) {
  return std::make_shared<const NodeValue>(std::move(result));
}

struct Precision {
  /// Whether each value is rounded to its dtype.
  bool rounds = false;
  /// If not, every `Estimate::error` is left empty.
  bool bounds_errors = false;
  /// For noise.h, or 0 for no noise.
  uint64_t noise_seed = 0;

  /// `value`, with no error.
  Estimate exact(Array value) const;
  void round(Array& value) const;
};

/// The value of a host primitive other than a loop or a branch. Sets the sizes that it binds.
NodeValuePtr compute_on_host(const Node& node, const std::vector<NodeValuePtr>& operands,
                             SizeValues& sizes, Precision precision);

}  // namespace frit::reference
