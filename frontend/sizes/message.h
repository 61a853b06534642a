#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "frit/graph.h"
#include "frontend/sizes/origin.h"

namespace frit {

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
