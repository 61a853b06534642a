#pragma once

// What passes know of a primitive without naming it. Each primitive states its class of
// computation (registry.h), its `IndexMap` and its `Traits`, and all else is derived from those.

#include <optional>
#include <utility>
#include <variant>

#include "frontend/ir/module.h"

namespace frit {

/// Which element of an operand goes with a point of its primitive's domain.
namespace reads {

/// Axes correspond from the back, and one of size 1 is broadcast.
struct Aligned {};
/// The same place in row-major order.
struct Regrouped {};
/// The operand's axis i is the domain's `axes[i]`.
struct Permuted {
  std::vector<int> axes;
};
/// The same position, except that i along `axis` becomes `start + i * step`.
struct Shifted {
  int axis;
  Dim start;
  int64_t step;
};
/// Along `axis`, i becomes `i * step + j * dilation`, where j is the domain's last coordinate.
struct Sliding {
  int axis;
  int64_t step, dilation;
};
/// Each coordinate is an element of another operand.
struct Indexed {
  std::vector<Value> indices;
};

}  // namespace reads

using OperandMap = std::variant<reads::Aligned, reads::Regrouped, reads::Permuted, reads::Shifted,
                                reads::Sliding, reads::Indexed>;

/// A primitive as a loop over a domain. The result is `Aligned` with that, unless it overwrites an
/// operand, whose map it then shares.
struct IndexMap {
  Shape domain;
  std::vector<OperandMap> operands;
  /// The axes of the domain along which one element of the result depends on many points.
  std::vector<int> merged{};
};

/// The work for each point of the domain.
enum class Cost : uint8_t { free, cheap, expensive };

/// How a result depends on one operand. It is linear in one factor, or else in all its terms
/// together, unless another combiner than a sum merges them. So it is 0 where those are.
enum class Role : uint8_t {
  factor,
  term,
  masked_term,  ///< A term that counts as 0 where the mask is false.
  mask,
  other,
};

struct Traits {
  static constexpr int no_operand = -1;

  Traits(Cost cost, std::vector<Role> roles, std::optional<Combiner> combiner, int overwrites)
      : cost(cost), roles(std::move(roles)), combiner(combiner), overwrites(overwrites) {}

  Cost cost;
  std::vector<Role> roles;  ///< By operand.
  /// How the points that meet in one element of the result are merged.
  std::optional<Combiner> combiner;
  /// The operand that the result starts as, and whose memory it may take.
  int overwrites;
};

/// A source has no traits to state, and a view's follow from its being one.
template <class Op>
concept StatesTraits = SourceOp<Op> || requires(const Op& op, const Shape& result) {
  { Op::computation } -> std::convertible_to<Computation>;
  { op.index_map(result) } -> std::same_as<IndexMap>;
  requires OfClass<Op, Computation::view> || std::same_as<decltype(op.traits()), Traits>;
};

/// How the nodes of one class take part in kernels.
struct Placement {
  enum class Result : uint8_t {
    inlined,  ///< Computed wherever it is read, unless storing it is cheaper.
    once,     ///< Never computed again, but it need not leave its kernel.
    stored,   ///< Always in memory.
  };
  enum class Operands : uint8_t {
    inlined,
    strided,  ///< In memory, under any view with fixed strides.
    whole,    ///< In memory, under reshapes alone.
  };

  Result result;
  Operands operands;
  /// Why it shares a kernel with nothing else; null if it may.
  const char* why_alone;

  /// What is handed its operands in memory is not generated code.
  bool is_kernel() const { return operands == Operands::inlined; }
};

Placement placement_of(Computation computation);

inline Computation computation_of(const Value& v) { return node_of(v).def->computation; }
inline Placement placement_of(const Value& v) { return placement_of(computation_of(v)); }
inline bool is_view(const Value& v) { return computation_of(v) == Computation::view; }

// These two are for the primitives of primitives.h.
IndexMap index_map_of(const Value& v);
Traits traits_of(const Node& node);

/// What `value` is a view of, or else itself.
Value under_views(Value value);
Value under_reshapes(Value value);

}  // namespace frit
