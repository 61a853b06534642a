#include "runtime/reference/interpreter.h"

#include <algorithm>
#include <limits>

#include "frontend/control/regions.h"
#include "runtime/reference/noise.h"

namespace frit::reference {
namespace {

std::vector<bool> needed_nodes(const Module& module, bool wants_outputs) {
  return wants_outputs ? module.live() : module.live_for({});
}

class Interpreter {
 public:
  explicit Interpreter(const Mode& mode) : mode_(mode) {}

  std::vector<NodeValuePtr> run(const Module& module, const std::vector<NodeValuePtr>& inputs,
                                SizeValues& sizes) {
    check_requirements(module, sizes);
    const std::vector<bool> live = needed_nodes(module, mode_.wants_outputs || module.is_region());
    std::vector<int> last_user(module.size());
    for (int id = 0; id < module.size(); ++id) {
      if (!live[id]) continue;
      for (const Value& operand : module.node(id).operands) last_user[id_of(operand)] = id;
    }
    for (const NamedValue& output : module.outputs())
      last_user[id_of(output.value)] = module.size();

    std::vector<NodeValuePtr> known(module.size());
    for (size_t i = 0; i < inputs.size(); ++i) known[id_of(module.inputs()[i].value)] = inputs[i];
    for (int id = 0; id < module.size(); ++id) {
      const Node& node = module.node(id);
      if (!live[id] || as<Input>(node) != nullptr) continue;
      std::vector<NodeValuePtr> operands;
      operands.reserve(node.operands.size());
      for (const Value& operand : node.operands) operands.push_back(known[id_of(operand)]);
      if (module.is_region() && as<ToSize>(node) != nullptr) note_decision(*operands[0]);
      known[id] = evaluate(node, std::move(operands), sizes);
      if (in_doubt_ && node.type.nesting <= 0) known[id] = unbounded(*known[id]);
      if (!node.binds.empty()) check_requirements(module, sizes);
      for (const Value& operand : node.operands) {
        if (!mode_.keeps_all && last_user[id_of(operand)] == id) known[id_of(operand)] = {};
      }
    }
    return known;
  }

 private:
  using Named = std::map<std::string, NodeValuePtr>;

  NodeValuePtr evaluate(const Node& node, std::vector<NodeValuePtr> operands, SizeValues& sizes) {
    // The ops in a region answer for their own errors.
    if (const auto* op = as<Loop>(node)) return repeat(node, *op, std::move(operands), sizes);
    if (const auto* op = as<Branch>(node)) return choose(*op, operands, sizes);
    try {
      return node.def->on_host ? compute_on_host(node, operands, sizes, mode_.precision)
                               : share({compute_tensor(node, operands, sizes)});
    } catch (const Error& error) {
      throw Error(node.origin->prefix() + error.what());
    }
  }

  Estimate compute_tensor(const Node& node, const std::vector<NodeValuePtr>& operands,
                          SizeValues& sizes) const {
    Operands values;
    std::vector<const Estimate*> estimates;
    for (const NodeValuePtr& operand : operands)
      values.push_back(&estimates.emplace_back(&operand->tensor)->value);
    Estimate result{compute(node, values, sizes), {}};
    Array& value = result.value;
    if (const uint64_t seed = mode_.precision.noise_seed)
      add_noise(node, values, sizes, seed, value);
    mode_.precision.round(value);
    if (mode_.precision.bounds_errors) result.error = bound_error(node, estimates, value, sizes);
    if (const auto* op = as<ToSize>(node)) {
      if (value.integer(0) < 0) fail("the size or index {} is negative", value.integer(0));
      sizes.set(op->symbol.str(), value.integer(0));
    }
    return result;
  }

  // What the region computes stays in its own copy of the sizes.
  Named enter(const Module& region, const std::vector<NodeValuePtr>& inputs, SizeValues sizes) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& declared = as<Input>(region.inputs()[i].value)->shape;
      for (size_t axis = 0; axis < declared.size(); ++axis) {
        if (std::ranges::count(region.sizes().enclosure()->on_entry, declared[axis]) > 0)
          sizes.set(declared[axis].str(), inputs[i]->tensor.value.shape()[axis]);
      }
    }
    const std::vector<NodeValuePtr> known = run(region, inputs, sizes);
    Named outputs;
    for (const auto& [name, value] : region.outputs()) outputs[name] = known[id_of(value)];
    return outputs;
  }

  NodeValuePtr repeat(const Node& node, const Loop& op, std::vector<NodeValuePtr> state,
                      SizeValues sizes) {
    const Module& body = Module::of(op.body);
    NodeValuePtr running = op.running ? state.back() : nullptr;
    state.resize(body.inputs().size());
    NodeValue outcome = empty_outcome();
    for (int64_t step = 0; op.count ? step < sizes(*op.count) : holds(*running); ++step) {
      if (!op.count && !note_trip(node, step + 1)) break;
      if (!op.count &&
          step >= std::min(op.max_iterations.value_or(INT64_MAX), mode_.max_iterations))
        fail("{}still running after the limit of {} iterations", node.origin->prefix(), step);
      if (op.step) sizes.set(*op.step, step);
      for (const auto& [name, value] : enter(body, state, sizes)) {
        const int port = find_port(body.inputs(), name);
        if (op.running && name == running_port) {
          running = value;
        } else if (port >= 0) {
          state[port] = value;
        } else {
          outcome.collected[{0, name}][step] = value;
        }
      }
    }
    for (size_t i = 0; i < state.size(); ++i) outcome.results[body.inputs()[i].name] = state[i];
    return share(std::move(outcome));
  }

  // Gives whether the loop may take it.
  bool note_trip(const Node& loop, int64_t trips) const {
    if (mode_.trips_taken != nullptr) {
      int64_t& most = (*mode_.trips_taken)[&loop];
      most = std::max(most, trips);
    }
    if (mode_.usual_trips == nullptr) return true;
    if (trips > as<Loop>(loop)->max_iterations.value_or(INT64_MAX)) return false;
    constexpr int64_t grace = 8;
    const auto usual = mode_.usual_trips->find(&loop);
    return trips <= grace + (usual != mode_.usual_trips->end() ? 2 * usual->second : 0);
  }

  NodeValuePtr choose(const Branch& op, const std::vector<NodeValuePtr>& operands,
                      const SizeValues& sizes) {
    const bool first = holds(*operands[0]);
    const auto middle = operands.begin() + 1 + std::ssize(op.then_operands);
    NodeValue outcome = empty_outcome();
    outcome.results = first ? enter(Module::of(op.then), {operands.begin() + 1, middle}, sizes)
                            : enter(Module::of(op.otherwise), {middle, operands.end()}, sizes);
    for (const auto& [name, value] : outcome.results)
      outcome.collected[{first ? 0 : 1, name}][0] = value;
    return share(std::move(outcome));
  }

  NodeValue empty_outcome() const { return {mode_.precision.exact(Array(boolean, {}))}; }

  bool holds(const NodeValue& flag) {
    note_decision(flag);
    return flag.tensor.value.integer(0) != 0;
  }

  void note_decision(const NodeValue& scalar) {
    in_doubt_ |= mode_.precision.bounds_errors && scalar.tensor.error.real(0) > 0;
  }

  static NodeValuePtr unbounded(NodeValue result) {
    Array& error = result.tensor.error;
    for (int64_t at = 0; at < error.count(); ++at)
      error.set(at, std::numeric_limits<double>::infinity());
    return share(std::move(result));
  }

  Mode mode_;
  // Whether rounding could have sent a correct program another way. Trip counts reach later values
  // through sizes as well as operands, so from then on nothing is bounded.
  bool in_doubt_ = false;
};

}  // namespace

void check_requirements(const Module& module, const SizeValues& sizes) {
  const size_t inherited = module.is_region() ? module.sizes().enclosure()->requirements : 0;
  for (const Requirement& requirement :
       std::span(module.sizes().requirements()).subspan(inherited)) {
    if (sizes.knows(requirement.condition) && !sizes.holds(requirement.condition))
      throw Error(sizes.spell(requirement.message));
  }
}

std::vector<NodeValuePtr> interpret(const Module& module, const std::vector<Tensor>& inputs,
                                    SizeValues& sizes, const Mode& mode) {
  std::vector<bool> read(module.size());
  const std::vector<bool> needed = needed_nodes(module, mode.wants_outputs);
  for (int id = 0; id < module.size(); ++id) {
    for (const Value& operand : module.node(id).operands)
      read[id_of(operand)] = read[id_of(operand)] || needed[id];
  }
  std::vector<NodeValuePtr> given(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (mode.wants_outputs || read[id_of(module.inputs()[i].value)])
      given[i] = share({mode.precision.exact(Array(inputs[i]))});
  }
  return Interpreter(mode).run(module, given, sizes);
}

}  // namespace frit::reference
