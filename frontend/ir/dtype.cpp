#include "frontend/ir/dtype.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "frontend/sizes/message.h"
#include "frontend/sizes/polynomial.h"
#include "support/fail.h"

namespace frit {
namespace {

struct Traits {
  std::string_view name;
  size_t bytes;
};

constexpr std::array<Traits, 9> traits = {{{"bool", 1},
                                           {"u8", 1},
                                           {"i8", 1},
                                           {"i32", 4},
                                           {"i64", 8},
                                           {"f16", 2},
                                           {"bf16", 2},
                                           {"f32", 4},
                                           {"f64", 8}}};
constexpr double infinity = std::numeric_limits<double>::infinity();

// Rounds to a format with `digits` significant bits and exponents in [1 - top, top].
double round_to(double x, int digits, int top) {
  if (!std::isfinite(x) || x == 0) return x;
  const int shift = digits - 1 - std::max(std::ilogb(x), 1 - top);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(x, shift)), -shift);
  return std::abs(rounded) >= std::ldexp(2.0, top) ? std::copysign(infinity, x) : rounded;
}

int64_t to_integer(Number number) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return *integer;
  const double x = std::get<double>(number);
  if (std::isnan(x)) return 0;
  if (x >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return x <= -0x1p63 ? std::numeric_limits<int64_t>::min() : static_cast<int64_t>(x);
}

double decode_f16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude = std::ldexp(fraction + (exponent != 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction != 0 ? std::nan("") : infinity;
  return (bits >> 15) != 0 ? -magnitude : magnitude;
}

// `x` is already an f16 value.
uint16_t encode_f16(double x) {
  const int sign = std::signbit(x) ? 0x8000 : 0;
  if (!std::isfinite(x)) return sign | (std::isnan(x) ? 0x7e00 : 0x7c00);
  const int exponent = x == 0 ? -14 : std::max(std::ilogb(x), -14);
  return sign |
         (((exponent + 14) << 10) + static_cast<int>(std::ldexp(std::abs(x), 10 - exponent)));
}

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

}  // namespace

std::string_view name_of(DType dtype) { return traits.at(static_cast<size_t>(dtype)).name; }
size_t size_of(DType dtype) { return traits.at(static_cast<size_t>(dtype)).bytes; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(traits, name, &Traits::name);
  if (found == traits.end()) return std::nullopt;
  return static_cast<DType>(found - traits.begin());
}

std::string Type::str() const { return Message::of("{}", *this).str(); }

DType promote_types(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  // PyTorch widens u8 with i8 to i16, which frit does not have.
  if (low == u8 && high == i8) return i32;
  return low == f16 && high == bf16 ? f32 : high;
}

double to_double(Number number) {
  return std::visit([](auto x) { return static_cast<double>(x); }, number);
}

Number convert(Number number, DType dtype) {
  const auto as_f32 = [&] {
    return static_cast<double>(std::visit([](auto x) { return static_cast<float>(x); }, number));
  };
  switch (dtype) {
    case boolean: return int64_t{to_double(number) != 0};
    case u8: return int64_t{static_cast<uint8_t>(to_integer(number))};
    case i8: return int64_t{static_cast<int8_t>(to_integer(number))};
    case i32: return int64_t{static_cast<int32_t>(to_integer(number))};
    case i64: return to_integer(number);
    // As in PyTorch, the half types are reached by way of f32.
    case f16: return round_to(as_f32(), 11, 15);
    case bf16: return round_to(as_f32(), 8, 127);
    case f32: return as_f32();
    case f64: return to_double(number);
  }
  broken("unknown dtype");
}

Number highest(DType dtype) {
  if (is_floating(dtype)) return infinity;
  if (!is_signed(dtype)) return int64_t{dtype == u8 ? 255 : 1};
  return std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype));
}

Number lowest(DType dtype) {
  if (is_floating(dtype)) return -infinity;
  return is_signed(dtype) ? -std::get<int64_t>(highest(dtype)) - 1 : int64_t{0};
}

std::string to_string(Number number) {
  std::string text = std::visit([](auto x) { return fmt::format("{}", x); }, number);
  const bool looks_whole = text.find_first_not_of("-0123456789") == std::string::npos;
  return std::holds_alternative<double>(number) && looks_whole ? text + ".0" : text;
}

std::string to_string(DType dtype, std::span<const int64_t> shape) {
  return fmt::format("{}[{}]", name_of(dtype), fmt::join(shape, ", "));
}

Number read_number(const void* address, DType dtype) {
  switch (dtype) {
    case boolean: return int64_t{read<uint8_t>(address) != 0};
    case u8: return int64_t{read<uint8_t>(address)};
    case i8: return int64_t{read<int8_t>(address)};
    case i32: return int64_t{read<int32_t>(address)};
    case i64: return read<int64_t>(address);
    case f16: return decode_f16(read<uint16_t>(address));
    case bf16: return double{std::bit_cast<float>(uint32_t{read<uint16_t>(address)} << 16)};
    case f32: return double{read<float>(address)};
    case f64: return read<double>(address);
  }
  broken("unknown dtype");
}

void write_number(void* address, DType dtype, Number number) {
  number = convert(number, dtype);
  const double real = to_double(number);
  switch (dtype) {
    case boolean:
    case u8:
    case i8: return write<uint8_t>(address, to_integer(number));
    case i32: return write<int32_t>(address, to_integer(number));
    case i64: return write(address, to_integer(number));
    case f16: return write(address, encode_f16(real));
    case bf16:
      return write<uint16_t>(address, std::bit_cast<uint32_t>(static_cast<float>(real)) >> 16);
    case f32: return write<float>(address, real);
    case f64: return write(address, real);
  }
}

}  // namespace frit
