#include "frontend/ir/argument.h"

#include <fmt/ranges.h>

#include <bit>
#include <utility>

#include "frontend/ir/module.h"
#include "support/overloaded.h"

namespace frit {
namespace {

template <class Enum>
Enum named(const Argument& from, Enum last) {
  const auto& name = expect<std::string>(from, "a string");
  std::vector<std::string_view> choices;
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (choices.emplace_back(name_of(static_cast<Enum>(i))) == name) return static_cast<Enum>(i);
  }
  fail(R"(expected one of "{}", got "{}")", fmt::join(choices, R"(", ")"), name);
}

}  // namespace

bool operator==(const Argument& a, const Argument& b) {
  if (a.held.index() != b.held.index()) return false;
  return std::visit(
      Overloaded{[&](double x) {
                   return std::bit_cast<int64_t>(x) == std::bit_cast<int64_t>(*b.get<double>());
                 },
                 [&](const Value& x) { return identical(x, *b.get<Value>()); },
                 [&](const Graph& x) { return &Module::of(x) == &Module::of(*b.get<Graph>()); },
                 [&]<class T>(const T& x) { return x == *b.get<T>(); }},
      a.held);
}

size_t hash_of(const Argument& argument) {
  const size_t hash =
      std::visit(Overloaded{[](const Value& x) -> size_t { return id_of(x); },
                            [](const Graph& x) { return std::hash<Module*>()(&Module::of(x)); },
                            [](const Argument::List& list) {
                              size_t all = 0;
                              for (const Argument& item : list) all = mix_hash(all, hash_of(item));
                              return all;
                            },
                            []<class T>(const T& x) { return std::hash<T>()(x); }},
                 argument.held);
  return mix_hash(argument.held.index(), hash);
}

std::string describe(const Argument& argument) {
  return std::visit(
      Overloaded{[](Argument::None) -> std::string { return "none"; },
                 [](bool x) { return fmt::format("{}", x); },
                 [](int64_t x) { return "the number " + to_string(x); },
                 [](double x) { return "the number " + to_string(x); },
                 [](Dim x) { return "the size " + x.str(); },
                 [](DType x) { return fmt::format("the dtype {}", name_of(x)); },
                 [](const std::string& x) { return fmt::format("the string \"{}\"", x); },
                 [](const Value& x) {
                   return (x.type().nesting == 0 ? "the tensor " : "") + x.type().str();
                 },
                 [](const Graph&) -> std::string { return "a region"; },
                 [](const Argument::List&) -> std::string { return "a list"; }},
      argument.held);
}

void for_each_leaf(Argument& argument, const std::function<void(Argument&)>& visit) {
  auto* list = std::get_if<Argument::List>(&argument.held);
  if (list == nullptr) return visit(argument);
  for (Argument& item : *list) for_each_leaf(item, visit);
}

Argument pack(const Axes& x) { return pack(x.list); }

Argument pack(const Operand& x) {
  return std::visit([](const auto& held) { return pack(held); }, Module::held_by(x));
}

Argument pack(const Number& x) {
  return std::visit([](auto held) { return pack(held); }, x);
}

void unpack(const Argument& from, Combiner& to) { to = named(from, Combiner::max); }
void unpack(const Argument& from, ScalarOp& to) { to = named(from, ScalarOp::select); }

void unpack(const Argument& from, AnyValue& to) {
  to = {expect<Value>(from, "a tensor or an array")};
}

void unpack(const Argument& from, Value& to) {
  to = expect<Value>(from, "a tensor");
  if (to.type().nesting != 0) fail("expected a tensor, got {}", describe(from));
}

void unpack(const Argument& from, int& to) {
  const auto wide = unpacked<int64_t>(from);
  if (!std::in_range<int>(wide)) fail("{} is out of range", wide);
  to = static_cast<int>(wide);
}

void unpack(const Argument& from, Number& to) {
  if (const auto* flag = from.get<bool>()) return unpack(pack(int64_t{*flag}), to);
  to = from.is<int64_t>() ? Number(*from.get<int64_t>()) : expect<double>(from, "a number");
}

void unpack(const Argument& from, double& to) { to = to_double(unpacked<Number>(from)); }

void unpack(const Argument& from, Dim& to) {
  to = from.is<int64_t>() ? Dim(*from.get<int64_t>()) : expect<Dim>(from, "a size");
}

void unpack(const Argument& from, Operand& to) {
  const auto convert = [&]<class T>(const T& held) -> Operand {
    if constexpr (std::same_as<T, Value>) return unpacked<Value>(from);
    if constexpr (std::is_arithmetic_v<T> || std::same_as<T, Dim>) return held;
    fail("expected a tensor, a number or a size, got {}", describe(from));
  };
  to = std::visit(convert, from.held);
}

void unpack(const Argument& from, Axes& to) {
  if (from.is<int64_t>()) return unpack(from, to.list.emplace_back());
  if (!from.is<Argument::None>()) unpack(from, to.list);
}

}  // namespace frit
