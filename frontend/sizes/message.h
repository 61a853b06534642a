#pragma once

#include <fmt/core.h>

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "frit/graph.h"

namespace frit {

/// The op that the user wrote, which a node came from by expansion, differentiation or rewriting.
struct Origin {
  std::string location;  ///< "file:line:column", or empty.
  std::string op;

  /// How its errors begin: "predictor.frit:7:10: view: ".
  std::string prefix() const { return (location.empty() ? "" : location + ": ") + op + ": "; }
};
using OriginPtr = std::shared_ptr<const Origin>;

/// Text with sizes in it, so that a call that fails can show their actual values.
struct Message {
  std::vector<std::variant<std::string, Dim>> parts;

  /// Each `{}` in `format` takes the next argument. A tensor shows as its type.
  template <class... Args>
  static Message of(std::string_view format, const Args&... args) {
    Message message;
    ((format = message.copy_to_hole(format), message.append(args)), ...);
    message.append(format);
    return message;
  }

  std::string str(const std::function<std::string(Dim)>& spell = &Dim::str) const;

 private:
  std::string_view copy_to_hole(std::string_view format);
  void append(Dim size) { parts.emplace_back(size); }
  void append(const Shape& shape);
  void append(const Type& type);
  void append(const Value& value) { append(value.type()); }
  void append(DType dtype) { append(name_of(dtype)); }
  void append(const Message& other);
  template <class T>
  void append(const T& other) {
    parts.emplace_back(fmt::format("{}", other));
  }
};

}  // namespace frit
