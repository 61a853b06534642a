#pragma once

// Cuts the text form into tokens. Comments are dropped, and so are line ends whose
// innermost bracket is round or square.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "support/fail.h"

namespace frit::text {

struct Token {
  enum class Kind : uint8_t { name, number, string, punctuation, line_end, end };

  Kind kind = Kind::end;
  /// As written, except that a string has lost its quotes and escapes.
  std::string text;
  int line = 1;
  int column = 1;  ///< Counts characters, not bytes.

  /// Whether it is this name or this punctuation.
  bool is(std::string_view spelling) const {
    return (kind == Kind::name || kind == Kind::punctuation) && text == spelling;
  }
  bool ends_statement() const { return kind == Kind::line_end || kind == Kind::end || is("}"); }
  /// What it is, for an error.
  std::string describe() const;
};

/// Reads on demand, so that errors come in the order of the text, and a file of a later version
/// is refused before any syntax that this one lacks.
class Lexer {
 public:
  /// `text` must outlive the lexer.
  Lexer(std::string_view text, std::string source_name);

  const Token& peek() const { return next_; }
  /// Whether the token after the next one is `spelling`.
  bool second_is(std::string_view spelling) const;
  /// Whether a call of `name` comes next.
  bool at_call(std::string_view name) const { return next_.is(name) && second_is("("); }
  Token take() { return std::exchange(next_, scan()); }
  /// Takes the next token if it is `spelling`.
  bool accept(std::string_view spelling);
  Token expect(std::string_view spelling);
  /// `wanted` says what the name is for.
  Token expect_name(std::string_view wanted);
  void skip_line_ends();

  /// "file:line:column".
  std::string location(const Token& token) const;
  template <class... Args>
  [[noreturn]] void fail_at(const Token& token, fmt::format_string<Args...> format,
                            Args&&... args) const {
    fail("{}: {}", location(token), fmt::format(format, std::forward<Args>(args)...));
  }
  [[noreturn]] void fail_expected(std::string_view wanted, std::string_view hint = "") const;

 private:
  Token scan();
  void skip_blanks();
  std::string advance(size_t bytes);
  size_t number_length() const;
  std::string scan_string(const Token& start);

  std::string_view rest_;
  std::string source_name_;
  int line_ = 1;
  int column_ = 1;
  std::string open_brackets_;
  Token next_;
};

/// The string literal that reads back as `text`.
std::string quote(std::string_view text);

}  // namespace frit::text
