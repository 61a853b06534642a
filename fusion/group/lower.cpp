// One root, the anchor, gives the kernel its axes. Each other root that has a place of its own (a
// reduction, or a value that is stored) is laid over those axes in row-major order. The remaining
// roots are computed wherever they are read.

#include "fusion/group/lower.h"

#include <algorithm>

#include "fusion/kernel/cost.h"
#include "fusion/kernel/empty_rows.h"

namespace frit {
namespace {

constexpr size_t most_axes = 48;
constexpr size_t most_merged_instructions = 1200;
constexpr size_t most_merged_buffers = 32;
constexpr int most_merged_accumulators = 8;

// The shape that a root iterates over, and which of its axes it merges.
struct Domain {
  Shape shape;
  std::vector<int> reduced;

  bool is_reduced(int axis) const { return std::ranges::count(reduced, axis) > 0; }
  Shape part(bool of_reduced) const {
    Shape sizes;
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (is_reduced(axis) == of_reduced) sizes.push_back(shape[axis]);
    }
    return sizes;
  }
};

Domain domain_of(const Root& root) {
  if (const auto* op = as<Reduce>(root.source); root.kind == Root::Kind::reduce)
    return {op->x.shape(), op->axes};
  if (const auto* op = as<Scan>(root.source); root.kind == Root::Kind::scan)
    return {op->x.shape(), {op->axis}};
  if (root.kind == Root::Kind::scatter) return {as<Put>(root.source)->domain(), {}};
  return {root.source.shape(), {}};
}

std::vector<Axis> axes_of(const Root& anchor) {
  const Domain domain = domain_of(anchor);
  std::vector<Axis> axes;
  const auto add = [&](Dim extent, bool reduced) {
    axes.push_back(
        {index_symbol(fmt::format("{}{}", reduced ? 'r' : 'i', axes.size())), extent, reduced});
  };
  for (int axis = 0; axis < domain.shape.size(); ++axis) {
    if (domain.shape[axis] != 1) add(domain.shape[axis], domain.is_reduced(axis));
  }
  const bool merges = anchor.kind == Root::Kind::reduce || anchor.kind == Root::Kind::scan;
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
  return !root.whole || buffer.returned || buffer.role == Buffer::Role::output ||
         std::ranges::any_of(buffer.readers, outside);
}

class Lowering {
 public:
  Lowering(const Roots& roots, std::span<const int> members, int anchor)
      : roots_(roots),
        members_(members),
        anchor_(anchor),
        facts_(Module::of(roots.graph).facts()),
        inliner_(roots, members, axes_of(roots.list[anchor])),
        builder_(inliner_.builder()),
        kernel_(builder_.kernel()) {}

  GroupKernel run() {
    for (const int member : members_) {
      switch (roots_.list[member].kind) {
        case Root::Kind::store: lower_store(member); break;
        case Root::Kind::reduce: lower_reduce(member); break;
        case Root::Kind::scan: lower_scan(member); break;
        case Root::Kind::scatter: lower_scatter(member); break;
        case Root::Kind::matmul:
        case Root::Kind::host:
        case Root::Kind::size: broken("only a kernel is lowered");
      }
    }
    GroupKernel result{guard_empty_rows(rebuild(kernel_), facts_), inliner_.buffers(), totals_};
    if (members_.size() > 1) check_limits(result.kernel);
    return result;
  }

 private:
  // The position in `shape` that each point of some axes stands for, if they are as many.
  std::optional<Position> place(AxisSet among, const Shape& shape) {
    if (!facts_.same(kernel_.extent(among), product(shape))) return {};
    Position indices;
    Shape extents;
    for (size_t i = 0; i < kernel_.axes.size(); ++i) {
      if ((among >> i & 1) == 0) continue;
      indices.push_back(kernel_.axes[i].extent == 1 ? Dim(0) : kernel_.axes[i].index);
      extents.push_back(kernel_.axes[i].extent);
    }
    if (!lines_up(extents, shape)) return {};
    return inliner_.indexer().regroup(indices, extents, shape);
  }

  // Whether each shape only splits and joins the other's axes, unlike [a, b] and [b, a].
  bool lines_up(const Shape& a, const Shape& b) const {
    for (size_t i = 1; i < a.size(); ++i) {
      for (size_t j = 1; j < b.size(); ++j) {
        const Dim x = product(std::span(a).subspan(i));
        const Dim y = product(std::span(b).subspan(j));
        if (x % y != 0 && y % x != 0 && !facts_.same(x, y)) return false;
      }
    }
    return true;
  }

  // The same for a domain whose kept and reduced parts each lie over their own axes.
  std::optional<Position> place(const Domain& domain, AxisSet for_kept, AxisSet for_reduced) {
    const std::optional<Position> kept = place(for_kept, domain.part(false));
    const std::optional<Position> reduced =
        kept ? place(for_reduced, domain.part(true)) : std::nullopt;
    if (!reduced) return {};
    Position position;
    std::array next = {kept->begin(), reduced->begin()};
    for (int axis = 0; axis < domain.shape.size(); ++axis)
      position.push_back(*next.at(domain.is_reduced(axis) ? 1 : 0)++);
    return position;
  }

  [[noreturn]] void refuse_shape(int member) const {
    const auto describe = [&](int root) {
      const Domain domain = domain_of(roots_.list[root]);
      if (domain.reduced.empty())
        return fmt::format("{} covers {}", roots_.name(root), to_string(domain.shape));
      return fmt::format("{} reduces {} for each of {}", roots_.name(root),
                         to_string(domain.part(true)), to_string(domain.part(false)));
    };
    throw Refusal{describe(anchor_) + ", but " + describe(member)};
  }

  Instruction store_of(const Root& root, int value, Position position) {
    Shape shape = root.source.shape();
    for (const auto& [node, operand] : root.hops) {
      if (const auto* permuted = as<Permute>(node)) {
        const Position before = position;
        for (size_t axis = 0; axis < before.size(); ++axis)
          position[axis] = before[permuted->axes[axis]];
      } else if (const auto* joined = as<Concat>(node)) {
        Dim& along = position[joined->axis];
        for (int i = 0; i < operand; ++i) along = along + joined->values[i].size(joined->axis);
      } else {
        position = inliner_.indexer().regroup(position, shape, node.shape());
      }
      shape = node.shape();
    }
    Instruction store = inliner_.access(Opcode::store, root.buffer, shape, position);
    store.operands = {value};
    return store;
  }

  void lower_store(int member) {
    const Root& root = roots_.list[member];
    if (!is_stored(roots_, members_, root)) return;
    std::optional<Position> position = place(kernel_.all_axes(), root.source.shape());
    const bool per_row = !position;
    if (per_row) position = place(kernel_.kept_axes(), root.source.shape());
    if (!position) refuse_shape(member);
    Instruction store = store_of(root, inliner_.value(root.source, *position), *position);
    store.per_row = per_row;
    builder_.add(std::move(store));
  }

  int widened(const Value& x, const Position& position) {
    return builder_.cast(inliner_.value(x, position), compute_dtype(x.dtype()));
  }

  void lower_reduce(int member) {
    const Root& root = roots_.list[member];
    const Reduce& op = *as<Reduce>(root.source);
    const Domain domain = domain_of(root);
    const DType working = compute_dtype(op.x.dtype());
    std::optional<Position> position = place(domain, kernel_.kept_axes(), kernel_.reduced_axes());
    const bool by_column = !position;
    if (by_column && !has_inner_axes(kernel_.axes) && kernel_.kept_axes() != 0) {
      position = place(domain, kernel_.reduced_axes(), kernel_.kept_axes());
    }
    if (!position) refuse_shape(member);
    const int operand = widened(op.x, *position);
    for (const int axis : op.axes) (*position)[axis] = 0;

    if (by_column) {
      const Shape columns = {kernel_.extent(kernel_.reduced_axes())};
      const int parameter =
          inliner_.add_parameter({roots_.name(member) + "_parts", working, columns, true}, none);
      Dim column = 0;
      for (const Axis& axis : kernel_.axes)
        column = axis.reduced ? column * axis.extent + axis.index : column;
      builder_.add({.opcode = Opcode::total,
                    .dtype = working,
                    .operands = {operand},
                    .combiner = op.combiner,
                    .size = column,
                    .buffer = parameter});
      totals_.push_back({member, parameter, *position});
      return;
    }
    const int merged = builder_.add({.opcode = Opcode::reduce,
                                     .dtype = working,
                                     .operands = {operand},
                                     .combiner = op.combiner});
    const int result = builder_.cast(merged, op.x.dtype());
    inliner_.define(root.source, *position, result);
    if (!is_stored(roots_, members_, root)) return;
    Instruction store = store_of(root, result, *position);
    store.per_row = true;
    builder_.add(std::move(store));
  }

  void lower_scan(int member) {
    const Root& root = roots_.list[member];
    const Value& x = as<Scan>(root.source)->x;
    const Position position = *place(domain_of(root), kernel_.kept_axes(), kernel_.reduced_axes());
    const int sums = builder_.add({.opcode = Opcode::scan,
                                   .dtype = compute_dtype(x.dtype()),
                                   .operands = {widened(x, position)}});
    builder_.add(store_of(root, builder_.cast(sums, x.dtype()), position));
  }

  void lower_scatter(int member) {
    const Root& root = roots_.list[member];
    const Put& op = *as<Put>(root.source);
    const Shape domain = op.domain();
    const Position position = *place(kernel_.all_axes(), domain);
    const auto [target, predicate] =
        inliner_.indexed(root.source, op.base.shape(), op.indices, op.mask, domain, position, none);
    const int value = inliner_.value(
        op.values, inliner_.indexer().unbroadcast(position, domain, op.values.shape()));
    Instruction store = store_of(root, value, target);
    store.predicate = predicate;
    store.combiner = op.combiner;
    // If each axis is a coordinate by itself, no two points can meet.
    const auto is_a_coordinate = [&](const Axis& axis) {
      return std::ranges::count(target, axis.index) > 0;
    };
    store.collides = !op.unique && !std::ranges::all_of(kernel_.axes, is_a_coordinate);
    builder_.add(std::move(store));
  }

  void check_limits(const Kernel& kernel) const {
    const auto accumulates = [](const Instruction& in) {
      return in.is_reduction() || in.opcode == Opcode::total;
    };
    if (kernel.code.size() > most_merged_instructions ||
        kernel.buffers.size() > most_merged_buffers ||
        std::ranges::count_if(kernel.code, accumulates) > most_merged_accumulators) {
      throw Refusal{"the kernel would be too large"};
    }
  }

  const Roots& roots_;
  std::span<const int> members_;
  int anchor_;
  const Facts& facts_;
  Inliner inliner_;
  KernelBuilder& builder_;
  Kernel& kernel_;
  std::vector<GroupKernel::Total> totals_;
};

// The roots that could give the kernel its axes, best first.
std::vector<int> anchors_among(const Roots& roots, std::span<const int> members) {
  std::vector<int> anchors;
  for (const bool with_inner_axes : {false, true}) {
    const auto found = std::ranges::find_if(members, [&](int member) {
      const Root& root = roots.list[member];
      return root.kind == Root::Kind::reduce && has_inner_axes(axes_of(root)) == with_inner_axes;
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
      return Lowering(roots, members, anchor).run();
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
  Dim column = 0;
  for (const Axis& axis : producer.axes) {
    if (!axis.reduced) continue;
    axes.push_back({axis.index, axis.extent, false});
    column = column * axis.extent + axis.index;
  }
  Inliner inliner(roots, {}, std::move(axes));
  KernelBuilder& builder = inliner.builder();
  Parameter parts = producer.buffers[total.parameter];
  parts.written = false;
  const DType working = parts.dtype;
  const Position at = {part, column};
  const int partial = builder.add({.opcode = Opcode::load,
                                   .dtype = working,
                                   .size = flatten(at, parts.shape),
                                   .buffer = inliner.add_parameter(parts, none),
                                   .coordinates = at});
  const int merged = builder.add({.opcode = Opcode::reduce,
                                  .dtype = working,
                                  .operands = {partial},
                                  .combiner = as<Reduce>(root.source)->combiner});
  Instruction store =
      inliner.access(Opcode::store, root.buffer, root.source.shape(), total.position);
  store.operands = {builder.cast(merged, root.source.dtype())};
  store.per_row = true;
  builder.add(std::move(store));
  return {builder.kernel(), inliner.buffers(), {}};
}

}  // namespace frit
