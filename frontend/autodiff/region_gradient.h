#pragma once

// The gradient of one run of a region.
//
// A region is differentiated in a scratch copy. The values that its backward part needs become
// further outputs of the region itself, and are collected, with the region's own sizes beside them.
// The backward region reads them back under the same symbols, so it knows all that the forward
// region knew. The gradients of what a region only reads are threaded through as running totals.

#include "frontend/autodiff/backpropagation.h"
#include "frontend/control/regions.h"
#include "frontend/ir/node_set.h"

namespace frit {

/// The type in which the gradient of a value is summed.
Type total_type(Type type);
Value as_type(Value value, const Type& type);

class RegionGradient {
 public:
  /// An output that has a cotangent, and what is known of that in every run.
  struct Seed {
    int output;
    bool always = false;
    bool complete = false;
  };
  struct Ports {
    std::vector<Seed> results;    ///< Their cotangents are passed to each run.
    std::vector<Seed> collected;  ///< Theirs are in an array.
    std::vector<int> carried;     ///< Inputs whose gradient each run gives.
    std::vector<int> totalled;    ///< Inputs whose gradient each run adds to a total.
  };

  RegionGradient(const Value& control, int which, Ports ports);

  /// For each of the carried and then the totalled, what a run gives or adds.
  const std::vector<Gradient>& gradients() const { return gradients_; }
  /// Makes the region keep what `emit` will need.
  void save();
  /// How many times the region ran.
  Dim runs() const { return array_length(sizes_tape_); }

  /// Adds the backward work for run `index` to the open region. `given` has an entry for each of
  /// the ports' results, collected and totalled. Gives one for each of `gradients`, in which a
  /// total's presence is that of this run's terms. All are clean.
  std::vector<Gradient> emit(Dim index, const std::vector<Gradient>& given) const;

 private:
  struct Saved {
    int id;
    Value source;  ///< In the parent: the value itself, or an array with one for each run.
    bool collected;
  };

  Value in_joint(const NamedValue& port) const { return joint_->value(id_of(port.value)); }
  void differentiate();
  bool recomputes() const;
  Value in_original(int id);
  Value collect(const Value& inside);

  Value control_;
  int which_;
  RegionUse use_;
  Module& region_;
  Ports ports_;
  int nodes_;
  std::vector<Requirement> restated_;

  std::shared_ptr<Module> joint_;
  /// In the joint. A flag says whether its cotangent or gradient exists, unless that is known.
  Values cotangents_, cotangent_flags_, gradient_flags_;
  std::vector<Gradient> gradients_;

  NodeSet wanted_;
  std::vector<Saved> saved_;
  Shape sizes_;
  Value sizes_tape_;
};

}  // namespace frit
