#pragma once

#include <memory>
#include <string>
#include <vector>

#include "frontend/ir/registry.h"
#include "frontend/sizes/message.h"

namespace frit {

/// Equal ops on equal arguments are one node. The values in a node do not keep the module alive.
struct Node {
  const OpDef* def;
  std::shared_ptr<const void> op;
  std::vector<Argument> arguments;
  std::vector<Value> operands;  ///< The tensors among the arguments, in order.
  Type type;
  OriginPtr origin;
  /// The symbols that it computes: its argument named `symbol` or `binds`.
  Shape binds;
};

struct NamedValue {
  std::string name;
  Value value;
};

}  // namespace frit
