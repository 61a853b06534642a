#pragma once

// The inside of a Graph: nodes in SSA order, and what their sizes must satisfy.

#include <deque>
#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "frontend/ir/registry.h"
#include "frontend/sizes/facts.h"
#include "frontend/sizes/message.h"
#include "support/fail.h"

namespace frit {

/// The op that the user wrote, which a node came from by expansion, differentiation or rewriting.
struct Origin {
  std::string location;  ///< "file:line:column", or empty.
  std::string op;

  /// How its errors begin: "predictor.frit:7:10: view: ".
  std::string prefix() const;
};
using OriginPtr = std::shared_ptr<const Origin>;

/// Equal ops on equal arguments are one node. The values in a node do not keep the module alive.
struct Node {
  const OpDef* def;
  std::shared_ptr<const void> op;
  std::vector<Argument> arguments;
  std::vector<Value> operands;  ///< The tensors among the arguments, in order.
  Type type;
  OriginPtr origin;
  /// The symbols that it computes: its argument named `symbol` or `binds`.
  Shape binds;
};

/// Something about sizes that could not be proved, so that each call checks it.
struct Requirement {
  Condition condition;
  Message message;
  /// The nodes that existed when it was stated.
  int position;
  /// Whether the type rule of the node at `position` stated it, and would do so again.
  bool from_type_rule;
};

/// Two sizes that meet in a broadcast, where only a call can tell whether one of them is 1.
struct BroadcastPair {
  Dim a, b;
  /// In either order.
  friend bool operator==(const BroadcastPair& x, const BroadcastPair& y) {
    return (x.a == y.a && x.b == y.b) || (x.a == y.b && x.b == y.a);
  }
};

struct NamedValue {
  std::string name;
  Value value;
};

/// `stem`, numbered if one of these ports has that name.
std::string unused_name(const std::string& stem, const std::vector<NamedValue>& ports,
                        const std::vector<NamedValue>& more = {});

/// What a region has from the graphs around it.
struct Enclosure {
  size_t requirements = 0;  ///< Its first requirements are theirs, and hold whenever it runs.
  int computed = 0;         ///< So are its first computed symbols.
  Shape on_entry;           ///< Its own symbols that have their values when it starts.
};

class Module : public std::enable_shared_from_this<Module> {
 public:
  static Module& of(const Graph& graph) { return *graph.module_; }
  static Module& of(const Value& value);
  static int id_of(const Value& value) { return value.id_; }
  static const auto& held_by(const Operand& operand) { return operand.held_; }
  Graph graph() { return Graph(shared_from_this()); }

  // Nodes.

  /// Adds an op, and gives its result. If it fails, the module is as it was.
  Argument apply(const OpDef& def, std::vector<Argument> arguments);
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

  /// Makes the tensors in `arguments`, which must be this module's, stop keeping it alive.
  void borrow_all(std::vector<Argument>& arguments);

  /// The place in a file that ops added from now on are blamed on.
  void set_location(std::string location) { innermost().location_ = std::move(location); }
  /// The origin that an op of this name would have if it were added now.
  OriginPtr origin_for(std::string op) const;

  /// Remarks for the compile report.
  const std::vector<std::string>& notes() const { return notes_; }
  void add_note(std::string note) { notes_.push_back(std::move(note)); }

  /// While one lives, ops are added on behalf of `origin`.
  class OnBehalfOf {
   public:
    OnBehalfOf(Module& module, OriginPtr origin);
    ~OnBehalfOf();
    OnBehalfOf(const OnBehalfOf&) = delete;
    OnBehalfOf& operator=(const OnBehalfOf&) = delete;

   private:
    Module& module_;
    OriginPtr outer_;
  };

  // Sizes.

  const Facts& facts() const { return facts_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }
  const std::vector<BroadcastPair>& broadcast_pairs() const { return pairs_; }

  /// Fails now if `condition` cannot hold, and otherwise makes each call check it unless it is
  /// proved. The message is as for `Message::of`.
  template <class... Args>
  void require(const Condition& condition, std::string_view format, const Args&... args) {
    Module& at = innermost();
    if (!at.facts_.proves(condition)) at.add_requirement(condition, Message::of(format, args...));
  }
  /// Takes on a requirement of another module, whose symbols this one has.
  void restate(const Requirement& requirement);

  /// The shape that NumPy broadcasts `a` and `b` to.
  Shape broadcast(const Shape& a, const Shape& b);
  /// Requires that `from` broadcasts to `to`.
  void require_broadcasts_to(const Shape& from, const Shape& to);

  bool is_bound(Dim symbol) const { return symbols_.contains(symbol); }
  /// Fails if `size` has a symbol that no input or computed size binds.
  void check_bound(Dim size) const;
  /// Makes `symbol` one that the program computes.
  void bind_computed(Dim symbol);
  /// A symbol that no graph of this family has used.
  Dim fresh_symbol();

  // Regions. See control/regions.h.

  bool is_region() const { return enclosure_.has_value(); }
  const Enclosure& enclosure() const { return *enclosure_; }
  /// Where ops go: the innermost open region, or else this module.
  Module& innermost();
  std::shared_ptr<Module> open_region();
  /// Gives the operand for each input of the region that was open.
  std::vector<Value> close_region();
  /// `value`, of this module or an enclosing one, as a value of this one.
  Value import(const Value& value);
  Value add_parameter(const std::string& name, const Type& type, const Value& operand);
  void bind_on_entry(Dim symbol);
  /// Makes a call settle a region's pairs too. Only the region requires that they broadcast.
  void adopt_broadcast_pairs(const Module& region);

  // Copies.

  /// A module with the same knowledge about sizes, and no nodes.
  std::shared_ptr<Module> empty_copy() const;
  /// The same, but one in which composites decompose as they are added, sizes are simplified, and
  /// `assumed` holds. That must settle every broadcast pair. Null if it contradicts the facts.
  std::shared_ptr<Module> empty_lowered_copy(std::span<const Condition> assumed) const;
  bool lowered() const { return lowered_; }
  /// An empty copy of one of the regions of this module's original, lowered as this module is.
  std::shared_ptr<Module> empty_copy_of(const Module& region) const;

  /// A module that does not have the other's facts must always check a node's type again.
  enum class Recheck : uint8_t { if_changed, always };
  /// Adds a node of another module, on `operands` from this one. Its regions are shared, unless
  /// others are given.
  Value copy(const Node& node, std::span<const Value> operands,
             Recheck recheck = Recheck::if_changed, std::span<const Graph> regions = {});

 private:
  Argument apply_in_origin(const OpDef& def, std::vector<Argument> arguments, const Type* known);
  Value borrow(const Value& value);
  Shape declare_binds(const OpDef& def, std::vector<Argument>& arguments);
  void roll_back(size_t nodes, size_t requirements, size_t pairs, size_t computed);
  void add_requirement(const Condition& condition, const Message& message);
  Dim broadcast(Dim a, Dim b, const std::function<Message()>& message);
  bool has_pair(const BroadcastPair& pair) const;

  std::deque<Node> nodes_;
  std::unordered_multimap<size_t, int> ids_by_hash_;
  std::vector<NamedValue> inputs_;
  std::vector<NamedValue> outputs_;

  Facts facts_;
  std::vector<Requirement> requirements_;
  std::vector<BroadcastPair> pairs_;
  std::unordered_set<Dim> symbols_;

  std::unordered_map<Dim, int> binders_;
  std::shared_ptr<int> fresh_symbols_ = std::make_shared<int>();
  std::vector<Condition> assumed_;
  std::vector<std::string> notes_;

  std::optional<Enclosure> enclosure_;
  // While a region is open:
  Module* open_region_ = nullptr;
  Module* parent_ = nullptr;
  std::vector<Value> operands_;
  std::unordered_map<int, int> captured_;  ///< From the parent's node to the input for it.

  std::string location_;
  OriginPtr origin_;
  bool in_type_rule_ = false;
  bool lowered_ = false;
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
