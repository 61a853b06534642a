#pragma once

// Evaluates a kernel's instructions at one vector of neighbouring points.

#include <functional>

#include "codegen/cpu/emit/frame.h"

namespace frit::cpu {

/// A copy knows the same values, and so serves an inner loop.
class Points {
 public:
  explicit Points(Frame& frame);

  /// For each axis, its index at lane 0.
  std::vector<Reg> index;
  /// Gives the values that were computed elsewhere.
  std::function<Reg(const Points&, int at)> fetch;

  /// Lanes step along `axis`, and all are in use. More lanes than the target has become several
  /// interleaved instructions, which hides their latency.
  void spread(int axis, Reg first, int lanes, bool may_stream);
  /// One vector of the target's, in which only the first `count` lanes, at least 1, are in use.
  void spread_partly(int axis, Reg first, Reg count);
  /// One whole vector of the target's that reaches `first` and ends by `end`. Any lanes before
  /// `first` have been done already: they repeat their stores, and add nothing to an accumulator.
  void spread_overlapping(int axis, Reg first, Reg end);
  int lanes() const { return lanes_; }

  Reg get(int at);
  void set(int at, Reg value) { values_[at] = value; }
  /// Emits anything but a reduction or a scan.
  void run(int at);

  /// `x` in the lanes that are new and in use, and the identity in the others.
  Reg or_identity(Reg x, Combiner combiner) const;
  /// Where lane 0 of an access lies. It must not mention a `bind` that varies by lane.
  Pointer address(const Instruction& access);
  /// The step from lane to lane of a size, if that is fixed.
  std::optional<Dim> step_of(Dim size);
  Reg evaluate(Dim size, bool by_lane);
  /// Calls `emit` for these instructions. Where they divide the index, as after a reshape, it is
  /// also called for the vectors whose lanes share each quotient, and so need no gather.
  void by_quotients(std::span<const int> body, const std::function<void(Points&)>& emit);

 private:
  std::optional<int> step_of(const Atom& atom);
  bool depends_on_data(Dim size) const;
  Reg evaluate(const Atom& atom, bool by_lane);
  std::vector<Reg> addends(Dim size, bool by_lane);
  Reg bound(const Atom& symbol);
  Reg active(const Instruction& in);
  std::optional<std::array<Reg, 2>> in_narrow_lanes(Dim size, Reg other);
  std::vector<Pointer> places(Pointer first, Reg stride);
  Reg test(const Instruction& in);
  Reg map(const Instruction& in);
  Reg check(const Instruction& in);
  Reg load(const Instruction& in);
  Reg load_contiguous(const Instruction& in, Reg mask);
  Reg load_one(Pointer from, Reg predicate);
  Reg load_masked(const Instruction& in, Pointer from, Reg mask);
  void store(const Instruction& in);
  void store_under(const Instruction& in, Reg value, Reg mask);
  void store_contiguous(const Instruction& in, Pointer to, Reg value, Reg mask);
  void store_scattered(const Instruction& in, Reg value, Reg mask);

  Frame* frame_;
  std::vector<Reg> values_;
  int axis_ = none;
  int lanes_;
  bool may_stream_ = false;
  Reg mask_;
  Reg count_;  ///< With a mask: how many lanes are in use, or more than there are.
  Reg fresh_;  ///< The lanes that no other vector has covered.
  std::vector<const Atom*> steady_;  ///< The divisions whose quotient is the same in all lanes.
};

}  // namespace frit::cpu
