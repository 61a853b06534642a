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

bool is_list(const Argument& x) { return x.get<Argument::List>() != nullptr; }

}  // namespace

std::optional<Argument> reserved_word(std::string_view name) {
  if (name == "true" || name == "false") return pack(name == "true");
  if (name == "none") return Argument{};
  if (name == "inf") return pack(std::numeric_limits<double>::infinity());
  if (name == "nan") return pack(std::numeric_limits<double>::quiet_NaN());
  return std::nullopt;
}

Argument ExpressionReader::single() {
  const bool is_call = lexer_.peek().kind == Kind::name && lexer_.second_is("(");
  Argument result = expression();
  const auto* list = result.get<Argument::List>();
  if (is_call && list != nullptr && list->size() == 1 && list->front().get<Value>() != nullptr) {
    return list->front();
  }
  return result;
}

Dim ExpressionReader::size() {
  const Token start = lexer_.peek();
  const Argument value = infix(Precedence::bit_or);
  if (declare_size_ && value.get<Value>() != nullptr && names_.contains(start.text)) {
    lexer_.fail_at(start,
                   fmt::format("{} is already a tensor, so it cannot name a size", start.text));
  }
  Dim result;
  at(start, [&] { unpack(value, result); });
  return result;
}

Type ExpressionReader::type() {
  int nesting = 0;
  for (; lexer_.accept("array"); lexer_.expect("(")) {
    if (++nesting > deepest_nesting)
      lexer_.fail_at(lexer_.peek(),
                     fmt::format("this type is nested more than {} deep", deepest_nesting));
  }
  const auto dtype =
      lexer_.peek().kind == Kind::name ? dtype_named(lexer_.peek().text) : std::nullopt;
  if (!dtype) {
    lexer_.fail_expected("a dtype (bool, u8, i8, i32, i64, f16, bf16, f32 or f64)",
                         hint_for_dtype(lexer_.peek().text));
  }
  lexer_.take();
  if (!lexer_.peek().is("[")) {
    lexer_.fail_expected(
        "'['", fmt::format("; write {0}[rows, 8], or {0}[] for a scalar", name_of(*dtype)));
  }
  Type result{*dtype, {}, nesting};
  items(lexer_.take(), "]", [&] { result.shape.push_back(size()); });
  for (int level = 0; level < nesting; ++level) lexer_.expect(")");
  return result;
}

Type ExpressionReader::input_type() {
  declare_size_ = [](const std::string& name) { return Dim::symbol(name); };
  Type result = type();
  declare_size_ = nullptr;
  return result;
}

Type ExpressionReader::entry_type(Shape& declared) {
  declare_size_ = [&](const std::string& /*name*/) {
    return declared.emplace_back(module_.innermost().fresh_symbol());
  };
  Type result = type();
  declare_size_ = nullptr;
  return result;
}

Argument ExpressionReader::infix(Precedence loosest) {
  Argument left = prefix();
  bool compared = false;
  while (const Operator* op = find_operator(lexer_.peek(), false)) {
    if (op->precedence < loosest) break;
    const Token sign = lexer_.take();
    if (compared) lexer_.fail_at(sign, "comparisons do not chain; write (a < b) & (b < c)");
    compared = op->precedence == Precedence::comparison;
    Argument right = infix(static_cast<Precedence>(static_cast<int>(op->precedence) + 1));
    left = apply(sign, *op, {std::move(left), std::move(right)});
  }
  return left;
}

// Every cycle of the grammar passes through here.
Argument ExpressionReader::prefix() {
  if (++depth_.expressions > deepest_nesting) {
    lexer_.fail_at(lexer_.peek(),
                   fmt::format("this expression is nested more than {} deep", deepest_nesting));
  }
  Argument result;
  if (const Operator* op = find_operator(lexer_.peek(), true)) {
    const Token sign = lexer_.take();
    // The lowest integer has no positive counterpart to negate.
    const bool literal =
        sign.is("-") && lexer_.peek().kind == Kind::number && !lexer_.second_is("**");
    result = literal ? number(lexer_.take(), true) : apply(sign, *op, {prefix()});
  } else {
    result = lexer_.accept("+") ? prefix() : power(postfix());
  }
  --depth_.expressions;
  return result;
}

Argument ExpressionReader::power(Argument base) {
  if (!lexer_.peek().is("**")) return base;
  const Token sign = lexer_.take();
  Argument exponent = prefix();
  return apply(sign, *find_operator(sign, false), {std::move(base), std::move(exponent)});
}

Argument ExpressionReader::postfix() {
  Argument result = primary();
  while (lexer_.peek().is("[")) {
    const Token open = lexer_.take();
    if (!is_list(result)) {
      lexer_.fail_at(open, fmt::format("only a list can be indexed, not {}", describe(result)));
    }
    const Argument index = expression();
    lexer_.expect("]");
    result = at(open, [&] {
      const Argument::List& list = unpack_list(result);
      const int64_t count = std::ssize(list);
      int64_t position = 0;
      unpack(index, position);
      if (position < -count || position >= count) {
        fail("index {} is out of range for a list of {}", position, count);
      }
      return list[position < 0 ? position + count : position];
    });
  }
  return result;
}

Argument ExpressionReader::primary() {
  const Token& next = lexer_.peek();
  if (next.kind == Kind::number) return number(lexer_.take(), false);
  if (next.kind == Kind::string) return pack(lexer_.take().text);
  if (next.is("[")) return list(lexer_.take());
  if (lexer_.accept("(")) {
    Argument inner = expression();
    lexer_.expect(")");
    return inner;
  }
  const Token token = lexer_.expect_name("a value");
  return lexer_.peek().is("(") ? call(token) : name(token);
}

Argument ExpressionReader::number(const Token& token, bool negative) {
  const std::string text = (negative ? "-" : "") + token.text;
  const auto read = [&](auto value, std::string_view dtype) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (end != text.data() + text.size()) {
      lexer_.fail_at(token, fmt::format("{} is not a number", token.describe()));
    }
    if (error != std::errc()) {
      lexer_.fail_at(token, fmt::format("the number {} does not fit {}", token.describe(), dtype));
    }
    return pack(value);
  };
  const bool whole = token.text.find_first_not_of("0123456789") == std::string::npos;
  return whole ? read(int64_t{}, "i64") : read(double{}, "f64");
}

Argument ExpressionReader::name(const Token& token) {
  if (auto value = reserved_word(token.text)) return *value;
  if (declare_size_ && !names_.contains(token.text))
    names_[token.text] = {Binding::Kind::input_size, {declare_size_(token.text)}};
  if (const auto found = names_.find(token.text); found != names_.end()) return found->second.value;
  if (const auto dtype = dtype_named(token.text)) return pack(*dtype);

  std::vector<std::string_view> known = {"true", "false", "none", "inf", "nan"};
  for (const auto& entry : names_) known.push_back(entry.first);
  std::string hint = hint_for_dtype(token.text);
  if (hint.empty()) hint = hint_among(token.text, known);
  lexer_.fail_at(token, fmt::format("{} is not defined{}", token.describe(), hint));
}

void ExpressionReader::items(const Token& open, std::string_view close,
                             const std::function<void()>& read) {
  while (!lexer_.accept(close)) {
    read();
    if (lexer_.accept(",") || lexer_.peek().is(close)) continue;
    lexer_.fail_expected(fmt::format("',' or the '{}' that closes the '{}' at {}:{}", close,
                                     open.text, open.line, open.column));
  }
}

Argument ExpressionReader::list(const Token& open) {
  Argument::List result;
  items(open, "]", [&] {
    const auto* inner = result.emplace_back(expression()).get<Argument::List>();
    if (inner != nullptr && std::ranges::any_of(*inner, is_list)) {
      lexer_.fail_at(open, "lists nest at most two deep");
    }
  });
  return {std::move(result)};
}

Argument ExpressionReader::call(const Token& callee) {
  Surroundings around{lexer_, module_, names_, depth_};
  if (callee.is("cond")) return read_cond(around, callee);
  if (callee.is("while_loop")) {
    if (++around.depth.loops > deepest_loop)
      lexer_.fail_at(callee, fmt::format("loops nest at most {} deep", deepest_loop));
    return read_while_loop(around, callee);
  }
  if (callee.is("fn"))
    lexer_.fail_at(callee, "a function can only be an argument of cond or while_loop");
  const bool takes_regions = callee.is("loop") || callee.is("branch");
  std::vector<Argument> positional;
  std::optional<Dim> step;
  std::vector<Keyword> keywords;
  items(lexer_.take(), ")", [&] {
    if (lexer_.peek().kind == Kind::name && lexer_.second_is("=")) {
      const Token keyword = lexer_.take();
      lexer_.take();
      keywords.push_back({keyword.text, expression()});
    } else if (!keywords.empty()) {
      lexer_.fail_expected("name=value, since an earlier argument is named");
    } else if (takes_regions && lexer_.peek().is("region") && lexer_.second_is("(")) {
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
            [&] { return text::call(module_, callee.text, std::move(positional), keywords); });
}

Argument ExpressionReader::apply(const Token& sign, const Operator& op,
                                 std::vector<Argument> operands) {
  return at(sign, [&] {
    const auto folded = operands.size() == 1 ? fold_prefix(op.sign, operands[0])
                                             : fold(op.sign, operands[0], operands[1]);
    return folded ? *folded : text::call(module_, op.op, std::move(operands), {});
  });
}

}  // namespace frit::text
