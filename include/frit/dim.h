#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace frit {

struct Terms;

#pragma GCC visibility push(default)

/// A size: a polynomial over named symbols, kept in one normal form, so that `(8 * n) / 8 == n`.
/// A static size is a constant Dim. Symbols stand for integers from 0 up.
class Dim {
 public:
  Dim() = default;
  template <std::integral Integer>
  Dim(Integer value) : offset_(static_cast<int64_t>(value)) {}
  Dim(char) = delete;  // `{'n'}` would be the size 110.
  /// The symbol with this name. Names are identifiers; equal names are the same symbol.
  Dim(const char* name) : Dim(symbol(name)) {}
  static Dim symbol(std::string_view name);

  std::optional<int64_t> constant() const {
    return terms_ != nullptr ? std::nullopt : std::optional(offset_);
  }
  std::string str() const;

  /// Whether two sizes have the same normal form. Sizes that differ may still be equal in a call.
  friend bool operator==(const Dim&, const Dim&) = default;

 private:
  friend struct Terms;
  int64_t offset_ = 0;
  const Terms* terms_ = nullptr;
};

Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator-(Dim a);
Dim operator*(Dim a, Dim b);
/// Division rounds down, and the remainder has the divisor's sign, as in Python. Common factors
/// cancel; what is left divides by zero as `a / 0 == 0` and `a % 0 == a`.
Dim operator/(Dim a, Dim b);
Dim operator%(Dim a, Dim b);
Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);
/// The size that `a` and `b` broadcast to: `b` where `a` is 1, and otherwise `a`.
Dim broadcast(Dim a, Dim b);

using Shape = std::vector<Dim>;

#pragma GCC visibility pop

}  // namespace frit
