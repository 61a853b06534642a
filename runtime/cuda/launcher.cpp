#include "runtime/cuda/launcher.h"

#include <algorithm>
#include <deque>
#include <map>

#include "runtime/cuda/function.h"
#include "runtime/cuda/ordered_scatter.h"
#include "runtime/exec/small_buffer.h"
#include "support/fail.h"
#include "support/mutex.h"

namespace frit::cuda {
namespace {

class Launcher final : public KernelVariants {
 public:
  Launcher(int device, const std::shared_ptr<const Kernel>& kernel, std::string arch,
           std::atomic<int64_t>& compiles)
      : device_(device),
        arch_(std::move(arch)),
        compiles_(compiles),
        variants_(kernel),
        racing_(std::ranges::any_of(kernel->code, depends_on_order) ? kernel : nullptr) {}

  void launch(const Launch& launch) override {
    if (launch.deterministic && racing_ != nullptr) return ordered().launch(launch);
    const std::optional<Choice> choice = choose(launch);
    if (launch.variant != nullptr) *launch.variant = choice ? choice->name() : "empty";
    if (!choice) return;
    const Kernel* reporter = reporter_of(*launch.kernel);
    const Function& function = function_for(choice->variant, launch.stream);
    if (choice->variant.memory == Memory::general) {
      std::vector<int64_t> sizes(launch.sizes.begin(), launch.sizes.end());
      launch.copy_strides(std::back_inserter(sizes));
      function.launch(launch, sizes, *choice, reporter);
    } else {
      function.launch(launch, launch.sizes, *choice, reporter);
    }
  }

  Files dump() override {
    const Target target = {
        (arch_.empty() ? target_for(Gpu::at(device_).capability()) : target_named(arch_))
            .capability,
        true};
    Files files;
    std::string& summary = files["variants.txt"];
    summary = fmt::format("For sm_{}. The first variant whose condition holds is launched.\n",
                          target.capability);
    for (const Variant& variant : variants_.list()) {
      const Source source = variants_.source(variant);
      const Compiled compiled = compile_source(source.text, target);
      const auto [registers, spilled, local, shared] = compiled.resources;
      summary += fmt::format(
          "\n{}\n  when: {}\n  up to {} threads: {} registers, {} bytes spilled, {} bytes local, "
          "{} "
          "bytes shared\n",
          variant.name(), variants_.condition(variant), variant.most_threads, registers, spilled,
          local, shared);
      files[variant.name() + ".cu"] = source.text;
      files[variant.name() + ".ptx"] = compiled.ptx;
    }
    return files;
  }

 private:
  // Each has its own lock, so that compiling one variant does not hold up launches of another.
  struct Slot {
    explicit Slot(Variant variant) : variant(variant) {}

    Variant variant;
    Mutex mutex;
    std::unique_ptr<Function> function;
  };

  std::optional<Choice> choose(const Launch& launch) const {
    // The first choice lays the kernel out, under a lock of its own.
    const DelayFork choosing;
    if (!launch.dense) return variants_.choose_general(launch.sizes);
    SmallBuffer<uintptr_t> addresses(launch.buffers.size());
    for (size_t i = 0; i < launch.buffers.size(); ++i)
      addresses[i] = address_of(launch.buffers[i].data);
    return variants_.choose_dense(launch.sizes, addresses.span());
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
      ordered_.emplace(gpu, *racing_, arch_, target_on(gpu), compiles_);
    }
    return *ordered_;
  }

  Slot& slot_for(const Variant& variant) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(slots_, variant, &Slot::variant);
    return found != slots_.end() ? *found : slots_.emplace_back(variant);
  }

  const Function& function_for(const Variant& variant, Stream stream) {
    Slot& slot = slot_for(variant);
    const std::scoped_lock lock(slot.mutex);
    if (slot.function == nullptr) {
      Gpu& gpu = Gpu::at(device_);
      gpu.limit_leftovers(stream);
      slot.function = std::make_unique<Function>(
          gpu, variants_.source(variant), variants_.symbols(variant), target_on(gpu), compiles_);
    }
    return *slot.function;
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
  Variants variants_;
  // The kernel, if its result depends on the order of its threads.
  std::shared_ptr<const Kernel> racing_;
  Mutex ordered_mutex_;
  std::optional<OrderedScatter> ordered_;
  Mutex mutex_;
  std::deque<Slot> slots_;
  std::map<std::vector<std::string>, const Kernel*> reporters_;
};

}  // namespace

std::unique_ptr<KernelVariants> make_launcher(int device,
                                              const std::shared_ptr<const Kernel>& kernel,
                                              const std::string& arch,
                                              std::atomic<int64_t>& compiles) {
  return std::make_unique<Launcher>(device, kernel, arch, compiles);
}

}  // namespace frit::cuda
