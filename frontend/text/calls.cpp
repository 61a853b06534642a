#include "frontend/text/calls.h"

#include <algorithm>
#include <array>

#include "frontend/text/hints.h"
#include "frontend/text/operators.h"

namespace frit::text {
namespace {

// The functions that take their arguments as ops do, but are not ops.
const OpDef* find_function(std::string_view name) {
  static const std::array<OpDef, 3> functions = {
      {{.signature = "gradients(results, sources, cotangents=none)",
        .name = "gradients",
        .parameters = {{"results"}, {"sources"}, {"cotangents", Argument{}}}},
       {.signature = "size(x, axis)", .name = "size", .parameters = {{"x"}, {"axis"}}},
       {.signature = "shape(x)", .name = "shape", .parameters = {{"x"}}}}};
  const auto* found = std::ranges::find(functions, name, &OpDef::name);
  return found != functions.end() ? found : nullptr;
}

struct FunctionCall {
  const OpDef& def;
  std::vector<Argument> arguments;

  template <class T>
  T get(size_t position) const {
    try {
      return unpacked<T>(arguments[position]);
    } catch (const Error& error) {
      fail("{}: argument {}: {}", def.name, def.parameters[position].name, error.what());
    }
  }

  std::vector<Value> tensors(size_t position) const {
    const Value* lone = arguments[position].get<Value>();
    return lone != nullptr ? std::vector{*lone} : get<std::vector<Value>>(position);
  }

  Argument result() const {
    if (def.name == "size") return pack(get<Value>(0).size(get<int>(1)));
    if (def.name == "shape") return pack(get<Value>(0).shape());
    const std::vector<Value> results = tensors(0);
    const bool seeded = !arguments[2].is<Argument::None>();
    if (!seeded && results.size() != 1)
      fail("gradients: without cotangents there must be one loss, got {}", results.size());
    const std::vector<Value> found =
        seeded ? gradients(results, tensors(1), tensors(2)) : gradients(results[0], tensors(1));
    return arguments[1].is<Value>() ? pack(found[0]) : pack(found);
  }
};

}  // namespace

Argument call(Module& module, std::string_view name, std::vector<Argument> positional,
              std::span<const Keyword> keywords) {
  if (const OpDef* def = find_function(name))
    return FunctionCall{*def, bind_arguments(*def, std::move(positional), keywords)}.result();
  if (positional.size() == 2 && keywords.empty()) {
    if (auto folded = fold(name, positional[0], positional[1])) return *folded;
  }
  if (name == "input") fail("input is a statement, as in: input x: f32[rows, 8]");
  if (name == "broadcast") fail("broadcast takes two sizes; for a tensor, use broadcast_to");
  const auto found = all_ops().find(name);
  if (found == all_ops().end()) {
    const std::string hint = hint_for_op(name);
    fail("there is no op named {}{}", name, hint.empty() ? "; `frit ops` lists them" : hint);
  }
  const OpDef& def = found->second;
  return module.builder().apply(def, bind_arguments(def, std::move(positional), keywords));
}

}  // namespace frit::text
