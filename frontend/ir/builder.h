#pragma once

// The state of a module while ops are added to it: whom they are blamed on, which region they go
// into, and which nodes exist already. In a lowered module, composites decompose as they are added.

#include <optional>
#include <span>
#include <unordered_map>

#include "frontend/ir/node.h"
#include "frontend/sizes/constraints.h"

namespace frit {

/// A module that does not have the other's facts must always check a copied node's type again.
enum class Recheck : uint8_t { if_changed, always };

class Builder {
 public:
  explicit Builder(Module& module) : module_(module) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Adds an op to the innermost open region, and gives its result. If it fails, nothing changes.
  Argument apply(const OpDef& def, std::vector<Argument> arguments);
  /// Adds a node of another module, on `operands` from this one. Its regions are shared, unless
  /// others are given.
  Value copy(const Node& node, std::span<const Value> operands,
             Recheck recheck = Recheck::if_changed, std::span<const Graph> regions = {});
  /// Makes the tensors in `arguments` this module's, and stops them keeping it alive.
  void borrow_all(std::vector<Argument>& arguments);

  /// Where the ops added from now on were written. With nothing, it is the C++ code that adds them.
  std::optional<Location>& location() { return innermost_builder().location_; }
  /// Changes only the place.
  void set_place(std::string place);
  /// Gives those ops this origin instead, as a listing does.
  void state_origin(OriginPtr origin) { innermost_builder().stated_ = std::move(origin); }
  /// The origin that an op of this name would have if it were added now.
  OriginPtr origin_for(std::string op) const;
  const Cause& cause() const { return cause_; }

  // Regions, in control/enclosure.cpp. See control/regions.h.

  /// Where ops go: the innermost open region, or else this module.
  Module& innermost();
  std::shared_ptr<Module> open_region();
  /// Gives the operand for each input of the region that was open.
  std::vector<Value> close_region();
  /// `value`, of this module or an enclosing one, as a value of this one.
  Value import(const Value& value);
  Value add_parameter(const std::string& name, const Type& type, const Value& operand);

 private:
  friend class Module;
  friend class OnBehalfOf;

  Builder& innermost_builder();
  /// `apply`, to this module itself.
  Argument apply_here(const OpDef& def, std::vector<Argument> arguments);
  Argument add(const OpDef& def, std::vector<Argument> arguments, const Type* known);
  Shape declare_binds(const OpDef& def, std::vector<Argument>& arguments);
  Type type_of(const OpDef& def, const void* op, const Type* known);
  Value borrow(const Value& value);

  Module& module_;
  std::unordered_multimap<size_t, int> ids_by_hash_;
  std::unordered_map<Dim, int> binders_;
  std::optional<Location> location_;
  OriginPtr stated_;
  Cause cause_;

  // While a region is open:
  Module* open_region_ = nullptr;
  Module* parent_ = nullptr;
  std::vector<Value> operands_;
  std::unordered_map<int, int> captured_;  ///< From the parent's node to the input for it.
};

/// While one lives, ops are added on behalf of `origin`.
class OnBehalfOf {
 public:
  OnBehalfOf(Module& module, OriginPtr origin);
  ~OnBehalfOf() { cause_.origin = std::move(outer_); }
  OnBehalfOf(const OnBehalfOf&) = delete;
  OnBehalfOf& operator=(const OnBehalfOf&) = delete;

 private:
  Cause& cause_;
  OriginPtr outer_;
};

}  // namespace frit
