#pragma once

// The inside of a Graph: nodes in SSA order, and its ports. What the nodes' sizes must satisfy is
// in its Constraints, and its Builder adds to both.

#include <deque>
#include <memory>
#include <unordered_set>

#include "frontend/ir/builder.h"
#include "support/fail.h"

namespace frit {

/// `stem`, numbered if one of these ports has that name.
std::string unused_name(const std::string& stem, const std::vector<NamedValue>& ports,
                        const std::vector<NamedValue>& more = {});

class Module : public std::enable_shared_from_this<Module> {
 public:
  Module();
  explicit Module(const Constraints& sizes, std::vector<std::string> notes = {});
  ~Module();

  static Module& of(const Graph& graph) { return *graph.module_; }
  static Module& of(const Value& value);
  static int id_of(const Value& value) { return value.id_; }
  static const auto& held_by(const Operand& operand) { return operand.held_; }
  Graph graph() { return Graph(shared_from_this()); }

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& node(int id) const { return nodes_[id]; }
  Value value(int id);
  /// For each node, whether an output or a computed size depends on it. Inputs are always live.
  std::vector<bool> live() const { return live_for(outputs_); }
  std::vector<bool> live_for(const std::vector<NamedValue>& outputs) const;

  Value add_input(const std::string& name, const Type& type);
  /// An input that may have computed sizes: a cotangent, or a value saved by a forward pass.
  Value add_bound_input(const std::string& name, const Type& type);
  void add_output(const std::string& name, const Value& value);
  const std::vector<NamedValue>& inputs() const { return inputs_; }
  const std::vector<NamedValue>& outputs() const { return outputs_; }

  /// Remarks for the compile report.
  const std::vector<std::string>& notes() const { return notes_; }
  void add_note(std::string note) { notes_.push_back(std::move(note)); }

  Builder& builder() { return builder_; }
  Constraints& sizes() { return sizes_; }
  const Constraints& sizes() const { return sizes_; }
  const Facts& facts() const { return sizes_.facts(); }
  bool is_region() const { return sizes_.enclosure().has_value(); }
  bool lowered() const { return sizes_.is_settled(); }

  // For the rules of ops: as in Constraints, on behalf of the op that is being added.

  /// The message is as for `Message::of`.
  template <class... Args>
  void require(const Condition& condition, std::string_view format, const Args&... args) {
    if (condition.a == condition.b) return;
    Module& at = builder_.innermost();
    at.sizes_.require(condition, at.builder_.cause(), [&] { return Message::of(format, args...); });
  }
  Shape broadcast(const Shape& a, const Shape& b) {
    return sizes_.broadcast(a, b, builder_.cause());
  }
  void require_broadcasts_to(const Shape& from, const Shape& to) {
    sizes_.require_broadcasts_to(from, to, builder_.cause());
  }

  /// A module with the same constraints, and no nodes.
  std::shared_ptr<Module> empty_copy() const;
  /// The same, lowered, with the constraints that `Constraints::settle` gives. Null if it gives
  /// none.
  std::shared_ptr<Module> empty_lowered_copy(std::span<const Condition> assumed,
                                             bool may_guess = false) const;
  /// An empty copy of one of the regions of this module's original, lowered as this module is.
  std::shared_ptr<Module> empty_copy_of(const Module& region) const;

 private:
  friend class Builder;
  Value append(Node node);
  void truncate(int size);
  /// A value that does not keep the module alive.
  Value borrowed(int id);

  std::deque<Node> nodes_;
  std::vector<NamedValue> inputs_, outputs_;
  std::unordered_set<std::string> input_names_, output_names_;
  Constraints sizes_;
  std::vector<std::string> notes_;
  Builder builder_{*this};
};

inline Module& module_of(const Value& value) { return Module::of(value); }
inline int id_of(const Value& value) { return Module::id_of(value); }
inline const Node& node_of(const Value& value) { return module_of(value).node(id_of(value)); }
inline const Facts& facts_of(const Value& value) { return module_of(value).facts(); }
inline bool identical(const Value& a, const Value& b) {
  return id_of(a) == id_of(b) && (!a.defined() || &module_of(a) == &module_of(b));
}

/// The module of the first tensor among an op's arguments.
Module& module_among(const OpDef& def, std::vector<Argument>& arguments);

/// The op of a node, if it is an `Op`.
template <class Op>
const Op* as(const Node& node) {
  return *node.def->id == typeid(Op) ? static_cast<const Op*>(node.op.get()) : nullptr;
}
template <class Op>
const Op* as(const Value& value) {
  return as<Op>(node_of(value));
}

}  // namespace frit
