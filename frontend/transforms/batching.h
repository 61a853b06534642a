#pragma once

// Copies a graph that was written for one example, so that it computes many at once. A value that
// differs among the examples is *mapped*, and gains a first axis. A mapped array has that axis in
// each of its elements.

#include <map>

#include "frontend/control/regions.h"
#include "frontend/ir/node_set.h"

namespace frit {

/// Which nodes of a graph are mapped.
struct Mapping {
  NodeSet mapped;
  std::map<int, std::vector<Mapping>> regions;  ///< By control op, if that is mapped.

  bool has(const Value& x) const { return mapped[id_of(x)]; }
};

/// Given that for its inputs. Nothing if the examples cannot go in step.
std::optional<Mapping> find_mapping(const Module& graph, const std::vector<bool>& inputs);

/// Whether what the regions of a control op give under this name is mapped, in any of them.
bool maps_port(const Node& control, const std::vector<Mapping>& regions, std::string_view name);

/// Adds the work of `graph` for `count` examples to `to`, which has the sizes that `graph` began
/// with, and `known` of its requirements. Gives the outputs.
Values add_batched(const Module& graph, const Mapping& mapping, Dim count, const Values& inputs,
                   Module& to, size_t known);

/// The shape or the type, with a first axis.
Shape with_batch(Dim count, Shape shape);
Type with_batch(Dim count, Type type);

/// An operand in the batched graph.
struct Batched {
  Value value;
  bool is_mapped;

  /// With the first axis, even if it is the same for all.
  Value for_each(Dim count) const;
};

/// Adds a node, of which some operand is mapped, to `to`.
Value batch_primitive(const Node& node, std::span<const Batched> operands, Dim count, Module& to);
Value batch_composite(const Node& node, std::span<const Batched> operands, Dim count, Module& to);

/// For a node that `batch_composite` made: a graph of its op on one example, with an input for each
/// operand. Null for any other node.
std::shared_ptr<Module> one_example_of(const Node& node, Module& module);

}  // namespace frit
