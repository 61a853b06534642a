#include "fusion/plan/plan.h"

#include <algorithm>
#include <ranges>

#include "fusion/kernel/folding.h"
#include "fusion/kernel/in_place.h"
#include "fusion/kernel/verify.h"
#include "fusion/plan/plan_host.h"
#include "support/overloaded.h"

namespace frit {
namespace {

// Drops the parameters that simplifying left unused, and lists the sizes that a launch must give.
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
  for (const Parameter& parameter : kernel.buffers) std::ranges::for_each(parameter.shape, note);
  for (const Axis& axis : kernel.axes) note(axis.extent);
  for (Instruction& in : kernel.code) map_sizes(in, note);
  note(kernel.parts);
}

// Whether a merge leaves each column where a part has it, in the same dtype.
bool copies_a_lone_part(const Kernel& merge) {
  const Instruction& load = *std::ranges::find(merge.code, Opcode::load, &Instruction::opcode);
  const Instruction& store = merge.code.back();
  return load.dtype == store.dtype &&
         load.size - store.size == merge.axes[0].index * merge.extent(merge.kept_axes());
}

std::span<Handover> handovers_of(Step& any) {
  if (auto* host = std::get_if<step::Host>(&any)) return host->operands;
  auto* results = std::get_if<step::Return>(&any);
  return results != nullptr ? std::span(results->values) : std::span<Handover>();
}

// Apart from those that it hands over.
std::vector<int> buffers_used_by(const Step& any) {
  return std::visit(Overloaded{[](const step::Launch& s) { return s.buffers; },
                               [](const step::Multiply& s) {
                                 return std::vector{s.a.buffer, s.b.buffer, s.result.buffer};
                               },
                               [](const step::ReadSize& s) { return std::vector{s.buffer}; },
                               [](const step::Host& s) { return std::vector{s.result}; },
                               [](const auto&) { return std::vector<int>(); }},
                    any);
}

class Planner {
 public:
  Planner(const Groups& groups, const PlanOptions& options)
      : groups_(groups),
        roots_(groups.roots),
        module_(Module::of(roots_.graph)),
        options_(options) {
    plan_.symbols = options.given;
    plan_.given = options.given.size();
    for (const Root& root : roots_.list) {
      if (root.is_kernel()) continue;
      const Shape& binds = node_of(root.source).binds;
      plan_.symbols.insert(plan_.symbols.end(), binds.begin(), binds.end());
    }
    plan_.sizes = SizeProgram(plan_.symbols);
    for (const Buffer& buffer : roots_.buffers) plan_.slots.push_back({buffer, {}});
    plan_.inputs = module_.inputs().size();
    plan_.outputs = module_.outputs().size();
    allocated_.resize(plan_.slots.size());
    group_of_.resize(roots_.list.size());
    for (int id = 0; id < groups.list.size(); ++id) {
      for (const int member : groups.list[id].members) group_of_[member] = id;
    }
  }

  Plan run() {
    add_checks(options_.checked, plan_.given);
    for (int id = 0; id < groups_.list.size(); ++id) {
      const Group& group = groups_.list[id];
      const Root& root = roots_.list[group.members[0]];
      if (group.lowered) {
        add_kernels(id);
      } else if (root.kind == Root::Kind::matmul) {
        const Matmul& op = *as<Matmul>(root.product());
        add(step::Multiply{operand(op.a), operand(op.b), operand(root.source),
                           !identical(root.product(), root.source)});
      } else if (root.kind == Root::Kind::size) {
        add(step::ReadSize{root.reads.at(0), plan_.sizes.add(as<ToSize>(root.source)->symbol),
                           node_of(root.source).origin->prefix()});
      } else {
        add(plan_host_op(root.source, roots_, options_, plan_));
      }
      const size_t bound = root.is_kernel() ? 0 : node_of(root.source).binds.size();
      if (bound > 0) add_checks(module_.is_region() ? options_.checked : 0, known_ + bound);
    }
    add_return();
    close_evaluation();
    add_frees();
    return std::move(plan_);
  }

 private:
  std::vector<Register> registers(const Shape& sizes) {
    std::vector<Register> result;
    result.reserve(sizes.size());
    for (const Dim size : sizes) result.push_back(plan_.sizes.add(size));
    return result;
  }

  // All the sizes that are needed up to the next computed one are evaluated in one step, here.
  void open_evaluation() {
    close_evaluation();
    evaluation_ = static_cast<int>(plan_.steps.size());
    plan_.steps.emplace_back(step::Evaluate{plan_.sizes.end(), plan_.sizes.end()});
  }

  void close_evaluation() {
    if (evaluation_ != none)
      std::get<step::Evaluate>(plan_.steps[evaluation_]).to = plan_.sizes.end();
  }

  // Checks the requirements, from `first` on, that the first `known` symbols are the first to
  // decide.
  void add_checks(size_t first, size_t known) {
    open_evaluation();
    const Facts& facts = module_.facts();
    const auto latest_of = [&](size_t count) {
      int epoch = 0;
      for (const Dim symbol : std::span(plan_.symbols).first(count))
        epoch = std::max(epoch, facts.epoch(symbol));
      return epoch;
    };
    const int after = plan_.steps.size() == 1 ? -1 : latest_of(known_);
    const int until = latest_of(known_ = known);
    for (size_t i = first; i < module_.requirements().size(); ++i) {
      const auto& [relation, a, b] = module_.requirements()[i].condition;
      const int epoch = std::max(facts.epoch(a), facts.epoch(b));
      if (epoch <= after || epoch > until) continue;
      add(step::Check{relation, plan_.sizes.add(a), plan_.sizes.add(b),
                      module_.requirements()[i].message});
    }
  }

  void add_return() {
    step::Return results;
    for (int port = 0; port < plan_.outputs; ++port) {
      const Value& output = module_.outputs()[port].value;
      if (!is_returned(output)) continue;
      results.ports.push_back(port);
      results.values.push_back(plan_handover(output, roots_, plan_));
    }
    if (!results.ports.empty()) add(std::move(results));
  }

  void add(Step step, int taker = none, int donor = none) {
    for (const int buffer : buffers_used_by(step)) {
      Plan::Slot& slot = plan_.slots[buffer];
      if (allocated_[buffer] || slot.buffer.role == Buffer::Role::input ||
          slot.buffer.role == Buffer::Role::made)
        continue;
      allocated_[buffer] = true;
      slot.shape = registers(slot.buffer.type.shape);
      plan_.steps.emplace_back(step::Allocate{buffer, buffer == taker ? donor : none});
    }
    plan_.steps.push_back(std::move(step));
  }

  void add_kernels(int group) {
    GroupKernel lowered = *groups_.list[group].lowered;
    Kernel& kernel = lowered.kernel;
    if (!lowered.totals.empty())
      kernel.parts =
          options_.parts(kernel.extent(kernel.kept_axes()), kernel.extent(kernel.reduced_axes()));
    std::vector<GroupKernel> merges;
    for (const GroupKernel::Total& total : lowered.totals) {
      Parameter& parts = kernel.buffers[total.parameter];
      parts.shape.insert(parts.shape.begin(), kernel.parts);
      merges.push_back(lower_merge(roots_, kernel, total));
      merges.back().buffers[0] = lowered.buffers[total.parameter] =
          static_cast<int>(plan_.slots.size());
      plan_.slots.push_back(
          {{parts.name, {parts.dtype, parts.shape}, Buffer::Role::temporary}, {}});
      allocated_.push_back(false);
    }
    const int first = groups_.list[group].members[0];
    const Root& root = roots_.list[first];
    if (roots_.copies_base(first) && roots_.buffers[root.buffer].writers.front() == first)
      add(step::Adopt{root.reads.at(0), root.buffer});
    add_launch(std::move(lowered), group);
    for (GroupKernel& merge : merges) {
      if (copies_a_lone_part(merge.kernel) && !allocated_[merge.buffers[1]])
        add(step::Adopt{merge.buffers[0], merge.buffers[1],
                        plan_.sizes.add(merge.kernel.axes[0].extent)});
      add_launch(std::move(merge), group);
    }
  }

  void add_launch(GroupKernel lowered, int group) {
    Kernel& kernel = lowered.kernel;
    const RewriteReport report = simplify(kernel, options_.compile->rewrite_limits);
    finish_signature(kernel, lowered.buffers);
    const std::optional<InPlace> pair = allow_in_place(kernel, [&](int read, int written) {
      return !allocated_[lowered.buffers[written]] && dies_in(lowered.buffers[read], group);
    });
    const int id = static_cast<int>(plan_.kernels.size());
    // Named after the last thing that it writes, in characters that any tool accepts.
    const auto last =
        std::ranges::find_if(kernel.buffers.rbegin(), kernel.buffers.rend(), &Parameter::written);
    kernel.name = fmt::format("k{}_{}", id, last->name.substr(0, 32));
    std::ranges::replace_if(kernel.name, [](unsigned char c) { return c > 127; }, '_');
    verify(kernel);
    add(step::Launch{id, registers(kernel.sizes), lowered.buffers},
        pair ? lowered.buffers[pair->written] : none, pair ? lowered.buffers[pair->read] : none);
    plan_.kernels.push_back({std::make_shared<const Kernel>(std::move(kernel)), group, report});
  }

  // Whether a buffer may be the call's own, and is of no use after this group.
  bool dies_in(int id, int group) const {
    const Buffer& buffer = plan_.slots[id].buffer;
    const bool callers = buffer.role == Buffer::Role::output ||
                         (buffer.role == Buffer::Role::input && !module_.is_region());
    const auto is_later = [&](int reader) { return group_of_[reader] > group; };
    return !callers && !buffer.returned && std::ranges::none_of(buffer.readers, is_later);
  }

  step::Multiply::Operand operand(const Value& value) {
    Value base = value;
    std::optional<StridedView> view;
    for (;; base = node_of(base).operands.at(0)) {
      const int buffer = roots_.buffer_of[id_of(base)];
      if (buffer == none) continue;
      view = strided_view(value, base, roots_.buffers[buffer].type.shape);
      if (view) break;
    }
    const auto affine = [&](const Affine& map) {
      std::vector<Register> result = registers(map.strides);
      result.insert(result.begin(), plan_.sizes.add(map.offset));
      return result;
    };
    step::Multiply::Operand result{
        roots_.buffer_of[id_of(base)], registers(value.shape()), affine(view->dense), {}};
    if (view->by_axis)
      std::ranges::transform(*view->by_axis, std::back_inserter(result.by_axis.emplace()), affine);
    return result;
  }

  // A buffer goes back to the pool after its last use, so that a later one can have its memory.
  void add_frees() {
    std::vector<int> last_use(plan_.slots.size(), none);
    const auto ends_at = [&](int buffer, int at) {
      if (last_use[buffer] != none || plan_.slots[buffer].buffer.role == Buffer::Role::output)
        return false;
      last_use[buffer] = at;
      return true;
    };
    std::vector<Step> reversed;
    for (int at = static_cast<int>(plan_.steps.size()) - 1; at >= 0; --at) {
      Step& any = plan_.steps[at];
      for (const int buffer : buffers_used_by(any)) {
        if (ends_at(buffer, at)) reversed.emplace_back(step::Free{buffer});
      }
      for (Handover& handover : handovers_of(any) | std::views::reverse)
        handover.last = ends_at(handover.buffer, at);
      if (auto* adopt = std::get_if<step::Adopt>(&any))
        adopt->possible = last_use[adopt->from] == at + 2;
      reversed.push_back(std::move(any));
    }
    plan_.steps.assign(std::make_move_iterator(reversed.rbegin()),
                       std::make_move_iterator(reversed.rend()));
  }

  const Groups& groups_;
  const Roots& roots_;
  const Module& module_;
  const PlanOptions& options_;
  Plan plan_;
  std::vector<bool> allocated_;
  std::vector<int> group_of_;  // By root.
  int evaluation_ = none;
  size_t known_ = 0;  // How many of the symbols have values so far.
};

}  // namespace

Plan plan_steps(const Groups& groups, const PlanOptions& options) {
  return Planner(groups, options).run();
}

}  // namespace frit
