#include "runtime/cpu/launcher.h"

#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "codegen/cpu/variants.h"
#include "codegen/cpu/vector/machine_code.h"
#include "runtime/cpu/bins.h"
#include "runtime/cpu/jit.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/threads.h"
#include "runtime/launcher.h"
#include "support/fail.h"

namespace frit::cpu {
namespace {

// Good until this thread's next call. Only lanes that are out of use read what was left in it.
std::shared_ptr<void> scratch_for(int64_t bytes) {
  // More than a thread should hold on to goes back to the pool, which is bounded and can be
  // emptied.
  constexpr int64_t most_retained = 4 << 20;
  if (bytes > most_retained) return allocate(bytes);
  thread_local std::shared_ptr<void> block;
  thread_local int64_t capacity = 0;
  if (bytes > capacity) {
    block = allocate(bytes);
    capacity = bytes;
    std::memset(block.get(), 0, bytes);
  }
  // It shares no ownership, which would cost every launch two atomic operations.
  return {std::shared_ptr<void>(), block.get()};
}

struct Loaded {
  Loaded(Tiler tiler, const std::string& object, const std::string& name)
      : tiler(std::move(tiler)), code(object, name) {}

  Tiler tiler;
  LoadedCode code;
};

// One launch of one variant.
class Run {
 public:
  Run(const Loaded& loaded, const Launch& launch)
      : loaded_(loaded),
        launch_(launch),
        tiling_(loaded.tiler.tile(launch.arguments(),
                                  launch.is_block ? +[] { return 1; } : thread_count)) {}

  void all_passes() {
    const std::shared_ptr<void> workspace =
        tiling_.phases > 0 ? allocate(tiling_.workspace_bytes) : nullptr;
    tiling_[Control::workspace] = reinterpret_cast<int64_t>(workspace.get());
    if (tiling_.bins > 0 && tiling_.groups > 1)
      bins_.emplace(store(), launch_.buffers[store().buffer].data, tiling_.bins, tiling_.groups);
    for (int phase = 0; phase < std::max(tiling_.phases, 1); ++phase) {
      tiling_[Control::phase] = tiling_.phases > 0 ? phase : all_phases;
      if (tiling_.is_parallel) {
        share(tiling_.units, [this](int64_t begin, int64_t end) { run_units(begin, end); });
      } else {
        run_units(0, tiling_.units);
      }
    }
    if (bins_) bins_->merge();
  }

 private:
  const Instruction& store() const { return loaded_.tiler.loops().kernel.code.back(); }

  void run_units(int64_t begin, int64_t end) {
    if (tiling_.groups == 0) return run_items(tiling_.arguments.data(), begin, end);
    for (int64_t unit = begin; unit < end; ++unit)
      run_strip(unit / tiling_.strips, unit % tiling_.strips);
  }

  // Each group has its own part of every column accumulator.
  void run_strip(int64_t group, int64_t strip) {
    SizeList::Values arguments = tiling_.arguments;
    if (bins_)
      arguments[first_buffer_argument + store().buffer] =
          reinterpret_cast<int64_t>(bins_->start(group));
    for (const Instruction& in : loaded_.tiler.loops().kernel.code) {
      if (in.opcode != Opcode::total) continue;
      int64_t& part = arguments[first_buffer_argument + in.buffer];
      part += group * tiling_.columns * static_cast<int64_t>(size_of(in.dtype));
      if (tiling_[Control::phase] <= 0) clear(in, part, strip);
    }
    const int64_t tiles = tiling_.items / tiling_.strips;
    const auto start_of = [&](int64_t which) {
      return tiles * which / tiling_.groups * tiling_.strips;
    };
    run_items(arguments.data(), start_of(group) + strip, start_of(group + 1));
  }

  // Fills the columns of one strip of a part with the identity.
  void clear(const Instruction& total, int64_t part, int64_t strip) const {
    const int64_t first = strip * tiling_.strip_columns;
    const int64_t count = std::min(tiling_.strip_columns, tiling_.columns - first);
    if (count <= 0) return;
    const auto element = static_cast<int64_t>(size_of(total.dtype));
    char* data = reinterpret_cast<char*>(part) + first * element;
    write_number(data, total.dtype, identity_of(*total.combiner, total.dtype));
    for (int64_t done = 1; done < count; done *= 2)
      std::memcpy(data + done * element, data, std::min(done, count - done) * element);
  }

  void run_items(const int64_t* arguments, int64_t begin, int64_t end) const {
    const std::shared_ptr<void> block = scratch_for(tiling_.scratch_bytes);
    auto* scratch = static_cast<int64_t*>(block.get());
    const int status = loaded_.code.entry()(arguments, begin, end, scratch);
    if (status != 0)
      throw Error(fault_message(*launch_.kernel, status - 1, scratch[0], scratch[1]));
  }

  const Loaded& loaded_;
  const Launch& launch_;
  Tiling tiling_;
  std::optional<Bins> bins_;
};

std::string resources_in(llvm::StringRef assembly) {
  std::set<int> registers;
  for (const char* prefix : {"%xmm", "%ymm", "%zmm"}) {
    for (llvm::StringRef rest = assembly; !(rest = rest.split(prefix).second).empty();) {
      if (int number = 0; !rest.consumeInteger(10, number)) registers.insert(number);
    }
  }
  return fmt::format("  {} vector registers, {} spills\n", registers.size(),
                     assembly.count("-byte Spill"));
}

class CpuLauncher final : public Launcher<Code, Loaded> {
 public:
  CpuLauncher(const std::shared_ptr<const Kernel>& kernel, const Target& target,
              std::atomic<int64_t>& compiles)
      : Launcher(variants_of(kernel, target)), target_(target), compiles_(compiles) {}

 private:
  std::unique_ptr<Loaded> load(Code code, Stream /*stream*/) override {
    if (!target_.runs_on_host())
      fail("this program was compiled for {}, whose instructions this CPU lacks", target_.name);
    const std::string object = object_for(code.function.unit, compiles_);
    return std::make_unique<Loaded>(std::move(code.tiler), object, code.function.name);
  }

  void run(const Loaded& loaded, const Launch& launch) override {
    Run(loaded, launch).all_passes();
  }

  std::string target_name() override { return target_.name; }

  Files list(const Code& code, std::string& summary) override {
    const auto [ir, assembly] = compile_listing(code.function.unit);
    summary += resources_in(assembly);
    return {{".loops.txt", code.tiler.loops().kernel.str()}, {".ll", ir}, {".s", assembly}};
  }

  Target target_;
  std::atomic<int64_t>& compiles_;
};

}  // namespace

std::unique_ptr<KernelVariants> make_launcher(const std::shared_ptr<const Kernel>& kernel,
                                              const Target& target,
                                              std::atomic<int64_t>& compiles) {
  return std::make_unique<CpuLauncher>(kernel, target, compiles);
}

}  // namespace frit::cpu
