#pragma once

// Reads expressions. There is no syntax tree: each op is added to the graph as it is read.

#include <map>
#include <string>

#include "frontend/ir/module.h"
#include "frontend/text/lexer.h"
#include "frontend/text/operators.h"

namespace frit::text {

struct Binding {
  enum class Kind : uint8_t { input, input_size, assigned };
  Kind kind;
  Argument value;
};

/// The names that a graph or a block defines. Tensors and sizes share them. Ops have their own,
/// since a call shows itself.
struct Names {
  /// Those around a block. It may hide their tensors, inputs included, but not the inputs' sizes.
  const Names* outer = nullptr;
  std::map<std::string, Binding, std::less<>> own{};

  /// The innermost binding of `name`, or null.
  const Binding* find(std::string_view name) const;
  /// Why a statement may not define `name`, if it may not.
  std::optional<std::string> why_taken(const std::string& name) const;
};

/// The value of `true`, `false`, `none`, `inf` or `nan`, which can name nothing else.
std::optional<Argument> reserved_word(std::string_view name);

/// What a piece of text is read from, into, and within.
struct Surroundings {
  Lexer& lexer;
  Module& module;
  Names& names;
  /// How many of each enclose it.
  int expressions = 0, loops = 0;

  /// The same depth, for a block that has its own names.
  Surroundings inside(Lexer& text, Module& target, Names& inner) const {
    return {text, target, inner, expressions, loops};
  }
  /// Fails unless a statement may define `name`.
  void check_free(const Token& name) const;
  /// Reads items between commas, up to and including `close`.
  void items(const Token& open, std::string_view close, const std::function<void()>& read) const;

  /// Runs `action`, and blames `token` for any error that names no place of its own.
  template <class Action>
  auto at(const Token& token, const Action& action) const {
    const std::string location = lexer.location(token);
    module.builder().set_place(location);
    try {
      return action();
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with(location + ": ")) throw;
      lexer.fail_at(token, "{}", error.what());
    }
  }
};

class ExpressionReader : protected Surroundings {
 public:
  /// If `declare_size` is given, each unknown name declares a size, and that gives its symbol.
  explicit ExpressionReader(const Surroundings& around,
                            std::function<Dim(const std::string&)> declare_size = nullptr)
      : Surroundings(around), declare_size_(std::move(declare_size)) {}

  Argument expression() { return infix(Precedence::comparison); }
  /// An expression for one name to stand for: a call that gives one tensor in a list gives the
  /// tensor.
  Argument single();
  Argument name(const Token& token);
  /// An expression that must be a size. It stops before a comparison.
  Dim size();
  Type type();

 private:
  Argument infix(Precedence loosest);
  Argument prefix();
  Argument power(Argument base);
  Argument postfix();
  Argument primary();
  Argument number(const Token& token, bool negative);
  Argument list(const Token& open);
  Argument call(const Token& callee);
  Argument apply(const Token& sign, const Operator& op, std::vector<Argument> operands);

  std::function<Dim(const std::string&)> declare_size_;
};

}  // namespace frit::text
