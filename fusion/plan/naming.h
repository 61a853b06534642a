#pragma once

// Names each step after the user's ops that do most of its work.

#include <map>
#include <set>

#include "fusion/group/group.h"

namespace frit {

/// One of the user's ops, or its gradient, as part of a step.
struct Share {
  OriginPtr origin;
  int weight = 0;  ///< Roughly its work for each element; 0 for views.
};

/// In the order of the program.
std::vector<Share> shares_in(const Groups& groups, int group);
/// "softmax_backward", or "add_layer_norm", in characters that any tool accepts.
std::string stem_for(std::span<const Share> shares);
/// The place of the heaviest.
std::string place_for(std::span<const Share> shares);

/// Tells apart the steps of one compilation.
class StepNames {
 public:
  /// The stem itself, and from then on "softmax_2" and so on.
  std::string next(const std::string& stem);

 private:
  std::map<std::string, int> counts_;
  std::set<std::string> taken_;
};

}  // namespace frit
