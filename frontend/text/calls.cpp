#include "frontend/text/calls.h"

#include "frontend/text/hints.h"
#include "frontend/text/operators.h"

namespace frit::text {
namespace {

using Arguments = std::vector<Argument>;

template <class T>
T argument(const OpDef& def, const Arguments& arguments, size_t position) {
  T result{};
  try {
    unpack(arguments[position], result);
  } catch (const Error& error) {
    fail("{}: argument {}: {}", def.name, def.parameters[position].name, error.what());
  }
  return result;
}

Argument call_gradients(Arguments positional, std::span<const Keyword> keywords) {
  static const OpDef def{.signature = "gradients(results, sources, cotangents=none)",
                         .name = "gradients",
                         .parameters = {{"results"}, {"sources"}, {"cotangents", Argument{}}}};
  const Arguments arguments = bind_arguments(def, std::move(positional), keywords);
  const auto tensors = [&](size_t position) {
    const Value* lone = arguments[position].get<Value>();
    return lone != nullptr ? std::vector{*lone}
                           : argument<std::vector<Value>>(def, arguments, position);
  };
  const std::vector<Value> results = tensors(0);
  const bool seeded = arguments[2].get<Argument::None>() == nullptr;
  if (!seeded && results.size() != 1) {
    fail("gradients: without cotangents there must be one loss, got {}", results.size());
  }
  const std::vector<Value> found =
      seeded ? gradients(results, tensors(1), tensors(2)) : gradients(results[0], tensors(1));
  return arguments[1].get<Value>() != nullptr ? pack(found[0]) : pack(found);
}

Argument call_size(Arguments positional, std::span<const Keyword> keywords) {
  static const OpDef def{
      .signature = "size(x, axis)", .name = "size", .parameters = {{"x"}, {"axis"}}};
  const Arguments arguments = bind_arguments(def, std::move(positional), keywords);
  return pack(argument<Value>(def, arguments, 0).size(argument<int>(def, arguments, 1)));
}

Argument call_shape(Arguments positional, std::span<const Keyword> keywords) {
  static const OpDef def{.signature = "shape(x)", .name = "shape", .parameters = {{"x"}}};
  const Arguments arguments = bind_arguments(def, std::move(positional), keywords);
  return pack(argument<Value>(def, arguments, 0).shape());
}

[[noreturn]] void fail_unknown(std::string_view name) {
  const std::string hint = hint_for_op(name);
  fail("there is no op named {}{}", name, hint.empty() ? "; `frit ops` lists them" : hint);
}

}  // namespace

Argument call(Module& module, std::string_view name, Arguments positional,
              std::span<const Keyword> keywords) {
  if (name == "gradients") return call_gradients(std::move(positional), keywords);
  if (name == "size") return call_size(std::move(positional), keywords);
  if (name == "shape") return call_shape(std::move(positional), keywords);
  if (positional.size() == 2 && keywords.empty()) {
    if (auto folded = fold(name, positional[0], positional[1])) return *folded;
  }
  if (name == "input") fail("input is a statement, as in: input x: f32[rows, 8]");
  if (name == "broadcast") fail("broadcast takes two sizes; for a tensor, use broadcast_to");
  const auto found = all_ops().find(name);
  if (found == all_ops().end()) fail_unknown(name);
  const OpDef& def = found->second;
  return module.apply(def, bind_arguments(def, std::move(positional), keywords));
}

}  // namespace frit::text
