#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "frit/dim.h"

namespace frit {

enum class DType : uint8_t { boolean, u8, i8, i32, i64, f16, bf16, f32, f64 };
using enum DType;

constexpr bool is_floating(DType dtype) {
  return dtype == f16 || dtype == bf16 || dtype == f32 || dtype == f64;
}

#pragma GCC visibility push(default)

/// The text form's spelling: "f32", "bool".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);
size_t size_of(DType dtype);

struct Type {
  DType dtype = f32;
  Shape shape;
  /// 0 for a tensor, and 1 more for each level of arrays around it, in which a size of -1 may vary.
  int nesting = 0;

  /// As in the text form: "f32[b, s, 8]".
  std::string str() const;
  friend bool operator==(const Type&, const Type&) = default;
};

#pragma GCC visibility pop

}  // namespace frit
