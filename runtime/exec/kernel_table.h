#pragma once

// Gives kernels that differ only in names one set of variants, for as long as anything holds it.

#include <tuple>

#include "frontend/sizes/intern.h"
#include "runtime/backend.h"
#include "support/mutex.h"

namespace frit {

/// A backend's variants, with the arena that has the kernel's sizes and takes the variants' own.
class SharedKernel final : public KernelVariants {
 public:
  SharedKernel(Backend& backend, const std::shared_ptr<const Kernel>& kernel,
               const std::string& arch, std::shared_ptr<SizeArena> arena);

  int find(const Arguments& arguments) override { return variants_->find(arguments); }
  bool is_ready(int variant) const override { return variants_->is_ready(variant); }
  void compile(int variant, Stream stream) override;
  void launch(const Launch& launch) override;
  Files dump() override;
  int64_t compiles() const { return compiles_; }

 private:
  std::shared_ptr<SizeArena> arena_;
  std::atomic<int64_t> compiles_ = 0;
  std::unique_ptr<KernelVariants> variants_;
};

/// May be used from many threads at once.
class KernelTable {
 public:
  /// `arena` is the one in use, in which the kernel was made.
  std::shared_ptr<SharedKernel> find_or_prepare(Backend& backend,
                                                const std::shared_ptr<const Kernel>& kernel,
                                                const std::string& arch,
                                                const std::shared_ptr<SizeArena>& arena);

 private:
  Mutex mutex_;
  std::map<std::tuple<Backend*, std::string, std::string>, std::weak_ptr<SharedKernel>> kernels_;
  size_t next_sweep_ = 0;
};

}  // namespace frit
