#pragma once

// An op's arguments in one uniform shape, which the parser, the printer and the graph all use, and
// the conversions between that and the fields of an op's struct.

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "frit/ops.h"
#include "frontend/ir/scalar_op.h"

namespace frit {

/// A field that takes a tensor, an array or a control op, where a Value takes a tensor alone.
struct AnyValue : Value {};

struct Argument {
  using None = std::monostate;
  using List = std::vector<Argument>;
  /// A Dim is never a constant: that is an int64_t. A Graph is a region.
  std::variant<None, bool, int64_t, double, Dim, DType, std::string, Value, Graph, List> held;

  template <class T>
  const T* get() const {
    return std::get_if<T>(&held);
  }

  /// Floats compare by their bits, and tensors by identity.
  friend bool operator==(const Argument& a, const Argument& b);
};

size_t hash_of(const Argument& argument);
/// What it is, for an error: "a list", "the number 2.5".
std::string describe(const Argument& argument);
/// Calls `visit` on everything in `argument` that is not itself a list.
void for_each_leaf(Argument& argument, const std::function<void(Argument&)>& visit);

Argument pack(bool x);
Argument pack(int x);
Argument pack(int64_t x);
Argument pack(double x);
Argument pack(Dim x);
Argument pack(DType x);
Argument pack(const std::string& x);
Argument pack(const Value& x);
Argument pack(const AnyValue& x);
Argument pack(const Graph& x);
Argument pack(const Operand& x);
Argument pack(const Number& x);
Argument pack(const Axes& x);
Argument pack(Combiner x);
Argument pack(ScalarOp x);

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

// Each fails with "expected ..., got ..." if the argument is of another kind.
void unpack(const Argument& from, bool& to);
void unpack(const Argument& from, int& to);
void unpack(const Argument& from, int64_t& to);
void unpack(const Argument& from, double& to);
void unpack(const Argument& from, Dim& to);
void unpack(const Argument& from, DType& to);
void unpack(const Argument& from, std::string& to);
void unpack(const Argument& from, Value& to);
void unpack(const Argument& from, AnyValue& to);
void unpack(const Argument& from, Graph& to);
void unpack(const Argument& from, Operand& to);
void unpack(const Argument& from, Number& to);
void unpack(const Argument& from, Axes& to);
void unpack(const Argument& from, Combiner& to);
void unpack(const Argument& from, ScalarOp& to);
const Argument::List& unpack_list(const Argument& from);

template <class T>
void unpack(const Argument& from, std::vector<T>& to) {
  for (const Argument& item : unpack_list(from)) unpack(item, to.emplace_back());
}

template <class T>
void unpack(const Argument& from, std::optional<T>& to) {
  if (from.get<Argument::None>() == nullptr) unpack(from, to.emplace());
}

}  // namespace frit
