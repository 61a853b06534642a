#pragma once

// Random size expressions, each with a twin in plain integers that shares no code with Dim.

#include <array>
#include <functional>
#include <string>

#include "frontend/sizes/polynomial.h"
#include "tests/helpers/tensors.h"

namespace frit::test {

/// The values of the symbols a, b and c, and of the indices i and j.
using Point = std::array<int64_t, 5>;

/// Those symbols and indices.
Dim variable(int which);
int64_t value_at(Dim size, const Point& point);

struct Expression {
  Dim dim;
  std::string text;
  /// Nothing where it divides by zero, since factors that cancel make that mean different things.
  std::function<std::optional<int64_t>(const Point&)> plain;
};

/// Over the first `variables` of the five.
Expression random_expression(Random& random, int depth, int variables);

/// Visits each point at which the symbols are below `limit`, and the indices are 0.
void for_each_size(int64_t limit, const std::function<void(const Point&)>& visit);

}  // namespace frit::test
