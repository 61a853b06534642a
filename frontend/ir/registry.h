#pragma once

// Every op, with its rules behind plain function pointers. op.h derives an entry from an op's
// struct.

#include <map>
#include <memory>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "frontend/ir/argument.h"

namespace frit {

/// One term of the gradient of one operand.
struct Contribution {
  Value operand;
  /// May be of any floating dtype, and broadcast. Undefined means zero.
  Value gradient;
};
using Gradients = std::vector<Contribution>;

/// The classes of nodes. primitives/traits.h says what follows from each.
enum class Computation : uint8_t {
  // Sources, which no gradient flows through.
  input,
  generator,  ///< Each element follows from its position and from sizes.
  size,       ///< The host reads the operand, and makes it a size.

  view,         ///< Each element is one of the operand's, at a position that follows from its own.
  elementwise,  ///< Each element is computed from one of each operand.
  join,         ///< Each operand is a part of the result.
  gather,       ///< Reads at positions that come from data.
  reduction,    ///< Merges axes to size 1.
  scan,         ///< Each element depends on its line along an axis, which the result keeps.
  ordering,     ///< Gives the positions that sort each row.
  scatter,      ///< Writes at positions that come from data.
  product,      ///< Sums the products of two operands along an axis.
  host,         ///< An op of control/host_ops.h.
  composite,
};

template <class Op, Computation... Classes>
concept OfClass = ((Op::computation == Classes) || ...);
template <class Op>
concept SourceOp = OfClass<Op, Computation::input, Computation::generator, Computation::size>;

struct OpDef {
  enum class Kind : uint8_t {
    primitive,  ///< A node that back ends know.
    composite,  ///< A node with its own gradient, decomposed after differentiation.
    shorthand,  ///< No node: it expands at once into other ops.
  };
  using Parameter = OpInfo::Parameter;
  /// The op's struct.
  using Instance = const void*;

  Kind kind{};
  Computation computation = Computation::composite;
  /// Whether it is a primitive of control/host_ops.h.
  bool on_host = false;
  std::string signature;
  std::string summary;
  const std::type_info* id = nullptr;
  /// Builds the struct. Rewrites `arguments` in their normal form.
  std::shared_ptr<const void> (*make)(const OpDef&, Module&, std::vector<Argument>& arguments){};
  Type (*type)(Instance, Module&){};
  /// A composite's decomposition or a shorthand's expansion.
  Argument (*expand)(Instance, Module&){};
  Gradients (*gradient)(Instance, Value dy, Value y){};

  // Read from the signature.
  std::string name{};
  std::vector<Parameter> parameters{};
};

const OpDef& register_op(OpDef op);
const std::map<std::string, OpDef, std::less<>>& all_ops();

/// Matches a call's arguments to parameters and fills in the defaults, as Python does.
std::vector<Argument> bind_arguments(const OpDef& op, std::vector<Argument> positional,
                                     std::span<const Keyword> keywords = {});

}  // namespace frit
