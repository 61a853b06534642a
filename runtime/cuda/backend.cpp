#include "runtime/backend.h"

#include "codegen/cuda/variants.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/launcher.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/sort.h"

namespace frit::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index) : index_(index) {}

  void check_target(const std::string& arch) override {
    arch.empty() ? target_for(gpu().capability()) : target_named(arch);
  }

  Dim parts(Dim rows, Dim /*columns*/) const override { return parts_for(rows); }

  std::unique_ptr<KernelVariants> prepare(const std::shared_ptr<const Kernel>& kernel,
                                          const std::string& arch,
                                          std::atomic<int64_t>& compiles) override {
    return make_launcher(index_, kernel, arch, compiles);
  }

  std::shared_ptr<void> allocate(size_t bytes, Stream stream) override {
    return gpu().allocate(bytes, stream);
  }

  void empty_pool() override {
    if (Gpu* started = Gpu::started(index_)) started->empty_pool();
  }

  void upload(void* to, const void* from, size_t bytes, Stream stream) override {
    if (bytes != 0) gpu().upload(to, from, bytes, stream);
  }

  void download(void* to, const void* from, size_t bytes, Stream stream) override {
    gpu().expect_no_capture(stream);
    if (bytes != 0) {
      const Gpu::Current current(gpu());
      check(driver().cuMemcpyDtoHAsync(to, address_of(from), bytes, static_cast<CUstream>(stream)),
            "copy from the GPU");
    }
    synchronize(stream);
  }

  void zero(void* data, size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const Gpu::Current current(gpu());
    check(driver().cuMemsetD8Async(address_of(data), 0, bytes, static_cast<CUstream>(stream)),
          "clear memory");
  }

  void multiply(const MatrixProduct& product, Stream stream) override {
    gpu().multiply(product, stream);
  }

  void sort(const Sorting& sorting, Stream stream) override {
    sorter_.sort(gpu(), sorting, stream);
  }

  bool is_capturing(Stream stream) override { return gpu().is_capturing(stream); }

  void synchronize(Stream stream) override {
    gpu().wait(stream);
    gpu().raise_known_fault(stream);
  }

  void raise_known_fault(Stream stream) override { gpu().raise_known_fault(stream); }

 private:
  Gpu& gpu() const { return Gpu::at(index_); }

  int index_;
  Sorter sorter_;
};

}  // namespace

Backend& backend(int index) {
  static Mutex mutex;
  static auto& backends = *new std::map<int, CudaBackend>;
  const std::scoped_lock lock(mutex);
  return backends.try_emplace(index, index).first->second;
}

}  // namespace frit::cuda
