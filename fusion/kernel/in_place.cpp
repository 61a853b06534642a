#include "fusion/kernel/in_place.h"

#include <algorithm>

#include "frontend/sizes/nominal.h"
#include "fusion/kernel/picks.h"

namespace frit {
namespace {

// In rows up to this long, a further reduction costs more time than the memory is worth.
constexpr double short_row = 128;

// The one access to a buffer, or `none` if there are several.
int sole_access(const Kernel& kernel, int buffer) {
  const std::vector<int> accesses =
      kernel.find_all([&](const Instruction& in) { return in.is_access() && in.buffer == buffer; });
  return accesses.size() == 1 ? accesses[0] : none;
}

// Whether each point makes this store once, after all that the row reads in other passes. A pass
// that accumulates along its row may be walked more than once.
bool is_final_store(const Kernel& kernel, int at) {
  const Instruction& store = kernel.code[at];
  if (store.opcode != Opcode::store || store.per_row || store.combiner || store.collides ||
      store.inputs.size() != 1)
    return false;
  if (kernel.reduced_axes() == 0) return true;
  const Schedule order = schedule(kernel);
  const auto accumulates = [&](int other) { return kernel.code[other].accumulates_in_row(); };
  return !order.passes.empty() && std::ranges::count(order.passes.back(), at) > 0 &&
         std::ranges::none_of(order.passes.back(), accumulates);
}

bool can_share(const Kernel& kernel, InPlace pair) {
  const int load = sole_access(kernel, pair.read);
  const int store = sole_access(kernel, pair.written);
  return load != none && store != none && load < store &&
         kernel.code[load].size == kernel.code[store].size && is_final_store(kernel, store);
}

}  // namespace

bool may_pair(const Kernel& kernel, InPlace pair) {
  const Parameter& from = kernel.buffers[pair.read];
  const Parameter& to = kernel.buffers[pair.written];
  return !from.written && to.written && !from.in_place && !to.in_place &&
         size_of(from.dtype) == size_of(to.dtype) && product(from.shape) != 1 &&
         product(from.shape) == product(to.shape);
}

bool allow_in_place(Kernel& kernel, InPlace pair) {
  if (!may_pair(kernel, pair)) return false;
  if (!can_share(kernel, pair)) {
    // A further reduction would change the passes, which an earlier pair relies on.
    if (!kernel.has(Opcode::bind) || nominal(kernel.extent(kernel.reduced_axes())) <= short_row ||
        std::ranges::any_of(kernel.buffers, &Parameter::in_place))
      return false;
    Kernel selecting = pick_from_rows(kernel, pair.read);
    if (!can_share(selecting, pair)) return false;
    kernel = std::move(selecting);
  }
  kernel.buffers[pair.read].in_place = kernel.buffers[pair.written].in_place = true;
  return true;
}

}  // namespace frit
