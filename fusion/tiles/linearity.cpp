#include "fusion/tiles/linearity.h"

#include <algorithm>
#include <set>

namespace frit::streaming {
namespace {

bool is_term(Role role) { return role == Role::term || role == Role::masked_term; }

}  // namespace

bool is_zeros(const Value& v) {
  const auto* constant = as<Constant>(under_views(v));
  return constant != nullptr && to_double(constant->value) == 0;
}

bool is_linear(const Value& v, const std::vector<bool>& marked) {
  if (!is_floating(v.dtype()) || node_of(v).def->on_host) return false;
  const Traits traits = traits_of(node_of(v));
  for (size_t port = 0; port < marked.size(); ++port) {
    const Role role = traits.roles[port];
    const bool fits = marked[port] ? is_term(role) || (role == Role::factor &&
                                                       std::ranges::count(marked, true) == 1)
                                   : !is_term(role) || is_zeros(node_of(v).operands[port]);
    if (!fits) return false;
  }
  return traits.combiner.value_or(Combiner::sum) == Combiner::sum;
}

bool vanishes_with(const Value& v, const std::vector<bool>& marked) {
  const std::vector<Role> roles = traits_of(node_of(v)).roles;
  std::set<Role> zero;  // The roles of the marked operands, and of the others.
  std::set<Role> nonzero;
  for (size_t port = 0; port < marked.size(); ++port)
    (marked[port] ? zero : nonzero).insert(roles[port]);
  if (std::ranges::none_of(roles, is_term)) return zero.contains(Role::factor);
  return !nonzero.contains(Role::term) &&
         (zero.contains(Role::mask) || !nonzero.contains(Role::masked_term));
}

}  // namespace frit::streaming
