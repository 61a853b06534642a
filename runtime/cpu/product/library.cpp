#include "runtime/cpu/product/library.h"

#include "codegen/cpu/vector/instructions.h"

namespace frit::cpu {

Library::Library(Target target)
    : target_(std::move(target)),
      lanes_(lanes_of(target_, f32)),
      strip_(strip_of(target_, f32)),
      has_pairs_(has_pair_products(target_)),
      entries_(number_of({Routine::Kind::turn, f64, f64, tile_rows, most_tile_vectors, true}) + 1) {
}

Library& Library::host() {
  const auto make = [] {
    const DelayFork starting;
    return new Library(Target::host());
  };
  // Never destroyed: another thread may be multiplying as the process ends.
  static Library* const library = make();
  return *library;
}

LoadedCode::Entry Library::load(const Routine& routine) {
  const std::scoped_lock lock(mutex_);
  std::atomic<LoadedCode::Entry>& slot = slot_of(routine);
  if (slot.load() == nullptr) {
    std::atomic<int64_t> compiles = 0;
    slot =
        loaded_.emplace_back(object_for(emit(routine, target_), compiles), routine.name()).entry();
  }
  return slot;
}

}  // namespace frit::cpu
