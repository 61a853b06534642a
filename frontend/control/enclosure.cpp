// The part of Builder that makes one module a region of another.

#include <utility>

#include "frontend/control/host_ops.h"

namespace frit {

Module& Builder::innermost() {
  return open_region_ != nullptr ? open_region_->builder().innermost() : module_;
}

std::shared_ptr<Module> Builder::open_region() {
  auto region = std::make_shared<Module>(module_.sizes());
  region->sizes().enclose();
  Builder& inside = region->builder();
  inside.parent_ = &module_;
  inside.location_ = location_;
  inside.stated_ = stated_;
  inside.cause_.origin = cause_.origin;
  open_region_ = region.get();
  return region;
}

std::vector<Value> Builder::close_region() {
  Builder& inside = std::exchange(open_region_, nullptr)->builder();
  inside.parent_ = nullptr;
  inside.cause_ = {};
  inside.captured_.clear();
  for (const std::string& note : inside.module_.notes()) module_.add_note(note);
  return std::exchange(inside.operands_, {});
}

Value Builder::add_parameter(const std::string& name, const Type& type, const Value& operand) {
  const Value outer = parent_->builder().import(operand);
  Value inner = module_.add_bound_input(name, type);
  operands_.push_back(outer);
  return inner;
}

Value Builder::import(const Value& value) {
  if (&module_of(value) == &module_) return module_.value(id_of(value));
  if (parent_ == nullptr) {
    if (module_.is_region())
      fail("a tensor that was made inside a loop or a branch is valid only there");
    fail("the tensor {} {}", value.type().str(),
         module_of(value).is_region()
             ? "was made inside a loop or a branch, and is valid only there"
             : "belongs to another graph");
  }
  // What costs nothing to make is made again, so that the region's kernels can see what it is.
  const Node& node = node_of(value);
  const auto* expand = as<Expand>(node);
  if (as<Constant>(node) != nullptr || as<FromSize>(node) != nullptr || as<Iota>(node) != nullptr ||
      (expand != nullptr && as<Constant>(expand->x) != nullptr)) {
    parent_->builder().import(value);
    std::vector<Value> operands;
    if (expand != nullptr) operands.push_back(import(expand->x));
    return copy(node, operands, Recheck::always);
  }
  const Value outer = parent_->builder().import(value);
  const auto [entry, fresh] = captured_.emplace(id_of(outer), module_.size());
  if (!fresh) return module_.value(entry->second);
  const auto* input = as<Input>(outer);
  return add_parameter(
      unused_name(input != nullptr ? input->name : "outer", module_.inputs(), module_.outputs()),
      outer.type(), outer);
}

}  // namespace frit
