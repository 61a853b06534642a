#include "runtime/backend.h"

#include <cstring>

#include "codegen/cpu/variants.h"
#include "runtime/cpu/launcher.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/product/multiply.h"
#include "runtime/cpu/sort.h"

namespace frit::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  void check_target(const std::string& arch) override {
    if (!arch.empty()) Target::named(arch);
  }

  Dim parts(Dim rows, Dim /*columns*/) const override { return parts_for(rows); }

  std::unique_ptr<KernelVariants> prepare(const std::shared_ptr<const Kernel>& kernel,
                                          const std::string& arch,
                                          std::atomic<int64_t>& compiles) override {
    return make_launcher(kernel, arch.empty() ? Target::host() : Target::named(arch), compiles);
  }

  std::shared_ptr<void> allocate(size_t bytes, Stream /*stream*/) override {
    return cpu::allocate(bytes);
  }
  void empty_pool() override { Pool::shared().release_idle_blocks(); }

  void upload(void* to, const void* from, size_t bytes, Stream /*stream*/) override {
    std::memcpy(to, from, bytes);
  }
  void download(void* to, const void* from, size_t bytes, Stream /*stream*/) override {
    std::memcpy(to, from, bytes);
  }
  void zero(void* data, size_t bytes, Stream /*stream*/) override { std::memset(data, 0, bytes); }
  void multiply(const MatrixProduct& product, Stream /*stream*/) override {
    cpu::multiply(product);
  }

  void sort(const Sorting& sorting, Stream /*stream*/) override { sort_rows(sorting); }

  void synchronize(Stream /*stream*/) override {}
  void raise_known_fault(Stream /*stream*/) override {}
};

}  // namespace

Backend& backend() {
  static Backend& instance = *new CpuBackend;
  return instance;
}

}  // namespace frit::cpu
