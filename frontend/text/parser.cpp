#include "frontend/text/parser.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "frontend/text/hints.h"

namespace frit::text {
namespace {

using Kind = Token::Kind;

// About a million ops.
constexpr size_t most_mebibytes = 64;

// In a file whose lines end in CR alone, the first comment would swallow all the rest.
std::string without_lone_returns(std::string_view text) {
  std::string result(text);
  for (size_t at = 0; at < result.size(); ++at) {
    if (result[at] == '\r' && result[at + 1] != '\n') result[at] = '\n';
  }
  return result;
}

void expect_line_end(const Lexer& lexer) {
  if (!lexer.peek().ends_statement()) lexer.fail_expected("the end of the line");
}

void read_version(Lexer& lexer) {
  lexer.skip_line_ends();
  if (!lexer.accept("frit")) {
    lexer.fail_expected(fmt::format("the version line, 'frit {}'", format_version));
  }
  if (lexer.peek().kind != Kind::number) lexer.fail_expected("the format's version");
  if (lexer.peek().text != std::to_string(format_version)) {
    lexer.fail_at(lexer.peek(), "this file is in format version {}, but this frit reads version {}",
                  lexer.peek().text, format_version);
  }
  lexer.take();
  expect_line_end(lexer);
}

bool at_return(const Lexer& lexer) {
  return lexer.peek().is("return") && !lexer.second_is("=") && !lexer.second_is(":") &&
         !lexer.second_is(",");
}

class StatementReader : ExpressionReader {
 public:
  StatementReader(const Surroundings& around, Block block)
      : ExpressionReader(around), block_(block) {}

  void statement() {
    if (lexer.peek().is("//")) lexer.fail_expected("a statement", "; a comment starts with #");
    const Token first = lexer.expect_name("a statement");
    const Token& next = lexer.peek();
    // The words that open statements are good names too.
    const bool assigns = next.is("=") || next.is(":") || next.is(",");
    if (!assigns && first.is("input")) {
      if (block_ != Block::graph)
        lexer.fail_at(first, "an input cannot be declared inside a loop or a branch");
      input();
    } else if (!assigns && first.is("output")) {
      if (block_ == Block::function)
        lexer.fail_at(first, "a function has no outputs; end it with return");
      outputs();
    } else if (!assigns && first.is("return")) {
      lexer.fail_at(first, "only a function can return; write output");
    } else if (first.is("size") && next.kind == Kind::name) {
      new_sizes();
    } else if (!assigns && first.is("require")) {
      require(first);
    } else if (first.is("from") && next.kind == Kind::name) {
      origin();
    } else if (!assigns) {
      lexer.fail_expected("'='", hint_among(first.text, {"input", "output", "require", "return"}));
    } else {
      assignment(first);
    }
    expect_line_end(lexer);
  }

 private:
  struct Target {
    Token name;
    std::optional<Type> type;
  };

  void input() {
    const Token port = lexer.expect_name("the input's name");
    const Token local = lexer.accept("as") ? lexer.expect_name("a name") : port;
    lexer.expect(":");
    const Type declared = ExpressionReader(*this, Dim::symbol).type();
    const Value value = at(port, [&] {
      // A backward program is given arrays.
      return declared.nesting > 0 ? module.add_bound_input(port.text, declared)
                                  : module.add_input(port.text, declared);
    });
    if (const auto taken = names.why_taken(local.text)) {
      lexer.fail_at(local, "{}; choose another name, or write 'input {} as {}_in'", *taken,
                    port.text, port.text);
    }
    names.own[local.text] = {Binding::Kind::input, {value}};
  }

  void origin() {
    const auto quoted = [&](std::string_view word, std::string_view what) {
      if (!lexer.accept(word)) return std::string();
      if (lexer.peek().kind != Kind::string) lexer.fail_expected(fmt::format("{} in quotes", what));
      return lexer.take().text;
    };
    const auto stated = std::make_shared<Origin>(Origin{.op = lexer.take().text});
    const bool is_gradient = lexer.accept("backward");
    stated->location = quoted("at", "a place");
    stated->name = quoted("as", "a name");
    module.builder().state_origin(is_gradient ? gradient_of(stated) : stated);
  }

  // Reads a value whose ops get this name.
  Argument named(const Token& name, const std::function<Argument()>& read) {
    const auto rename = [&](std::string text) {
      std::optional<Location>& now = module.builder().location();
      return std::exchange((now ? *now : now.emplace()).name, std::move(text));
    };
    const std::string outer = rename(name.text);
    Argument value = read();
    rename(outer);
    return value;
  }

  void new_sizes() {
    do {
      const Token name = lexer.expect_name("a name");
      Module& inside = module.builder().innermost();
      if (!lexer.accept("=")) {
        assign({name}, {inside.sizes().fresh_symbol()});
        continue;
      }
      const Dim given = size();
      at(name, [&] {
        inside.sizes().require(at_least(given, 0), {nullptr, true},
                               [&] { return Message::of("the size {} is negative", given); });
        inside.sizes().admit(given, {});
      });
      assign({name}, pack(given.constant() ? given : inside.facts().named(given)));
    } while (lexer.accept(","));
  }

  void outputs() {
    do {
      const Token port = lexer.expect_name("the output's name");
      const Argument value = lexer.accept("=") ? named(port, [&] { return single(); }) : name(port);
      if (!value.is<Value>())
        lexer.fail_at(port, "an output must be a tensor, but {} is {}", port.text, describe(value));
      at(port, [&] { module.add_output(port.text, *value.get<Value>()); });
    } while (lexer.accept(","));
  }

  void require(const Token& keyword) {
    const Condition wanted = condition();
    const Message text = lexer.accept(",") ? message() : default_message(wanted);
    at(keyword, [&] { module.require(wanted, "{}", text); });
  }

  Condition condition() {
    if (lexer.at_call("broadcastable")) {
      lexer.take();
      lexer.take();
      const Dim a = size();
      lexer.expect(",");
      const Dim b = size();
      lexer.expect(")");
      return broadcastable(a, b);
    }
    const Dim a = size();
    const Token sign = lexer.peek();
    if (!sign.is("==") && !sign.is(">=") && !sign.is("<=") && !sign.is("<") && !sign.is(">")) {
      lexer.fail_expected("==, <, <=, > or >=");
    }
    lexer.take();
    const Dim b = size();
    return at(sign, [&] {
      if (sign.is("==")) return equal(a, b);
      if (sign.is(">=")) return at_least(a, b);
      if (sign.is("<=")) return at_least(b, a);
      return sign.is("<") ? below(a, b) : below(b, a);
    });
  }

  Message message() {
    if (lexer.peek().kind != Kind::string) lexer.fail_expected("a message in quotes");
    const Token token = lexer.take();
    Message result;
    for (std::string_view rest = token.text; !rest.empty();) {
      size_t used = std::min(rest.find_first_of("{}"), rest.size());
      if (used > 0) {
        result.parts.emplace_back(std::string(rest.substr(0, used)));
      } else if (rest.starts_with("{{") || rest.starts_with("}}")) {
        result.parts.emplace_back(std::string(1, rest[0]));
        used = 2;
      } else {
        const size_t close = rest.find('}');
        if (close == 0 || close == std::string_view::npos) {
          lexer.fail_at(token,
                        "this message has an unmatched brace; write {{{{ or }}}} for a plain one");
        }
        result.parts.emplace_back(at(token, [&] { return size_in(rest.substr(1, close - 1)); }));
        used = close + 1;
      }
      rest.remove_prefix(used);
    }
    return result;
  }

  Dim size_in(std::string_view braces) {
    Lexer inner(braces, fmt::format("in {{{}}}", braces));
    const Dim named = ExpressionReader({inner, module, names}).size();
    if (inner.peek().kind != Kind::end) inner.fail_expected("'}'");
    module.builder().innermost().sizes().check_bound(named);
    return named;
  }

  void assignment(const Token& first) {
    std::vector<Target> targets = {target(first)};
    bool unpacks = false;
    while (lexer.accept(",")) {
      unpacks = true;
      if (!lexer.peek().is("=")) targets.push_back(target(lexer.expect_name("a name")));
    }
    if (targets.back().type && lexer.peek().ends_statement())
      lexer.fail_expected("'='", "; to declare an input, start the line with 'input'");
    const Token sign = lexer.expect("=");
    if (!unpacks) return assign(targets[0], named(first, [&] { return single(); }));

    const Argument value = named(first, [&] { return expression(); });
    const auto* list = value.get<Argument::List>();
    if (list == nullptr || list->size() != targets.size()) {
      lexer.fail_at(sign, "expected a list of {}, got {}", targets.size(),
                    list != nullptr ? fmt::format("a list of {}", list->size()) : describe(value));
    }
    for (size_t i = 0; i < targets.size(); ++i) assign(targets[i], (*list)[i]);
  }

  Target target(const Token& token) {
    return {token, lexer.accept(":") ? std::optional(type()) : std::nullopt};
  }

  void assign(const Target& target, const Argument& value) {
    check_free(target.name);
    const std::optional<Type>& declared = target.type;
    const Value* tensor = value.get<Value>();
    // A saved listing must be read whatever the prover can show of its sizes.
    const auto agree = [&](Dim a, Dim b) {
      return !module.builder().innermost().facts().can_differ(a, b);
    };
    at(target.name, [&] {
      if (declared && (tensor == nullptr || tensor->dtype() != declared->dtype ||
                       tensor->type().nesting != declared->nesting ||
                       !std::ranges::equal(tensor->shape(), declared->shape, agree))) {
        fail("{} is declared as {}, but is {}", target.name.text, *declared, describe(value));
      }
    });
    names.own[target.name.text] = {Binding::Kind::assigned, value};
  }

  Block block_;
};

}  // namespace

void read_block(const Surroundings& around, Block block) {
  Lexer& lexer = around.lexer;
  StatementReader reader(around, block);
  for (lexer.skip_line_ends(); lexer.peek().kind != Kind::end; lexer.skip_line_ends()) {
    if (block != Block::graph && lexer.peek().is("}")) return;
    if (block == Block::function && at_return(lexer)) return;
    reader.statement();
  }
}

Message default_message(const Condition& condition) {
  return Message::of("the program requires {}, got {} and {}", condition.str(), condition.a,
                     condition.b);
}

}  // namespace frit::text

namespace frit {

Graph parse(std::string_view text, const std::string& source_name) {
  const auto lines = std::make_shared<const std::string>(text::without_lone_returns(text));
  text::Lexer lexer(*lines, source_name);
  text::Reading reading;
  reading.graph.set_location(Location{.source = lines});
  text::read_version(lexer);
  text::read_statements(lexer, reading);
  // Ops that the caller adds later come from no line of this text.
  Builder& builder = Module::of(reading.graph).builder();
  builder.location().reset();
  builder.state_origin(nullptr);
  return reading.graph;
}

Graph load(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot read {}: {}", path.string(), std::generic_category().message(errno));
  std::string text;
  try {
    file.exceptions(std::ios::badbit);
    for (std::array<char, 4096> block; file.read(block.data(), block.size()).gcount() > 0;) {
      const std::string_view read(block.data(), file.gcount());
      text += read;
      // No program holds a NUL, so there is no need to read the rest of a binary file.
      if (read.find('\0') != std::string_view::npos) break;
      if (text.size() > text::most_mebibytes << 20)
        fail("cannot read {}: a program may be at most {} MiB", path.string(),
             text::most_mebibytes);
    }
  } catch (const std::ios::failure& error) {
    fail("cannot read {}: {}", path.string(), error.code().message());
  }
  if (text.starts_with("\x93NUMPY")) fail("{} is a .npy file, not a program", path.string());
  return parse(text, path.string());
}

}  // namespace frit
