#include "frontend/autodiff/region_gradient.h"

#include <algorithm>
#include <map>

#include "frontend/autodiff/saving.h"
#include "frontend/primitives/operands.h"

namespace frit {

Type total_type(Type type) {
  if (type.nesting == 0) type.dtype = compute_dtype(type.dtype);
  return type;
}

Value as_type(Value value, const Type& type) {
  if (type.nesting > 0) return value;
  return cast(viewed(value, type.shape), type.dtype);
}

RegionGradient::RegionGradient(const Value& control, int which, Ports ports)
    : control_(control),
      which_(which),
      use_(regions_of(node_of(control))[which]),
      region_(use_.region),
      ports_(std::move(ports)),
      nodes_(region_.size()),
      restated_(region_.sizes().requirements().begin() + region_.sizes().enclosure()->requirements,
                region_.sizes().requirements().end()),
      joint_(region_.empty_copy()) {
  // Every node is copied, so that each keeps its id.
  std::vector<Value> copies(nodes_);
  copy_nodes(region_, NodeSet(nodes_, true), *joint_, copies, Recheck::if_changed);
  ensure(joint_->size() == nodes_, "a region's copy has the same nodes");
  differentiate();
}

void RegionGradient::differentiate() {
  const auto add_input = [&](const std::string& name, const Type& type) {
    return joint_->add_bound_input(unused_name(name, joint_->inputs(), {}), type);
  };
  Values sources;
  for (const auto* inputs : {&ports_.carried, &ports_.totalled}) {
    for (const int input : *inputs) sources.push_back(in_joint(region_.inputs()[input]));
  }
  Backpropagation flow(*joint_, sources);
  std::vector<std::pair<Value, Gradient>> seeds;
  for (const auto* outputs : {&ports_.results, &ports_.collected}) {
    for (const auto& [output, always, complete] : *outputs) {
      const Value result = in_joint(region_.outputs()[output]);
      cotangents_.push_back(add_input("cotangent", result.type()));
      cotangent_flags_.push_back(always ? Value() : add_input("given", {boolean, {}}));
      const Presence present =
          always ? Presence::always() : Presence::when(cotangent_flags_.back());
      seeds.emplace_back(result, Gradient{cotangents_.back(), present, true, complete});
    }
  }
  for (const Value& source : std::span(sources).subspan(ports_.carried.size()))
    flow.start(source, cotangents_.emplace_back(add_input("cotangent", total_type(source.type()))));
  const OnBehalfOf scope(*joint_, gradient_of(node_of(control_).origin));
  for (const auto& [result, cotangent] : seeds) flow.add(result, cotangent);
  flow.run();
  for (const Value& source : sources) {
    Gradient& gradient = gradients_.emplace_back(flow.total(source));
    if (!gradient.value.defined()) gradient.value = zeros_of(*joint_, source.type());
    const bool known = gradient.present.is_always() || gradient.present.is_never();
    gradient_flags_.push_back(known ? Value() : gradient.present.flag(*joint_));
  }
}

// A size cannot be computed a second time, since it has its symbol already.
bool RegionGradient::recomputes() const {
  const auto* loop = as<Loop>(control_);
  const auto is_carried = [&](const NamedValue& input) {
    return find_port(region_.outputs(), input.name) >= 0;
  };
  return loop != nullptr && loop->recomputes &&
         std::ranges::none_of(region_.inputs(), is_carried) &&
         region_.facts().computed().size() ==
             region_.sizes().enclosure()->computed + region_.sizes().enclosure()->on_entry.size();
}

void RegionGradient::save() {
  const int count = joint_->size();
  SavingProblem problem{NodeSet(count), NodeSet(count), NodeSet(count), NodeSet(count)};
  const auto mark = [](NodeSet& set, const Values& values) {
    for (const Value& value : values) {
      if (value.defined()) set[id_of(value)] = true;
    }
  };
  for (const NamedValue& output : region_.outputs()) problem.forward[id_of(output.value)] = true;
  for (const Gradient& gradient : gradients_) problem.backward[id_of(gradient.value)] = true;
  mark(problem.backward, gradient_flags_);
  mark(problem.cotangents, cotangents_);
  mark(problem.cotangents, cotangent_flags_);
  for (int id = 0; id < count; ++id) {
    if (!joint_->node(id).binds.empty())
      (id < nodes_ ? problem.forward : problem.backward)[id] = true;
  }
  std::map<int, Value> operands;
  for (size_t i = 0; i < region_.inputs().size(); ++i) {
    const auto& [name, value] = region_.inputs()[i];
    if (as<Loop>(control_) != nullptr && find_port(region_.outputs(), name) >= 0) continue;
    problem.shared[id_of(value)] = true;
    operands[id_of(value)] = use_.operands[i];
  }

  const NodeSet saved = recomputes() ? problem.shared : choose_saved(*joint_, problem);
  wanted_ = ancestors(*joint_, problem.backward, saved);
  const OnBehalfOf scope(region_, node_of(control_).origin);
  for (int id = 0; id < count; ++id) {
    if (!saved[id] || !wanted_[id]) continue;
    const bool shared = problem.shared[id];
    saved_.push_back({id, shared ? operands[id] : collect(in_original(id)), !shared});
  }
  const std::vector<Dim>& computed = region_.facts().computed();
  sizes_.assign(computed.begin() + region_.sizes().enclosure()->computed, computed.end());
  sizes_tape_ = collect(add_host_op(region_, PackSizes{sizes_}));
}

// The only new nodes that can be saved are results of the region's own control ops.
Value RegionGradient::in_original(int id) {
  if (id < nodes_) return region_.value(id);
  const Value control = region_.value(id_of(joint_->node(id).operands.at(0)));
  return region_.builder().copy(joint_->node(id), {&control, 1}, Recheck::always);
}

Value RegionGradient::collect(const Value& inside) {
  const auto holds_it = [&](const NamedValue& output) {
    return output.name.starts_with("pushed") && identical(output.value, inside);
  };
  const auto found = std::ranges::find_if(region_.outputs(), holds_it);
  const std::string name = found != region_.outputs().end()
                               ? found->name
                               : unused_name("pushed", region_.inputs(), region_.outputs());
  if (found == region_.outputs().end()) region_.add_output(name, inside);
  return add_host_op(module_of(control_), Collected{{control_}, name, which_});
}

std::vector<Gradient> RegionGradient::emit(Dim index, const std::vector<Gradient>& given) const {
  Module& module = module_of(control_).builder().innermost();
  if (!sizes_.empty())
    add_host_op(module,
                GetElement{{sizes_tape_}, index, PackSizes{sizes_}.type().shape, sizes_, false});
  for (const Requirement& requirement : restated_) module.sizes().restate(requirement);

  std::vector<Value> copies(joint_->size());
  for (size_t i = 0; i < given.size(); ++i) {
    const Type& type = cotangents_[i].type();
    const Value& value = given[i].value;
    const bool is_seed = i < cotangent_flags_.size();
    const bool in_array = is_seed && i >= ports_.results.size();
    copies[id_of(cotangents_[i])] =
        in_array ? add_host_op(module, GetElement{{value}, index, type.shape, {}, true})
                 : as_type(value, type);
    if (!is_seed || !cotangent_flags_[i].defined()) continue;
    copies[id_of(cotangent_flags_[i])] =
        in_array ? add_host_op(module, HasElement{{value}, index}) : given[i].present.flag(module);
  }
  for (const auto& [id, source, collected] : saved_) {
    const Type& type = joint_->node(id).type;
    copies[id] = collected ? add_host_op(module, GetElement{{source}, index, type.shape, {}, false})
                           : as_type(source, type);
  }
  for (Value& copy : copies) {
    if (copy.defined()) copy = module.builder().import(copy);
  }
  copy_nodes(*joint_, wanted_, module, copies, Recheck::always);
  std::vector<Gradient> found = gradients_;
  for (size_t i = 0; i < found.size(); ++i) {
    found[i].value = copies[id_of(found[i].value)];
    if (gradient_flags_[i].defined())
      found[i].present = Presence::when(copies[id_of(gradient_flags_[i])]);
  }
  return found;
}

}  // namespace frit
