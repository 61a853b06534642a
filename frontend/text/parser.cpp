#include "frontend/text/parser.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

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

void skip_empty_lines(Lexer& lexer) {
  while (lexer.peek().kind == Kind::line_end) lexer.take();
}

void expect_line_end(const Lexer& lexer) {
  if (!lexer.peek().ends_statement()) lexer.fail_expected("the end of the line");
}

void read_version(Lexer& lexer) {
  skip_empty_lines(lexer);
  if (!lexer.accept("frit")) {
    lexer.fail_expected(fmt::format("the version line, 'frit {}'", format_version));
  }
  if (lexer.peek().kind != Kind::number) lexer.fail_expected("the format's version");
  if (lexer.peek().text != std::to_string(format_version)) {
    lexer.fail_at(lexer.peek(),
                  fmt::format("this file is in format version {}, but this frit reads version {}",
                              lexer.peek().text, format_version));
  }
  lexer.take();
  expect_line_end(lexer);
}

bool at_return(const Lexer& lexer) {
  return lexer.peek().is("return") && !lexer.second_is("=") && !lexer.second_is(":") &&
         !lexer.second_is(",");
}

class StatementReader {
 public:
  StatementReader(Lexer& lexer, Module& module, Names& names, std::optional<Block> block = {},
                  Depth depth = {})
      : lexer_(lexer),
        module_(module),
        names_(names),
        block_(block),
        read_(lexer, module, names, depth) {}

  void statement() {
    if (lexer_.peek().is("//")) lexer_.fail_expected("a statement", "; a comment starts with #");
    const Token first = lexer_.expect_name("a statement");
    const Token& next = lexer_.peek();
    // The words that open statements are good names too.
    const bool assigns = next.is("=") || next.is(":") || next.is(",");
    if (!assigns && first.is("input")) {
      if (block_) lexer_.fail_at(first, "an input cannot be declared inside a loop or a branch");
      input();
    } else if (!assigns && first.is("output")) {
      if (block_ == Block::function)
        lexer_.fail_at(first, "a function has no outputs; end it with return");
      outputs();
    } else if (!assigns && first.is("return")) {
      lexer_.fail_at(first, "only a function can return; write output");
    } else if (first.is("size") && next.kind == Kind::name) {
      new_sizes();
    } else if (!assigns && first.is("require")) {
      require(first);
    } else if (!assigns) {
      lexer_.fail_expected("'='", hint_among(first.text, {"input", "output", "require", "return"}));
    } else {
      assignment(first);
    }
    expect_line_end(lexer_);
  }

 private:
  struct Target {
    Token name;
    std::optional<Type> type;
  };

  void input() {
    const Token port = lexer_.expect_name("the input's name");
    const Token local = lexer_.accept("as") ? lexer_.expect_name("a name") : port;
    lexer_.expect(":");
    const Type type = read_.input_type();
    const Value value = read_.at(port, [&] {
      // A backward program is given arrays.
      return type.nesting > 0 ? module_.add_bound_input(port.text, type)
                              : module_.add_input(port.text, type);
    });
    if (const auto taken = why_taken(names_, local.text)) {
      lexer_.fail_at(local, fmt::format("{}; choose another name, or write 'input {} as {}_in'",
                                        *taken, port.text, port.text));
    }
    names_[local.text] = {Binding::Kind::input, {value}};
  }

  void new_sizes() {
    do {
      assign({lexer_.expect_name("a name")}, {module_.innermost().fresh_symbol()});
    } while (lexer_.accept(","));
  }

  void outputs() {
    do {
      const bool renamed = lexer_.second_is("=");
      const Token name = lexer_.peek();
      if (name.kind != Kind::name) lexer_.fail_expected("the output's name");
      if (renamed) {
        lexer_.take();
        lexer_.take();
      }
      const Argument value = renamed ? read_.single() : read_.lone_name();
      if (value.get<Value>() == nullptr) {
        lexer_.fail_at(name, fmt::format("an output must be a tensor, but {} is {}", name.text,
                                         describe(value)));
      }
      read_.at(name, [&] { module_.add_output(name.text, *value.get<Value>()); });
    } while (lexer_.accept(","));
  }

  void require(const Token& keyword) {
    const Condition wanted = condition();
    const Message text = lexer_.accept(",") ? message() : default_message(wanted);
    read_.at(keyword, [&] { module_.require(wanted, "{}", text); });
  }

  Condition condition() {
    if (lexer_.peek().is("broadcastable") && lexer_.second_is("(")) {
      lexer_.take();
      lexer_.take();
      const Dim a = read_.size();
      lexer_.expect(",");
      const Dim b = read_.size();
      lexer_.expect(")");
      return broadcastable(a, b);
    }
    const Dim a = read_.size();
    const Token sign = lexer_.peek();
    if (!sign.is("==") && !sign.is(">=") && !sign.is("<=") && !sign.is("<") && !sign.is(">")) {
      lexer_.fail_expected("==, <, <=, > or >=");
    }
    lexer_.take();
    const Dim b = read_.size();
    return read_.at(sign, [&] {
      if (sign.is("==")) return equal(a, b);
      if (sign.is(">=")) return at_least(a, b);
      if (sign.is("<=")) return at_least(b, a);
      return sign.is("<") ? below(a, b) : below(b, a);
    });
  }

  Message message() {
    if (lexer_.peek().kind != Kind::string) lexer_.fail_expected("a message in quotes");
    const Token token = lexer_.take();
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
          lexer_.fail_at(token,
                         "this message has an unmatched brace; write {{ or }} for a plain one");
        }
        result.parts.emplace_back(
            read_.at(token, [&] { return size_in(rest.substr(1, close - 1)); }));
        used = close + 1;
      }
      rest.remove_prefix(used);
    }
    return result;
  }

  Dim size_in(std::string_view braces) {
    Lexer inner(braces, fmt::format("in {{{}}}", braces));
    const Dim size = ExpressionReader(inner, module_, names_).size();
    if (inner.peek().kind != Kind::end) inner.fail_expected("'}'");
    module_.innermost().check_bound(size);
    return size;
  }

  void assignment(const Token& first) {
    std::vector<Target> targets = {target(first)};
    bool unpacks = false;
    while (lexer_.accept(",")) {
      unpacks = true;
      if (!lexer_.peek().is("=")) targets.push_back(target(lexer_.expect_name("a name")));
    }
    if (targets.back().type && lexer_.peek().ends_statement())
      lexer_.fail_expected("'='", "; to declare an input, start the line with 'input'");
    const Token sign = lexer_.expect("=");
    if (!unpacks) return assign(targets[0], read_.single());

    const Argument value = read_.expression();
    const auto* list = value.get<Argument::List>();
    if (list == nullptr || list->size() != targets.size()) {
      lexer_.fail_at(sign, fmt::format("expected a list of {}, got {}", targets.size(),
                                       list != nullptr ? fmt::format("a list of {}", list->size())
                                                       : describe(value)));
    }
    for (size_t i = 0; i < targets.size(); ++i) assign(targets[i], (*list)[i]);
  }

  Target target(const Token& name) {
    return {name, lexer_.accept(":") ? std::optional(read_.type()) : std::nullopt};
  }

  void assign(const Target& target, const Argument& value) {
    const auto& [name, type] = target;
    read_.at(name, [&] {
      if (const auto taken = why_taken(names_, name.text)) fail("{}; choose another name", *taken);
      const Value* tensor = value.get<Value>();
      if (type && (tensor == nullptr || tensor->dtype() != type->dtype ||
                   tensor->type().nesting != type->nesting ||
                   !module_.innermost().facts().same(tensor->shape(), type->shape))) {
        fail("{} is declared as {}, but is {}", name.text, type->str(), describe(value));
      }
    });
    names_[name.text] = {Binding::Kind::assigned, value};
  }

  Lexer& lexer_;
  Module& module_;
  Names& names_;
  std::optional<Block> block_;
  ExpressionReader read_;
};

}  // namespace

void read_statements(Lexer& lexer, Reading& reading) {
  StatementReader reader(lexer, Module::of(reading.graph), reading.names);
  for (skip_empty_lines(lexer); lexer.peek().kind != Kind::end; skip_empty_lines(lexer)) {
    reader.statement();
  }
}

void read_block(Lexer& lexer, Module& module, Names& names, Block block, Depth depth) {
  StatementReader reader(lexer, module, names, block, depth);
  for (skip_empty_lines(lexer); !lexer.peek().ends_statement(); skip_empty_lines(lexer)) {
    if (block == Block::function && at_return(lexer)) return;
    reader.statement();
  }
}

std::optional<std::string> why_taken(const Names& names, const std::string& name) {
  if (reserved_word(name)) return name + " is a reserved word";
  const auto found = names.find(name);
  if (found == names.end() || found->second.kind == Binding::Kind::assigned) return std::nullopt;
  return name + " is already " +
         (found->second.kind == Binding::Kind::input ? "an input" : "a size");
}

Message default_message(const Condition& condition) {
  return Message::of("the program requires {}, got {} and {}", condition.str(), condition.a,
                     condition.b);
}

}  // namespace frit::text

namespace frit {

Graph parse(std::string_view text, const std::string& source_name) {
  const std::string lines = text::without_lone_returns(text);
  text::Lexer lexer(lines, source_name);
  text::Reading reading;
  text::read_version(lexer);
  text::read_statements(lexer, reading);
  // Ops that the caller adds later come from no line of this text.
  Module::of(reading.graph).set_location("");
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
