#include "runtime/cuda/launcher.h"

#include <algorithm>
#include <map>

#include "codegen/cuda/scatter_log.h"
#include "codegen/cuda/tiles/variants.h"
#include "codegen/cuda/variants.h"
#include "fusion/kernel/sweep.h"
#include "runtime/cuda/function.h"
#include "runtime/cuda/ordered_scatter.h"
#include "runtime/launcher.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

int capability_for(int device, const std::string& arch) {
  return (arch.empty() ? target_for(Gpu::at(device).capability()) : target_named(arch)).capability;
}

class CudaLauncher final : public Launcher<Source, Function> {
 public:
  CudaLauncher(int device, const std::shared_ptr<const Kernel>& kernel, std::string arch,
               std::atomic<int64_t>& compiles)
      : Launcher(is_sweep(*kernel) ? variants_of_sweep(kernel, capability_for(device, arch))
                                   : variants_of(kernel)),
        device_(device),
        arch_(std::move(arch)),
        compiles_(compiles),
        racing_(std::ranges::any_of(kernel->code, depends_on_order) ? kernel : nullptr) {}

  void launch(const Launch& launch) override {
    if (launch.deterministic && racing_ != nullptr) return ordered()(launch);
    if (launch.variant != nullptr) *launch.variant = "empty";
    Launcher::launch(launch);
  }

 private:
  std::unique_ptr<Function> load(Source source, Stream stream) override {
    Gpu& gpu = Gpu::at(device_);
    gpu.limit_leftovers(stream);
    return std::make_unique<Function>(gpu, std::move(source), target_on(gpu), compiles_);
  }

  void run(const Function& function, const Launch& launch) override {
    const bool split = function.launch(launch, reporter_of(*launch.kernel));
    if (split && launch.variant != nullptr) *launch.variant = split_name(*launch.variant);
  }

  std::string target_name() override {
    return fmt::format("sm_{}", capability_for(device_, arch_));
  }

  Files list(const Source& source, std::string& summary) override {
    const Compiled compiled = compile_source(source.text, {capability_for(device_, arch_), true});
    const auto [registers, spilled, local, shared] = compiled.resources;
    summary += fmt::format(
        "  up to {} threads: {} registers, {} bytes spilled, {} bytes local, {} bytes shared\n",
        source.most_threads, registers, spilled, local, shared + source.shared_bytes);
    return {{".cu", source.text}, {".ptx", compiled.ptx}};
  }

  Target target_on(const Gpu& gpu) const {
    if (arch_.empty()) return target_for(gpu.capability());
    const int wanted = target_named(arch_).capability;
    if (wanted > gpu.capability())
      fail("code for {} cannot run on cuda:{}, which is sm_{}", arch_, device_, gpu.capability());
    return {wanted, wanted == gpu.capability()};
  }

  const OrderedScatter& ordered() {
    const std::scoped_lock lock(ordered_mutex_);
    if (!ordered_) {
      Gpu& gpu = Gpu::at(device_);
      ordered_ = make_ordered_scatter(gpu, *racing_, arch_, target_on(gpu), compiles_);
    }
    return ordered_;
  }

  // Kernels that share this code differ only in their messages.
  const Kernel* reporter_of(const Kernel& kernel) {
    if (kernel.faults.empty()) return nullptr;
    const std::scoped_lock lock(mutex_);
    const Kernel*& reporter = reporters_[kernel.faults];
    if (reporter == nullptr) reporter = reporter_for(kernel);
    return reporter;
  }

  int device_;
  std::string arch_;
  std::atomic<int64_t>& compiles_;
  // The kernel, if its result depends on the order of its threads.
  std::shared_ptr<const Kernel> racing_;
  Mutex ordered_mutex_;
  OrderedScatter ordered_;
  Mutex mutex_;
  std::map<std::vector<std::string>, const Kernel*> reporters_;
};

}  // namespace

std::unique_ptr<KernelVariants> make_launcher(int device,
                                              const std::shared_ptr<const Kernel>& kernel,
                                              const std::string& arch,
                                              std::atomic<int64_t>& compiles) {
  return std::make_unique<CudaLauncher>(device, kernel, arch, compiles);
}

}  // namespace frit::cuda
