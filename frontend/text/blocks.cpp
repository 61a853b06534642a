#include "frontend/text/blocks.h"

#include <algorithm>

#include "frontend/text/parser.h"
#include "support/overloaded.h"

namespace frit::text {
namespace {

using Kind = Token::Kind;

// A block may hide the tensors around it, inputs included, but not the inputs' sizes.
Names inner_names(Names names) {
  for (auto& [name, binding] : names) {
    if (binding.kind == Binding::Kind::input) binding.kind = Binding::Kind::assigned;
  }
  return names;
}

void check_free(const Lexer& lexer, const Names& names, const Token& name) {
  if (const auto taken = why_taken(names, name.text))
    lexer.fail_at(name, *taken + "; choose another name");
}

Value as_value(Module& outer, const Argument& argument) {
  Module& module = outer.innermost();
  return std::visit(Overloaded{[](const Value& x) { return x; },
                               [&](bool x) { return constant(module, int64_t{x}, boolean); },
                               [&](int64_t x) { return constant(module, x, i64); },
                               [&](double x) { return constant(module, x, f32); },
                               [&](Dim x) { return from_size(module, x); },
                               [&](const auto&) -> Value {
                                 fail("expected a tensor, an array, a number or a size, got {}",
                                      describe(argument));
                               }},
                    argument.held);
}

struct Items {
  Values values;
  bool listed;
};

// An expression that gives one value, or a list of them.
Items read_items(const Surroundings& around) {
  ExpressionReader read(around.lexer, around.module, around.names, around.depth);
  const Token start = around.lexer.peek();
  const Argument given = read.expression();
  const auto* list = given.get<Argument::List>();
  Items items{{}, list != nullptr};
  for (const Argument& item : list != nullptr ? *list : Argument::List{given})
    items.values.push_back(read.at(start, [&] { return as_value(around.module, item); }));
  return items;
}

// A function is its place in the text, which is read again each time that it is traced.
class Function {
 public:
  explicit Function(const Surroundings& around)
      : around_(around), start_(around.lexer.peek()), body_(around.lexer) {
    Lexer& lexer = around.lexer;
    if (!lexer.accept("fn")) lexer.fail_expected("a function, as in fn(x) { return x + 1 }");
    ExpressionReader(lexer, around.module, around.names).items(lexer.expect("("), ")", [&] {
      const Token name = lexer.expect_name("a parameter's name");
      if (std::ranges::count(parameters_, name.text, &Token::text) > 0)
        lexer.fail_at(name, "there is already a parameter named " + name.text);
      parameters_.push_back(name);
    });
    const Token open = lexer.expect("{");
    body_ = lexer;
    for (int level = 1; level > 0;) {
      if (lexer.peek().kind == Kind::end) lexer.fail_at(open, "this '{' is never closed");
      const Token token = lexer.take();
      level += token.is("{") ? 1 : token.is("}") ? -1 : 0;
    }
  }

  Values operator()(const Values& arguments) const {
    Lexer lexer = body_;
    if (arguments.size() != parameters_.size()) {
      refuse(fmt::format("this function takes {} values, but is given {}", parameters_.size(),
                         arguments.size()));
    }
    Names names = inner_names(around_.names);
    for (size_t i = 0; i < arguments.size(); ++i) {
      check_free(lexer, names, parameters_[i]);
      names[parameters_[i].text] = {Binding::Kind::assigned, {arguments[i]}};
    }
    read_block(lexer, around_.module, names, Block::function, around_.depth);
    lexer.expect("return");
    Values results;
    do {
      const Items items = read_items({lexer, around_.module, names, around_.depth});
      results.insert(results.end(), items.values.begin(), items.values.end());
    } while (lexer.accept(","));
    while (lexer.peek().kind == Kind::line_end) lexer.take();
    if (!lexer.peek().is("}")) lexer.fail_expected("the '}' that ends the function");
    return results;
  }

  [[noreturn]] void refuse(std::string_view why) const { body_.fail_at(start_, why); }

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
  around.module.set_location(lexer.location(callee));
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
      condition.refuse(fmt::format("a condition returns one bool, not {} values", flags.size()));
    return flags[0];
  };
  around.module.set_location(lexer.location(callee));
  const Values results = while_loop(goes_on, body, initial.values);
  return initial.listed ? pack(results) : pack(results[0]);
}

RegionReader::RegionReader(const Surroundings& around)
    : lexer_(around.lexer), depth_(around.depth), names_(inner_names(around.names)) {
  struct Parameter {
    Token port, local;
    Type type;
    AnyValue operand;
  };
  std::vector<Parameter> parameters;
  Shape on_entry;
  ExpressionReader outside(lexer_, around.module, around.names, depth_);
  ExpressionReader inside(lexer_, around.module, names_, depth_);
  lexer_.expect("region");
  outside.items(lexer_.expect("("), ")", [&] {
    const Token port = lexer_.expect_name("the name of the region's input");
    if (port.is("step") && !step_ && !lexer_.peek().is(":") && !lexer_.peek().is("as")) {
      const Token name = lexer_.expect_name("a name for the iteration's number");
      check_free(lexer_, names_, name);
      step_ = on_entry.emplace_back(around.module.innermost().fresh_symbol());
      names_[name.text] = {Binding::Kind::input_size, {*step_}};
      return;
    }
    Parameter& parameter = parameters.emplace_back(Parameter{port, port});
    if (lexer_.accept("as")) parameter.local = lexer_.expect_name("a name");
    lexer_.expect(":");
    parameter.type = inside.entry_type(on_entry);
    const Token sign = lexer_.expect("=");
    const Argument operand = outside.expression();
    outside.at(sign, [&] { unpack(operand, parameter.operand); });
  });
  lexer_.expect("{");

  builder_.emplace(around.module);
  for (const Dim symbol : on_entry) module().bind_on_entry(symbol);
  for (const Parameter& parameter : parameters) {
    check_free(lexer_, names_, parameter.local);
    const Value value = inside.at(parameter.port, [&] {
      for (const Dim size : parameter.type.shape) module().check_bound(size);
      return builder_->parameter(parameter.port.text, parameter.type, parameter.operand);
    });
    names_[parameter.local.text] = {Binding::Kind::input, {value}};
  }
}

void RegionReader::read_body() {
  read_block(lexer_, module(), names_, Block::region, depth_);
  lexer_.expect("}");
}

}  // namespace frit::text
