#include "frontend/text/expression.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "frontend/text/blocks.h"
#include "frontend/text/calls.h"
#include "frontend/text/hints.h"

namespace frit::text {
namespace {

using Kind = Token::Kind;

// Low enough for the stack of any thread.
constexpr int deepest_nesting = 100;
// A loop's functions are traced twice or more, so the time is exponential in this.
constexpr int deepest_loop = 10;

const Operator* find_operator(const Token& token, bool prefix) {
  const auto* found = std::ranges::find_if(operators, [&](const Operator& op) {
    return token.is(op.sign) && (op.precedence == Precedence::prefix) == prefix;
  });
  return found != operators.end() ? found : nullptr;
}

}  // namespace

std::optional<Argument> reserved_word(std::string_view name) {
  if (name == "true" || name == "false") return pack(name == "true");
  if (name == "none") return Argument{};
  if (name == "inf") return pack(std::numeric_limits<double>::infinity());
  if (name == "nan") return pack(std::numeric_limits<double>::quiet_NaN());
  return std::nullopt;
}

const Binding* Names::find(std::string_view name) const {
  if (const auto found = own.find(name); found != own.end()) return &found->second;
  return outer != nullptr ? outer->find(name) : nullptr;
}

std::optional<std::string> Names::why_taken(const std::string& name) const {
  if (reserved_word(name)) return name + " is a reserved word";
  const Binding* found = find(name);
  if (found == nullptr) return std::nullopt;
  if (found->kind == Binding::Kind::input_size) return name + " is already a size";
  if (found->kind == Binding::Kind::input && own.contains(name))
    return name + " is already an input";
  return std::nullopt;
}

void Surroundings::check_free(const Token& name) const {
  if (const auto taken = names.why_taken(name.text))
    lexer.fail_at(name, "{}; choose another name", *taken);
}

void Surroundings::items(const Token& open, std::string_view close,
                         const std::function<void()>& read) const {
  while (!lexer.accept(close)) {
    read();
    if (lexer.accept(",") || lexer.peek().is(close)) continue;
    lexer.fail_expected(fmt::format("',' or the '{}' that closes the '{}' at {}:{}", close,
                                    open.text, open.line, open.column));
  }
}

Argument ExpressionReader::single() {
  const bool is_call = lexer.peek().kind == Kind::name && lexer.second_is("(");
  Argument result = expression();
  const auto* list = result.get<Argument::List>();
  if (is_call && list != nullptr && list->size() == 1 && list->front().is<Value>())
    return list->front();
  return result;
}

Dim ExpressionReader::size() {
  const Token start = lexer.peek();
  const Argument value = infix(Precedence::bit_or);
  if (declare_size_ && value.is<Value>() && names.find(start.text) != nullptr)
    lexer.fail_at(start, "{} is already a tensor, so it cannot name a size", start.text);
  return at(start, [&] { return unpacked<Dim>(value); });
}

Type ExpressionReader::type() {
  int nesting = 0;
  for (; lexer.accept("array"); lexer.expect("(")) {
    if (++nesting > deepest_nesting)
      lexer.fail_at(lexer.peek(), "this type is nested more than {} deep", deepest_nesting);
  }
  const auto dtype =
      lexer.peek().kind == Kind::name ? dtype_named(lexer.peek().text) : std::nullopt;
  if (!dtype) {
    lexer.fail_expected("a dtype (bool, u8, i8, i32, i64, f16, bf16, f32 or f64)",
                        hint_for_dtype(lexer.peek().text));
  }
  lexer.take();
  if (!lexer.peek().is("[")) {
    lexer.fail_expected(
        "'['", fmt::format("; write {0}[rows, 8], or {0}[] for a scalar", name_of(*dtype)));
  }
  Type result{*dtype, {}, nesting};
  items(lexer.take(), "]", [&] { result.shape.push_back(size()); });
  for (int level = 0; level < nesting; ++level) lexer.expect(")");
  return result;
}

Argument ExpressionReader::infix(Precedence loosest) {
  Argument left = prefix();
  bool compared = false;
  while (const Operator* op = find_operator(lexer.peek(), false)) {
    if (op->precedence < loosest) break;
    const Token sign = lexer.take();
    if (compared) lexer.fail_at(sign, "comparisons do not chain; write (a < b) & (b < c)");
    compared = op->precedence == Precedence::comparison;
    Argument right = infix(static_cast<Precedence>(static_cast<int>(op->precedence) + 1));
    left = apply(sign, *op, {std::move(left), std::move(right)});
  }
  return left;
}

// Every cycle of the grammar passes through here.
Argument ExpressionReader::prefix() {
  if (++expressions > deepest_nesting)
    lexer.fail_at(lexer.peek(), "this expression is nested more than {} deep", deepest_nesting);
  Argument result;
  if (const Operator* op = find_operator(lexer.peek(), true)) {
    const Token sign = lexer.take();
    // The lowest integer has no positive counterpart to negate.
    const bool literal =
        sign.is("-") && lexer.peek().kind == Kind::number && !lexer.second_is("**");
    result = literal ? number(lexer.take(), true) : apply(sign, *op, {prefix()});
  } else {
    result = lexer.accept("+") ? prefix() : power(postfix());
  }
  --expressions;
  return result;
}

Argument ExpressionReader::power(Argument base) {
  if (!lexer.peek().is("**")) return base;
  const Token sign = lexer.take();
  Argument exponent = prefix();
  return apply(sign, *find_operator(sign, false), {std::move(base), std::move(exponent)});
}

Argument ExpressionReader::postfix() {
  Argument result = primary();
  while (lexer.peek().is("[")) {
    const Token open = lexer.take();
    if (!result.is<Argument::List>())
      lexer.fail_at(open, "only a list can be indexed, not {}", describe(result));
    const Argument index = expression();
    lexer.expect("]");
    result = at(open, [&] {
      const Argument::List& list = unpack_list(result);
      const int64_t count = std::ssize(list);
      const auto position = unpacked<int64_t>(index);
      if (position < -count || position >= count)
        fail("index {} is out of range for a list of {}", position, count);
      return list[position < 0 ? position + count : position];
    });
  }
  return result;
}

Argument ExpressionReader::primary() {
  const Token& next = lexer.peek();
  if (next.kind == Kind::number) return number(lexer.take(), false);
  if (next.kind == Kind::string) return pack(lexer.take().text);
  if (next.is("[")) return list(lexer.take());
  if (lexer.accept("(")) {
    Argument inner = expression();
    lexer.expect(")");
    return inner;
  }
  const Token token = lexer.expect_name("a value");
  return lexer.peek().is("(") ? call(token) : name(token);
}

Argument ExpressionReader::number(const Token& token, bool negative) {
  const std::string text = (negative ? "-" : "") + token.text;
  const auto read = [&](auto value, std::string_view dtype) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (end != text.data() + text.size())
      lexer.fail_at(token, "{} is not a number", token.describe());
    if (error != std::errc())
      lexer.fail_at(token, "the number {} does not fit {}", token.describe(), dtype);
    return pack(value);
  };
  const bool whole = token.text.find_first_not_of("0123456789") == std::string::npos;
  return whole ? read(int64_t{}, "i64") : read(double{}, "f64");
}

Argument ExpressionReader::name(const Token& token) {
  if (auto value = reserved_word(token.text)) return *value;
  if (declare_size_ && names.find(token.text) == nullptr)
    names.own[token.text] = {Binding::Kind::input_size, {declare_size_(token.text)}};
  if (const Binding* found = names.find(token.text)) return found->value;
  if (const auto dtype = dtype_named(token.text)) return pack(*dtype);

  std::vector<std::string_view> known = {"true", "false", "none", "inf", "nan"};
  const auto reserved = std::ssize(known);
  for (const Names* level = &names; level != nullptr; level = level->outer) {
    for (const auto& entry : level->own) known.push_back(entry.first);
  }
  std::sort(known.begin() + reserved, known.end());
  std::string hint = hint_for_dtype(token.text);
  if (hint.empty()) hint = hint_among(token.text, known);
  lexer.fail_at(token, "{} is not defined{}", token.describe(), hint);
}

Argument ExpressionReader::list(const Token& open) {
  Argument::List result;
  items(open, "]", [&] {
    const auto* inner = result.emplace_back(expression()).get<Argument::List>();
    if (inner != nullptr && std::ranges::any_of(*inner, &Argument::is<Argument::List>))
      lexer.fail_at(open, "lists nest at most two deep");
  });
  return {std::move(result)};
}

Argument ExpressionReader::call(const Token& callee) {
  Surroundings around = inside(lexer, module, names);
  if (callee.is("cond")) return read_cond(around, callee);
  if (callee.is("while_loop")) {
    if (++around.loops > deepest_loop)
      lexer.fail_at(callee, "loops nest at most {} deep", deepest_loop);
    return read_while_loop(around, callee);
  }
  if (callee.is("fn"))
    lexer.fail_at(callee, "a function can only be an argument of cond or while_loop");
  const bool takes_regions = callee.is("loop") || callee.is("branch");
  std::vector<Argument> positional;
  std::optional<Dim> step;
  std::vector<Keyword> keywords;
  items(lexer.take(), ")", [&] {
    if (lexer.peek().kind == Kind::name && lexer.second_is("=")) {
      const Token keyword = lexer.take();
      lexer.take();
      keywords.push_back({keyword.text, expression()});
    } else if (!keywords.empty()) {
      lexer.fail_expected("name=value, since an earlier argument is named");
    } else if (takes_regions && lexer.at_call("region")) {
      RegionReader region(around);
      region.read_body();
      const auto [graph, operands] = region.close();
      positional.insert(positional.end(), {pack(graph), pack(operands)});
      step = region.step();
    } else {
      positional.push_back(expression());
    }
  });
  if (step) keywords.push_back({"step", pack(step->str())});
  return at(callee,
            [&] { return text::call(module, callee.text, std::move(positional), keywords); });
}

Argument ExpressionReader::apply(const Token& sign, const Operator& op,
                                 std::vector<Argument> operands) {
  return at(sign, [&] {
    const auto folded = operands.size() == 1 ? fold_prefix(op.sign, operands[0])
                                             : fold(op.sign, operands[0], operands[1]);
    return folded ? *folded : text::call(module, op.op, std::move(operands), {});
  });
}

}  // namespace frit::text
