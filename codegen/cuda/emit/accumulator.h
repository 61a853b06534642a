#pragma once

// The statements that carry a reduction, a scan or a total through a kernel. The state of
// instruction 7 is `a7`.

#include <map>

#include "codegen/cuda/emit/body.h"

namespace frit::cuda {

/// Reductions that are partners share a state, which goes by the first of them. Any other
/// accumulator is alone.
std::vector<int> sharing_a_state(const Kernel& kernel, int at);

/// The state of some reductions, or the sum that a scan carries from step to step.
class Accumulator {
 public:
  Accumulator(Unit& unit, Body& body, int at);

  void declare();
  /// In a streamed row, these surround the steps that a thread has in hand. They are merged among
  /// themselves first, which blocks a sum and lets partners take two passes over them.
  void begin_block();
  void end_block();
  /// Adds element `e` of step `k`. Unlike the others, this is called for each of the reductions.
  void add();
  /// Defines the scan's value for the vector of step `k`, and moves the carry past that step.
  void scan();

  void merge_team();
  /// Merges in the partial result of chunk `other`, or stores that of chunk `chunk`.
  void merge_partial();
  void store_partial();
  /// Defines the reductions' values.
  void finish();

 private:
  bool is_joint() const { return members_.size() > 1; }
  std::string joint_op();
  std::string partial(const std::string& chunk);
  int state_bytes() const;

  Unit& unit_;
  Body& body_;
  Writer& out_;
  const Instruction& in_;
  int at_;
  std::vector<int> members_;
  /// What the members reduce, and the first member that reads each.
  std::map<int, int> operands_;
  /// Whether a joint state holds the count of its elements.
  bool counts_ = false;
  /// Whether each element of a vector has a state of its own.
  bool by_column_;
  std::string element_op_, op_, lane_;
};

/// A column accumulator.
class Total {
 public:
  Total(Unit& unit, Body& body, int at);

  /// Unless the row is streamed, it lives in registers until all the block's rows are done.
  void declare();
  void store(const Guards& guards);
  bool is_elementwise() const;
  void add();

 private:
  Unit& unit_;
  Body& body_;
  const Instruction& in_;
  int at_;
  std::string op_;
};

}  // namespace frit::cuda
