#pragma once

// The conversions between the fields of an op's struct and Argument, the one uniform shape that the
// parser, the printer and the graph all use.

#include <concepts>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "frit/ops.h"
#include "frontend/ir/scalar_op.h"
#include "support/fail.h"

namespace frit {

/// A field that takes a tensor, an array or a control op, where a Value takes a tensor alone.
struct AnyValue : Value {};

/// Floats compare by their bits, and tensors by identity.
bool operator==(const Argument& a, const Argument& b);
size_t hash_of(const Argument& argument);
/// Calls `visit` on everything in `argument` that is not itself a list.
void for_each_leaf(Argument& argument, const std::function<void(Argument&)>& visit);

inline Argument pack(bool x) { return {x}; }
inline Argument pack(int x) { return {int64_t{x}}; }
inline Argument pack(int64_t x) { return {x}; }
inline Argument pack(double x) { return {x}; }
inline Argument pack(Dim x) { return x.constant() ? pack(*x.constant()) : Argument{x}; }
inline Argument pack(DType x) { return {x}; }
inline Argument pack(const std::string& x) { return {x}; }
inline Argument pack(const Value& x) { return {x}; }
inline Argument pack(const Graph& x) { return {x}; }
inline Argument pack(const Argument& x) { return x; }
inline Argument pack(Combiner x) { return {std::string(name_of(x))}; }
inline Argument pack(ScalarOp x) { return {std::string(name_of(x))}; }
Argument pack(const Operand& x);
Argument pack(const Number& x);
Argument pack(const Axes& x);

template <class T>
Argument pack(const std::vector<T>& items) {
  Argument::List list;
  list.reserve(items.size());
  for (const T& item : items) list.push_back(pack(item));
  return {std::move(list)};
}

template <class T>
Argument pack(const std::optional<T>& x) {
  return x ? pack(*x) : Argument{};
}

/// What `from` holds. If that is no `T`, fails with "expected <wanted>, got ...".
template <class T>
const T& expect(const Argument& from, std::string_view wanted) {
  if (!from.is<T>()) fail("expected {}, got {}", wanted, describe(from));
  return *from.get<T>();
}

inline const Argument::List& unpack_list(const Argument& from) {
  return expect<Argument::List>(from, "a list");
}

// Each fails likewise if the argument is of another kind.
inline void unpack(const Argument& x, bool& to) { to = expect<bool>(x, "true or false"); }
inline void unpack(const Argument& x, int64_t& to) { to = expect<int64_t>(x, "an integer"); }
inline void unpack(const Argument& x, DType& to) { to = expect<DType>(x, "a dtype"); }
inline void unpack(const Argument& x, std::string& to) { to = expect<std::string>(x, "a string"); }
inline void unpack(const Argument& x, Graph& to) { to = expect<Graph>(x, "a region"); }
inline void unpack(const Argument& x, Argument& to) { to = x; }
void unpack(const Argument& from, int& to);
void unpack(const Argument& from, double& to);
void unpack(const Argument& from, Dim& to);
void unpack(const Argument& from, Value& to);
void unpack(const Argument& from, AnyValue& to);
void unpack(const Argument& from, Operand& to);
void unpack(const Argument& from, Number& to);
void unpack(const Argument& from, Axes& to);
void unpack(const Argument& from, Combiner& to);
void unpack(const Argument& from, ScalarOp& to);

template <class T>
void unpack(const Argument& from, std::vector<T>& to) {
  for (const Argument& item : unpack_list(from)) unpack(item, to.emplace_back());
}

template <class T>
void unpack(const Argument& from, std::optional<T>& to) {
  if (!from.is<Argument::None>()) unpack(from, to.emplace());
}

template <class T>
T unpacked(const Argument& from) {
  T result{};
  unpack(from, result);
  return result;
}

}  // namespace frit

/// Sizes and types format as in the text form, and a value as its type.
template <class T>
  requires std::same_as<T, frit::Dim> || std::same_as<T, frit::Type> ||
           std::derived_from<T, frit::Value>
struct fmt::formatter<T> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(const T& x, format_context& context) const {
    if constexpr (std::derived_from<T, frit::Value>) {
      return fmt::format_to(context.out(), "{}", x.type().str());
    } else {
      return fmt::format_to(context.out(), "{}", x.str());
    }
  }
};
