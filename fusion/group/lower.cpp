// One root, the anchor, gives the kernel its axes. Each other root that has a place of its own (a
// reduction, or a value that is stored) is laid over those axes in row-major order. The remaining
// roots are computed wherever they are read.

#include "fusion/group/lower.h"

#include <algorithm>
#include <array>
#include <utility>

#include "frontend/sizes/nominal.h"
#include "fusion/kernel/empty_rows.h"

namespace frit {
namespace {

constexpr size_t most_axes = 48;
constexpr size_t most_merged_instructions = 1200;
constexpr size_t most_merged_buffers = 32;
constexpr int most_merged_accumulators = 8;

IndexMap loops_of(const Root& root) {
  return root.kind == Root::store ? IndexMap{root.source.shape(), {}} : index_map_of(root.source);
}

bool is_merged(const IndexMap& loops, int axis) {
  return std::ranges::count(loops.merged, axis) > 0;
}

// The sizes of the merged axes, or of the others.
Shape part_of(const IndexMap& loops, bool merged) {
  Shape sizes;
  for (int axis = 0; axis < loops.domain.size(); ++axis) {
    if (is_merged(loops, axis) == merged) sizes.push_back(loops.domain[axis]);
  }
  return sizes;
}

// The row-major offset among the reduced axes.
Dim column_of(const Kernel& kernel) {
  Dim column = 0;
  for (const Axis& axis : kernel.axes)
    column = axis.reduced ? column * axis.extent + axis.index : column;
  return column;
}

std::vector<Axis> axes_of(const Root& anchor) {
  const IndexMap loops = loops_of(anchor);
  std::vector<Axis> axes;
  const auto add = [&](Dim extent, bool reduced) {
    axes.push_back(
        {index_symbol(fmt::format("{}{}", reduced ? 'r' : 'i', axes.size())), extent, reduced});
  };
  for (int axis = 0; axis < loops.domain.size(); ++axis) {
    if (loops.domain[axis] != 1) add(loops.domain[axis], is_merged(loops, axis));
  }
  const bool merges = anchor.kind == Computation::reduction || anchor.kind == Computation::scan;
  if (merges && std::ranges::none_of(axes, &Axis::reduced)) add(1, true);
  if (axes.size() > most_axes) {
    fail("{}a tensor may have at most {} axes whose size is not 1, got {}",
         node_of(anchor.source).origin->prefix(), most_axes, axes.size());
  }
  return axes;
}

bool has_inner_axes(const std::vector<Axis>& axes) {
  return std::ranges::any_of(axes, &Axis::reduced) && !axes.back().reduced;
}

bool is_stored(const Roots& roots, std::span<const int> members, const Root& root) {
  const Buffer& buffer = roots.buffers[root.buffer];
  const auto outside = [&](int reader) { return !std::ranges::binary_search(members, reader); };
  return !root.whole || buffer.escapes() || std::ranges::any_of(buffer.readers, outside);
}

// Stores `value`, which is the element of the root's source at `position`.
Instruction store_of(Inliner& inliner, const Root& root, int value, Position position,
                     bool per_row = false) {
  Shape shape = root.source.shape();
  for (const Root::Hop& hop : root.hops)
    position =
        inliner.indexer().in_operand(hop.to, position, std::exchange(shape, hop.shape), hop.shape);
  Instruction store = inliner.access(Opcode::store, root.buffer, shape, position);
  store.operands = {value};
  store.per_row = per_row;
  return store;
}

void check_limits(const Kernel& kernel) {
  const auto accumulates = [](const Instruction& in) {
    return in.is_reduction() || in.opcode == Opcode::total;
  };
  if (kernel.code.size() > most_merged_instructions ||
      kernel.buffers.size() > most_merged_buffers ||
      std::ranges::count_if(kernel.code, accumulates) > most_merged_accumulators) {
    throw Refusal{"the kernel would be too large"};
  }
}

struct Lowering {
  const Roots& roots;
  std::span<const int> members;
  int anchor;
  const Facts& facts = Module::of(roots.graph).facts();
  Inliner inliner{roots, members, axes_of(roots.list[anchor])};
  KernelBuilder& builder = inliner.builder();
  Kernel& kernel = builder.kernel();
  std::vector<GroupKernel::Total> totals{};

  GroupKernel run() {
    for (const int member : members) {
      const Root& root = roots.list[member];
      if (root.kind == Root::store) {
        lower_store(member, root);
      } else {
        visit_primitive(node_of(root.source), [&](const auto& op) { lower(op, member, root); });
      }
    }
    GroupKernel result{guard_empty_rows(rebuild(kernel), facts), inliner.buffers(), totals};
    if (members.size() > 1) check_limits(result.kernel);
    return result;
  }

  // The position in `shape` that each point of some axes stands for, if they are as many.
  std::optional<Position> place(AxisSet among, const Shape& shape) {
    if (!facts.same(kernel.extent(among), product(shape))) return {};
    Position indices;
    Shape extents;
    for (size_t i = 0; i < kernel.axes.size(); ++i) {
      if ((among >> i & 1) == 0) continue;
      indices.push_back(kernel.axes[i].extent == 1 ? Dim(0) : kernel.axes[i].index);
      extents.push_back(kernel.axes[i].extent);
    }
    if (!lines_up(extents, shape)) return {};
    return inliner.indexer().regroup(indices, extents, shape);
  }

  // Whether each shape only splits and joins the other's axes, unlike [a, b] and [b, a].
  bool lines_up(const Shape& a, const Shape& b) const {
    for (size_t i = 1; i < a.size(); ++i) {
      for (size_t j = 1; j < b.size(); ++j) {
        const Dim x = product(std::span(a).subspan(i));
        const Dim y = product(std::span(b).subspan(j));
        if (x % y != 0 && y % x != 0 && !facts.same(x, y)) return false;
      }
    }
    return true;
  }

  // The same for a domain whose kept and reduced parts each lie over their own axes.
  std::optional<Position> place(const IndexMap& loops, AxisSet for_kept, AxisSet for_reduced) {
    const std::optional<Position> kept = place(for_kept, part_of(loops, false));
    const std::optional<Position> reduced =
        kept ? place(for_reduced, part_of(loops, true)) : std::nullopt;
    if (!reduced) return {};
    Position position;
    std::array next = {kept->begin(), reduced->begin()};
    for (int axis = 0; axis < loops.domain.size(); ++axis)
      position.push_back(*next.at(is_merged(loops, axis) ? 1 : 0)++);
    return position;
  }

  [[noreturn]] void refuse_shape(int member) const {
    const auto describe = [&](int root) {
      const IndexMap loops = loops_of(roots.list[root]);
      if (loops.merged.empty())
        return fmt::format("{} covers {}", roots.name(root), to_string(loops.domain));
      return fmt::format("{} reduces {} for each of {}", roots.name(root),
                         to_string(part_of(loops, true)), to_string(part_of(loops, false)));
    };
    const IndexMap ours = loops_of(roots.list[anchor]);
    const IndexMap theirs = loops_of(roots.list[member]);
    const Dim points = product(ours.domain);
    const char* advice = "";
    if (!ours.merged.empty() && !theirs.merged.empty() && points == product(theirs.domain)) {
      advice = "Reductions fuse if they run along the same axes.";
    } else if (!points.constant() && points != product(theirs.domain) &&
               nominal(points) == nominal(product(theirs.domain))) {
      advice = "If these sizes are always equal, give them one name in the inputs' shapes.";
    }
    throw Refusal{describe(anchor) + ", but " + describe(member), advice};
  }

  void lower_store(int member, const Root& root) {
    if (!is_stored(roots, members, root)) return;
    std::optional<Position> position = place(kernel.all_axes(), root.source.shape());
    const bool per_row = !position;
    if (per_row) position = place(kernel.kept_axes(), root.source.shape());
    if (!position) refuse_shape(member);
    builder.add(store_of(inliner, root, inliner.value(root.source, *position), *position, per_row));
  }

  int widened(const Value& x, const Position& position) {
    return builder.cast(inliner.value(x, position), compute_dtype(x.dtype()));
  }

  template <class Op>
    requires SourceOp<Op> ||
             OfClass<Op, Computation::view, Computation::elementwise, Computation::join,
                     Computation::gather, Computation::product, Computation::ordering>
  void lower(const Op& /*op*/, int /*member*/, const Root& /*root*/) {
    broken("only a root with a loop of its own is lowered");
  }

  void lower(const Reduce& op, int member, const Root& root) {
    const IndexMap domain = loops_of(root);
    const DType working = compute_dtype(op.x.dtype());
    std::optional<Position> position = place(domain, kernel.kept_axes(), kernel.reduced_axes());
    const bool by_column = !position;
    if (by_column && !has_inner_axes(kernel.axes) && kernel.kept_axes() != 0) {
      position = place(domain, kernel.reduced_axes(), kernel.kept_axes());
    }
    if (!position) refuse_shape(member);
    const int operand = widened(op.x, *position);
    for (const int axis : op.axes) (*position)[axis] = 0;

    if (by_column) {
      const Shape columns = {kernel.extent(kernel.reduced_axes())};
      const int parameter =
          inliner.add_parameter({roots.name(member) + "_parts", working, columns, true}, none);
      builder.add({.opcode = Opcode::total,
                   .dtype = working,
                   .operands = {operand},
                   .combiner = op.combiner,
                   .size = column_of(kernel),
                   .buffer = parameter});
      totals.push_back({member, parameter, *position});
      return;
    }
    const int merged = builder.add({.opcode = Opcode::reduce,
                                    .dtype = working,
                                    .operands = {operand},
                                    .combiner = op.combiner});
    const int result = builder.cast(merged, op.x.dtype());
    inliner.define(root.source, *position, result);
    if (is_stored(roots, members, root))
      builder.add(store_of(inliner, root, result, *position, true));
  }

  void lower(const Scan& op, int /*member*/, const Root& root) {
    const Value& x = op.x;
    const Position position = *place(loops_of(root), kernel.kept_axes(), kernel.reduced_axes());
    const int sums = builder.add({.opcode = Opcode::scan,
                                  .dtype = compute_dtype(x.dtype()),
                                  .operands = {widened(x, position)},
                                  .combiner = op.combiner});
    builder.add(store_of(inliner, root, builder.cast(sums, x.dtype()), position));
  }

  void lower(const Put& op, int /*member*/, const Root& root) {
    const Shape domain = op.domain();
    const Position position = *place(kernel.all_axes(), domain);
    const auto [target, predicate] =
        inliner.indexed(root.source, op.indices, op.mask, domain, position, none);
    Instruction store =
        store_of(inliner, root, inliner.aligned(op.values, domain, position), target);
    store.predicate = predicate;
    store.combiner = op.combiner;
    // If each axis is a coordinate by itself, no two points can meet.
    const auto is_a_coordinate = [&](const Axis& axis) {
      return std::ranges::count(target, axis.index) > 0;
    };
    store.collides = !op.unique && !std::ranges::all_of(kernel.axes, is_a_coordinate);
    builder.add(std::move(store));
  }
};

// The roots that could give the kernel its axes, best first.
std::vector<int> anchors_among(const Roots& roots, std::span<const int> members) {
  std::vector<int> anchors;
  for (const bool with_inner_axes : {false, true}) {
    const auto found = std::ranges::find_if(members, [&](int member) {
      const Root& root = roots.list[member];
      return root.kind == Computation::reduction &&
             has_inner_axes(axes_of(root)) == with_inner_axes;
    });
    if (found != members.end()) anchors.push_back(*found);
  }
  if (!anchors.empty()) return anchors;
  return {*std::ranges::max_element(members, {}, [&](int member) {
    const Root& root = roots.list[member];
    return is_stored(roots, members, root) ? nominal(root.source.numel()) : 0;
  })};
}

}  // namespace

std::variant<GroupKernel, Refusal> lower(const Roots& roots, std::span<const int> members) {
  std::optional<Refusal> first;
  for (const int anchor : anchors_among(roots, members)) {
    try {
      return Lowering{roots, members, anchor}.run();
    } catch (const Refusal& refusal) {
      if (!first) first = refusal;
    }
  }
  ensure(members.size() > 1, "one root is always a kernel: " + first->reason);
  return *first;
}

GroupKernel lower_merge(const Roots& roots, const Kernel& producer,
                        const GroupKernel::Total& total) {
  const Root& root = roots.list[total.root];
  const Dim part = index_symbol("part");
  std::vector<Axis> axes = {{part, producer.parts, true}};
  for (const Axis& axis : producer.axes) {
    if (axis.reduced) axes.push_back({axis.index, axis.extent, false});
  }
  Inliner inliner(roots, {}, std::move(axes));
  KernelBuilder& builder = inliner.builder();
  Parameter parts = producer.buffers[total.parameter];
  parts.written = false;
  const DType working = parts.dtype;
  const Position at = {part, column_of(producer)};
  const int partial = builder.add({.opcode = Opcode::load,
                                   .dtype = working,
                                   .size = flatten(at, parts.shape),
                                   .buffer = inliner.add_parameter(parts, none),
                                   .coordinates = at});
  const int merged = builder.add({.opcode = Opcode::reduce,
                                  .dtype = working,
                                  .operands = {partial},
                                  .combiner = traits_of(node_of(root.source)).combiner});
  builder.add(
      store_of(inliner, root, builder.cast(merged, root.source.dtype()), total.position, true));
  return {builder.kernel(), inliner.buffers(), {}};
}

}  // namespace frit
