// One parsed PTX instruction, with its names resolved.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "tests/standin/fault.h"
#include "tests/standin/ptx/kernel.h"

namespace standin {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(CUDA_ERROR_INVALID_PTX, format, std::forward<Args>(args)...);
}

struct Type {
  enum Kind : uint8_t { bits, unsigned_int, signed_int, real, bfloat, predicate };

  // Throws if `name`, which has no dot, is not a type.
  static Type parse(std::string_view name);

  bool is_real() const { return kind == real || kind == bfloat; }
  bool is_signed() const { return kind == signed_int; }
  bool is_half() const { return is_real() && (width == 16 || packed); }
  uint32_t storage() const { return width > 32 ? 8 : 4; }
  bool operator==(const Type&) const = default;

  Kind kind;
  uint8_t width;        // In bits.
  bool packed = false;  // Two 16-bit floats.
};

constexpr Type b32{Type::bits, 32}, b64{Type::bits, 64};
constexpr Type f32{Type::real, 32}, f64{Type::real, 64};
constexpr Type pred{Type::predicate, 32};

struct Reg {
  uint32_t id = no_register;
  uint32_t bytes = 4;
  bool is_predicate = false;  // Declared as .pred.
};

struct Operand {
  // A variable is an `integer`, its address, with the variable's `space`.
  enum Kind : uint8_t { sink, reg, integer, real32, real64, list };

  Kind kind = sink;
  bool negated = false;    // !p
  bool bracketed = false;  // [base + bits]
  Space space = Space::generic;
  Reg base;
  uint64_t bits = 0;
  std::vector<Operand> items;  // {a, b} or a|b
};

// A decoder takes the modifiers that it understands. Any that remain make the load fail.
struct Statement {
  bool take(std::string_view modifier);
  // The one of `choices` that is present, or "".
  std::string_view take_any(std::initializer_list<std::string_view> choices);
  std::string_view take_required(std::initializer_list<std::string_view> choices);
  // Removes the last type among the modifiers.
  Type take_type();
  // The <cfenv> mode for .rn, .rz, .rm or .rp, or -1 if none is present.
  int take_rounding();

  // Whether the type that take_type() would return is a floating-point one.
  bool has_real_type() const;
  void expect_operands(size_t count) const;
  const Operand& operator[](size_t i) const { return operands[i]; }

  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<Operand> operands;
  bool in_function = false;
};

}  // namespace standin
