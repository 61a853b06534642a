#pragma once

// A random program as it is being written. Each statement is read into a graph at once, so that
// later ones can suit its type. One that the front end refuses throws Error, and is not kept.

#include <string>
#include <vector>

#include "frontend/text/parser.h"
#include "tests/fuzz/dice.h"

namespace frit::fuzz {

/// A tensor, and what the text calls it.
struct Named {
  std::string name;
  Type type;

  int rank() const { return static_cast<int>(type.shape.size()); }
  /// The text for the size of an axis.
  std::string size(int axis) const;
};

class Draft {
 public:
  explicit Draft(uint64_t seed);

  Dice dice;
  /// The dtype of most of the floating inputs.
  DType real;
  /// Half of the programs dwell on a few kinds of op, which then meet each other more often.
  uint64_t theme;
  std::vector<std::string> statements;
  std::vector<Named> values;

  const Module& module() const { return Module::of(reading_.graph); }
  void state(const std::string& statement);
  /// Goes back to an earlier state, but for the dice.
  void restart(const std::vector<std::string>& earlier, const std::vector<Named>& its_values);
  Named assign(const std::string& expression);
  Named input(DType dtype, const Shape& shape);

  /// A constant, a symbol or a compound of symbols that inputs have.
  Dim size();
  Shape shape(int rank);
  DType dtype();
  /// The text for a small integer or a size, of either sign.
  std::string offset();
  /// Whether an input can have this size.
  bool is_given(Dim size) const;

  /// Mostly the latest one.
  Named operand();
  /// A tensor that broadcasts with `x`, old or new.
  Named partner(const Named& x, DType dtype);
  /// A tensor of x's shape, except that one axis may have a size of its own.
  Named alike(const Named& x, DType dtype, int free_axis = -1);
  Named mask(const Named& x);
  /// A new input of indices into an axis of `x`.
  Named indices(const Named& x, int axis, const Shape& shape);

 private:
  Dim fresh_symbol();

  text::Reading reading_;
  std::vector<Dim> symbols_;
  int static_percent_;
  int names_ = 0;
};

/// Adds one op, with whatever inputs it needs.
void add_step(Draft& draft);

}  // namespace frit::fuzz
