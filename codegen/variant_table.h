#pragma once

// A kernel is compiled in a few *variants*, each for some sizes and strides. Every target lists
// them in a table, and a launch takes the first whose precondition holds.

#include <functional>
#include <string>
#include <vector>

#include "codegen/size_list.h"

namespace frit {

/// A statement about a launch. Its test and its text both come from this one form.
class Precondition {
 public:
  /// `slack >= 0`.
  struct Comparison {
    Dim slack;
    std::string text;
    friend bool operator==(const Comparison&, const Comparison&) = default;
  };
  /// It holds if any of these does.
  using Clause = std::vector<Comparison>;

  Precondition(bool known) : clauses_(known ? 0 : 1) {}
  Precondition(Dim slack, std::string text);

  /// All must hold. What is known without a launch has been folded away.
  const std::vector<Clause>& clauses() const { return clauses_; }
  bool is_false() const { return !clauses_.empty() && clauses_[0].empty(); }
  std::string str() const;

  friend Precondition operator&&(Precondition a, const Precondition& b);
  friend Precondition operator||(const Precondition& a, const Precondition& b);

 private:
  std::vector<Clause> clauses_;
};

/// These let a table compare sizes as it would integers.
namespace comparisons {
inline Precondition operator<=(Dim a, Dim b) { return {b - a, a.str() + " <= " + b.str()}; }
inline Precondition operator>=(Dim a, Dim b) { return {a - b, a.str() + " >= " + b.str()}; }
inline Precondition operator<(Dim a, Dim b) { return {b - a - 1, a.str() + " < " + b.str()}; }
inline Precondition operator>(Dim a, Dim b) { return {a - b - 1, a.str() + " > " + b.str()}; }
}  // namespace comparisons

/// Tests preconditions at a launch.
class Chooser {
 public:
  explicit Chooser(const Kernel& kernel);

  /// What is no size of the kernel, such as whether addresses are aligned. A launch calls it at
  /// most once, when a comparison needs it.
  using Probe = std::function<int64_t(const Arguments&)>;
  /// A symbol with the probe's value, for use in preconditions.
  Dim measure(const std::string& name, Probe probe);
  /// That the probe gives 1 rather than 0.
  Precondition test(const std::string& text, Probe probe) {
    return {measure(text, std::move(probe)) - 1, text};
  }

  /// The first row that holds, or `none` if the kernel has nothing to do at these sizes.
  int find(const Arguments& arguments) const;
  /// Makes `find` give `none` too where no row holds.
  void allow_refusals() { may_refuse_ = true; }

 protected:
  /// Refuses a row that never holds, or only where an earlier one does.
  bool add_row(const Precondition& precondition);

 private:
  /// A comparison, as `sign * size >= least`. A bare symbol takes no instruction.
  struct Test {
    int64_t sign;
    Dim size;
    int64_t least;
    SizeProgram program;
    int result = 0;
    uint32_t probes = 0;  ///< A bit for each that it mentions.
  };
  Test compile(Dim slack);

  std::vector<Dim> symbols_;  ///< The kernel's sizes, and then one for each probe.
  std::vector<Probe> probes_;
  int registers_ = 0;
  bool may_refuse_ = false;
  Test has_work_;
  std::vector<Precondition> preconditions_;
  std::vector<std::vector<std::vector<Test>>> tests_;  ///< By row and clause.
};

/// Whether a caller's buffer has rows, between which there may be gaps.
bool may_be_sliced(const Kernel& kernel);
/// Tests that a launch which is not dense has `Layout::sliced`.
Chooser::Probe rows_are_contiguous(const Kernel& kernel);

template <class Code>
struct Variant {
  std::string name;
  Precondition precondition;
  /// Any thread may call it.
  std::function<Code()> emit;
};

/// The variants that a launch can reach, in the order of preference. Building it emits nothing.
template <class Code>
class VariantTable : public Chooser {
 public:
  using Chooser::Chooser;

  void add(Variant<Code> row) {
    if (add_row(row.precondition)) rows_.push_back(std::move(row));
  }
  const std::vector<Variant<Code>>& rows() const { return rows_; }

 private:
  std::vector<Variant<Code>> rows_;
};

}  // namespace frit
