// A value in another order is a `Permute` of the value in memory. Each op moves that from its
// operands to its result where it can. Where it cannot, the kernel reads across memory.

#include "fusion/rewrite/arrange.h"

#include <algorithm>
#include <set>

#include "frontend/primitives/operands.h"
#include "frontend/sizes/nominal.h"
#include "fusion/rewrite/rebuild.h"

namespace frit {
namespace {

using Result = std::optional<Value>;

// `permute`, merged with one that is already there.
Value turned(Value x, std::vector<int> axes) {
  if (axes.empty()) return x;
  if (const auto* inner = as<Permute>(x)) {
    for (int& axis : axes) axis = inner->axes[axis];
    x = inner->x;
  }
  return std::ranges::is_sorted(axes) ? x : permute(x, axes);
}

// `x` as it broadcasts against values that `like` is the memory of.
Value in_memory_of(const Permute& like, const Value& x) {
  if (x.rank() == 0) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin(), like.axes.size() - shape.size(), 1);
  return turned(viewed(x, shape), inverse_of(like.axes));
}

std::vector<Value> in_memory_of(const Permute& like, std::vector<Value> values) {
  for (Value& x : values) x = in_memory_of(like, x);
  return values;
}

// The axes along which its elements differ.
int64_t extent_of(const Value& x) {
  const Value base = under_views(x);
  const Shape& shape = (base.numel() == x.numel() || base.rank() > x.rank() ? x : base).shape();
  return std::ranges::count_if(shape, [](Dim size) { return size != 1; });
}

// The first of the largest operands leads.
Result sunk(const Value& v, const Map& op) {
  const Value& leader = *std::ranges::max_element(op.operands, {}, extent_of);
  const auto* order = as<Permute>(leader);
  if (order == nullptr || leader.rank() != v.rank()) return {};
  const Map inner{op.op, in_memory_of(*order, op.operands), op.dtype};
  return turned(add_primitive(module_of(v), inner), order->axes);
}

Result sunk(const Value& /*v*/, const Permute& op) { return turned(op.x, op.axes); }

Result sunk(const Value& v, const Expand& op) {
  const auto* order = as<Permute>(op.x);
  if (order == nullptr || op.x.rank() != v.rank()) return {};
  Shape shape(v.rank());
  for (int axis = 0; axis < v.rank(); ++axis) shape[order->axes[axis]] = v.size(axis);
  return turned(broadcast_to(order->x, shape), order->axes);
}

Result sunk(const Value& /*v*/, const Window& op) {
  const auto* order = as<Permute>(op.x);
  if (order == nullptr) return {};
  return turned(window(order->x, order->axes[op.axis], op.start, op.length, op.step), order->axes);
}

// Windows are best taken along outer axes, so that the lines within them are long.
Result sunk(const Value& /*v*/, const Unfold& op) {
  const auto* order = as<Permute>(op.x);
  if (order == nullptr || order->axes[op.axis] > op.axis) return {};
  std::vector<int> axes = order->axes;
  axes.push_back(op.x.rank());
  return turned(sliding_windows(order->x, axes[op.axis], op.count, op.size, op.step, op.dilation),
                axes);
}

Result sunk(const Value& /*v*/, const Scan& op) {
  const auto* order = as<Permute>(op.x);
  if (order == nullptr) return {};
  return turned(scan(order->x, order->axes[op.axis], op.combiner), order->axes);
}

Result sunk(const Value& /*v*/, const Concat& op) {
  // Padding has no order of its own.
  const auto* order = as<Permute>(*std::ranges::max_element(op.values, {}, extent_of));
  if (order == nullptr) return {};
  return turned(concat(in_memory_of(*order, op.values), order->axes[op.axis]), order->axes);
}

// A row's last axes may now lie apart, as a group's channels and places do with channels last. The
// innermost run is then likely to be short, so the others are reduced first, with vectors across
// it.
Result sunk(const Value& /*v*/, const Reduce& op) {
  const auto* order = as<Permute>(op.x);
  if (order == nullptr) return {};
  std::vector<int> axes = op.axes;
  for (int& axis : axes) axis = order->axes[axis];
  std::ranges::sort(axes);
  auto inner = axes.end();
  for (int last = op.x.rank() - 1; inner != axes.begin() && inner[-1] == last; --last) --inner;
  const auto is_inner = [&](int axis) {
    return std::binary_search(inner, axes.end(), order->axes[axis]);
  };
  int axis = op.x.rank() - 1;
  while (axis >= 0 && is_inner(axis)) --axis;
  const bool is_cut = axis == op.x.rank() - 1 || std::ranges::binary_search(op.axes, axis);
  if (!is_cut || inner == axes.begin() || inner == axes.end() || is_half(op.x.dtype()))
    return turned(reduce(order->x, axes, op.combiner), order->axes);
  const Value outer = reduce(order->x, {axes.begin(), inner}, op.combiner);
  return turned(reduce(outer, {inner, axes.end()}, op.combiner), order->axes);
}

// Some axes of a reshape's operand, and those of its result that have the same elements.
struct Run {
  std::vector<int> from, to;
};

// Axes of size 1 are left out of `from`. Gives nothing if the sizes cannot be told to line up.
std::vector<Run> runs_of(const Value& x, const Shape& shape) {
  std::vector<Run> runs(1);
  Dim taken = 1;
  Dim given = 1;
  for (int from = 0, to = 0; from < x.rank() || to < shape.size();) {
    if (from < x.rank() && x.size(from) == 1) {
      ++from;
    } else if (to < shape.size() && shape[to] == 1) {
      runs.back().to.push_back(to++);
    } else if (from < x.rank() && facts_of(x).same(taken, given)) {
      if (!runs.back().from.empty()) runs.emplace_back();
      runs.back().from.push_back(from);
      taken = x.size(from++);
      given = 1;
    } else if (from < x.rank() && given != 1 && taken != 0 && given % taken == 0) {
      runs.back().from.push_back(from);
      taken = taken * x.size(from++);
    } else if (to < shape.size()) {
      runs.back().to.push_back(to);
      given = given * shape[to++];
    } else {
      return {};
    }
  }
  return facts_of(x).same(taken, given) && !runs[0].from.empty() ? runs : std::vector<Run>();
}

// The axes that it joins must be neighbours in memory too.
Result sunk(const Value& v, const Reshape& op) {
  const auto* order = as<Permute>(op.x);
  if (order == nullptr) return {};
  std::vector<Run> runs = runs_of(op.x, v.shape());
  std::ranges::sort(runs, {}, [&](const Run& run) { return order->axes[run.from[0]]; });
  std::vector<int> read;
  std::vector<int> axes;
  Shape shape;
  for (const Run& run : runs) {
    for (const int axis : run.from) read.push_back(order->axes[axis]);
    for (const int axis : run.to) shape.push_back(v.size(axes.emplace_back(axis)));
  }
  if (runs.empty() || !std::ranges::is_sorted(read)) return {};
  return turned(reshape(order->x, shape), inverse_of(axes));
}

Result sunk(const Value& v, const Put& op) {
  const auto* order = as<Permute>(op.base);
  if (order == nullptr) return {};
  Put inner = op;
  inner.base = order->x;
  for (int axis = 0; axis < v.rank(); ++axis) inner.indices[order->axes[axis]] = op.indices[axis];
  return turned(add_primitive(module_of(v), inner), order->axes);
}

// A selection of slices follows its table. Any other gather follows its indices, and is row-major.
Result sunk(const Value& v, const Take& op) {
  const auto* order = as<Permute>(op.x);
  const auto is_a_vector = [](const Value& x) { return extent_of(x) <= 1; };
  if (order == nullptr || v.rank() != op.x.rank() || !std::ranges::all_of(op.indices, is_a_vector))
    return {};
  std::vector<Value> indices(v.rank());
  for (int axis = 0; axis < v.rank(); ++axis)
    indices[order->axes[axis]] = in_memory_of(*order, op.indices[axis]);
  return turned(take_at(order->x, indices, in_memory_of(*order, op.mask)), order->axes);
}

// A product or a source gives a row-major value.
template <class Op>
Result sunk(const Value& /*v*/, const Op& /*op*/) {
  return {};
}

// Copies the live nodes that have no copy yet, and offers each to `change`.
void copy_rest(const Module& from, Module& to, std::vector<Value>& copies,
               const std::function<Result(const Value&)>& change) {
  const std::vector<bool> live = from.live();
  for (int id = 0; id < from.size(); ++id) {
    if (!live[id] || copies[id].defined()) continue;
    const Node& node = from.node(id);
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const Value& operand : node.operands) operands.push_back(copies[id_of(operand)]);
    copies[id] = to.builder().copy(node, operands, Recheck::if_changed);
    if (node.def->on_host || !change) continue;
    const OnBehalfOf scope(to, node.origin);
    copies[id] = change(copies[id]).value_or(copies[id]);
  }
}

Arranged with_outputs(const Graph& graph, const std::vector<std::optional<AxisOrder>>& wanted,
                      bool sinks) {
  const Module& from = Module::of(graph);
  const std::shared_ptr<Module> to = from.empty_copy();
  std::vector<Value> copies(from.size());
  copy_rest(from, *to, copies, [&](const Value& v) {
    return sinks ? visit_primitive(node_of(v), [&](const auto& op) { return sunk(v, op); })
                 : Result();
  });
  Arranged result{to->graph(), {}};
  for (size_t port = 0; port < wanted.size(); ++port) {
    const auto& [name, value] = from.outputs()[port];
    const Value& copy = copies[id_of(value)];
    const auto* own = sinks ? as<Permute>(copy) : nullptr;
    const AxisOrder& order = result.outputs.emplace_back(
        wanted[port].value_or(own != nullptr ? inverse_of(own->axes) : AxisOrder()));
    const OnBehalfOf scope(*to, node_of(copy).origin);
    to->add_output(name, turned(copy, order));
  }
  return result;
}

// Calls `visit` with each permuted value that a kernel reads or writes. A product takes either
// order.
void for_each_transposed(const Graph& graph, const std::function<void(const Value&)>& visit) {
  const Module& module = Module::of(graph);
  const std::vector<bool> live = module.live();
  std::set<int> seen;
  const auto note = [&](const Value& x) {
    if (as<Permute>(x) != nullptr && seen.insert(id_of(x)).second) visit(x);
  };
  for (int id = 0; id < module.size(); ++id) {
    if (live[id] && module.node(id).def->computation != Computation::product)
      std::ranges::for_each(module.node(id).operands, note);
  }
  for (const NamedValue& output : module.outputs()) note(output.value);
}

double transposed_bytes(const Graph& graph) {
  double bytes = 0;
  for_each_transposed(graph, [&](const Value& x) { bytes += nominal_bytes(x.type()); });
  return bytes;
}

bool permutes_an_input(const Graph& graph) {
  bool found = false;
  for_each_transposed(graph,
                      [&](const Value& x) { found |= as<Input>(as<Permute>(x)->x) != nullptr; });
  return found;
}

// A convolution works with channels last, and so does best among neighbours that do.
bool convolves(const Graph& graph) {
  bool found = false;
  for_each_transposed(graph,
                      [&](const Value& x) { found |= as<Unfold>(as<Permute>(x)->x) != nullptr; });
  return found;
}

bool spares_transposes(const Graph& changed, const Graph& plain) {
  constexpr double most_left = 0.6;
  return transposed_bytes(changed) < most_left * transposed_bytes(plain);
}

}  // namespace

Graph over_memory(const Graph& graph, std::map<int, MemoryOrder>& orders) {
  const Module& from = Module::of(graph);
  std::set<int> taken_whole;
  for (int id = 0; id < from.size(); ++id) {
    if (!from.node(id).def->on_host) continue;
    for (const Value& operand : from.node(id).operands) taken_whole.insert(id_of(operand));
  }
  std::erase_if(orders, [&](const auto& entry) {
    return taken_whole.contains(id_of(from.inputs()[entry.first].value));
  });

  const std::shared_ptr<Module> to = from.empty_copy();
  std::vector<Value> copies(from.size());
  for (int port = 0; port < from.inputs().size(); ++port) {
    const auto& [name, value] = from.inputs()[port];
    const auto& [axes, repeated] = orders.contains(port) ? orders[port] : MemoryOrder();
    Shape distinct = value.type().shape;
    for (const int axis : repeated) distinct[axis] = 1;
    Type type = value.type();
    type.shape = distinct;
    for (size_t axis = 0; axis < axes.size(); ++axis) type.shape[axis] = distinct[axes[axis]];
    const OnBehalfOf scope(*to, node_of(value).origin);
    const Value memory = to->add_bound_input(name, type);
    copies[id_of(value)] =
        orders.contains(port) ? spread(turned(memory, inverse_of(axes)), value.shape()) : memory;
  }
  copy_rest(from, *to, copies, {});
  for (const auto& [name, value] : from.outputs()) to->add_output(name, copies[id_of(value)]);
  return to->graph();
}

Arranged follow_operands(const Graph& graph, const std::vector<std::optional<AxisOrder>>& wanted,
                         bool always) {
  Arranged changed = with_outputs(graph, wanted, true);
  if (always) return changed;
  Arranged plain = with_outputs(graph, wanted, false);
  return spares_transposes(changed.graph, plain.graph) ? changed : plain;
}

std::optional<Graph> cancel_permutes(const Graph& graph) {
  const bool always = convolves(graph);
  if (!always && !permutes_an_input(graph)) return {};
  const std::vector<std::optional<AxisOrder>> row_major(graph.outputs().size(), AxisOrder());
  const Graph changed = with_outputs(graph, row_major, true).graph;
  return always || spares_transposes(changed, graph) ? std::optional(changed) : std::nullopt;
}

Graph widen_statistics(const Graph& graph) {
  const Module& module = Module::of(graph);
  std::vector<Shape> split;
  for (int id = 0; id < module.size(); ++id) {
    const auto* op = as<Reshape>(module.node(id));
    const Shape& shape = module.node(id).type.shape;
    if (op != nullptr && shape.size() > 2 && op->x.rank() > 0 && shape.back() != 1 &&
        shape.end()[-2] != 1 && op->x.size(-1) == shape.end()[-2] * shape.back())
      split.push_back(shape);
  }
  if (split.empty()) return graph;
  return rebuild(graph, [&](Value v) {
    const auto* op = as<Map>(v);
    if (op == nullptr || std::ranges::count(split, v.shape()) == 0) return v;
    Map widened = *op;
    for (Value& x : widened.operands) {
      if (x.rank() != v.rank() || x.size(-1) != 1 || x.size(-2) == 1) continue;
      const Shape shape = with_size(x.shape(), x.rank() - 1, v.size(-1));
      if (shape != v.shape()) x = broadcast_to(x, shape);
    }
    return add_primitive(module_of(v), widened);
  });
}

bool turns_an_output(const Graph& graph, size_t outputs) {
  if (!permutes_an_input(graph)) return false;
  const std::vector<std::optional<AxisOrder>> any(outputs);
  return !std::ranges::all_of(with_outputs(graph, any, true).outputs, &AxisOrder::empty);
}

}  // namespace frit
