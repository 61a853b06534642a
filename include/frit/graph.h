#pragma once

#include <concepts>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "frit/type.h"

namespace frit {

class Module;

#pragma GCC visibility push(default)

/// A tensor in a graph: a cheap handle that keeps its graph alive.
class Value {
 public:
  /// No value. Using it in an op is an error.
  Value() = default;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  /// The size of one axis. A negative axis counts from the end.
  Dim size(int axis) const;
  Dim numel() const;
  bool defined() const { return module_ != nullptr; }

 private:
  friend class Module;
  std::shared_ptr<Module> module_;
  int id_ = -1;
};

/// What elementwise ops take: a tensor, a number or a size. As in PyTorch, a number takes the
/// dtype of the tensor beside it unless it is of a higher kind (bool, integer, floating).
class Operand {
 public:
  Operand() = default;
  Operand(Value value) : held_(std::move(value)) {}
  Operand(Dim size) : held_(size) {}
  template <std::integral Integer>
  Operand(Integer number)
      : held_(std::conditional_t<std::same_as<Integer, bool>, bool, int64_t>(number)) {}
  template <std::floating_point Float>
  Operand(Float number) : held_(static_cast<double>(number)) {}

 private:
  friend class Module;
  std::variant<Value, bool, int64_t, double, Dim> held_;
};

/// A named input or output.
struct Port {
  std::string name;
  Type type;
};

/// Where ops were written, for errors and for dumps.
struct Location {
  std::string place;   ///< "file:line:column", or "file:line".
  std::string name{};  ///< What the user calls their result, or their layer.
  std::string op{};    ///< The user's one op that they stand for, if it is not their own.
  /// The text of that file. A dump shows the lines around the place.
  std::shared_ptr<const std::string> source{};
};

/// A tensor program under construction. Copies refer to the same graph. Not thread-safe.
class Graph {
 public:
  Graph();

  Value input(const std::string& name, DType dtype, const Shape& shape);
  void output(const std::string& name, Value value);

  /// State a fact about sizes. The compiler relies on it, and each call checks it.
  void require_equal(Dim a, Dim b);
  void require_at_least(Dim a, Dim b);

  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  /// The symbols of the inputs' shapes, in order of appearance.
  Shape input_symbols() const;

  /// Where the ops added from now on were written. Errors begin with the place. Until it is set, a
  /// dump finds each op's line in the caller's debug information.
  void set_location(Location location);
  void set_location(std::string place);

  /// The text form, which `parse` reads back. It says which of the user's ops each line came from,
  /// unless `origins` is false.
  std::string str(bool origins = true) const;

 private:
  friend class Module;
  explicit Graph(std::shared_ptr<Module> module) : module_(std::move(module)) {}
  std::shared_ptr<Module> module_;
};

/// Reads the text form. Errors begin with `source_name:line:column`.
Graph parse(std::string_view text, const std::string& source_name = "<text>");
Graph load(const std::filesystem::path& path);

/// The gradient of the one-element `loss` with respect to each of `sources`, as new values of the
/// same graph. They can be differentiated again. A source that `loss` does not depend on gets
/// zeros.
std::vector<Value> gradients(Value loss, const std::vector<Value>& sources);
/// The vector-Jacobian product: the gradient of the sum of `results[i] * cotangents[i]`.
std::vector<Value> gradients(const std::vector<Value>& results, const std::vector<Value>& sources,
                             const std::vector<Value>& cotangents);

/// An argument or a result of any op.
struct Argument {
  using None = std::monostate;
  using List = std::vector<Argument>;
  /// A Dim is never a constant: that is an int64_t. A Graph is the region of a control op.
  std::variant<None, bool, int64_t, double, Dim, DType, std::string, Value, Graph, List> held;

  template <class T>
  const T* get() const {
    return std::get_if<T>(&held);
  }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(held);
  }
};

/// What it is, for an error: "a list", "the number 2.5".
std::string describe(const Argument& argument);

struct Keyword {
  std::string name;
  Argument value;
};

/// Adds the op of that name. Arguments meet its parameters and defaults as they do in Python.
Argument apply_op(Graph& graph, std::string_view name, std::vector<Argument> positional,
                  const std::vector<Keyword>& keywords = {});

/// One entry of the op list.
struct OpInfo {
  struct Parameter {
    std::string name;
    std::optional<Argument> fallback;  ///< Its default.
  };

  std::string name;
  std::string signature;  ///< As in the text form: "softmax(x, axis=-1)".
  std::string summary;
  std::string kind;  ///< "primitive", "composite" or "shorthand".
  std::vector<Parameter> parameters;
};

/// Every op, sorted by name.
std::vector<OpInfo> list_ops();

#pragma GCC visibility pop

}  // namespace frit
