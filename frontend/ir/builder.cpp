#include "frontend/ir/builder.h"

#include <algorithm>
#include <utility>

#include "frontend/ir/module.h"
#include "support/interruption.h"

namespace frit {
namespace {

// As in NumPy. Work on a shape is quadratic in its rank.
constexpr size_t highest_rank = 64;

void for_each_leaf(std::vector<Argument>& arguments, const std::function<void(Argument&)>& visit) {
  for (Argument& argument : arguments) for_each_leaf(argument, visit);
}

}  // namespace

OnBehalfOf::OnBehalfOf(Module& module, OriginPtr origin)
    : cause_(module.builder().cause_), outer_(std::exchange(cause_.origin, std::move(origin))) {}

Module& module_among(const OpDef& def, std::vector<Argument>& arguments) {
  Module* module = nullptr;
  for_each_leaf(arguments, [&](const Argument& leaf) {
    if (module == nullptr && leaf.get<Value>() != nullptr) module = &module_of(*leaf.get<Value>());
  });
  if (module == nullptr) fail("{}: at least one argument must be a tensor", def.name);
  return *module;
}

Value Builder::borrow(const Value& value) {
  return module_.borrowed(id_of(&module_of(value) == &module_ ? value : import(value)));
}

void Builder::borrow_all(std::vector<Argument>& arguments) {
  for_each_leaf(arguments, [&](Argument& leaf) {
    if (const auto* tensor = leaf.get<Value>()) leaf.held = borrow(*tensor);
  });
}

Builder& Builder::innermost_builder() { return innermost().builder(); }

void Builder::set_place(std::string place) {
  std::optional<Location>& now = location();
  (now ? *now : now.emplace()).place = std::move(place);
}

OriginPtr Builder::origin_for(std::string op) const {
  if (cause_.origin != nullptr || stated_ != nullptr)
    return cause_.origin != nullptr ? cause_.origin : stated_;
  const auto origin = std::make_shared<Origin>(Origin{.op = std::move(op)});
  if (!location_) {
    if (origin->op != "input") origin->callers = current_callers();
    return origin;
  }
  origin->location = location_->place;
  origin->name = location_->name;
  origin->source = location_->source;
  if (is_identifier(location_->op)) origin->op = location_->op;
  return origin;
}

Argument Builder::apply(const OpDef& def, std::vector<Argument> arguments) {
  return innermost().builder().apply_here(def, std::move(arguments));
}

Argument Builder::apply_here(const OpDef& def, std::vector<Argument> arguments) {
  if (cause_.origin != nullptr) return add(def, std::move(arguments), nullptr);

  const OnBehalfOf scope(module_, origin_for(def.name));
  const int nodes = module_.size();
  const Constraints::Mark mark = module_.sizes().mark();
  try {
    return add(def, std::move(arguments), nullptr);
  } catch (const Error& error) {
    cause_.from_type_rule = false;
    const auto is_gone = [&](const auto& entry) { return entry.second >= nodes; };
    std::erase_if(binders_, is_gone);
    std::erase_if(captured_, is_gone);
    std::erase_if(ids_by_hash_, is_gone);
    module_.truncate(nodes);
    if (parent_ != nullptr) operands_.resize(module_.inputs().size());
    module_.sizes().roll_back(mark);
    throw Error(cause_.origin->prefix() + error.what());
  }
}

Shape Builder::declare_binds(const OpDef& def, std::vector<Argument>& arguments) {
  Shape binds;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (def.parameters[i].name != "binds" && def.parameters[i].name != "symbol") continue;
    for_each_leaf(arguments[i], [&](const Argument& leaf) {
      const Atom* atom = leaf.get<Dim>() != nullptr ? as_atom(*leaf.get<Dim>()) : nullptr;
      if (atom == nullptr || atom->kind != Atom::Kind::symbol)
        fail("expected a new symbol, got {}", describe(leaf));
      // A copy of a graph knows its computed symbols before it has the nodes that bind them.
      const Dim symbol = binds.emplace_back(to_dim(atom));
      if (module_.sizes().is_given(symbol) || !binders_.emplace(symbol, module_.size()).second)
        fail("the size {} already has a value", atom->name);
      module_.sizes().bind_computed(symbol);
    });
  }
  return binds;
}

Type Builder::type_of(const OpDef& def, const void* op, const Type* known) {
  cause_.from_type_rule = true;
  Type type = known != nullptr ? *known : def.type(op, module_);
  cause_.from_type_rule = false;
  if (type.shape.size() > highest_rank)
    fail("a tensor may have at most {} axes, got {}", highest_rank, type.shape.size());
  const Facts& facts = module_.facts();
  for (Dim& size : type.shape) {
    if (module_.lowered()) {
      size = facts.simplify(size);
    } else if (def.name != "input" && !def.on_host) {
      size = facts.shortened(size);
    }
  }
  return type;
}

Argument Builder::add(const OpDef& def, std::vector<Argument> arguments, const Type* known) {
  stop_if_abandoned();
  module_.sizes().earn();
  borrow_all(arguments);
  Shape binds = declare_binds(def, arguments);
  // Sizes that bind a symbol, or are checked against a tensor, must stay as they were declared.
  const bool simplifies = module_.lowered() && !def.on_host && binds.empty() && def.name != "input";
  for_each_leaf(arguments, [&](Argument& leaf) {
    const auto* size = leaf.get<Dim>();
    if (size != nullptr) module_.sizes().admit(*size, cause_);
    if (size != nullptr && simplifies) leaf = pack(module_.facts().simplify(*size));
  });
  const std::shared_ptr<const void> op = def.make(def, module_, arguments);
  if (def.kind == OpDef::Kind::shorthand) {
    Argument result = def.expand(op.get(), module_);
    for_each_leaf(result, [&](Argument& leaf) {
      if (const auto* tensor = leaf.get<Value>()) leaf.held = module_.value(id_of(*tensor));
    });
    return result;
  }

  size_t hash = std::hash<std::string>()(def.name);
  for (const Argument& argument : arguments) hash = mix_hash(hash, hash_of(argument));
  // Each call of a custom_vjp has a cotangent of its own.
  const bool is_shared = def.name != "custom_gradient";
  for (auto [at, end] = ids_by_hash_.equal_range(hash); is_shared && at != end; ++at) {
    const Node& twin = module_.node(at->second);
    if (twin.def == &def && twin.arguments == arguments) return {module_.value(at->second)};
  }

  Type type = type_of(def, op.get(), known);
  if (module_.lowered() && def.kind == OpDef::Kind::composite) {
    const Value result = *def.expand(op.get(), module_).get<Value>();
    ensure(result.rank() == type.shape.size(), def.name + " decomposes to its own rank");
    const bool alike = module_.facts().same(result.shape(), type.shape);
    return {cast(alike ? result : reshape(result, type.shape), type.dtype)};
  }
  std::vector<Value> operands;
  for_each_leaf(arguments, [&](const Argument& leaf) {
    if (const auto* tensor = leaf.get<Value>()) operands.push_back(*tensor);
  });
  ids_by_hash_.emplace(hash, module_.size());
  return {module_.append({&def, op, std::move(arguments), std::move(operands), std::move(type),
                          cause_.origin, std::move(binds)})};
}

Value Builder::copy(const Node& node, std::span<const Value> operands, Recheck recheck,
                    std::span<const Graph> regions) {
  const OnBehalfOf scope(module_, node.origin);
  if (node.def->name == "input") {
    return module_.add_bound_input(*node.arguments[0].get<std::string>(),
                                   node.def->type(node.op.get(), module_));
  }
  std::vector<Argument> arguments = node.arguments;
  size_t next = 0;
  auto region = regions.begin();
  for_each_leaf(arguments, [&](Argument& leaf) {
    if (leaf.get<Value>() != nullptr) leaf.held = operands[next++];
    if (leaf.get<Graph>() != nullptr && region != regions.end()) leaf.held = *region++;
  });
  // Where nothing that the type rule reads has changed, it would only prove the same things again.
  // Lowering only simplifies sizes, and by keeping the types it keeps the names in them. What
  // the simpler forms need checked, `verify` finds when it runs every rule again.
  const bool unchanged =
      recheck == Recheck::if_changed && !node.def->on_host && !operands.empty() &&
      (module_of(node.operands[0]).lowered() != module_.lowered() ||
       std::ranges::equal(operands, node.operands, {}, &Value::type, &Value::type));
  try {
    return *add(*node.def, std::move(arguments), unchanged ? &node.type : nullptr).get<Value>();
  } catch (const Error& error) {
    throw Error(node.origin->prefix() + error.what());
  }
}

}  // namespace frit
