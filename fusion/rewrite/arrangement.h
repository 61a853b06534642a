#pragma once

// What a plan may know of a call's memory. The usual plan knows nothing, and is tuned for tensors
// that are row-major and apart.

#include <algorithm>
#include <compare>
#include <cstdint>
#include <map>
#include <vector>

namespace frit {

/// A tensor's axes in the order in which they lie in memory, outermost first. Empty for row-major.
using AxisOrder = std::vector<int>;

struct MemoryOrder {
  AxisOrder axes;
  /// The axes whose stride is 0.
  std::vector<int> repeated{};

  friend auto operator<=>(const MemoryOrder&, const MemoryOrder&) = default;
};

/// An output that is to have the memory of an input.
struct Update {
  enum class Kind : uint8_t {
    wanted,    ///< The input is donated, so the output may as well be new.
    required,  ///< If the output cannot be computed there, it is copied there.
    copied,    ///< The input shares its memory with another, so it is written only at the end.
  };
  int input, output;
  Kind kind;
  /// Whether the input has no gaps, so that it can be seen in any shape.
  bool is_dense = true;

  friend auto operator<=>(const Update&, const Update&) = default;
};

struct Arrangement {
  bool backward = false;
  /// By position, those that are not row-major.
  std::map<int, MemoryOrder> inputs{};
  /// By position, those whose order is settled, as by the caller's buffer.
  std::map<int, AxisOrder> outputs{};
  std::vector<Update> updates{};
  std::vector<int> donated{};

  bool is_usual() const {
    const auto is_row_major = [](const auto& entry) { return entry.second.empty(); };
    return inputs.empty() && updates.empty() && donated.empty() &&
           std::ranges::all_of(outputs, is_row_major);
  }
  friend auto operator<=>(const Arrangement&, const Arrangement&) = default;
};

}  // namespace frit
