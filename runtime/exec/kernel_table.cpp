#include "runtime/exec/kernel_table.h"

namespace frit {

SharedKernel::SharedKernel(Backend& backend, const std::shared_ptr<const Kernel>& kernel,
                           const std::string& arch, std::shared_ptr<SizeArena> arena)
    : arena_(std::move(arena)), variants_(backend.prepare(kernel, arch, compiles_)) {}

void SharedKernel::compile(int variant, Stream stream) {
  const SizeArena::Use arena(*arena_);
  variants_->compile(variant, stream);
}

void SharedKernel::launch(const Launch& launch) {
  const SizeArena::Use arena(*arena_);
  variants_->launch(launch);
}

Files SharedKernel::dump() {
  const DelayFork compiling;
  const SizeArena::Use arena(*arena_);
  return variants_->dump();
}

std::shared_ptr<SharedKernel> KernelTable::find_or_prepare(
    Backend& backend, const std::shared_ptr<const Kernel>& kernel, const std::string& arch,
    const std::shared_ptr<SizeArena>& arena) {
  const std::scoped_lock lock(mutex_);
  if (kernels_.size() >= next_sweep_) {
    std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * kernels_.size() + 8;
  }
  std::weak_ptr<SharedKernel>& entry = kernels_[{&backend, arch, kernel->fingerprint()}];
  std::shared_ptr<SharedKernel> shared = entry.lock();
  if (shared == nullptr)
    entry = shared = std::make_shared<SharedKernel>(backend, kernel, arch, arena);
  return shared;
}

}  // namespace frit
