#pragma once

// The table of op cases, in cases/*.txt and errors.txt. A case is one line:
//
//   x: T[a, b]; i: i64[c] in 0..b -> index_select(x, 1, i) with b = b + 1
//
// - `T` stands for each dtype in turn, and `a` to `e` for sizes.
// - An input's elements come from the interval after `in`, or after `distinct` if none may repeat.
// - The expression gives a tensor or a list of them. It is also Python, which
//   tests/runtime/reference/pytorch runs.
// - After `with` come changes to the sizes that were drawn, and flags: `finite` leaves out NaN and
//   infinities, and `no_differences` marks a gradient that is by design not the derivative.
// - A case that must be refused ends with `fails` and the message, where ` ... ` skips any text.

#include <array>
#include <string>
#include <vector>

#include "frit/graph.h"
#include "tests/helpers/tensors.h"

namespace frit::test {

/// The values of `a` to `e`.
using SizeValues = std::array<int64_t, 5>;

/// Which sizes a graph has as symbols.
enum class Form : uint8_t { symbolic, mixed, fixed };
enum class Fill : uint8_t { random, coarse, special };

struct CaseInput {
  std::string name;
  std::string type;
  std::string low, high;  ///< Empty if the case leaves it open.
  bool distinct = false;
};

/// A case as a graph. Its outputs are the results `y0`, `y1`, ... and then the derivatives.
struct CaseGraph {
  Graph graph;
  size_t results = 0;
};

struct Case {
  std::string name;  ///< The file and the line: "math_12".
  std::string line;
  std::vector<CaseInput> inputs;
  std::string expression;
  std::vector<std::string> size_changes;
  bool finite = false;
  bool differences = true;
  std::string message;

  /// The distinct sizes to run at, out of the first `draws` of a fixed list. That begins with small
  /// ordinary sizes, goes on to ones and zeros, and ends either side of a vector's width.
  std::vector<SizeValues> sizes(size_t draws = 99) const;

  /// With `order` 1, also `d_x` for each floating input `x`: the gradient against the `cotangent`
  /// of each result. With 2, `d_x` is against that times the result itself, so that it varies even
  /// for a linear op, and `dd_x` is the gradient of all these against their own `cotangent`.
  CaseGraph build(DType dtype, Form form, const SizeValues& sizes, int order) const;
  std::vector<Tensor> draw(Random& random, DType dtype, const SizeValues& sizes, Fill fill) const;
};

/// The element at a row-major position of the cotangent for the `which`th tensor. It is exact in
/// every floating dtype.
double cotangent(int64_t which, int64_t position);

const std::vector<Case>& op_cases();
const std::vector<Case>& error_cases();

}  // namespace frit::test
