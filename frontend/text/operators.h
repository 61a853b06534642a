#pragma once

// The text form's operators: the op that each stands for, and its meaning on sizes and numbers.

#include <array>
#include <optional>
#include <string_view>

#include "frontend/ir/argument.h"

namespace frit::text {

/// Python's, loosest first.
enum class Precedence : uint8_t {
  comparison,
  bit_or,
  bit_xor,
  bit_and,
  shift,
  sum,
  product,
  prefix,
  power,
};

struct Operator {
  std::string_view sign;
  std::string_view op;
  Precedence precedence;
};

inline constexpr auto operators = std::to_array<Operator>({
    {"==", "eq", Precedence::comparison},
    {"!=", "ne", Precedence::comparison},
    {"<", "lt", Precedence::comparison},
    {"<=", "le", Precedence::comparison},
    {">", "gt", Precedence::comparison},
    {">=", "ge", Precedence::comparison},
    {"|", "bitwise_or", Precedence::bit_or},
    {"^", "bitwise_xor", Precedence::bit_xor},
    {"&", "bitwise_and", Precedence::bit_and},
    {"<<", "bitwise_left_shift", Precedence::shift},
    {">>", "bitwise_right_shift", Precedence::shift},
    {"+", "add", Precedence::sum},
    {"-", "sub", Precedence::sum},
    {"*", "mul", Precedence::product},
    {"/", "true_divide", Precedence::product},
    {"//", "floor_divide", Precedence::product},
    {"%", "remainder", Precedence::product},
    {"@", "matmul", Precedence::product},
    {"-", "neg", Precedence::prefix},
    {"~", "bitwise_not", Precedence::prefix},
    {"**", "pow", Precedence::power},
});

/// `a sign b`, or `sign(a, b)` for min, max and broadcast, where that is a size, a number or a
/// bool. Otherwise nothing, and it is for an op to make a tensor of it.
std::optional<Argument> fold(std::string_view sign, const Argument& a, const Argument& b);
std::optional<Argument> fold_prefix(std::string_view sign, const Argument& a);

}  // namespace frit::text
