#pragma once

#include "frontend/ir/module.h"

namespace frit {

/// One flag for each node of a module.
using NodeSet = std::vector<bool>;

NodeSet nodes_of(const Module& module, std::span<const NamedValue> ports);
/// `wanted` and all that it depends on, not looking behind a node of `stop`.
NodeSet ancestors(const Module& module, NodeSet wanted, const NodeSet& stop = {});

/// Copies each wanted node that `copies` does not have yet.
void copy_nodes(const Module& from, const NodeSet& wanted, Module& to, std::vector<Value>& copies,
                Recheck recheck);

}  // namespace frit
