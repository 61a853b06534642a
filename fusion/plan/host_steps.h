#pragma once

// The steps for frontend/control/host_ops.h, with every size in a register and every name resolved.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "frit/type.h"

namespace frit {

/// A size register.
using Register = int;

/// A buffer that is passed on whole, without a copy.
struct Handover {
  int buffer;
  /// Set if the receiver sees it under another shape.
  std::optional<std::vector<Register>> shape;
  /// Whether the plan has no further use for it, so that the receiver may be its only holder.
  bool last = false;
};

namespace host {

struct Entry {
  int region;
  std::vector<Register> symbols;  ///< The first that the region is given.
  int first_operand;
};

/// Its condition, if it has one, is the last operand.
struct Loop {
  static constexpr int collected = -1, running = -2;
  Entry body;
  std::optional<Register> count;
  std::optional<Register> step;  ///< In the body's registers.
  /// For each output of the body, the input that it is carried to, or one of the above.
  std::vector<int> uses;
  int64_t max_iterations;
};

/// Its predicate is the first operand.
struct Branch {
  Entry then, otherwise;
};

/// A control op gives one field for each output of each of its regions.
struct Field {
  std::vector<int> among;  ///< Those of regions that did not run are absent.
  bool as_array;           ///< Whether to make an array of it, or an empty one without it.
  bool sole;               ///< Whether no other step reads these fields.
};

struct Pack {};
struct Empty {};
struct Set {
  Register index;
};
struct Get {
  Register index;
  bool or_zeros;
};
struct Has {
  std::optional<Register> index;
};
struct Measure {};
struct Sizes {
  int axis;
};
struct Add {};
struct Join {
  int axis;
  bool stacks;
};
struct Split {
  int axis;
};
struct Print {
  std::string label;
};

using Work = std::variant<Loop, Branch, Field, Pack, Empty, Set, Get, Has, Measure, Sizes, Add,
                          Join, Split, Print>;

}  // namespace host

namespace step {

struct Host {
  /// One size of a tensor result, which either binds its register or is checked against it.
  struct Size {
    Register size;
    bool binds;
  };

  host::Work work;
  std::vector<Handover> operands;
  int result;
  Type type;
  std::vector<Size> shape;
  int bound = 0;  ///< How many symbols it binds.
  std::string error_prefix;

  /// Those of the plan's regions that it may run.
  std::vector<int> regions() const {
    if (const auto* loop = std::get_if<host::Loop>(&work)) return {loop->body.region};
    const auto* branch = std::get_if<host::Branch>(&work);
    return branch != nullptr ? std::vector{branch->then.region, branch->otherwise.region}
                             : std::vector<int>();
  }
};

/// Gives the outputs that no kernel writes in place: all of a region's, and any that is an array.
struct Return {
  std::vector<int> ports;
  std::vector<Handover> values;
};

}  // namespace step
}  // namespace frit
