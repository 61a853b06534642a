#pragma once

// A kernel's short list of variants, and the integer tests that pick one and its grid at launch.

#include <array>
#include <memory>
#include <mutex>

#include "codegen/cuda/source.h"
#include "codegen/cuda/tuning.h"

namespace frit::cuda {

/// Into how many parts column accumulators divide `rows`. A block takes each part.
Dim parts_for(Dim rows);

struct Choice {
  Variant variant;
  std::array<int, 3> block;
  /// The grid has `chunks` blocks for each group of rows.
  int64_t groups = 1;
  int64_t chunks = 1;
  int64_t span = 0;
  int64_t rows = 0;

  bool is_split() const { return variant.schedule == Variant::Schedule::streamed && chunks > 1; }
  /// The variant's name, with "split" for "streamed" where that is so.
  std::string name() const;
};

struct Family;

/// Analyses the kernel as launches first need it. Any number of threads may use it at once.
class Variants {
 public:
  explicit Variants(std::shared_ptr<const Kernel> kernel);
  ~Variants();

  /// Nothing if there is no row. `addresses` are those of the buffers, which are all dense.
  std::optional<Choice> choose_dense(std::span<const int64_t> sizes,
                                     std::span<const uintptr_t> addresses) const;
  std::optional<Choice> choose_general(std::span<const int64_t> sizes) const;

  /// Those that a launch may choose, in the order of preference.
  std::vector<Variant> list() const;
  /// When the variant is chosen, in words. The first in `list` whose condition holds is.
  std::string condition(const Variant& variant) const;
  Source source(const Variant& variant) const;
  /// The symbols that the arguments of a variant mention: the launch's sizes, and for the general
  /// variant the strides of each external buffer.
  const std::vector<Dim>& symbols(const Variant& variant) const;

 private:
  struct Dense;
  const Dense& dense() const;
  const Family& general() const;
  const Family& family(const Variant& variant) const;

  std::shared_ptr<const Kernel> kernel_;
  Tuning tuning_ = Tuning::from_environment();
  mutable std::once_flag dense_made_, general_made_;
  mutable std::unique_ptr<Dense> dense_;
  mutable std::unique_ptr<Family> general_;
};

}  // namespace frit::cuda
