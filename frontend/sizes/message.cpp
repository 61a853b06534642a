#include "frontend/sizes/message.h"

#include "support/fail.h"

namespace frit {

std::string Message::str(const std::function<std::string(Dim)>& spell) const {
  std::string text;
  for (const auto& part : parts) {
    const Dim* size = std::get_if<Dim>(&part);
    text += size != nullptr ? spell(*size) : std::get<std::string>(part);
  }
  return text;
}

std::string_view Message::copy_to_hole(std::string_view format) {
  const size_t hole = format.find("{}");
  ensure(hole != std::string_view::npos, "a message has a hole for each argument");
  append(format.substr(0, hole));
  return format.substr(hole + 2);
}

void Message::append(const Shape& shape) {
  append("[");
  for (size_t i = 0; i < shape.size(); ++i) {
    if (i > 0) append(", ");
    append(shape[i]);
  }
  append("]");
}

void Message::append(const Type& type) {
  if (type.nesting < 0) return append("control");
  for (int level = 0; level < type.nesting; ++level) append("array(");
  append(type.dtype);
  append(type.shape);
  append(std::string(type.nesting, ')'));
}

void Message::append(const Message& other) {
  parts.insert(parts.end(), other.parts.begin(), other.parts.end());
}

}  // namespace frit
