#pragma once

// The statements that carry a reduction, a scan or a total through a kernel. The state of
// instruction 7 is `a7`.

#include "codegen/cuda/emit/body.h"

namespace frit::cuda {

/// A reduction, or the sum that a scan carries from step to step.
class Accumulator {
 public:
  Accumulator(Unit& unit, Body& body, int at);

  void declare();
  /// In a streamed row, these surround the steps that a thread has in hand. They are merged among
  /// themselves first, which blocks a sum and lets the online forms take two passes over them.
  void begin_block();
  void end_block();
  /// Adds element `e` of step `k`.
  void add();
  /// Defines the scan's value for the vector of step `k`, and moves the carry past that step.
  void scan();

  void merge_team();
  /// Merges in the partial result of chunk `other`, or stores that of chunk `chunk`.
  void merge_partial();
  void store_partial();
  /// Defines the reduction's value.
  void finish();

 private:
  bool is_online() const;
  std::string partial(const std::string& chunk);
  int state_bytes() const;

  Unit& unit_;
  Body& body_;
  Writer& out_;
  const Instruction& in_;
  int at_;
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
