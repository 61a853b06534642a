#include "frontend/ir/argument.h"

#include <bit>
#include <utility>

#include "frontend/ir/module.h"
#include "support/overloaded.h"

namespace frit {
namespace {

template <class T>
const T& expect(const Argument& from, std::string_view wanted) {
  const T* held = from.get<T>();
  if (held == nullptr) fail("expected {}, got {}", wanted, describe(from));
  return *held;
}

template <class Enum>
Enum named(const Argument& from, Enum last) {
  const auto& name = expect<std::string>(from, "a string");
  std::string choices;
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (name_of(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
    choices += fmt::format("{}\"{}\"", i > 0 ? ", " : "", name_of(static_cast<Enum>(i)));
  }
  fail("expected one of {}, got \"{}\"", choices, name);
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

Argument pack(bool x) { return {x}; }
Argument pack(int x) { return {int64_t{x}}; }
Argument pack(int64_t x) { return {x}; }
Argument pack(double x) { return {x}; }
Argument pack(Dim x) { return x.constant() ? pack(*x.constant()) : Argument{x}; }
Argument pack(DType x) { return {x}; }
Argument pack(const std::string& x) { return {x}; }
Argument pack(const Value& x) { return {x}; }
Argument pack(const AnyValue& x) { return {Value(x)}; }
Argument pack(const Graph& x) { return {x}; }
Argument pack(const Axes& x) { return pack(x.list); }
Argument pack(Combiner x) { return {std::string(name_of(x))}; }
Argument pack(ScalarOp x) { return {std::string(name_of(x))}; }

Argument pack(const Operand& x) {
  return std::visit([](const auto& held) { return pack(held); }, Module::held_by(x));
}

Argument pack(const Number& x) {
  return std::visit([](auto held) { return pack(held); }, x);
}

void unpack(const Argument& from, bool& to) { to = expect<bool>(from, "true or false"); }
void unpack(const Argument& from, int64_t& to) { to = expect<int64_t>(from, "an integer"); }
void unpack(const Argument& from, DType& to) { to = expect<DType>(from, "a dtype"); }
void unpack(const Argument& from, std::string& to) { to = expect<std::string>(from, "a string"); }
void unpack(const Argument& from, AnyValue& to) {
  to = {expect<Value>(from, "a tensor or an array")};
}
void unpack(const Argument& from, Graph& to) { to = expect<Graph>(from, "a region"); }
void unpack(const Argument& from, Combiner& to) { to = named(from, Combiner::max); }
void unpack(const Argument& from, ScalarOp& to) { to = named(from, ScalarOp::select); }

const Argument::List& unpack_list(const Argument& from) {
  return expect<Argument::List>(from, "a list");
}

void unpack(const Argument& from, Value& to) {
  to = expect<Value>(from, "a tensor");
  if (to.type().nesting != 0) fail("expected a tensor, got {}", describe(from));
}

void unpack(const Argument& from, int& to) {
  const int64_t wide = expect<int64_t>(from, "an integer");
  if (!std::in_range<int>(wide)) fail("{} is out of range", wide);
  to = static_cast<int>(wide);
}

void unpack(const Argument& from, Number& to) {
  if (const auto* integer = from.get<int64_t>()) {
    to = *integer;
  } else if (const auto* flag = from.get<bool>()) {
    to = int64_t{*flag};
  } else {
    to = expect<double>(from, "a number");
  }
}

void unpack(const Argument& from, double& to) {
  Number number;
  unpack(from, number);
  to = to_double(number);
}

void unpack(const Argument& from, Dim& to) {
  const auto* integer = from.get<int64_t>();
  to = integer != nullptr ? Dim(*integer) : expect<Dim>(from, "a size");
}

void unpack(const Argument& from, Operand& to) {
  std::visit(
      [&]<class T>(const T& held) {
        if constexpr (std::same_as<T, Value>) {
          Value tensor;
          unpack(from, tensor);
          to = tensor;
        } else if constexpr (std::is_arithmetic_v<T> || std::same_as<T, Dim>) {
          to = held;
        } else {
          fail("expected a tensor, a number or a size, got {}", describe(from));
        }
      },
      from.held);
}

void unpack(const Argument& from, Axes& to) {
  if (from.get<int64_t>() != nullptr) return unpack(from, to.list.emplace_back());
  if (from.get<Argument::None>() == nullptr) unpack(from, to.list);
}

}  // namespace frit
