#include "frontend/text/blocks.h"

#include <algorithm>

#include "frontend/primitives/operands.h"
#include "frontend/text/parser.h"

namespace frit::text {
namespace {

Value as_value(Module& module, const Argument& argument) {
  if (const auto* value = argument.get<Value>()) return *value;
  if (!argument.is<bool>() && !argument.is<int64_t>() && !argument.is<double>() &&
      !argument.is<Dim>())
    fail("expected a tensor, an array, a number or a size, got {}", describe(argument));
  const auto scalar = unpacked<Operand>(argument);
  return to_value(module, scalar, result_type({scalar}));
}

struct Items {
  Values values;
  bool listed;
};

// An expression that gives one value, or a list of them.
Items read_items(const Surroundings& around) {
  const Token start = around.lexer.peek();
  const Argument given = ExpressionReader(around).expression();
  const auto* list = given.get<Argument::List>();
  Items items{{}, list != nullptr};
  for (const Argument& item : list != nullptr ? *list : Argument::List{given})
    items.values.push_back(
        around.at(start, [&] { return as_value(around.module.builder().innermost(), item); }));
  return items;
}

// A function is its place in the text, which is read again each time that it is traced.
class Function {
 public:
  explicit Function(const Surroundings& around)
      : around_(around), start_(around.lexer.peek()), body_(around.lexer) {
    Lexer& lexer = around.lexer;
    if (!lexer.accept("fn")) lexer.fail_expected("a function, as in fn(x) { return x + 1 }");
    around.items(lexer.expect("("), ")", [&] {
      const Token name = lexer.expect_name("a parameter's name");
      if (std::ranges::count(parameters_, name.text, &Token::text) > 0)
        lexer.fail_at(name, "there is already a parameter named {}", name.text);
      parameters_.push_back(name);
    });
    const Token open = lexer.expect("{");
    body_ = lexer;
    for (int level = 1; level > 0;) {
      if (lexer.peek().kind == Token::Kind::end) lexer.fail_at(open, "this '{{' is never closed");
      const Token token = lexer.take();
      level += token.is("{") ? 1 : token.is("}") ? -1 : 0;
    }
  }

  Values operator()(const Values& arguments) const {
    Lexer lexer = body_;
    if (arguments.size() != parameters_.size()) {
      lexer.fail_at(start_, "this function takes {} values, but is given {}", parameters_.size(),
                    arguments.size());
    }
    Names names{&around_.names};
    const Surroundings inner = around_.inside(lexer, around_.module, names);
    for (size_t i = 0; i < arguments.size(); ++i) {
      inner.check_free(parameters_[i]);
      names.own[parameters_[i].text] = {Binding::Kind::assigned, {arguments[i]}};
    }
    read_block(inner, Block::function);
    lexer.expect("return");
    Values results;
    do {
      const Items items = read_items(inner);
      results.insert(results.end(), items.values.begin(), items.values.end());
    } while (lexer.accept(","));
    lexer.skip_line_ends();
    if (!lexer.peek().is("}")) lexer.fail_expected("the '}' that ends the function");
    return results;
  }

  const Token& start() const { return start_; }

 private:
  Surroundings around_;
  Token start_;
  Lexer body_;
  std::vector<Token> parameters_;
};

void end_call(Lexer& lexer) {
  lexer.accept(",");
  lexer.expect(")");
}

}  // namespace

Argument read_cond(const Surroundings& around, const Token& callee) {
  Lexer& lexer = around.lexer;
  lexer.expect("(");
  const Items predicate = read_items(around);
  if (predicate.listed) lexer.fail_at(callee, "cond: the condition must be one bool, got a list");
  lexer.expect(",");
  const Function then(around);
  lexer.expect(",");
  const Function otherwise(around);
  Values operands;
  if (lexer.accept(",") && !lexer.peek().is(")")) operands = read_items(around).values;
  end_call(lexer);
  around.module.builder().set_place(lexer.location(callee));
  const Values results = cond(predicate.values[0], then, otherwise, operands);
  return results.size() == 1 ? pack(results[0]) : pack(results);
}

Argument read_while_loop(const Surroundings& around, const Token& callee) {
  Lexer& lexer = around.lexer;
  lexer.expect("(");
  const Function condition(around);
  lexer.expect(",");
  const Function body(around);
  lexer.expect(",");
  const Items initial = read_items(around);
  end_call(lexer);
  if (initial.values.empty())
    lexer.fail_at(callee, "while_loop: the state needs at least one value");
  const auto goes_on = [&](const Values& state) {
    const Values flags = condition(state);
    if (flags.size() != 1)
      lexer.fail_at(condition.start(), "a condition returns one bool, not {} values", flags.size());
    return flags[0];
  };
  around.module.builder().set_place(lexer.location(callee));
  const Values results = while_loop(goes_on, body, initial.values);
  return initial.listed ? pack(results) : pack(results[0]);
}

RegionReader::RegionReader(const Surroundings& around) : around_(around), names_{&around.names} {
  Lexer& lexer = around.lexer;
  struct Parameter {
    Token port, local;
    Type type;
    AnyValue operand;
  };
  std::vector<Parameter> parameters;
  Shape on_entry;
  const Surroundings inner = around.inside(lexer, around.module, names_);
  const auto new_size = [&](const std::string& /*name*/) {
    return on_entry.emplace_back(around.module.builder().innermost().sizes().fresh_symbol());
  };
  lexer.expect("region");
  around.items(lexer.expect("("), ")", [&] {
    const Token port = lexer.expect_name("the name of the region's input");
    if (port.is("step") && !step_ && !lexer.peek().is(":") && !lexer.peek().is("as")) {
      const Token name = lexer.expect_name("a name for the iteration's number");
      inner.check_free(name);
      step_ = new_size(name.text);
      names_.own[name.text] = {Binding::Kind::input_size, {*step_}};
      return;
    }
    Parameter& parameter = parameters.emplace_back(Parameter{port, port});
    if (lexer.accept("as")) parameter.local = lexer.expect_name("a name");
    lexer.expect(":");
    parameter.type = ExpressionReader(inner, new_size).type();
    const Token sign = lexer.expect("=");
    const Argument operand = ExpressionReader(around).expression();
    around.at(sign, [&] { unpack(operand, parameter.operand); });
  });
  lexer.expect("{");

  builder_.emplace(around.module);
  for (const Dim symbol : on_entry) module().sizes().bind_on_entry(symbol);
  for (const Parameter& parameter : parameters) {
    inner.check_free(parameter.local);
    const Value value = around.at(parameter.port, [&] {
      for (const Dim size : parameter.type.shape) module().sizes().check_bound(size);
      return builder_->parameter(parameter.port.text, parameter.type, parameter.operand);
    });
    names_.own[parameter.local.text] = {Binding::Kind::input, {value}};
  }
}

void RegionReader::read_body() {
  read_block(around_.inside(around_.lexer, module(), names_), Block::region);
  around_.lexer.expect("}");
}

}  // namespace frit::text
