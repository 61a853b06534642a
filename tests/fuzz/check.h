#pragma once

// Judges one case.

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "frit/tensor.h"
#include "tests/fuzz/case.h"

namespace frit::fuzz {

struct Failure {
  /// A few words that stay the same as the case shrinks.
  std::string kind;
  std::string detail;
};

/// Named counts, in plain memory that processes can share.
class Tally {
 public:
  void add(std::string_view name, int64_t amount = 1);
  /// Raises a count to `amount`, if it is less.
  void raise(std::string_view name, int64_t amount) {
    add(name, std::max<int64_t>(amount - (*this)[name], 0));
  }
  int64_t operator[](std::string_view name) const;
  std::string str() const;

 private:
  struct Count {
    std::array<char, 56> name;
    int64_t value;
  };
  std::array<Count, 128> counts_{};
};

/// The names of two counts, by which a run that judged little fails.
inline constexpr std::string_view outputs_judged = "outputs judged";
inline constexpr std::string_view outputs_not_judged = "outputs too ill-conditioned to judge";

/// Makes each call, and expects what the reference gives: the same values or an error. The
/// reference must also agree with itself when the sizes are constants, no access may stray, and
/// the rewrite rules must converge. A program that the front end refuses passes.
std::optional<Failure> check(const Case& test, Device device, Tally& tally);

}  // namespace frit::fuzz
