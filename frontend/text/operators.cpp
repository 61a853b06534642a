#include "frontend/text/operators.h"

#include <algorithm>
#include <cmath>

#include "frontend/sizes/polynomial.h"
#include "support/fail.h"

namespace frit::text {
namespace {

bool is_size(const Argument& x) { return x.is<int64_t>() || x.is<Dim>(); }
bool is_number(const Argument& x) { return x.is<int64_t>() || x.is<double>(); }

// A few lines of squaring would otherwise make a polynomial that fills memory.
Dim within_limit(Dim size) {
  constexpr int most_atoms = 1000;
  int atoms = 0;
  for_each_atom(size, [&](const Atom* /*atom*/) {
    if (++atoms > most_atoms) fail("this size has more than {} factors", most_atoms);
  });
  return size;
}

Dim power(Dim base, int64_t exponent) {
  Dim result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = within_limit(result * base);
    if (exponent > 1) base = within_limit(base * base);
  }
  return result;
}

template <class T>
std::optional<Argument> compare(std::string_view sign, T a, T b) {
  if (sign == "==") return pack(a == b);
  if (sign == "!=") return pack(a != b);
  if (sign == "<") return pack(a < b);
  if (sign == "<=") return pack(a <= b);
  if (sign == ">") return pack(a > b);
  if (sign == ">=") return pack(a >= b);
  return std::nullopt;
}

std::optional<Dim> fold_sizes(std::string_view sign, Dim a, Dim b) {
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign == "//") return a / b;
  if (sign == "%") return a % b;
  if (sign == "min") return min(a, b);
  if (sign == "max") return max(a, b);
  if (sign == "broadcast") return broadcast(a, b);
  if (sign == "**" && b.constant() >= 0) return power(a, *b.constant());
  return std::nullopt;
}

std::optional<Argument> fold_integers(std::string_view sign, int64_t a, int64_t b) {
  if (sign == "&") return pack(a & b);
  if (sign == "|") return pack(a | b);
  if (sign == "^") return pack(a ^ b);
  if (sign != "<<" && sign != ">>") return compare(sign, a, b);
  if (b < 0) fail("cannot shift by the negative count {}", b);
  return sign == "<<" ? pack(a * power(2, b)) : pack(a >> std::min<int64_t>(b, 63));
}

std::optional<Argument> fold_floats(std::string_view sign, double a, double b) {
  if (sign == "+") return pack(a + b);
  if (sign == "-") return pack(a - b);
  if (sign == "*") return pack(a * b);
  if (sign == "/") return pack(a / b);
  if (sign == "**") return pack(std::pow(a, b));
  if (sign == "min") return pack(std::isnan(b) ? b : std::min(a, b));
  if (sign == "max") return pack(std::isnan(b) ? b : std::max(a, b));
  if (sign != "//" && sign != "%") return compare(sign, a, b);
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return pack(sign == "%" ? rest : std::round((a - rest) / b));
}

}  // namespace

std::optional<Argument> fold(std::string_view sign, const Argument& a, const Argument& b) {
  if (is_size(a) && is_size(b)) {
    if ((sign == "//" || sign == "%") && unpacked<Dim>(b) == 0) fail("division by zero");
    const auto size = fold_sizes(sign, unpacked<Dim>(a), unpacked<Dim>(b));
    if (size) return pack(within_limit(*size));
  }
  if (a.get<int64_t>() != nullptr && b.get<int64_t>() != nullptr) {
    if (auto result = fold_integers(sign, *a.get<int64_t>(), *b.get<int64_t>())) return result;
  }
  if (!is_number(a) || !is_number(b)) return std::nullopt;
  return fold_floats(sign, unpacked<double>(a), unpacked<double>(b));
}

std::optional<Argument> fold_prefix(std::string_view sign, const Argument& a) {
  if (is_size(a)) return pack(sign == "-" ? -unpacked<Dim>(a) : -1 - unpacked<Dim>(a));
  if (sign == "-" && a.get<double>() != nullptr) return pack(-*a.get<double>());
  if (sign == "~" && a.get<bool>() != nullptr) return pack(!*a.get<bool>());
  return std::nullopt;
}

}  // namespace frit::text
