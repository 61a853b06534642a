// Adding nodes. What sizes must satisfy is in requirements.cpp.

#include "frontend/ir/module.h"

#include <algorithm>
#include <utility>

#include "frontend/primitives/primitives.h"
#include "support/interruption.h"

namespace frit {
namespace {

// As in NumPy. Work on a shape is quadratic in its rank.
constexpr size_t highest_rank = 64;

// A size that names the one before it twice doubles with each op, and so does all work on it.
void limit_factors(const Shape& shape) {
  constexpr int most_factors = 10'000;
  int factors = 0;
  for (const Dim size : shape)
    walk_atoms(size, [&](const Atom* /*atom*/) { return ++factors <= most_factors; });
  if (factors > most_factors) {
    fail("the result's sizes have grown past {} factors; give the input a fixed size",
         most_factors);
  }
}

void check_name(const std::string& name, std::string_view role,
                const std::vector<NamedValue>& taken) {
  if (!is_identifier(name)) {
    fail("\"{}\" cannot name an {}: use letters, digits and underscores", name, role);
  }
  if (std::ranges::find(taken, name, &NamedValue::name) != taken.end()) {
    fail("there is already an {} named {}", role, name);
  }
}

}  // namespace

std::string unused_name(const std::string& stem, const std::vector<NamedValue>& ports,
                        const std::vector<NamedValue>& more) {
  for (size_t number = 0;; ++number) {
    std::string name =
        number == 0 ? stem : fmt::format("{}_{}", stem, ports.size() + more.size() + number - 1);
    if (std::ranges::count(ports, name, &NamedValue::name) +
            std::ranges::count(more, name, &NamedValue::name) ==
        0)
      return name;
  }
}

std::string Origin::prefix() const { return (location.empty() ? "" : location + ": ") + op + ": "; }

Module& Module::of(const Value& value) {
  if (!value.defined()) fail("a Value is used before anything was assigned to it");
  return *value.module_;
}

Module& module_among(const OpDef& def, std::vector<Argument>& arguments) {
  Module* module = nullptr;
  for (Argument& argument : arguments) {
    for_each_leaf(argument, [&](const Argument& leaf) {
      if (module == nullptr && leaf.get<Value>() != nullptr)
        module = &module_of(*leaf.get<Value>());
    });
  }
  if (module == nullptr) fail("{}: at least one argument must be a tensor", def.name);
  return *module;
}

Module::OnBehalfOf::OnBehalfOf(Module& module, OriginPtr origin)
    : module_(module), outer_(std::exchange(module.origin_, std::move(origin))) {}

Module::OnBehalfOf::~OnBehalfOf() { module_.origin_ = std::move(outer_); }

Value Module::value(int id) {
  Value result;
  result.module_ = shared_from_this();
  result.id_ = id;
  return result;
}

Value Module::borrow(const Value& value) {
  const int id = &of(value) == this ? value.id_ : import(value).id_;
  Value result;
  result.module_ = std::shared_ptr<Module>(std::shared_ptr<void>(), this);
  result.id_ = id;
  return result;
}

void Module::borrow_all(std::vector<Argument>& arguments) {
  for (Argument& argument : arguments) {
    for_each_leaf(argument, [&](Argument& leaf) {
      if (const auto* tensor = leaf.get<Value>()) leaf.held = borrow(*tensor);
    });
  }
}

OriginPtr Module::origin_for(std::string op) const {
  return origin_ != nullptr ? origin_ : std::make_shared<Origin>(Origin{location_, std::move(op)});
}

Shape Module::declare_binds(const OpDef& def, std::vector<Argument>& arguments) {
  Shape binds;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (def.parameters[i].name != "binds" && def.parameters[i].name != "symbol") continue;
    for_each_leaf(arguments[i], [&](const Argument& leaf) {
      const Atom* atom = leaf.get<Dim>() != nullptr ? as_atom(*leaf.get<Dim>()) : nullptr;
      if (atom == nullptr || atom->kind != Atom::Kind::symbol)
        fail("expected a new symbol, got {}", describe(leaf));
      // A copy of a graph knows its computed symbols before it has the nodes that bind them.
      const Dim symbol = binds.emplace_back(to_dim(atom));
      const bool given = is_region() ? facts_.epoch(symbol) <= enclosure_->computed ||
                                           std::ranges::count(enclosure_->on_entry, symbol) > 0
                                     : facts_.epoch(symbol) == 0;
      if ((is_bound(symbol) && given) || !binders_.emplace(symbol, size()).second)
        fail("the size {} already has a value", atom->name);
      bind_computed(symbol);
    });
  }
  return binds;
}

Argument Module::apply(const OpDef& def, std::vector<Argument> arguments) {
  if (open_region_ != nullptr) return open_region_->apply(def, std::move(arguments));
  if (origin_ != nullptr) return apply_in_origin(def, std::move(arguments), nullptr);

  const OnBehalfOf scope(*this, origin_for(def.name));
  const std::array before = {nodes_.size(), requirements_.size(), pairs_.size(),
                             facts_.computed().size()};
  try {
    return apply_in_origin(def, std::move(arguments), nullptr);
  } catch (const Error& error) {
    roll_back(before[0], before[1], before[2], before[3]);
    throw Error(origin_->prefix() + error.what());
  }
}

Argument Module::apply_in_origin(const OpDef& def, std::vector<Argument> arguments,
                                 const Type* known) {
  stop_if_abandoned();
  borrow_all(arguments);
  Shape binds = declare_binds(def, arguments);
  // Sizes that bind a symbol, or are checked against a tensor, must stay as they were declared.
  const bool as_declared = def.on_host || *def.id == typeid(ToSize) || *def.id == typeid(Input);
  for (Argument& argument : arguments) {
    for_each_leaf(argument, [&](Argument& leaf) {
      if (const auto* size = leaf.get<Dim>()) {
        check_bound(*size);
        // A size written as `broadcast(a, b)` depends on which of them is 1, like any other.
        walk_atoms(*size, [&](const Atom* atom) {
          if (lowered_ || atom->kind != Atom::Kind::broadcast) return !lowered_;
          if (has_pair({atom->a, atom->b})) return false;
          broadcast(Shape{atom->a}, Shape{atom->b});
          return true;
        });
        if (lowered_ && !as_declared) leaf = pack(facts_.simplify(*size));
      }
    });
  }
  const std::shared_ptr<const void> op = def.make(def, *this, arguments);
  if (def.kind == OpDef::Kind::shorthand) {
    Argument result = def.expand(op.get(), *this);
    for_each_leaf(result, [&](Argument& leaf) {
      if (const auto* tensor = leaf.get<Value>()) leaf.held = value(tensor->id_);
    });
    return result;
  }

  size_t hash = std::hash<std::string>()(def.name);
  std::vector<Value> operands;
  for (Argument& argument : arguments) {
    hash = mix_hash(hash, hash_of(argument));
    for_each_leaf(argument, [&](Argument& leaf) {
      if (const auto* tensor = leaf.get<Value>()) operands.push_back(*tensor);
    });
  }
  for (auto [at, end] = ids_by_hash_.equal_range(hash); at != end; ++at) {
    const Node& twin = nodes_[at->second];
    if (twin.def == &def && twin.arguments == arguments) return {value(at->second)};
  }

  in_type_rule_ = true;
  Type type = known != nullptr ? *known : def.type(op.get(), *this);
  in_type_rule_ = false;
  if (type.shape.size() > highest_rank)
    fail("a tensor may have at most {} axes, got {}", highest_rank, type.shape.size());
  if (lowered_) {
    type.shape = facts_.simplify(std::move(type.shape));
  } else {
    limit_factors(type.shape);
  }
  if (lowered_ && def.kind == OpDef::Kind::composite) {
    const Value result = *def.expand(op.get(), *this).get<Value>();
    ensure(result.rank() == type.shape.size(), def.name + " decomposes to its own rank");
    const bool alike = facts_.same(result.shape(), type.shape);
    return {cast(alike ? result : reshape(result, type.shape), type.dtype)};
  }
  ids_by_hash_.emplace(hash, size());
  nodes_.push_back({&def, op, std::move(arguments), std::move(operands), std::move(type), origin_,
                    std::move(binds)});
  return {value(size() - 1)};
}

Value Module::copy(const Node& node, std::span<const Value> operands, Recheck recheck,
                   std::span<const Graph> regions) {
  if (const auto* input = as<Input>(node)) return add_bound_input(input->name, input->type());

  std::vector<Argument> arguments = node.arguments;
  size_t next = 0;
  auto region = regions.begin();
  for (Argument& argument : arguments) {
    for_each_leaf(argument, [&](Argument& leaf) {
      if (leaf.get<Value>() != nullptr) leaf.held = operands[next++];
      if (leaf.get<Graph>() != nullptr && region != regions.end()) leaf.held = *region++;
    });
  }
  // Where nothing that the type rule reads has changed, it would only prove the same things again.
  const bool unchanged =
      recheck == Recheck::if_changed && !node.def->on_host && !operands.empty() &&
      module_of(node.operands[0]).lowered_ == lowered_ &&
      std::ranges::equal(operands, node.operands, {}, &Value::type, &Value::type);
  const OnBehalfOf scope(*this, node.origin);
  try {
    return *apply_in_origin(*node.def, std::move(arguments), unchanged ? &node.type : nullptr)
                .get<Value>();
  } catch (const Error& error) {
    throw Error(node.origin->prefix() + error.what());
  }
}

Value Module::add_input(const std::string& name, const Type& type) {
  // An open region has its own copy of the symbols, which would lack any new one.
  if (open_region_ != nullptr &&
      !std::ranges::all_of(type.shape, [](Dim size) { return size.constant().has_value(); }))
    fail("input {}: only an input of fixed sizes can be declared inside a loop or a branch", name);
  if (type.nesting != 0) fail("input {}: an input must be a tensor, not {}", name, type.str());
  for (const Dim size : type.shape) {
    if (size.constant() && *size.constant() < 0) {
      fail("input {}: {} has a negative size; name an unknown size, as in \"batch\"", name,
           type.str());
    }
    if (facts_.epoch(size) > 0) {
      fail("input {}: the size {} is computed by the program, so no input can have it", name,
           size.str());
    }
  }
  return add_bound_input(name, type);
}

Value Module::add_bound_input(const std::string& name, const Type& type) {
  check_name(name, "input", inputs_);
  for (const Dim size : type.shape) {
    for_each_atom(size, [&](const Atom* atom) {
      if (atom->kind == Atom::Kind::symbol) symbols_.insert(to_dim(atom));
    });
  }
  // The input is this module's, even if ops are going to a region inside it.
  Module* const inside = std::exchange(open_region_, nullptr);
  Value result;
  try {
    result = add_primitive(*this, Input{name, type.dtype, type.shape, type.nesting});
  } catch (...) {
    open_region_ = inside;
    throw;
  }
  open_region_ = inside;
  inputs_.push_back({name, borrow(result)});
  return result;
}

void Module::add_output(const std::string& name, const Value& value) {
  check_name(name, "output", outputs_);
  if (open_region_ != nullptr)
    fail("output {}: an output cannot be declared inside a loop or a branch", name);
  if (value.type().nesting < 0) fail("output {}: a control op is not a value", name);
  outputs_.push_back({name, borrow(value)});
}

std::vector<bool> Module::live_for(const std::vector<NamedValue>& outputs) const {
  std::vector<bool> result(nodes_.size());
  for (const auto* ports : {&inputs_, &outputs}) {
    for (const NamedValue& port : *ports) result[port.value.id_] = true;
  }
  for (int id = size() - 1; id >= 0; --id) {
    if (!nodes_[id].binds.empty()) result[id] = true;
    if (!result[id]) continue;
    for (const Value& operand : nodes_[id].operands) result[operand.id_] = true;
  }
  return result;
}

void Module::roll_back(size_t nodes, size_t requirements, size_t pairs, size_t computed) {
  in_type_rule_ = false;
  const auto is_gone = [&](const auto& entry) { return entry.second >= nodes; };
  std::erase_if(binders_, is_gone);
  std::erase_if(captured_, is_gone);
  std::erase_if(inputs_, [&](const NamedValue& input) { return input.value.id_ >= nodes; });
  if (parent_ != nullptr) operands_.resize(inputs_.size());
  nodes_.resize(nodes);
  std::erase_if(ids_by_hash_, is_gone);
  pairs_.resize(pairs);
  if (requirements_.size() == requirements && facts_.computed().size() == computed) return;

  requirements_.resize(requirements);
  const Facts stale = std::exchange(facts_, {});
  for (size_t i = 0; i < stale.computed().size(); ++i) {
    if (i < computed) {
      facts_.declare_computed(stale.computed()[i]);
    } else {
      symbols_.erase(stale.computed()[i]);
    }
  }
  for (const Requirement& kept : requirements_) facts_.assume(kept.condition);
}

std::shared_ptr<Module> Module::empty_copy() const {
  auto result = std::make_shared<Module>();
  result->facts_ = facts_;
  result->requirements_ = requirements_;
  result->pairs_ = pairs_;
  result->symbols_ = symbols_;
  result->lowered_ = lowered_;
  result->fresh_symbols_ = fresh_symbols_;
  result->assumed_ = assumed_;
  result->notes_ = notes_;
  result->enclosure_ = enclosure_;
  return result;
}

}  // namespace frit
