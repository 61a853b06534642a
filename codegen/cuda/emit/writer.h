#pragma once

// Indented lines of source.

#include <fmt/core.h>

#include <string>
#include <utility>

namespace frit::cuda {

class Writer {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(depth_, ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  /// A statement that runs where `condition` holds. An empty condition always holds.
  void line_if(const std::string& condition, const std::string& statement) {
    line("{}{}", condition.empty() ? "" : "if (" + condition + ") ", statement);
  }

  template <class... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    line("{} {{", fmt::format(format, std::forward<Args>(args)...));
    depth_ += indent;
  }

  void otherwise() {
    depth_ -= indent;
    open("}} else");
  }

  void close() {
    depth_ -= indent;
    line("}}");
  }

  void heading(const std::string& comment) {
    if (!text_.empty() && !text_.ends_with("{\n")) text_ += "\n";
    line("// {}", comment);
  }

  const std::string& text() const { return text_; }

 private:
  static constexpr size_t indent = 2;
  std::string text_;
  size_t depth_ = indent;
};

/// The conjunction of two conditions, either of which may be empty.
inline std::string both(const std::string& a, const std::string& b) {
  return a.empty() || b.empty() ? a + b : a + " && " + b;
}

}  // namespace frit::cuda
