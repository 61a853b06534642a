#pragma once

// How an op is defined. An op is one struct:
//
//   struct Softmax {
//     static constexpr auto signature = "softmax(x, axis=-1)";
//     static constexpr auto summary = "...";
//     Value x;   // One field for each parameter, in order, of a type that argument.h can pack.
//     int axis;
//
//     void normalize();                             // Optional: puts the fields in normal form.
//     Type type() const;                            // Checks the arguments.
//     Value decompose() const;                      // Rounded to the type's dtype afterwards.
//     Gradients gradient(Value dy, Value y) const;
//   };
//
// A primitive (primitives.h) has traits in place of `decompose`, and a source among them has no
// `gradient`. A shorthand has `expand` alone, which may return a Value, several, or a Dim.
// `normalize`, `type`, `decompose` and `expand` may take the `Module&` as their argument.
// Calling `build` on an op anywhere registers it, and one that lacks a rule does not build.

#include <algorithm>
#include <tuple>

#include "frontend/ir/module.h"

namespace frit {

/// True only for the structs of primitives.h.
template <class Op>
constexpr bool is_primitive = false;
/// True only for those of control/host_ops.h.
template <class Op>
constexpr bool is_host_op = false;

template <class Op, class... Listed>
constexpr bool is_among(std::type_identity<std::variant<Listed...>> /*list*/) {
  return (std::same_as<Op, Listed> || ...);
}

namespace reflect {

constexpr size_t arity(std::string_view signature) {
  return signature.ends_with("()") ? 0 : std::ranges::count(signature, ',') + 1;
}

template <class Op>
auto fields(Op& op) {
  constexpr size_t count = arity(Op::signature);
  // clang-format off
  if constexpr (count == 1) { auto& [a] = op; return std::tie(a); }
  else if constexpr (count == 2) { auto& [a, b] = op; return std::tie(a, b); }
  else if constexpr (count == 3) { auto& [a, b, c] = op; return std::tie(a, b, c); }
  else if constexpr (count == 4) { auto& [a, b, c, d] = op; return std::tie(a, b, c, d); }
  else if constexpr (count == 5) { auto& [a, b, c, d, e] = op; return std::tie(a, b, c, d, e); }
  else if constexpr (count == 6) { auto& [a, b, c, d, e, f] = op; return std::tie(a, b, c, d, e, f); }
  else if constexpr (count == 7) { auto& [a, b, c, d, e, f, g] = op; return std::tie(a, b, c, d, e, f, g); }
  else if constexpr (count == 8) { auto& [a, b, c, d, e, f, g, h] = op; return std::tie(a, b, c, d, e, f, g, h); }
  else { auto& [a, b, c, d, e, f, g, h, i] = op; return std::tie(a, b, c, d, e, f, g, h, i); }
  // clang-format on
}

template <class Op>
std::vector<Argument> arguments_of(const Op& op) {
  return std::apply([](const auto&... field) { return std::vector<Argument>{pack(field)...}; },
                    fields(op));
}

template <class Op, class Rule>
auto call(Op& op, Rule rule, Module& module) {
  if constexpr (std::invocable<Rule, Op&, Module&>) {
    return (op.*rule)(module);
  } else {
    return (op.*rule)();
  }
}

template <class Op>
std::shared_ptr<const void> make(const OpDef& def, Module& module,
                                 std::vector<Argument>& arguments) {
  auto op = std::make_shared<Op>();
  size_t at = 0;
  try {
    std::apply([&](auto&... field) { ((unpack(arguments[at], field), ++at), ...); }, fields(*op));
  } catch (const Error& error) {
    fail("argument {}: {}", def.parameters[at].name, error.what());
  }
  if constexpr (requires { &Op::normalize; }) {
    call(*op, &Op::normalize, module);
    // Fields that it has set may hold the module, which must not hold itself.
    arguments = arguments_of(*op);
    module.builder().borrow_all(arguments);
    at = 0;
    std::apply([&](auto&... field) { ((field = {}, unpack(arguments[at++], field)), ...); },
               fields(*op));
  } else {
    arguments = arguments_of(*op);
  }
  return op;
}

template <class Op>
OpDef describe() {
  OpDef def{
      .signature = Op::signature, .summary = Op::summary, .id = &typeid(Op), .make = make<Op>};
  if constexpr (requires { &Op::expand; }) {
    def.kind = OpDef::Kind::shorthand;
    def.expand = [](OpDef::Instance op, Module& module) {
      return pack(call(*static_cast<const Op*>(op), &Op::expand, module));
    };
  } else {
    def.on_host = is_host_op<Op>;
    def.kind = is_primitive<Op> || is_host_op<Op> ? OpDef::Kind::primitive : OpDef::Kind::composite;
    def.type = [](OpDef::Instance op, Module& module) -> Type {
      return call(*static_cast<const Op*>(op), &Op::type, module);
    };
    if constexpr (SourceOp<Op>) {
      def.gradient = [](OpDef::Instance, Value, Value) { return Gradients(); };
    } else {
      def.gradient = [](OpDef::Instance op, Value dy, Value y) -> Gradients {
        return static_cast<const Op*>(op)->gradient(dy, y);
      };
    }
    if constexpr (is_primitive<Op>) {
      def.computation = Op::computation;
    } else if constexpr (is_host_op<Op>) {
      def.computation = Computation::host;
    } else {
      def.expand = [](OpDef::Instance op, Module& module) {
        return pack(Value(call(*static_cast<const Op*>(op), &Op::decompose, module)));
      };
    }
  }
  return def;
}

template <class Op>
inline const OpDef& definition = register_op(describe<Op>());

}  // namespace reflect

/// Adds `op` to `module`.
template <class Result = Value, class Op>
Result build(Module& module, const Op& op) {
  Result result;
  unpack(module.builder().apply(reflect::definition<Op>, reflect::arguments_of(op)), result);
  return result;
}

/// Adds `op` to the graph of its tensor operands.
template <class Result = Value, class Op>
Result build(const Op& op) {
  std::vector<Argument> arguments = reflect::arguments_of(op);
  Module& module = module_among(reflect::definition<Op>, arguments);
  Result result;
  unpack(module.builder().apply(reflect::definition<Op>, std::move(arguments)), result);
  return result;
}

}  // namespace frit
