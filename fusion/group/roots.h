#pragma once

// Cuts a lowered graph into roots: the values that may be kept in memory. Everything between roots
// is inlined into each root that uses it. Grouping then merges roots into kernels, and a root that
// is only read within its own kernel is never stored.

#include <string>
#include <vector>

#include "frit/program.h"
#include "frontend/primitives/indexer.h"
#include "fusion/kernel/kernel.h"
#include "fusion/rewrite/arrangement.h"

namespace frit {

/// Holds the elements of one node in row-major order, perhaps under another shape.
struct Buffer {
  enum class Role : uint8_t {
    input,
    output,
    temporary,
    made,  ///< By a host op. Like an input, it may have any strides.
  };
  std::string name;
  Type type;
  Role role;
  int port = none;             ///< Which input or output.
  Value value{};               ///< The node, where it has one.
  bool returned = false;       ///< Whether it is handed on as an output.
  std::vector<int> writers{};  ///< Roots.
  std::vector<int> readers{};

  /// Whether it comes with its memory, so that the plan allocates none.
  bool is_given() const { return role == Role::input || role == Role::made; }
  /// Whether it outlives the plan.
  bool escapes() const { return returned || role == Role::output; }
};

struct Root {
  /// A view or join that a stored value passes through on its way to its buffer.
  struct Hop {
    OperandMap to;  ///< Where in `shape` each element goes.
    Shape shape;
  };
  /// The kind of a root that only stores the value of an inlined node.
  static constexpr Computation store = Computation::elementwise;

  /// The class of `source`, or of the product that `source` adds to a total.
  Computation kind;
  Value source;       ///< What is computed.
  int buffer = none;  ///< A `size` root has none.
  /// Whether it writes the whole of its buffer's node, so that a reader can compute it instead.
  bool whole = true;
  std::vector<Hop> hops{};
  std::vector<int> reads{};  ///< Buffers.
  std::vector<int> after{};  ///< The roots that must run first.
  int epoch = 0;             ///< Of the latest computed size that it needs.

  bool is_kernel() const { return placement_of(kind).is_kernel(); }
};

struct Roots {
  Graph graph;
  std::vector<Update> updates;
  /// In an order in which they can run.
  std::vector<Root> list;
  /// The inputs come first, and then the outputs.
  std::vector<Buffer> buffers;
  /// By node: its buffer, or `none` if it is inlined.
  std::vector<int> buffer_of;

  std::string name(int root) const;
  /// Whether a root only copies a buffer whole, to be changed in place or to be an output. The plan
  /// may then take that buffer instead.
  bool copies_base(int root) const;
  /// An updated output's buffer, and then each temporary that the one before starts as
  /// a copy of. All of them can be the input's memory in turn.
  std::vector<int> versions_of(const Update& update) const;
  /// The buffer that holds a product's operand or result, and where in it that lies.
  std::pair<int, StridedView> locate(const Value& value) const;
  /// The same for an operand that has no fixed strides there, and so is gathered as it is packed.
  std::optional<std::pair<int, NestedView>> locate_nested(const Value& value) const;
};

/// Whether an output is handed on as it is, rather than written to a buffer of its own.
bool is_returned(const Value& output);

/// Whether `v` adds a matmul to a loop's running total, so that one step can do both in place.
bool accumulates_product(const Value& v);

Roots find_roots(const Graph& graph, const CompileOptions& options,
                 const std::vector<Update>& updates = {});

/// Whether the options forbid fusing work that came from `a` with work that came from `b`.
bool kept_apart(const CompileOptions& options, const Value& a, const Value& b);

}  // namespace frit
