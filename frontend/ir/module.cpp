#include "frontend/ir/module.h"

#include <algorithm>
#include <utility>

namespace frit {
namespace {

void check_name(const std::string& name, std::string_view role,
                const std::unordered_set<std::string>& taken) {
  if (!is_identifier(name))
    fail("\"{}\" cannot name an {}: use letters, digits and underscores", name, role);
  if (taken.contains(name)) fail("there is already an {} named {}", role, name);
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

Module::Module() = default;
Module::Module(const Constraints& sizes, std::vector<std::string> notes)
    : sizes_(sizes), notes_(std::move(notes)) {}
Module::~Module() = default;

Module& Module::of(const Value& value) {
  if (!value.defined()) fail("a Value is used before anything was assigned to it");
  return *value.module_;
}

Value Module::value(int id) {
  Value result;
  result.module_ = shared_from_this();
  result.id_ = id;
  return result;
}

Value Module::borrowed(int id) {
  Value result;
  result.module_ = std::shared_ptr<Module>(std::shared_ptr<void>(), this);
  result.id_ = id;
  return result;
}

Value Module::append(Node node) {
  nodes_.push_back(std::move(node));
  return value(size() - 1);
}

void Module::truncate(int size) {
  for (; !inputs_.empty() && inputs_.back().value.id_ >= size; inputs_.pop_back())
    input_names_.erase(inputs_.back().name);
  nodes_.resize(size);
}

Value Module::add_input(const std::string& name, const Type& type) {
  // An open region has its own copy of the symbols, which would lack any new one.
  if (builder_.open_region_ != nullptr &&
      !std::ranges::all_of(type.shape, [](Dim size) { return size.constant().has_value(); }))
    fail("input {}: only an input of fixed sizes can be declared inside a loop or a branch", name);
  if (type.nesting != 0) fail("input {}: an input must be a tensor, not {}", name, type.str());
  for (const Dim size : type.shape) {
    if (size.constant() && *size.constant() < 0) {
      fail("input {}: {} has a negative size; name an unknown size, as in \"batch\"", name,
           type.str());
    }
    if (facts().epoch(size) > 0) {
      fail("input {}: the size {} is computed by the program, so no input can have it", name,
           size.str());
    }
  }
  return add_bound_input(name, type);
}

Value Module::add_bound_input(const std::string& name, const Type& type) {
  static const OpDef& input = all_ops().at("input");
  check_name(name, "input", input_names_);
  for (const Dim size : type.shape) sizes_.bind_given(size);
  // The input is this module's, even if ops are going to a region inside it.
  const Argument result = builder_.apply_here(
      input, {pack(name), pack(type.dtype), pack(type.shape), pack(type.nesting)});
  inputs_.push_back({name, borrowed(result.get<Value>()->id_)});
  input_names_.insert(name);
  return *result.get<Value>();
}

void Module::add_output(const std::string& name, const Value& value) {
  check_name(name, "output", output_names_);
  if (builder_.open_region_ != nullptr)
    fail("output {}: an output cannot be declared inside a loop or a branch", name);
  if (value.type().nesting < 0) fail("output {}: a control op is not a value", name);
  outputs_.push_back({name, builder_.borrow(value)});
  output_names_.insert(name);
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

std::shared_ptr<Module> Module::empty_copy() const {
  return std::make_shared<Module>(sizes_, notes_);
}

std::shared_ptr<Module> Module::empty_lowered_copy(std::span<const Condition> assumed,
                                                   bool may_guess) const {
  const std::optional<Constraints> settled = sizes_.settle(assumed, may_guess);
  return settled ? std::make_shared<Module>(*settled, notes_) : nullptr;
}

std::shared_ptr<Module> Module::empty_copy_of(const Module& region) const {
  if (!lowered() || region.lowered()) return region.empty_copy();
  return std::make_shared<Module>(sizes_.settle(region.sizes_), region.notes_);
}

}  // namespace frit
