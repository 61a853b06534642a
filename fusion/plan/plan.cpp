#include "fusion/plan/plan.h"

#include <algorithm>
#include <map>
#include <set>

#include "fusion/kernel/folding.h"
#include "fusion/kernel/verify.h"
#include "fusion/plan/plan_host.h"
#include "fusion/plan/plan_tile.h"
#include "support/overloaded.h"

namespace frit {
namespace {

// Makes the number of a row that a kernel singles out, as in `x[7]`, one of its arguments. The
// steps of an unrolled loop then share their code. Among many such rows, constants give better
// code.
void pass_row_numbers(Kernel& kernel) {
  constexpr size_t most_numbers = 2;
  std::set<int64_t> numbers;
  std::vector<Instruction> code = kernel.code;
  for (Instruction& in : code) {
    for (size_t axis = 0; axis + 1 < in.coordinates.size(); ++axis) {
      Dim& row = in.coordinates[axis];
      if (row.constant().value_or(0) < 2) continue;
      numbers.insert(*row.constant());
      const Dim stride = product(std::span(kernel.buffers[in.buffer].shape).subspan(axis + 1));
      in.size = in.size + (quotient(row, 1) - row) * stride;
      row = quotient(row, 1);
    }
  }
  if (numbers.size() <= most_numbers) kernel.code = std::move(code);
}

// The same for a bound such as `min(7 * piece, n)`, which alone tells one piece of a chunk from the
// next.
void pass_bounds(Kernel& kernel) {
  const std::function<Dim(Dim)> named = [&](Dim size) {
    return map_atoms(size, [&](const Atom* atom) {
      if (atom->is_leaf()) return to_dim(atom);
      const Makeup& makeup = atom->alone.makeup;
      if (atom->kind == Atom::Kind::min && atom->nonnegative && makeup.weight > 3 &&
          !makeup.has_index)
        return quotient(to_dim(atom), 1);
      const Shape arguments = {named(atom->a), named(atom->b)};
      return arguments == Shape{atom->a, atom->b} ? to_dim(atom)
                                                  : combine(atom->kind, arguments[0], arguments[1]);
    });
  };
  for (Parameter& buffer : kernel.buffers)
    std::ranges::transform(buffer.shape, buffer.shape.begin(), named);
  for (Axis& axis : kernel.axes) axis.extent = named(axis.extent);
  for (Instruction& in : kernel.code) map_sizes(in, named);
}

// Whether a merge leaves each column where a part has it, in the same dtype.
bool copies_a_lone_part(const Kernel& merge) {
  const Instruction& load = *std::ranges::find(merge.code, Opcode::load, &Instruction::opcode);
  const Instruction& store = merge.code.back();
  return load.dtype == store.dtype &&
         load.size - store.size == merge.axes[0].index * merge.extent(merge.kept_axes());
}

struct Planner {
  const Groups& groups;
  const PlanOptions& options;
  const Roots& roots = groups.roots;
  const Module& module = Module::of(roots.graph);
  Plan plan{.symbols = options.given,
            .given = options.given.size(),
            .inputs = module.inputs().size(),
            .outputs = module.outputs().size()};
  std::set<int> shaped{};                  // Buffers.
  std::multimap<int, size_t> unchecked{};  // Requirements, by the epoch that decides them.
  size_t evaluation = 0;                   // The latest step that evaluates sizes.

  Plan run() {
    for (const Root& root : roots.list) {
      if (!root.is_kernel())
        std::ranges::copy(node_of(root.source).binds, std::back_inserter(plan.symbols));
    }
    plan.sizes = SizeProgram(plan.symbols);
    for (const Buffer& buffer : roots.buffers) plan.slots.push_back({buffer, {}});
    for (size_t i = 0; i < module.sizes().requirements().size(); ++i) {
      const auto& [relation, a, b] = module.sizes().requirements()[i].condition;
      unchecked.emplace(latest_epoch({a, b}), i);
    }

    add_checks(options.checked, options.given);
    auto tile = groups.tiles.begin();
    for (int id = 0; id < groups.list.size(); ++id) {
      std::vector<Share> shares = shares_in(groups, id);
      const std::string stem = stem_for(shares);
      plan.labels.push_back({options.names->next(stem), shares});
      groups.list[id].lowered ? add_kernels(id, stem) : add_other(id);
      if (tile == groups.tiles.end() || tile->stages.back().group != id) continue;
      const auto first = plan.steps.end() - std::ssize(tile->stages);
      shares.clear();
      for (const Tile::Stage& stage : tile->stages)
        std::ranges::copy(plan.labels[stage.group].shares, std::back_inserter(shares));
      step::Tile blocks = plan_tile(*tile++, {first, plan.steps.end()}, options.compile->device,
                                    options.names->next(stem_for(shares) + "_tile"), plan);
      blocks.place = place_for(shares);
      plan.steps.insert(first, std::move(blocks));
    }
    add_return();
    close_evaluation();
    return std::move(plan);
  }

  void add_other(int group) {
    const Root& root = roots.list[groups.list[group].members[0]];
    const Value& v = root.source;
    const Node& node = node_of(v);
    if (root.kind == Computation::product) {
      const bool accumulates = computation_of(v) != root.kind;
      const auto& op = sole<Matmul>(accumulates ? node.operands[1] : v);
      add(step::Multiply{operand(op.a), operand(op.b), operand(v), accumulates, group});
    } else if (root.kind == Computation::ordering) {
      const auto& [x, count, descending] = sole<Order>(v);
      add(step::Sort{root.reads.at(0), root.buffer,
                     plan.sizes.add(product(std::span(x.shape()).first(x.rank() - 1))),
                     plan.sizes.add(x.size(-1)), plan.sizes.add(count), descending, group});
    } else if (root.kind == Computation::size) {
      add(step::ReadSize{root.reads.at(0), plan.sizes.add(sole<ToSize>(v).symbol),
                         node.origin->prefix()});
    } else {
      add(plan_host_op(v, roots, options, plan));
    }
    if (node.binds.empty()) return;
    close_evaluation();
    add_checks(module.is_region() ? options.checked : 0, node.binds);
  }

  int latest_epoch(const Shape& sizes) const {
    int epoch = 0;
    for (const Dim size : sizes) epoch = std::max(epoch, module.facts().epoch(size));
    return epoch;
  }

  void close_evaluation() {
    std::get<step::Evaluate>(plan.steps[evaluation]).to = plan.sizes.end();
  }

  // Follows the binding of `symbols`. One step evaluates all the sizes that are needed up to the
  // next binding. Then come the requirements, from `first` on, that can now be decided.
  void add_checks(size_t first, const Shape& symbols) {
    evaluation = plan.steps.size();
    plan.steps.emplace_back(step::Evaluate{plan.sizes.end(), plan.sizes.end()});
    std::set<size_t> decided;
    for (const int epoch = latest_epoch(symbols);
         !unchecked.empty() && unchecked.begin()->first <= epoch;)
      decided.insert(unchecked.extract(unchecked.begin()).mapped());
    for (const size_t i : decided) {
      const auto& [relation, a, b] = module.sizes().requirements()[i].condition;
      if (i >= first)
        add(step::Check{relation, plan.sizes.add(a), plan.sizes.add(b),
                        module.sizes().requirements()[i].message});
    }
  }

  void add_return() {
    step::Return results;
    for (int port = 0; port < plan.outputs; ++port) {
      const Value& output = module.outputs()[port].value;
      if (!is_returned(output)) continue;
      results.ports.push_back(port);
      results.values.push_back(plan_handover(output, roots, plan));
    }
    if (!results.ports.empty()) add(std::move(results));
  }

  void add(Step step) {
    for (const int buffer : buffers_used_by(step)) {
      Plan::Slot& slot = plan.slots[buffer];
      if (!slot.buffer.is_given() && shaped.insert(buffer).second)
        slot.shape = plan.registers_for(slot.buffer.type.shape);
    }
    plan.steps.push_back(std::move(step));
  }

  void add_kernels(int group, const std::string& stem) {
    GroupKernel lowered = *groups.list[group].lowered;
    Kernel& kernel = lowered.kernel;
    kernel.name = plan.labels[group].name;
    kernel.stem = stem;
    if (!lowered.totals.empty())
      kernel.parts =
          options.parts(kernel.extent(kernel.kept_axes()), kernel.extent(kernel.reduced_axes()));
    std::vector<GroupKernel> merges;
    for (const GroupKernel::Total& total : lowered.totals) {
      Parameter& parts = kernel.buffers[total.parameter];
      parts.shape.insert(parts.shape.begin(), kernel.parts);
      merges.push_back(lower_merge(roots, kernel, total));
      merges.back().buffers[0] = lowered.buffers[total.parameter] =
          static_cast<int>(plan.slots.size());
      plan.slots.push_back({{parts.name, {parts.dtype, parts.shape}, Buffer::Role::temporary}, {}});
    }
    const int first = groups.list[group].members[0];
    const Root& root = roots.list[first];
    if (roots.copies_base(first) && roots.buffers[root.buffer].writers.front() == first)
      add(step::Adopt{root.reads.at(0), root.buffer});
    add_launch(std::move(lowered), group);
    for (GroupKernel& merge : merges) {
      if (copies_a_lone_part(merge.kernel) && !shaped.contains(merge.buffers[1]))
        add(step::Adopt{merge.buffers[0], merge.buffers[1],
                        plan.sizes.add(merge.kernel.axes[0].extent)});
      merge.kernel.name = options.names->next(merge.kernel.stem = stem + "_merge");
      add_launch(std::move(merge), group);
    }
  }

  void add_launch(GroupKernel lowered, int group) {
    Kernel& kernel = lowered.kernel;
    const RewriteReport report = simplify(kernel, options.compile->rewrite_limits);
    pass_row_numbers(kernel);
    pass_bounds(kernel);
    finish_signature(kernel, lowered.buffers);
    const int id = static_cast<int>(plan.kernels.size());
    verify(kernel);
    add(step::Launch{id, plan.registers_for(kernel.sizes), lowered.buffers});
    plan.kernels.push_back({std::make_shared<const Kernel>(std::move(kernel)), group, report});
  }

  step::Multiply::Operand nested_operand(const Value& value, int buffer, const NestedView& view) {
    step::Multiply::Operand result{buffer, plan.registers_for(value.shape())};
    Shape dense = {view.offset};
    for (const auto& levels : std::span(view.axes).first(value.rank() - 2))
      dense.push_back(levels.empty() ? 0 : levels[0].stride);
    // A copy of a block is contiguous along the same axis as the view.
    const auto is_contiguous = [&](int axis) {
      return !view.axes.end()[axis].empty() && view.axes.end()[axis].back().stride == 1;
    };
    const bool is_turned = is_contiguous(-2) && !is_contiguous(-1);
    dense.insert(dense.end(), {is_turned ? 1 : value.size(-1), is_turned ? value.size(-2) : 1});
    result.dense = plan.registers_for(dense);
    auto& levels = result.levels.emplace();
    for (const int side : {0, 1}) {
      for (const auto& [extent, stride] : view.axes.end()[side - 2])
        levels.at(side).push_back({plan.sizes.add(extent), plan.sizes.add(stride)});
    }
    return result;
  }

  step::Multiply::Operand operand(const Value& value) {
    if (const auto nested = roots.locate_nested(value))
      return nested_operand(value, nested->first, nested->second);
    const auto [buffer, view] = roots.locate(value);
    const auto affine = [&](const Affine& map) {
      std::vector<Register> result = plan.registers_for(map.strides);
      result.insert(result.begin(), plan.sizes.add(map.offset));
      return result;
    };
    step::Multiply::Operand result{
        buffer, plan.registers_for(value.shape()), affine(view.dense), {}};
    if (view.by_axis)
      std::ranges::transform(*view.by_axis, std::back_inserter(result.by_axis.emplace()), affine);
    return result;
  }
};

}  // namespace

void finish_signature(Kernel& kernel, std::vector<int>& buffers) {
  std::vector<Parameter> used;
  std::vector<int> used_buffers;
  std::vector<int> renumbered(kernel.buffers.size(), none);
  for (Instruction& in : kernel.code) {
    if (!in.is_access()) continue;
    if (renumbered[in.buffer] == none) {
      renumbered[in.buffer] = static_cast<int>(used.size());
      used.push_back(kernel.buffers[in.buffer]);
      used_buffers.push_back(buffers[in.buffer]);
    }
    in.buffer = renumbered[in.buffer];
  }
  for (size_t at = 0; at < buffers.size(); ++at) {
    if (!kernel.buffers[at].range_offset) continue;
    used.push_back(kernel.buffers[at]);
    used_buffers.push_back(buffers[at]);
  }
  kernel.buffers = std::move(used);
  buffers = std::move(used_buffers);

  const auto note = [&](Dim size) {
    for_each_atom(size, [&](const Atom* atom) {
      const bool is_given = atom->is_leaf() && atom->kind != Atom::Kind::index;
      if (is_given && std::ranges::count(kernel.sizes, to_dim(atom)) == 0)
        kernel.sizes.push_back(to_dim(atom));
    });
    return size;
  };
  for (const Parameter& parameter : kernel.buffers) {
    std::ranges::for_each(parameter.shape, note);
    note(parameter.range_offset.value_or(0));
  }
  for (const Axis& axis : kernel.axes) note(axis.extent);
  for (Instruction& in : kernel.code) map_sizes(in, note);
  note(kernel.parts);
}

std::vector<Register> Plan::registers_for(const Shape& shape) {
  std::vector<Register> result;
  result.reserve(shape.size());
  for (const Dim size : shape) result.push_back(sizes.add(size));
  return result;
}

int Plan::add_temporary(const Parameter& like) {
  slots.push_back(
      {{like.name, {like.dtype, like.shape}, Buffer::Role::temporary}, registers_for(like.shape)});
  return static_cast<int>(slots.size()) - 1;
}

std::vector<int> buffers_used_by(const Step& any) {
  return std::visit(Overloaded{[](const step::Launch& s) { return s.buffers; },
                               [](const step::Multiply& s) {
                                 return std::vector{s.a.buffer, s.b.buffer, s.result.buffer};
                               },
                               [](const step::Sort& s) { return std::vector{s.keys, s.positions}; },
                               [](const step::ReadSize& s) { return std::vector{s.buffer}; },
                               [](const step::Host& s) { return std::vector{s.result}; },
                               [](const auto&) { return std::vector<int>(); }},
                    any);
}

Plan plan_steps(const Groups& groups, const PlanOptions& options) {
  return Planner{groups, options}.run();
}

}  // namespace frit
