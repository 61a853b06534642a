#pragma once

// A value that nothing uses has no gradient, which differs from a gradient of zeros: zeros times
// an infinite slope give NaN. With loops and branches only the call knows what was used, so a
// gradient comes with the flags that say whether it exists.

#include "frontend/ir/module.h"

namespace frit {

/// When a gradient exists: always, or if any of some flags holds. By default it never does.
class Presence {
 public:
  static Presence always() { return Presence(true, {}); }
  /// `flag` is a bool[].
  static Presence when(Value flag) { return Presence(false, {std::move(flag)}); }
  Presence() = default;

  bool is_always() const { return always_; }
  bool is_never() const { return !always_ && flags_.empty(); }
  /// Whether it holds whenever `other` does, as far as their flags show.
  bool covers(const Presence& other) const;
  bool operator==(const Presence& other) const { return covers(other) && other.covers(*this); }

  Presence operator|(const Presence& other) const;
  Presence operator&(const Presence& other) const;
  /// As one bool[].
  Value flag(Module& module) const;

 private:
  Presence(bool always, std::vector<Value> flags) : always_(always), flags_(std::move(flags)) {}

  bool always_ = false;
  std::vector<Value> flags_;
};

/// Whether `x` is a constant 0, perhaps broadcast.
bool is_zeros(const Value& x);

/// `x` if the bool[] `flag` holds, and otherwise zeros or an empty array, whatever `x` holds. If
/// `keeps_product`, a matrix product stays one, so that it can still be added to a total in place.
Value gated(const Value& x, const Value& flag, bool keeps_product = false);

/// The flag of a node that `gated` made, without which its operand has no gradient. Else null.
const Value* gate_of(const Node& node);

}  // namespace frit
