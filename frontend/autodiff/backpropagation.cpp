#include "frontend/autodiff/backpropagation.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <utility>

#include "frontend/control/regions.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

const AnyValue* control_of(const Node& node) {
  if (!node.def->on_host) return nullptr;
  if (const auto* op = as<Result>(node)) return &op->of;
  const auto* op = as<Collected>(node);
  return op != nullptr ? &op->of : nullptr;
}

// `total + term`, if `term` is only some values scattered among zeros. Scattering them onto the
// total instead costs no more than they do, which keeps a loop that indexes a tensor linear.
std::optional<Value> scatter_onto(const Value& total, const Value& term) {
  const auto* converted = as<Map>(term);
  if (converted != nullptr && converted->op == ScalarOp::cast &&
      is_floating(converted->operands[0].dtype())) {
    return scatter_onto(total, converted->operands[0]);
  }
  if (const auto* op = as<Reshape>(term)) {
    const std::optional<Value> sum = scatter_onto(reshape(total, op->x.shape()), op->x);
    return sum ? std::optional(reshape(*sum, term.shape())) : std::nullopt;
  }
  const auto* op = as<Put>(term);
  if (op == nullptr || op->combiner != Combiner::sum || term.dtype() != total.dtype()) return {};
  const std::optional<Value> base = is_zeros(op->base) ? total : scatter_onto(total, op->base);
  return base ? std::optional(
                    put_at(*base, op->indices, op->mask, op->values, op->combiner, op->unique))
              : std::nullopt;
}

// The same for an array that has one element.
std::optional<Value> add_one_element(const Value& total, const Value& term) {
  const auto* op = as<SetElement>(term);
  if (op == nullptr || !op->element || as<EmptyArray>(op->array) == nullptr ||
      total.type().nesting != 1)
    return {};
  Module& module = module_of(total);
  const Value before =
      add_host_op(module, GetElement{{total}, op->index, op->element->shape(), {}, true});
  return add_host_op(module, SetElement{{total}, op->index, AnyValue{before + *op->element}});
}

Value sum_of(const Value& total, const Value& term) {
  if (total.type().nesting > 0) {
    const std::optional<Value> sum = add_one_element(total, term);
    return sum ? *sum : add_host_op(module_of(total), AddArrays{{total}, {term}});
  }
  const std::optional<Value> sum = scatter_onto(total, term);
  return sum ? *sum : total + cast(term, total.dtype());
}

// Whether it replaces no element.
bool appends(const SetElement& op, int id) {
  const Module& module = module_of(op.array);
  while (--id > id_of(op.array)) {
    const auto* measure = as<MeasureArray>(module.node(id));
    if (measure != nullptr && identical(measure->array, op.array))
      return measure->shape[1] == op.index;
  }
  return false;
}

// What `dy`, the gradient of an op on arrays, says about the term for one of the op's operands.
void follow_elements(const Node& node, int id, const Gradient& dy, const Value& operand,
                     Gradient& term) {
  const auto has = [&](std::optional<Dim> index) {
    if (dy.complete) return dy.present;
    const Value flag = add_host_op(module_of(operand), HasElement{{dy.value}, index});
    return dy.clean ? Presence::when(flag) : dy.present & Presence::when(flag);
  };
  if (const auto* op = as<SetElement>(node)) {
    const bool is_element = !identical(operand, op->array);
    term.clean = dy.clean;
    term.complete = !is_element && dy.complete && appends(*op, id);
    if (is_element) term.present = has(op->index);
  } else if (as<SplitTensor>(node) != nullptr) {
    term.clean = dy.clean;
    term.present = has({});
  } else if (as<AddArrays>(node) != nullptr) {
    term = dy;
  } else {
    term.complete = as<JoinArray>(node) != nullptr;
  }
}

using InfluenceCache = std::map<const Module*, Influence>;

// The operands that a gradient of `node` can flow to, looking through control ops.
std::vector<Value> sources_of(const Node& node, InfluenceCache& known) {
  if (!is_floating(node.type.dtype) || node.def->name == "stop_gradient") return {};
  const AnyValue* control = control_of(node);
  if (control == nullptr) return node.operands;

  const auto* collected = as<Collected>(node);
  const std::vector<RegionUse> uses = regions_of(node_of(*control));
  std::vector<Value> sources;
  for (int i = 0; i < uses.size(); ++i) {
    if (collected != nullptr && collected->region != i) continue;
    const Module& region = uses[i].region;
    const auto [entry, fresh] = known.try_emplace(&region);
    if (fresh) entry->second = influence_in(region, uses.size() == 1);
    const std::string& name = collected != nullptr ? collected->name : as<Result>(node)->name;
    const llvm::BitVector& inputs = entry->second[find_port(region.outputs(), name)];
    for (size_t input = 0; input < inputs.size(); ++input) {
      // After no iterations, a carried value is its initial one.
      if (inputs[input] || (uses.size() == 1 && region.inputs()[input].name == name))
        sources.push_back(uses[i].operands[input]);
    }
  }
  return sources;
}

}  // namespace

Value fit(Value gradient, const Value& to) {
  if (facts_of(to).same(gradient.shape(), to.shape())) return gradient;
  const Shape joint = module_of(to).broadcast(gradient.shape(), to.shape());
  return sum_to_shape(broadcast_to(gradient, joint), to.shape());
}

Influence influence_in(const Module& region, bool repeats) {
  const std::vector<NamedValue>& inputs = region.inputs();
  Influence by_node(region.size(), llvm::BitVector(inputs.size()));
  for (size_t i = 0; i < inputs.size(); ++i)
    by_node[id_of(inputs[i].value)][i] = is_floating(inputs[i].value.dtype());
  InfluenceCache known;
  for (int id = 0; id < region.size(); ++id) {
    for (const Value& source : sources_of(region.node(id), known))
      by_node[id] |= by_node[id_of(source)];
  }

  Influence result;
  for (const NamedValue& output : region.outputs()) result.push_back(by_node[id_of(output.value)]);
  // Warshall's transitive closure, through the carried values.
  for (size_t i = 0; repeats && i < inputs.size(); ++i) {
    const int carried = find_port(region.outputs(), inputs[i].name);
    for (llvm::BitVector& reached : result) {
      if (carried >= 0 && reached[i]) reached |= result[carried];
    }
  }
  return result;
}

Backpropagation::Backpropagation(Module& module, const std::vector<Value>& sources)
    : module_(module), varies_(module.size()), started_(module.size()), totals_(module.size()) {
  for (const Value& source : sources) varies_[id_of(source)] = true;
  InfluenceCache known;
  for (int id = 0; id < module.size(); ++id) {
    for (const Value& source : sources_of(module.node(id), known)) {
      if (varies(source)) varies_[id] = true;
    }
  }
}

void Backpropagation::clean(Gradient& gradient, bool keeps_product) const {
  if (gradient.clean || gradient.present.is_always()) return;
  gradient.value = gated(gradient.value, gradient.present.flag(module_), keeps_product);
  gradient.clean = true;
}

void Backpropagation::start(const Value& to, Value total) {
  totals_[id_of(to)].value = std::move(total);
  started_[id_of(to)] = true;
}

Gradient Backpropagation::take(const Value& of) {
  total(of);
  return std::exchange(totals_[id_of(of)], {});
}

const Gradient& Backpropagation::total(const Value& of) {
  clean(totals_[id_of(of)]);
  return totals_[id_of(of)];
}

void Backpropagation::add(const Value& to, Gradient term) {
  if (!term.value.defined() || !varies(to)) return;
  if (to.type().nesting == 0) term.value = fit(term.value, to);
  if (term.present.covers(assumed_)) term.present = Presence::always();
  Gradient& total = totals_[id_of(to)];
  if (!total.value.defined()) {
    total = std::move(term);
    if (to.type().nesting == 0) total.value = cast(total.value, to.dtype());
    return;
  }
  // Terms that exist together are cleaned together, and as late as can be.
  if (total.clean || term.clean || total.present != term.present) {
    clean(total);
    clean(term, started_[id_of(to)]);
    total.clean = true;
  }
  const Presence either = total.present | term.present;
  total.complete = (total.complete && total.present.covers(either)) ||
                   (term.complete && term.present.covers(either));
  total.present = either.covers(assumed_) ? Presence::always() : either;
  total.value = sum_of(total.value, term.value);
}

void Backpropagation::pass_through(int id) {
  const Node& node = module_.node(id);
  const OnBehalfOf scope(module_, gradient_of(node.origin));
  const Gradient dy = totals_[id];
  for (const auto& [operand, value] :
       node.def->gradient(node.op.get(), dy.value, module_.value(id))) {
    if (!varies(operand)) continue;
    Gradient term{value, dy.present, false};
    if (const Value* flag = gate_of(node)) term.present = dy.present & Presence::when(*flag);
    if (node.def->on_host) follow_elements(node, id, dy, operand, term);
    add(operand, std::move(term));
  }
}

// Pieces that lie end to end give one term, a concat. Each alone would give a term as large as the
// whole. So the windows of a tensor wait, the last first, until its own turn comes.
void Backpropagation::pass_through_windows(const std::vector<int>& windows) {
  const auto op_of = [&](int id) -> const Window& { return *as<Window>(module_.node(id)); };
  std::vector<std::deque<int>> runs;
  std::unordered_map<Dim, size_t> starts, ends;
  for (const int id : windows) {
    const Window& op = op_of(id);
    const Dim end = module_.facts().shortened(op.start + op.length);
    const auto joins = [&](std::unordered_map<Dim, size_t>& edges, Dim edge, Dim next) {
      const auto found = edges.find(edge);
      if (found == edges.end() || op_of(runs[found->second][0]).axis != op.axis) return runs.size();
      return edges[next] = edges.extract(found).mapped();
    };
    if (const size_t after = joins(starts, end, op.start); after < runs.size()) {
      runs[after].push_front(id);
    } else if (const size_t before = joins(ends, op.start, end); before < runs.size()) {
      runs[before].push_back(id);
    } else {
      starts[op.start] = ends[end] = runs.size();
      runs.push_back({id});
    }
  }
  for (std::deque<int>& run : runs) {
    std::erase_if(run, [&](int id) { return totals_[id].present.is_never(); });
    const auto differs = [&](int id) { return totals_[id].present != totals_[run[0]].present; };
    if (run.size() < 2 || std::ranges::any_of(run, differs)) {
      for (const int id : run) pass_through(id);
      continue;
    }
    const OnBehalfOf scope(module_, gradient_of(module_.node(run[0]).origin));
    const Window& op = op_of(run[0]);
    std::vector<Value> pieces;
    Dim done = 0;
    const auto pad_to = [&](Dim end) {
      const Type gap{op.x.dtype(), with_size(op.x.shape(), op.axis, end - done)};
      if (end != done) pieces.push_back(filled(module_, 0.0, gap));
    };
    for (const int id : run) {
      pad_to(op_of(id).start);
      pieces.push_back(totals_[id].value);
      done = module_.facts().shortened(op_of(id).start + op_of(id).length);
    }
    pad_to(op.x.size(op.axis));
    add(op.x, {concat(pieces, op.axis), totals_[run[0]].present, false});
  }
}

// If all of its cotangents exist together, a loop or branch need not know that they may not. In a
// region it does, since only so can it add to the region's running totals.
void Backpropagation::pass_through_control(const Value& control, const Values& results) {
  const Presence common = totals_[id_of(results[0])].present;
  const auto shares = [&](const Value& x) { return totals_[id_of(x)].present == common; };
  if (common.is_always() || module_.is_region() || !std::ranges::all_of(results, shares))
    return differentiate_control(*this, control, results);

  // The totals that it touches are set aside, so that what it adds can be told from them.
  std::map<int, Gradient> others;
  for (const Value& operand : node_of(control).operands)
    others.try_emplace(id_of(operand), std::exchange(totals_[id_of(operand)], {}));
  for (const Value& result : results) {
    others[id_of(result)] = totals_[id_of(result)];
    totals_[id_of(result)].present = Presence::always();
  }
  differentiate_control(*this, control, results);
  for (auto& [id, other] : others) std::swap(other, totals_[id]);
  for (const Value& operand : node_of(control).operands) {
    Gradient term = std::exchange(others[id_of(operand)], {});
    term.present = term.present & common;
    term.clean = false;
    add(operand, std::move(term));
  }
}

void Backpropagation::run() {
  std::map<int, std::vector<Value>> results;  // By control op.
  std::map<int, std::vector<int>> windows;    // By the tensor that they are parts of.
  for (int id = static_cast<int>(totals_.size()) - 1; id >= 0; --id) {
    const Node& node = module_.node(id);
    if (const auto found = results.find(id); found != results.end()) {
      const OnBehalfOf scope(module_, gradient_of(node.origin));
      pass_through_control(module_.value(id), found->second);
    }
    if (const auto waiting = windows.extract(id)) pass_through_windows(waiting.mapped());
    const auto* piece = as<Window>(node);
    if (piece != nullptr && piece->step == 1 && module_.facts().epoch(piece->start) == 0) {
      windows[id_of(piece->x)].push_back(id);
      continue;
    }
    if (totals_[id].present.is_never()) continue;
    if (const AnyValue* control = control_of(node))
      results[id_of(*control)].push_back(module_.value(id));
    pass_through(id);
  }
}

}  // namespace frit
