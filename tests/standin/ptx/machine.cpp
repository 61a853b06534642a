#include "tests/standin/ptx/machine.h"

#include <algorithm>
#include <cfenv>
#include <limits>
#include <map>

#include "tests/standin/machine_controls.h"

namespace standin {
namespace {

struct Controls {
  bool reversed = false;
  bool counts_lines = false;
  std::map<std::string, std::map<uint32_t, uint64_t>> line_runs;
};

Controls& controls() {
  static auto& controls = *new Controls;
  return controls;
}

// Lanes of one warp that are at the same step.
struct Path {
  uint32_t pc;
  Mask mask;
  bool waiting;
};

struct RunningWarp : Warp {
  std::vector<Path> paths;
  Mask exited = 0;
};

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

// Kernels see IEEE arithmetic whatever mode the calling thread is in.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

uint32_t* special(const Warp& warp, uint32_t which) {
  return warp.lanes<uint32_t>(sizeof(uint32_t) * warp_size * which);
}

class Machine {
 public:
  Machine(const Kernel& kernel, const Launch& launch, Memory& memory)
      : threads_(launch.block[0] * launch.block[1] * launch.block[2]),
        shared_bytes_(kernel.shared[0].offset + launch.dynamic_shared_bytes),
        steps_(kernel.steps.data()),
        block_{kernel,
               launch,
               memory,
               kernel.shared,
               std::vector<std::byte>(shared_bytes_),
               Shadow(shared_bytes_, false),
               std::vector<std::byte>(size_t{threads_} * kernel.frame_bytes),
               std::vector<uint8_t>(size_t{threads_} * kernel.frame_bytes)},
        warps_((threads_ + warp_size - 1) / warp_size),
        runs_(kernel.steps.size()) {
    block_.regions[0].size = launch.dynamic_shared_bytes;
    // Kept between launches, because fresh pages cost more than a small kernel.
    static auto& files = *new std::vector<CacheLine>;
    size_t lines = kernel.register_bytes / sizeof(CacheLine);
    files.resize(std::max(files.size(), lines * warps_.size()));
    for (size_t i = 0; i < warps_.size(); ++i) set_up(warps_[i], i, files[i * lines].bytes);
  }

  StandinCounters run() {
    const auto& grid = block_.launch.grid;
    try {
      const uint64_t blocks = uint64_t{grid[0]} * grid[1] * grid[2];
      for (uint64_t turn = 0; turn < blocks; ++turn) {
        uint64_t rest = in_order(turn, blocks);
        for (int axis = 0; axis < 3; rest /= grid[axis++]) index_[axis] = rest % grid[axis];
        run_block();
      }
    } catch (const Fault& fault) {
      auto thread = [&](int axis) { return special(*warp_, tid + axis)[warp_->lane]; };
      fail(fault.code, "kernel {}, block ({}, {}, {}), thread ({}, {}, {}), PTX line {}: {}",
           block_.kernel.name, index_[0], index_[1], index_[2], thread(0), thread(1), thread(2),
           step_->line, fault.text);
    }
    for (size_t pc = 0; pc < runs_.size(); ++pc) {
      if (!steps_[pc].counted) continue;
      block_.counters.instructions += runs_[pc];
      if (controls().counts_lines)
        controls().line_runs[block_.kernel.name][steps_[pc].line] += runs_[pc];
    }
    return block_.counters;
  }

 private:
  static uint64_t in_order(uint64_t turn, uint64_t count) {
    return controls().reversed ? count - 1 - turn : turn;
  }

  void set_up(Warp& warp, unsigned index, std::byte* registers) {
    const Launch& launch = block_.launch;
    unsigned first = index * warp_size;
    warp = {registers, &block_, first, all_lanes >> (warp_size - std::min(threads_ - first, 32u))};
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      unsigned rest = first + lane;
      for (int axis = 0; axis < 3; ++axis) {
        special(warp, tid + axis)[lane] = rest % launch.block[axis];
        special(warp, ntid + axis)[lane] = launch.block[axis];
        special(warp, nctaid + axis)[lane] = launch.grid[axis];
        rest /= launch.block[axis];
      }
      special(warp, laneid)[lane] = lane;
      special(warp, warpid)[lane] = index;
      special(warp, dynamic_smem_size)[lane] = launch.dynamic_shared_bytes;
    }
    for (const Constant& constant : block_.kernel.constants) {
      if (constant.bytes == 8) {
        std::fill_n(warp.lanes<uint64_t>(constant.reg), warp_size, constant.bits);
      } else {
        std::fill_n(warp.lanes<uint32_t>(constant.reg), warp_size, constant.bits);
      }
    }
  }

  void run_block() {
    ++block_.counters.blocks;
    block_.clock.start_block();
    std::ranges::fill(block_.frames_written, 0);
    block_.copy_queues.clear();
    for (RunningWarp& warp : warps_) {
      for (int axis = 0; axis < 3; ++axis) {
        std::fill_n(special(warp, ctaid + axis), warp_size, index_[axis]);
      }
      warp.paths.assign(1, {0, warp.present, false});
      warp.exited = 0;
    }
    do {
      for (size_t turn = 0; turn < warps_.size(); ++turn)
        run_warp(warps_[in_order(turn, warps_.size())]);
    } while (pass_barrier());
  }

  // Lanes that arrive where others are join them, and wake them to look again.
  static void arrive(RunningWarp& warp, uint32_t pc, Mask mask, bool waiting = false) {
    if (!mask) return;
    auto same = std::ranges::find(warp.paths, pc, &Path::pc);
    if (same == warp.paths.end()) {
      warp.paths.push_back({pc, mask, waiting});
    } else {
      *same = {pc, same->mask | mask, false};
    }
  }

  // Returns when every lane has exited or waits.
  void run_warp(RunningWarp& warp) {
    warp_ = &warp;
    auto rank = [&](const Path& path) {
      return path.waiting ? std::numeric_limits<uint32_t>::max() : steps_[path.pc].rank;
    };
    while (!warp.paths.empty()) {
      auto first = std::ranges::min_element(warp.paths, {}, rank);
      if (first->waiting) break;
      Path path = *first;
      warp.paths.erase(first);
      uint32_t limit = std::numeric_limits<uint32_t>::max();
      for (const Path& other : warp.paths) limit = std::min(limit, rank(other));
      run_path(warp, path.pc, path.mask, limit);
    }
    for (const Path& path : warp.paths) {
      if (steps_[path.pc].flow != Flow::warp_sync) continue;
      blame(warp, path);
      Mask named = members(warp, *step_)[warp.lane];
      fail(CUDA_ERROR_ILLEGAL_INSTRUCTION,
           "a shuffle, vote or warp barrier names lanes {:#010x}, but only {:#010x} reach it",
           named, named & path.mask);
    }
  }

  // Runs until the lanes part, stop, or catch up with those at rank `limit`.
  void run_path(RunningWarp& warp, uint32_t pc, Mask mask, uint32_t limit) {
    // Computing in lanes that nothing will read keeps a partial warp on the vector code.
    const Mask idle = ~warp.present | warp.exited;
    do {
      const Step& step = steps_[pc];
      Mask active = mask;
      if (step.guard) active &= warp.ballot(step.guard) ^ (step.guard_negated ? all_lanes : 0);
      ++runs_[pc++];
      if (!active) continue;
      if (step.flow == Flow::compute) {
        step.run(warp, step, active | idle);
        continue;
      }
      step_ = &step;
      Mask stopped = active;
      switch (step.flow) {
        case Flow::compute:
        case Flow::effect: step.run(warp, step, active); continue;
        case Flow::branch:
          if (active == mask) {
            pc = step.immediate;
            continue;
          }
          arrive(warp, step.immediate, active);
          break;
        case Flow::exit: warp.exited |= active; break;
        case Flow::warp_sync:
          stopped = incomplete(warp, step, active);
          if (active != stopped) step.run(warp, step, active & ~stopped);
          if (!stopped) continue;
          [[fallthrough]];
        case Flow::barrier: arrive(warp, pc - 1, stopped, true); break;
      }
      mask &= ~stopped;
      break;
    } while (steps_[pc].rank < limit);
    arrive(warp, pc, mask);
  }

  static const Mask* members(const Warp& warp, const Step& step) {
    return warp.lanes<Mask>(step.operand[step.operands - 1]);
  }

  // The lanes of `here` that name a lane which is not here.
  static Mask incomplete(Warp& warp, const Step& step, Mask here) {
    const Mask* named = members(warp, step);
    Mask waiting = 0;
    for_each_lane(here, [&](int lane) {
      if (!(named[lane] >> lane & 1)) {
        warp.lane = lane;
        fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "lane {} is not in its own member mask {:#010x}", lane,
             named[lane]);
      }
      if (named[lane] & warp.present & ~here) waiting |= Mask{1} << lane;
    });
    return waiting;
  }

  void blame(RunningWarp& warp, const Path& path) {
    warp_ = &warp;
    warp.lane = std::countr_zero(path.mask);
    step_ = &steps_[path.pc];
  }

  // Returns false when the block has ended.
  bool pass_barrier() {
    auto first = std::ranges::find_if(warps_, [](auto& warp) { return !warp.paths.empty(); });
    if (first == warps_.end()) return false;
    blame(*first, first->paths[0]);
    uint32_t pc = first->paths[0].pc;
    unsigned arrived = 0;
    unsigned votes = 0;
    for (const RunningWarp& warp : warps_) {
      for (const Path& path : warp.paths) {
        if (path.pc != pc) continue;
        arrived += std::popcount(path.mask);
        votes += std::popcount(path.mask & warp.ballot(step_->operand[1]));
      }
    }
    if (arrived != threads_) {
      fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "only {} of {} threads reach this barrier", arrived,
           threads_);
    }
    for (RunningWarp& warp : warps_) {
      std::fill_n(warp.lanes<uint32_t>(step_->operand[0]), warp_size, votes);
      warp.paths[0] = {pc + 1, warp.present, false};
    }
    block_.clock.barrier();
    return true;
  }

  unsigned threads_;
  uint32_t shared_bytes_;
  const Step* steps_;
  Block block_;
  std::vector<RunningWarp> warps_;
  std::vector<uint64_t> runs_;  // Of each step.
  std::array<uint32_t, 3> index_{};
  Warp* warp_ = nullptr;
  const Step* step_ = nullptr;
};

}  // namespace

StandinCounters execute(const Kernel& kernel, const Launch& launch, Memory& memory) {
  DefaultFloatMode mode;
  return Machine(kernel, launch, memory).run();
}

}  // namespace standin

using standin::controls;

void standin_count_lines() {
  controls().counts_lines = true;
  controls().line_runs.clear();
}

uint64_t standin_line_runs(const char* kernel, uint32_t line) {
  return controls().line_runs[kernel][line];
}

void standin_reverse_order(int reversed) { controls().reversed = reversed != 0; }
