#include "frontend/text/lexer.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "frontend/text/hints.h"
#include "support/characters.h"

namespace frit::text {
namespace {

using Kind = Token::Kind;

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
constexpr auto two_character_signs =
    std::to_array<std::string_view>({"**", "//", "<<", ">>", "<=", ">=", "==", "!="});
constexpr std::string_view one_character_signs = "()[]{},:=+-*/%@&|^~<>";

bool is_control(unsigned char c) { return c < ' ' || c == 127; }
bool continues_character(unsigned char c) { return (c & 0xc0) == 0x80; }

std::string why_unexpected(std::string_view text) {
  const int byte = static_cast<unsigned char>(text[0]);
  const std::optional<Character> character = first_character(text);
  if (!character) return fmt::format("the byte {:#04x} is not UTF-8; save the file as UTF-8", byte);
  if (is_control(text[0])) return fmt::format("unexpected byte {:#04x}", byte);
  const auto [code, bytes] = *character;
  return fmt::format("unexpected character '{}'{}{}", text.substr(0, bytes),
                     bytes > 1 ? fmt::format(" (U+{:04X})", static_cast<int>(code)) : "",
                     hint_for_character(code));
}

}  // namespace

std::string Token::describe() const {
  if (kind == Kind::line_end) return "the end of the line";
  if (kind == Kind::end) return "the end of the text";
  if (kind == Kind::string) return "a string";
  constexpr size_t longest = 60;
  size_t shown = std::min(text.size(), longest);
  while (shown > 0 && shown < text.size() && continues_character(text[shown])) --shown;
  return fmt::format("'{}{}'", text.substr(0, shown), shown < text.size() ? "..." : "");
}

Lexer::Lexer(std::string_view text, std::string source_name)
    : rest_(text), source_name_(std::move(source_name)) {
  if (rest_.starts_with(byte_order_mark)) rest_.remove_prefix(byte_order_mark.size());
  if (llvm::hasUTF16ByteOrderMark({rest_.data(), rest_.size()}))
    fail_at({}, "this file is in UTF-16; save it as UTF-8");
  next_ = scan();
}

bool Lexer::second_is(std::string_view spelling) const { return Lexer(*this).scan().is(spelling); }

bool Lexer::accept(std::string_view spelling) {
  if (!next_.is(spelling)) return false;
  take();
  return true;
}

Token Lexer::expect(std::string_view spelling) {
  if (!next_.is(spelling)) fail_expected(fmt::format("'{}'", spelling));
  return take();
}

Token Lexer::expect_name(std::string_view wanted) {
  if (next_.kind != Kind::name) fail_expected(wanted);
  return take();
}

void Lexer::skip_line_ends() {
  while (next_.kind == Kind::line_end) take();
}

std::string Lexer::location(const Token& token) const {
  return fmt::format("{}:{}:{}", source_name_, token.line, token.column);
}

void Lexer::fail_expected(std::string_view wanted, std::string_view hint) const {
  fail_at(next_, "expected {}, got {}{}", wanted, next_.describe(), hint);
}

std::string Lexer::advance(size_t bytes) {
  const std::string_view passed = rest_.substr(0, bytes);
  for (const char c : passed) {
    line_ += static_cast<int>(c == '\n');
    column_ = c == '\n' ? 1 : column_ + static_cast<int>(!continues_character(c));
  }
  rest_.remove_prefix(passed.size());
  return std::string(passed);
}

void Lexer::skip_blanks() {
  const bool continues = !open_brackets_.empty() && open_brackets_.back() != '{';
  while (const std::optional<Character> next = first_character(rest_)) {
    if (next->code == '#') {
      advance(rest_.find_first_of(std::string_view("\n\0", 2)));
    } else if (is_blank(next->code) || (continues && next->code == '\n')) {
      advance(next->bytes);
    } else {
      return;
    }
  }
}

// Takes letters too, so that "3x" is refused as one bad number.
size_t Lexer::number_length() const {
  for (size_t length = 1;; ++length) {
    length += name_length(rest_.substr(length));
    const char c = length < rest_.size() ? rest_[length] : '\0';
    const bool in_exponent = rest_[length - 1] == 'e' || rest_[length - 1] == 'E';
    if (c != '.' && !(in_exponent && (c == '+' || c == '-'))) return length;
  }
}

std::string Lexer::scan_string(const Token& start) {
  std::string text;
  advance(1);
  while (!rest_.starts_with('"')) {
    if (rest_.empty() || rest_[0] == '\n') fail_at(start, "this string has no closing quote");
    const Token here{.line = line_, .column = column_};
    unsigned char byte = 0;
    if (rest_[0] == '\0') fail_at(here, "unexpected byte 0x00");
    if (rest_[0] != '\\') {
      text += advance(1);
    } else if (rest_.starts_with("\\\"") || rest_.starts_with("\\\\")) {
      text += advance(2).back();
    } else if (rest_.starts_with("\\x") && rest_.size() >= 4 &&
               std::from_chars(&rest_[2], &rest_[2] + 2, byte, 16).ptr == &rest_[2] + 2) {
      text += static_cast<char>(byte);
      advance(4);
    } else {
      fail_at(here, R"(unknown escape; a string may hold \", \\ and \xNN)");
    }
  }
  advance(1);
  return text;
}

Token Lexer::scan() {
  skip_blanks();
  Token token{.line = line_, .column = column_};
  if (rest_.empty()) return token;

  const char first = rest_[0];
  const auto cut = [&](Kind kind, std::string text) {
    return Token{kind, std::move(text), token.line, token.column};
  };
  if (first == '\n') return cut(Kind::line_end, advance(1));
  if (llvm::isDigit(first) || (first == '.' && rest_.size() > 1 && llvm::isDigit(rest_[1])))
    return cut(Kind::number, advance(number_length()));
  if (const size_t length = name_length(rest_); length > 0) return cut(Kind::name, advance(length));
  if (first == '"') return cut(Kind::string, scan_string(token));
  if (std::ranges::count(two_character_signs, rest_.substr(0, 2)) > 0)
    return cut(Kind::punctuation, advance(2));
  if (one_character_signs.find(first) == std::string_view::npos)
    fail_at(token, "{}", why_unexpected(rest_));
  if (first == '(' || first == '[' || first == '{') open_brackets_ += first;
  if ((first == ')' || first == ']' || first == '}') && !open_brackets_.empty())
    open_brackets_.pop_back();
  return cut(Kind::punctuation, advance(1));
}

std::string quote(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') literal += '\\';
    literal += is_control(c) ? fmt::format("\\x{:02x}", static_cast<int>(c)) : std::string(1, c);
  }
  return literal + '"';
}

}  // namespace frit::text
