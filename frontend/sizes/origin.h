#pragma once

#include <memory>
#include <string>

#include "support/debug/callers.h"

namespace frit {

struct Origin;
using OriginPtr = std::shared_ptr<const Origin>;

/// The op that the user wrote, which a node came from by expansion, differentiation or rewriting.
struct Origin {
  std::string location;  ///< "file:line:column", or empty.
  std::string op;        ///< An identifier.
  std::string name{};
  std::shared_ptr<const std::string> source{};
  /// In place of a location, the C++ code that added the op.
  Callers callers{};
  /// Set for the work of a gradient: the op's own origin.
  OriginPtr forward{};

  /// How its errors begin: "predictor.frit:7:10: view: ".
  std::string prefix() const { return (location.empty() ? "" : location + ": ") + op + ": "; }
  /// The same for an op and for its gradients.
  const Origin* written() const { return forward != nullptr ? forward.get() : this; }
  /// "softmax", or "softmax_backward".
  std::string work() const { return forward != nullptr ? op + "_backward" : op; }
};

inline OriginPtr gradient_of(const OriginPtr& origin) {
  if (origin->forward != nullptr) return origin;
  const auto gradient = std::make_shared<Origin>(*origin);
  gradient->forward = origin;
  return gradient;
}

}  // namespace frit
