#pragma once

// The variants of a kernel that assume the same about its memory.

#include "codegen/cuda/index_bounds.h"
#include "codegen/cuda/variants.h"

namespace frit::cuda {

/// How much work a launch has, in the terms of nest.h.
struct Extents {
  int64_t rows, steps;
  int64_t line;  ///< The vectors along the last axis.
  int64_t parts;
};

struct Family {
  Family(const Kernel& kernel, Memory memory, const Tuning& tuning);

  /// The first variant that holds a row at these sizes, and its grid. Nothing if there is no work.
  std::optional<Choice> choose(std::span<const int64_t> sizes) const;
  const Variant& variant_for(int64_t steps) const;
  /// The most steps in a row that `variant` takes, or nothing if it takes all that are left.
  std::optional<int64_t> most_steps(const Variant& variant) const;

  Nest nest;
  /// By rising `vectors`, and then the streamed one if the kernel needs it.
  std::vector<Variant> variants;

 private:
  void list_variants();
  int64_t members_for(int64_t steps, int vectors, int across) const;
  Choice place(const Variant& variant, const Extents& extents, int across, int64_t members) const;
  Choice pointwise(const Variant& variant, const Extents& extents, int across) const;
  Choice streamed(const Variant& variant, const Extents& extents, int across) const;
  int least_across() const;
  int64_t most_resident_steps() const;

  Tuning tuning_;
  SizeList extents_;
  bool totals_, splits_, revisits_;
};

}  // namespace frit::cuda
