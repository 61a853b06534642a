// Integer, bit and predicate instructions. Narrow values are extended and computed in 32 bits.
#include <algorithm>
#include <limits>
#include <type_traits>

#include "tests/standin/ptx/builder.h"

namespace standin {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
constexpr uint32_t width_of = sizeof(T) * 8;

template <class T>
using Wide =
    std::conditional_t<sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
                       std::conditional_t<std::is_signed_v<T>, Int128, Uint128>>;

template <class F>
Op by_width(Type type, F choose) {
  return type.width == 64 ? choose(uint64_t{}) : choose(uint32_t{});
}

template <class F>
Op by_type(Type type, F choose) {
  if (!type.is_signed()) return by_width(type, choose);
  return type.width == 64 ? choose(int64_t{}) : choose(int32_t{});
}

template <class T>
T negate(T a) {
  return T(0 - std::make_unsigned_t<T>(a));
}

template <class T>
T shift_right(T a, uint32_t count) {
  if (std::is_signed_v<T>) return a >> std::min(count, width_of<T> - 1);
  return count < width_of<T> ? a >> count : 0;
}

template <class T>
T low_bits(uint32_t count) {
  return count >= width_of<T> ? ~T{0} : (T{1} << count) - 1;
}

// Division by zero gives an unspecified value on hardware too.
template <class T>
T divide(T a, T b) {
  if (b == 0) return T(-1);
  return std::is_signed_v<T> && b == T(-1) ? negate(a) : a / b;
}

template <class T>
T remainder(T a, T b) {
  if (b == 0) return T(-1);
  return std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
}

template <class T>
T extract_field(T a, uint32_t position, uint32_t length) {
  using U = std::make_unsigned_t<T>;
  position &= 0xff;
  length &= 0xff;
  if (length == 0) return 0;
  U field = shift_right(a, position) & low_bits<U>(length);
  bool negative = std::is_signed_v<T> && shift_right(a, position + length - 1) & 1;
  return negative ? field | ~low_bits<U>(length) : field;
}

template <class T>
T insert_field(T field, T base, uint32_t position, uint32_t length) {
  position &= 0xff;
  if (position >= width_of<T>) return base;
  T mask = low_bits<T>(length & 0xff) << position;
  return (base & ~mask) | (field << position & mask);
}

template <class T>
T reverse_bits(T a) {
  T reversed = 0;
  for (uint32_t i = 0; i < width_of<T>; ++i) reversed = reversed << 1 | (a >> i & 1);
  return reversed;
}

uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selectors) {
  uint64_t bytes = uint64_t{b} << 32 | a;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    uint32_t byte = bytes >> (selectors & 7) * 8 & 0xff;
    if (selectors & 8) byte = byte & 0x80 ? 0xff : 0;
    result |= byte << i * 8;
  }
  return result;
}

uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int i = 0; i < 8; ++i) {
    result |= truth(table >> i & 1) & (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
  }
  return result;
}

class Decoder {
 public:
  Decoder(Builder& b, Statement& s) : b_(b), s_(s), type_(s.take_type()) {}

  Reg add_or_subtract() {
    s_.expect_operands(3);
    return sum(raw(1), raw(2), s_.opcode.starts_with("sub"));
  }

  Reg multiply() {
    s_.expect_operands(s_.opcode == "mul" ? 3 : 4);
    std::string_view part = s_.take_required({"lo", "hi", "wide"});
    Reg x = source(1);
    Reg y = source(2);
    Reg product;
    if (part == "lo" || type_.width == 16) {
      product = b_.apply(
          by_width(type_, []<class T>(T) { return op([](T a, T b) { return a * b; }); }), {x, y});
      if (part == "hi") product = high_half(b_, product);
    } else if (part == "hi") {
      product =
          b_.apply(by_type(type_,
                           []<class T>(T) {
                             return op([](T a, T b) { return T(Wide<T>(a) * b >> width_of<T>); });
                           }),
                   {x, y});
    } else {
      product =
          b_.apply(type_.is_signed() ? op([](int32_t a, int32_t b) { return int64_t{a} * b; })
                                     : op([](uint32_t a, uint32_t b) { return uint64_t{a} * b; }),
                   {x, y});
    }
    if (s_.opcode == "mul") return product;
    if (part == "wide") type_.width *= 2;
    return sum(product, raw(3), false);
  }

  Reg divide_or_extreme() {
    s_.expect_operands(3);
    Op chosen = by_type(type_, [&]<class T>(T) {
      if (s_.opcode == "div") return op([](T a, T b) { return divide(a, b); });
      if (s_.opcode == "rem") return op([](T a, T b) { return remainder(a, b); });
      if (s_.opcode == "min") return op([](T a, T b) { return a < b ? a : b; });
      return op([](T a, T b) { return a > b ? a : b; });
    });
    Reg result = b_.apply(chosen, {source(1), source(2)});
    if (type_.is_signed() && type_.width == 32 && s_.opcode[0] == 'm' && s_.take("relu")) {
      return b_.apply(op([](int32_t a) { return a < 0 ? 0 : a; }), {result});
    }
    return result;
  }

  Reg unary() {
    s_.expect_operands(2);
    if (s_.opcode == "not") return b_.invert(raw(1));
    Op chosen = by_width(type_, [&]<class T>(T) {
      if (s_.opcode == "neg") return op([](T a) { return negate(a); });
      if (s_.opcode == "abs") return op([](T a) { return a >> (width_of<T> - 1) ? negate(a) : a; });
      if (s_.opcode == "cnot") return op([](T a) { return T{a == 0}; });
      if (s_.opcode == "popc") return op([](T a) { return std::popcount(a); });
      if (s_.opcode == "clz") return op([](T a) { return std::countl_zero(a); });
      return op([](T a) { return reverse_bits(a); });
    });
    return b_.apply(chosen, {source(1)});
  }

  Reg find_top_bit() {
    s_.expect_operands(2);
    Op top = by_type(type_, []<class T>(T) {
      return op([](T a) {
        std::make_unsigned_t<T> bits = std::cmp_less(a, 0) ? ~a : a;
        return static_cast<uint32_t>(std::bit_width(bits)) - 1;
      });
    });
    Reg position = b_.apply(top, {source(1)});
    if (!s_.take("shiftamt")) return position;
    return b_.apply(op([](uint32_t at, uint32_t last) { return at == ~0u ? at : last - at; }),
                    {position, b_.constant(type_.width - 1)});
  }

  Reg logic() {
    s_.expect_operands(3);
    return b_.logic(s_.opcode, raw(1), raw(2));
  }

  Reg shift() {
    s_.expect_operands(3);
    Op chosen = s_.opcode == "shr"
                    ? by_type(type_,
                              []<class T>(T) {
                                return op([](T a, uint32_t n) { return shift_right(a, n); });
                              })
                    : by_width(type_, []<class T>(T) {
                        return op([](T a, uint32_t n) { return n < width_of<T> ? a << n : 0; });
                      });
    return b_.apply(chosen, {source(1), word(2)});
  }

  Reg funnel_shift() {
    s_.expect_operands(4);
    Reg count = bit_count(3, take_wrap());
    Op left = op([](uint32_t low, uint32_t high, uint32_t n) {
      return uint32_t((uint64_t{high} << 32 | low) << std::min(n, 32u) >> 32);
    });
    Op right = op([](uint32_t low, uint32_t high, uint32_t n) {
      return uint32_t((uint64_t{high} << 32 | low) >> std::min(n, 32u));
    });
    return b_.apply(s_.take_required({"l", "r"}) == "l" ? left : right, {raw(1), raw(2), count});
  }

  Reg bit_mask() {
    s_.expect_operands(3);
    bool wraps = take_wrap();
    Op chosen =
        op([](uint32_t at, uint32_t n) { return at < 32 ? low_bits<uint32_t>(n) << at : 0; });
    return b_.apply(chosen, {bit_count(1, wraps), bit_count(2, wraps)});
  }

  Reg extend_low_bits() {
    s_.expect_operands(3);
    Op chosen = by_type(type_, []<class T>(T) {
      return op([](T a, uint32_t n) { return extract_field(a, 0, std::min(n, 32u)); });
    });
    return b_.apply(chosen, {raw(1), bit_count(2, take_wrap())});
  }

  Reg extract() {
    s_.expect_operands(4);
    Op chosen = by_type(type_, []<class T>(T) {
      return op([](T a, uint32_t at, uint32_t n) { return extract_field(a, at, n); });
    });
    return b_.apply(chosen, {raw(1), word(2), word(3)});
  }

  Reg insert() {
    s_.expect_operands(5);
    Op chosen = by_width(type_, []<class T>(T) {
      return op([](T a, T b, uint32_t at, uint32_t n) { return insert_field(a, b, at, n); });
    });
    return b_.apply(chosen, {raw(1), raw(2), word(3), word(4)});
  }

  Reg permute() {
    s_.expect_operands(4);
    return b_.apply(op([](uint32_t a, uint32_t b, uint32_t c) { return permute_bytes(a, b, c); }),
                    {raw(1), raw(2), raw(3)});
  }

  // The two halves of one word, times two bytes of another, added to a third.
  Reg dot_halves() {
    s_.expect_operands(4);
    const uint32_t form = (s_.take_type().is_signed() ? 1 : 0) | (type_.is_signed() ? 2 : 0) |
                          (s_.take_required({"lo", "hi"}) == "hi" ? 16 : 0);
    Op chosen = op([](uint32_t a, uint32_t b, uint32_t sum, uint32_t how) {
      for (b >>= how & 16; const int i : {0, 1}) {
        const uint32_t half = (how & 1) != 0 ? int16_t(a >> 16 * i) : uint16_t(a >> 16 * i);
        sum += half * uint32_t((how & 2) != 0 ? int8_t(b >> 8 * i) : uint8_t(b >> 8 * i));
      }
      return sum;
    });
    return b_.apply(chosen, {word(1), word(2), word(3), b_.constant(form)});
  }

  Reg look_up() {
    s_.expect_operands(5);
    Op chosen = op([](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
      return look_up_bits(a, b, c, table);
    });
    return b_.apply(chosen, {raw(1), raw(2), raw(3), word(4)});
  }

  Reg compare() {
    if (s_.operands.size() < 3) s_.expect_operands(3);
    std::string_view test =
        s_.take_required({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
    Reg x = source(1);
    Reg y = source(2);
    if (test[0] == 'g' || test[0] == 'h') std::swap(x, y);
    Op chosen = by_type(type_, [&]<class T>(T) {
      if (test == "eq") return op([](T a, T b) { return truth(a == b); });
      if (test == "ne") return op([](T a, T b) { return truth(a != b); });
      if (test[1] == 'e' || test[1] == 's') return op([](T a, T b) { return truth(a <= b); });
      return op([](T a, T b) { return truth(a < b); });
    });
    return b_.apply(chosen, {x, y});
  }

 private:
  Reg raw(size_t i) { return b_.read(s_[i], type_); }
  Reg source(size_t i) { return b_.read_extended(s_[i], type_); }
  Reg word(size_t i) { return b_.read(s_[i], b32); }
  bool take_wrap() { return s_.take_required({"wrap", "clamp"}) == "wrap"; }
  Reg bit_count(size_t i, bool wraps) {
    return wraps ? b_.logic("and", word(i), b_.constant(31)) : word(i);
  }

  Reg sum(Reg x, Reg y, bool subtracts) {
    bool takes_carry = s_.opcode.ends_with('c');
    bool sets_carry = s_.take("cc");
    if (!takes_carry && !sets_carry) {
      if (type_ == Type{Type::signed_int, 32} && s_.take("sat")) return clamped(x, y, subtracts);
      Op plain = by_width(type_, [&]<class T>(T) {
        return subtracts ? op([](T a, T b) { return a - b; }) : op([](T a, T b) { return a + b; });
      });
      return b_.apply(plain, {x, y});
    }
    Reg in = takes_carry ? Reg{carry} : b_.constant(0);
    Op value = by_width(type_, [&]<class T>(T) {
      return subtracts ? op([](T a, T b, uint32_t c) { return a - b - c; })
                       : op([](T a, T b, uint32_t c) { return a + b + c; });
    });
    Op out = by_width(type_, [&]<class T>(T) {
      return subtracts ? op([](T a, T b, uint32_t c) { return uint32_t{a < b || a - b < c}; })
                       : op([](T a, T b, uint32_t c) { return uint32_t{a > ~b || ~(a + b) < c}; });
    });
    Reg result = b_.apply(value, {x, y, in});
    if (sets_carry) b_.write({.kind = Operand::reg, .base = {carry}}, b_.apply(out, {x, y, in}));
    return result;
  }

  Reg clamped(Reg x, Reg y, bool subtracts) {
    Op chosen = op([](int32_t a, int32_t b, int32_t sign) {
      return int32_t(std::clamp<int64_t>(a + int64_t{b} * sign, INT32_MIN, INT32_MAX));
    });
    return b_.apply(chosen, {x, y, b_.constant(subtracts ? -1 : 1)});
  }

  Builder& b_;
  Statement& s_;
  Type type_;
};

}  // namespace

bool decode_integer(Builder& b, Statement& s) {
  static const auto& table = *new std::map<std::string_view, Reg (Decoder::*)()>{
      {"add", &Decoder::add_or_subtract},
      {"addc", &Decoder::add_or_subtract},
      {"sub", &Decoder::add_or_subtract},
      {"subc", &Decoder::add_or_subtract},
      {"mul", &Decoder::multiply},
      {"mad", &Decoder::multiply},
      {"madc", &Decoder::multiply},
      {"div", &Decoder::divide_or_extreme},
      {"rem", &Decoder::divide_or_extreme},
      {"min", &Decoder::divide_or_extreme},
      {"max", &Decoder::divide_or_extreme},
      {"not", &Decoder::unary},
      {"neg", &Decoder::unary},
      {"abs", &Decoder::unary},
      {"cnot", &Decoder::unary},
      {"popc", &Decoder::unary},
      {"clz", &Decoder::unary},
      {"brev", &Decoder::unary},
      {"bfind", &Decoder::find_top_bit},
      {"and", &Decoder::logic},
      {"or", &Decoder::logic},
      {"xor", &Decoder::logic},
      {"shl", &Decoder::shift},
      {"shr", &Decoder::shift},
      {"shf", &Decoder::funnel_shift},
      {"bmsk", &Decoder::bit_mask},
      {"szext", &Decoder::extend_low_bits},
      {"bfe", &Decoder::extract},
      {"bfi", &Decoder::insert},
      {"prmt", &Decoder::permute},
      {"dp2a", &Decoder::dot_halves},
      {"lop3", &Decoder::look_up},
      {"setp", &Decoder::compare},
      {"set", &Decoder::compare},
  };
  auto found = table.find(s.opcode);
  if (found == table.end() || s.has_real_type()) return false;
  Reg result = (Decoder(b, s).*found->second)();
  if (found->second == &Decoder::compare) {
    write_comparison(b, s, result);
  } else {
    b.write(s[0], result);
  }
  return true;
}

}  // namespace standin
