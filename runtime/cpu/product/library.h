#pragma once

// The routines of one target, each compiled when a product first needs it.

#include <atomic>
#include <vector>

#include "codegen/cpu/product/routines.h"
#include "runtime/cpu/jit.h"
#include "support/mutex.h"

namespace frit::cpu {

class Library {
 public:
  explicit Library(Target target);
  static Library& host();

  int64_t lanes(DType dtype) const { return dtype == f64 ? lanes_ / 2 : lanes_; }
  int64_t strip(DType dtype) const { return dtype == f64 ? strip_ / 2 : strip_; }
  bool has_pairs() const { return has_pairs_; }

  void run(const Routine& routine, const Operands& operands) {
    LoadedCode::Entry entry = slot_of(routine).load(std::memory_order_acquire);
    if (entry == nullptr) entry = load(routine);
    entry(reinterpret_cast<const int64_t*>(&operands), 0, 0, nullptr);
  }

 private:
  static constexpr size_t number_of(const Routine& x) {
    const auto floating = [](DType dtype) {
      return static_cast<size_t>(dtype) - static_cast<size_t>(f16);
    };
    const size_t types = (static_cast<size_t>(x.kind) * 4 + floating(x.from)) * 4 + floating(x.to);
    const size_t shape = (types * (tile_rows + 1) + x.rows) * (most_tile_vectors + 1) + x.vectors;
    return 2 * shape + static_cast<size_t>(x.masked || x.merges);
  }
  std::atomic<LoadedCode::Entry>& slot_of(const Routine& x) { return entries_[number_of(x)]; }
  LoadedCode::Entry load(const Routine& routine);

  Target target_;
  int64_t lanes_, strip_;
  bool has_pairs_;
  std::vector<std::atomic<LoadedCode::Entry>> entries_;
  Mutex mutex_;
  std::vector<LoadedCode> loaded_;
};

}  // namespace frit::cpu
