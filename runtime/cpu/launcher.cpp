#include "runtime/cpu/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "codegen/cpu/emit/function.h"
#include "codegen/cpu/tiling.h"
#include "codegen/cpu/vector/machine_code.h"
#include "frontend/sizes/size_program.h"
#include "runtime/cpu/jit.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/threads.h"
#include "runtime/exec/small_buffer.h"
#include "support/fail.h"
#include "support/mutex.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

// Below this many vector instructions' worth of points, waking threads costs more than it saves.
constexpr int64_t least_parallel_work = 1 << 17;

// In shorter lines, the odd elements at the two ends cost more than aligning the rest gains.
constexpr int64_t least_peeled_line = 512;
// In elements: how far ahead memory is requested, and the longest row that is requested whole.
constexpr int64_t prefetch_reach = 1024;

// The most that a kernel can expect to keep in the last cache. A large processor reports the sum of
// its caches, of which a core reaches one.
int64_t cache_bytes() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), 8 << 20, 32 << 20) / 4 * 3;
  return bytes;
}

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

// A kernel's loops, with the code that measures them.
class Measured {
 public:
  Measured(const Kernel& kernel, Variant variant)
      : loops(kernel, variant), program(loops.kernel.sizes) {
    const Kernel& k = loops.kernel;
    Dim read = 0;
    Dim written = 0;
    for (const Parameter& buffer : k.buffers) {
      Dim& bytes = buffer.written ? written : read;
      if (buffer.written || !buffer.in_place)
        bytes = bytes + product(buffer.shape) * size_of(buffer.dtype);
    }
    const std::array sizes = {k.extent(k.kept_axes() & ~(AxisSet{1} << loops.tile_axis)),
                              k.axes[loops.tile_axis].extent,
                              k.extent(k.reduced_axes()),
                              k.axes[loops.first_reduced].extent,
                              k.axes[loops.last_reduced].extent,
                              k.parts,
                              written,
                              read};
    std::ranges::transform(sizes, registers_.begin(), [&](Dim size) { return program.add(size); });
    for (const Instruction& in : k.code)
      work_per_point += in.opcode == Opcode::map && is_expensive(in.op) ? 8 : 1;
  }

  void measure(const Launch& launch, int64_t* registers) const {
    int64_t* next = std::ranges::copy(launch.sizes, registers).out;
    if (loops.is_general()) launch.copy_strides(next);
    program.run(registers);
  }

  Extents extents(const int64_t* r) const {
    return {r[registers_[0]], r[registers_[1]], r[registers_[2]],
            r[registers_[3]], r[registers_[4]], r[registers_[5]]};
  }

  // Whether the outputs would have left the cache before the next kernel reads them.
  bool overflows_cache(const int64_t* r) const {
    const int64_t written = r[registers_[6]];
    return written >= cache_bytes() / 4 && r[registers_[7]] >= cache_bytes() - written;
  }

  Loops loops;
  SizeProgram program;
  int64_t work_per_point = 0;

 private:
  std::array<int, 8> registers_{};
};

struct Compiled : Measured {
  Compiled(const Kernel& kernel, Variant variant, const Target& target,
           std::atomic<int64_t>& compiles)
      : Measured(kernel, variant),
        emitted(emit(loops, target)),
        code(object_for(std::exchange(emitted.unit, {}), compiles), emitted.name) {
    for (const Dim size : emitted.sizes) arguments.push_back(program.add(size));
  }

  Emitted emitted;
  LoadedCode code;
  std::vector<int> arguments;
};

// Whether neighbours along the last axis of some buffer lie in different cache lines.
bool has_far_neighbours(const Launch& launch) {
  for (size_t i = 0; i < launch.buffers.size() && !launch.dense; ++i) {
    const Parameter& buffer = launch.kernel->buffers[i];
    if (buffer.external && !buffer.shape.empty() &&
        std::abs(launch.buffers[i].strides[buffer.shape.size() - 1]) >= 16)
      return true;
  }
  return false;
}

// One launch of one variant.
class Run {
 public:
  Run(const Compiled& compiled, const Launch& launch, const int64_t* registers, int lanes)
      : compiled_(compiled),
        launch_(launch),
        extents_(compiled.extents(registers)),
        tiling_(choose_tiling(compiled.loops, extents_, lanes, has_far_neighbours(launch))),
        lanes_(lanes),
        arguments_(first_buffer + launch.buffers.size() + compiled.arguments.size()) {
    const bool one_axis = compiled.loops.first_reduced == compiled.loops.last_reduced;
    const int64_t padded_line = ((one_axis ? tiling_.segment_length : extents_.line) + 31) & -16;
    const int64_t kept_row =
        compiled.loops.across
            ? extents_.columns
            : extents_.columns / std::max<int64_t>(extents_.line, 1) * padded_line;
    control(Control::tile_rows) = tiling_.tile_rows;
    control(Control::tiles_per_band) = tiling_.tiles_per_band;
    control(Control::length) = extents_.columns > 0 ? extents_.length : 0;
    control(Control::segments) = tiling_.segments;
    control(Control::segment_length) = tiling_.segment_length;
    control(Control::kept_offset) = compiled.emitted.scratch_bytes;
    control(Control::kept_count) = round_up(kept_row * tiling_.tile_rows, 64);
    choose_traffic(compiled.overflows_cache(registers));
    int64_t* next = arguments_.data() + first_buffer;
    for (const BufferArgument& buffer : launch.buffers)
      *next++ = reinterpret_cast<int64_t>(buffer.data);
    for (const int size : compiled.arguments) *next++ = registers[size];
    scratch_bytes_ =
        compiled.emitted.scratch_bytes + compiled.emitted.kept_bytes * control(Control::kept_count);
  }

  void all_passes() {
    const Loops& loops = compiled_.loops;
    const Emitted& emitted = compiled_.emitted;
    const bool phased = loops.has_phases() && (tiling_.segments > 1 || loops.is_split());
    std::shared_ptr<void> workspace;
    if (phased) {
      const int64_t rows = round_up(tiling_.tile_rows, lanes_);
      workspace = allocate(emitted.workspace_bytes * tiling_.items * rows);
    }
    control(Control::workspace) = reinterpret_cast<int64_t>(workspace.get());
    const int64_t groups = extents_.parts > 0 ? extents_.parts : loops.serial ? 1 : 0;
    const int64_t units =
        groups > 0 ? groups * (loops.strips ? tiling_.segments : 1) : tiling_.items;
    const double work = static_cast<double>(extents_.bands * extents_.band) *
                        static_cast<double>((extents_.columns + 8) * compiled_.work_per_point);
    for (int phase = 0; phase < (phased ? emitted.phases : 1) && !failure_; ++phase) {
      control(Control::phase) = phased ? phase : all_phases;
      if (work < least_parallel_work || units == 1 || (loops.serial && extents_.parts > 0)) {
        run_units(groups, 0, units);
      } else {
        parallel_for(units,
                     [this, groups](int64_t begin, int64_t end) { run_units(groups, begin, end); });
      }
    }
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr int first_buffer = static_cast<int>(Control::count);
  int64_t& control(Control which) { return arguments_[static_cast<size_t>(which)]; }

  void choose_traffic(bool streams) {
    const Loops& loops = compiled_.loops;
    // Only whole cache lines may be streamed, and only by the main loop.
    const bool strided = loops.across && loops.variant == Variant::tiny;
    const int step = loops.variant == Variant::short_rows ? lanes_
                     : loops.variant == Variant::narrow   ? 16
                                                          : 32;
    const bool ragged =
        loops.across ? strided || extents_.band % 16 != 0 : extents_.line % step != 0;
    const bool staged = streams && ragged && !loops.staged.empty() &&
                        extents_.line < least_peeled_line && tiling_.segments == 1 &&
                        tiling_.tile_rows * extents_.columns <= most_staged;
    const bool peels = !loops.across && !loops.is_short() && !staged &&
                       extents_.line >= least_peeled_line / (streams ? 2 : 1);
    control(Control::staged) = static_cast<int64_t>(staged);
    control(Control::peels) = static_cast<int64_t>(peels);
    control(Control::cached) = static_cast<int64_t>(!streams || staged || (ragged && !peels));
    control(Control::lines_ahead) = divide_up(prefetch_reach, tiling_.tile_rows);
    control(Control::prefetch_shift) = static_cast<int64_t>(extents_.line > prefetch_reach);
  }

  // A unit is an item. Where the tiles form groups that each run in order, such as the parts of a
  // column accumulator, it is one strip of one group.
  void run_units(int64_t groups, int64_t begin, int64_t end) noexcept {
    try {
      if (groups == 0) return run_items(arguments_.data(), begin, end);
      const int64_t strips = compiled_.loops.strips ? tiling_.segments : 1;
      const int64_t tiles = tiling_.items / strips;
      SmallBuffer<int64_t> arguments = arguments_;
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t group = unit / strips;
        const int64_t strip = unit % strips;
        for (const Instruction& in : compiled_.loops.kernel.code) {
          if (in.opcode != Opcode::total) continue;
          const int64_t bytes = extents_.columns * static_cast<int64_t>(size_of(in.dtype));
          arguments[first_buffer + in.buffer] =
              arguments_[first_buffer + in.buffer] + group * bytes;
          if (control(Control::phase) <= 0) clear(in, arguments[first_buffer + in.buffer], strip);
        }
        run_items(arguments.data(), tiles * group / groups * strips + strip,
                  tiles * (group + 1) / groups * strips);
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  // Fills the columns of one strip of a part with the identity.
  void clear(const Instruction& total, int64_t part, int64_t strip) const {
    const int64_t step = tiling_.segments > 1 ? tiling_.segment_length : extents_.columns;
    const int64_t first = strip * step;
    const int64_t count = std::min(step, extents_.columns - first);
    if (count <= 0) return;
    const auto element = static_cast<int64_t>(size_of(total.dtype));
    char* data = reinterpret_cast<char*>(part) + first * element;
    write_number(data, total.dtype, identity_of(*total.combiner, total.dtype));
    for (int64_t done = 1; done < count; done *= 2)
      std::memcpy(data + done * element, data, std::min(done, count - done) * element);
  }

  void run_items(const int64_t* arguments, int64_t begin, int64_t end) const {
    const std::shared_ptr<void> block = scratch_for(scratch_bytes_);
    auto* scratch = static_cast<int64_t*>(block.get());
    const int status = compiled_.code.entry()(arguments, begin, end, scratch);
    if (status != 0)
      throw Error(fault_message(*launch_.kernel, status - 1, scratch[0], scratch[1]));
  }

  const Compiled& compiled_;
  const Launch& launch_;
  Extents extents_;
  Tiling tiling_;
  int lanes_;
  SmallBuffer<int64_t> arguments_;
  int64_t scratch_bytes_;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

class Variants final : public KernelVariants {
 public:
  Variants(std::shared_ptr<const Kernel> kernel, Target target, std::atomic<int64_t>& compiles)
      : kernel_(std::move(kernel)),
        target_(std::move(target)),
        compiles_(compiles),
        dense_(*kernel_, Variant::resident),
        stores_for_rows_(dense_.loops.accumulates &&
                         std::ranges::any_of(dense_.loops.kernel.code, &Instruction::per_row)) {}

  void launch(const Launch& launch) override {
    SmallBuffer<int64_t> registers(dense_.program.registers());
    dense_.measure(launch, registers.data());
    const Extents extents = dense_.extents(registers.data());
    if (extents.bands == 0 || extents.band == 0 || (extents.columns == 0 && !stores_for_rows_))
      return;

    const Variant variant = choose_variant(dense_.loops, extents, launch.dense);
    if (launch.variant != nullptr) *launch.variant = name_of(variant);
    const Compiled& code = compiled(variant);
    SmallBuffer<int64_t> own(code.program.registers());
    code.measure(launch, own.data());
    Run(code, launch, own.data(), target_.vector_bytes / 4).all_passes();
  }

  Files dump() override {
    Files files;
    std::string& conditions = files["variants.txt"] =
        fmt::format("For {}. A launch takes the first variant that applies.\n", target_.name);
    for (const Variant variant :
         {Variant::general_split, Variant::general, Variant::tiny, Variant::narrow,
          Variant::short_rows, Variant::split, Variant::resident}) {
      if (!can_use(dense_.loops, variant)) continue;
      const Loops loops(*kernel_, variant);
      const Listing listing = compile_listing(emit(loops, target_).unit);
      const std::string name(name_of(variant));
      conditions += fmt::format("{:>13}: {}\n", name, condition_of(dense_.loops, variant));
      files[name + ".loops.txt"] = loops.kernel.str();
      files[name + ".ll"] = listing.ir;
      files[name + ".s"] = listing.assembly;
    }
    return files;
  }

 private:
  const Compiled& compiled(Variant variant) {
    Slot& slot = slots_.at(static_cast<size_t>(variant));
    if (const Compiled* ready = slot.ready.load(std::memory_order_acquire)) return *ready;
    const std::scoped_lock lock(slot.mutex);
    if (slot.code == nullptr) {
      if (!target_.runs_on_host())
        fail("this program was compiled for {}, whose instructions this CPU lacks", target_.name);
      slot.code = std::make_unique<Compiled>(*kernel_, variant, target_, compiles_);
      slot.ready.store(slot.code.get(), std::memory_order_release);
    }
    return *slot.code;
  }

  struct Slot {
    std::atomic<const Compiled*> ready;
    std::unique_ptr<Compiled> code;
    Mutex mutex;
  };

  std::shared_ptr<const Kernel> kernel_;
  Target target_;
  std::atomic<int64_t>& compiles_;
  Measured dense_;
  // Nothing else is left of a row that is empty.
  bool stores_for_rows_;
  std::array<Slot, variant_count> slots_;
};

}  // namespace

std::unique_ptr<KernelVariants> make_variants(const std::shared_ptr<const Kernel>& kernel,
                                              const Target& target,
                                              std::atomic<int64_t>& compiles) {
  return std::make_unique<Variants>(kernel, target, compiles);
}

}  // namespace frit::cpu
