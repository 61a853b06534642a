#pragma once

// Reverse-mode differentiation of one graph or region. Gradients are ordinary nodes of it.

#include <llvm/ADT/BitVector.h>

#include "frontend/autodiff/presence.h"

namespace frit {

struct Gradient {
  Value value;
  Presence present;
  /// Whether `value` is zeros where the gradient does not exist. Otherwise it may be anything.
  bool clean = true;
  /// For an array: whether, if it exists, it has an element for each of the array's.
  bool complete = false;
};

class Backpropagation {
 public:
  /// Only the nodes that `sources` can influence get any backward work.
  Backpropagation(Module& module, const std::vector<Value>& sources);

  bool varies(const Value& value) const { return varies_[id_of(value)]; }
  /// Promises that this holds, so that what follows from it needs no flag.
  void assume(Presence holds) { assumed_ = std::move(holds); }
  /// Adds a term to the gradient of `to`.
  void add(const Value& to, Gradient term);
  /// Starts the gradient of `to` from a running total, whose dtype it then keeps.
  void start(const Value& to, Value total);
  /// Removes and gives the gradient so far, to be added back as part of a larger one.
  Gradient take(const Value& of);

  void run();
  /// It is clean. Its value is undefined if nothing flowed there.
  const Gradient& total(const Value& of);

 private:
  void clean(Gradient& gradient, bool keeps_product = false) const;
  void pass_through(int id);
  void pass_through_windows(const std::vector<int>& windows);
  void pass_through_control(const Value& control, const std::vector<Value>& results);

  Module& module_;
  std::vector<bool> varies_;
  std::vector<bool> started_;
  std::vector<Gradient> totals_;
  Presence assumed_ = Presence::always();
};

/// Brings a term to the shape of the value that it is for.
Value fit(Value gradient, const Value& to);

/// As `gradients`, for cotangents that may be missing. `given` has a bool[] for each, or is empty
/// if none is. A missing one may hold anything, and so may the gradients if every result that
/// varies with the sources lacks its own.
std::vector<Value> gradients_where(const std::vector<Value>& results,
                                   const std::vector<Value>& sources,
                                   const std::vector<Value>& cotangents,
                                   const std::vector<Value>& given);

/// For each output of a region, the inputs that a gradient can flow back to. In a loop's body this
/// includes flow through later iterations.
using Influence = std::vector<llvm::BitVector>;
Influence influence_in(const Module& region, bool repeats);

/// Adds the backward loop or branch for a control op. `results` are its Result and Collected nodes
/// that have a gradient.
void differentiate_control(Backpropagation& outer, const Value& control,
                           const std::vector<Value>& results);

}  // namespace frit
