#pragma once

// Graphs are never edited: a pass builds a new one, node by node.

#include "frontend/ir/module.h"

namespace frit {

/// Gives what should stand for a node, which has just been copied as `copied`.
using NodeVisitor = std::function<Value(Value copied)>;

/// Copies the live nodes and the ports of `from` into the empty module `to`. Regions are
/// rebuilt and visited too, and lose the outputs that nothing reads.
Graph rebuild(const Graph& from, const std::shared_ptr<Module>& to, const NodeVisitor& visit = {});
Graph rebuild(const Graph& from, const NodeVisitor& visit = {});

/// Throws InternalError unless every live node has the type that its rule gives, and a lowered
/// graph holds only primitives.
void verify(const Graph& graph);

}  // namespace frit
