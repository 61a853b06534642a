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

/// Tensors and sizes share one set of names. Ops have their own, since a call shows itself.
using Names = std::map<std::string, Binding, std::less<>>;

/// The value of `true`, `false`, `none`, `inf` or `nan`, which can name nothing else.
std::optional<Argument> reserved_word(std::string_view name);

/// How many of each enclose a place in the text.
struct Depth {
  int expressions = 0;
  int loops = 0;
};

class ExpressionReader {
 public:
  /// `depth` is that of the expression whose block this one is in.
  ExpressionReader(Lexer& lexer, Module& module, Names& names, Depth depth = {})
      : lexer_(lexer), module_(module), names_(names), depth_(depth) {}

  Argument expression() { return infix(Precedence::comparison); }
  /// An expression for one name to stand for: a call that gives one tensor in a list gives the
  /// tensor.
  Argument single();
  Argument lone_name() { return name(lexer_.expect_name("a name")); }
  /// An expression that must be a size. It stops before a comparison.
  Dim size();
  Type type();
  /// A type in which each unknown name declares a size.
  Type input_type();
  /// The same for a region's input. Each new size is a fresh symbol, and is added to `declared`.
  Type entry_type(Shape& declared);
  /// Reads items between commas, up to and including `close`.
  void items(const Token& open, std::string_view close, const std::function<void()>& read);

  /// Runs `action`, and blames `token` for any error that names no place of its own.
  template <class Action>
  auto at(const Token& token, const Action& action) {
    const std::string location = lexer_.location(token);
    module_.set_location(location);
    try {
      return action();
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with(location + ": ")) throw;
      lexer_.fail_at(token, error.what());
    }
  }

 private:
  Argument infix(Precedence loosest);
  Argument prefix();
  Argument power(Argument base);
  Argument postfix();
  Argument primary();
  Argument number(const Token& token, bool negative);
  Argument name(const Token& token);
  Argument list(const Token& open);
  Argument call(const Token& callee);
  Argument apply(const Token& sign, const Operator& op, std::vector<Argument> operands);

  Lexer& lexer_;
  Module& module_;
  Names& names_;
  Depth depth_;
  /// If set, gives the symbol for a new name.
  std::function<Dim(const std::string&)> declare_size_;
};

}  // namespace frit::text
