// Turns the addresses of one memory step into host bytes, checking and counting them on the way.
#include <algorithm>
#include <cstring>

#include "tests/standin/ptx/machine.h"

namespace standin {
namespace {

using Addresses = std::array<uint64_t, warp_size>;

constexpr CUresult illegal = CUDA_ERROR_ILLEGAL_ADDRESS;

[[noreturn, gnu::noinline]] void misaligned(const char* space, uint64_t address, unsigned width) {
  fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned {} access: {} bytes at {:#x}", space, width,
       address);
}

[[noreturn, gnu::noinline]] void uninitialised(const char* space, uint64_t offset, unsigned width) {
  fail(illegal, "uninitialised {} read: {} bytes at offset {}", space, width, offset);
}

[[noreturn, gnu::noinline]] void outside(const char* space, int64_t offset, unsigned width,
                                         uint64_t size) {
  fail(illegal, "out of bounds: {} bytes at offset {} of {} bytes of {} memory", width, offset,
       size, space);
}

// Checks the lanes of one step against the accesses that the shadow remembers, and records them.
template <bool Shared>
class Tracker {
 public:
  Tracker(const Warp& warp, const Access& access)
      : clock_(warp.block->clock),
        access_(access),
        // What earlier blocks did to their shared memory does not concern this one.
        since_(Shared ? clock_.block_start() : clock_.launch_start()),
        base_(clock_.now() | (access.strong ? stamp::strong : 0) |
              (access.collective ? stamp::many_lanes : 0) |
              (access.asynchronous ? stamp::in_flight : 0) | warp.first_thread) {}

  [[gnu::always_inline]] void touch(Shadow& shadow, uint64_t offset, unsigned width,
                                    int lane) const {
    Stamp mine = base_ | lane;
    auto [cell, end] = shadow.cells(offset, width);
    for (; cell != end; ++cell) {
      if (cell->write >= since_) {
        check(cell->write, true, mine, offset);
      } else if (access_.reads && (Shared || cell->write == stamp::never)) {
        uninitialised(space, offset, width);
      }
      if (access_.writes) {
        if (cell->read >= since_) check(cell->read, false, mine, offset);
        // A plain global write stays on record, since later blocks' atomics race with it too.
        if (Shared || !access_.strong || cell->write < since_) cell->write = mine;
      } else if (cell->read < since_) {
        cell->read = mine;
      } else if (cell->read >= clock_.block_start()) {
        cell->read = clock_.merge_reads(cell->read, mine);
      }
    }
  }

 private:
  static constexpr const char* space = Shared ? "shared" : "global";

  void check(Stamp earlier, bool wrote, Stamp mine, uint64_t offset) const {
    if (Shared ? earlier & stamp::in_flight : access_.non_coherent) report(earlier, wrote, offset);
    bool strong = earlier & stamp::strong;
    if (strong && access_.strong) return;
    // A compare-and-swap loop starts with a plain read of what others update atomically.
    if (!Shared && !(wrote && !strong) && !(access_.writes && !access_.strong)) return;
    // Other lanes receive a collective read, so it is not enough that this lane was the writer.
    if (!clock_.orders(earlier | (mine & stamp::many_lanes), mine & stamp::thread))
      report(earlier, wrote, offset);
  }

  [[noreturn, gnu::noinline]] void report(Stamp earlier, bool wrote, uint64_t offset) const {
    if (access_.non_coherent) {
      fail(illegal, "ld.global.nc reads offset {}, which this launch has written", offset);
    }
    if (earlier & stamp::in_flight) {
      fail(illegal, "a shared {} at offset {} follows a cp.async that thread {} has not waited for",
           access_.writes ? "write" : "read", offset, earlier & stamp::thread);
    }
    fail(illegal, "{} memory race: a {} at offset {} follows a {} by {}", space,
         access_.writes ? "write" : "read", offset, wrote ? "write" : "read",
         clock_.describe(earlier));
  }

  const Clock& clock_;
  const Access access_;
  const Stamp since_;
  const Stamp base_;
};

void count_traffic(Block& block, Allocation& allocation, const Access& access,
                   std::span<uint64_t> addresses) {
  if (allocation.kind == Allocation::Kind::variable) return;
  if (!std::ranges::is_sorted(addresses)) std::ranges::sort(addresses);
  uint64_t distinct = 1;
  uint64_t sectors = 1;
  for (size_t i = 1; i < addresses.size(); ++i) {
    distinct += addresses[i] != addresses[i - 1];
    sectors += addresses[i] / 32 != addresses[i - 1] / 32;
  }
  for (StandinTraffic* traffic : {access.writes ? &block.counters.stores : &block.counters.loads,
                                  access.writes ? &allocation.stores : &allocation.loads}) {
    ++traffic->requests;
    traffic->bytes += distinct * access.width;
    traffic->sectors += sectors;
    traffic->bytes_by_width[std::countr_zero(access.width)] += distinct * access.width;
  }
}

// `length_of` gives the bytes that a lane touches, which are at most the width.
void locate_global(Warp& warp, const Access& access, Mask mask, const uint64_t* addresses,
                   Places& places, auto length_of) {
  Block& block = *warp.block;
  const Tracker<false> tracker(warp, access);
  const unsigned width = access.width;
  while (mask) {
    warp.lane = std::countr_zero(mask);
    Allocation& allocation =
        block.memory.resolve(addresses[warp.lane], length_of(warp.lane), block.launch.device);
    Addresses inside;
    size_t count = 0;
    for_each_lane(mask, [&](int lane) {
      uint64_t address = addresses[lane];
      const unsigned length = length_of(lane);
      if (!allocation.holds(address, length)) return;
      warp.lane = lane;
      if (address & (width - 1)) misaligned("global", address, width);
      uint64_t offset = address - allocation.address;
      if (length == width) {
        tracker.touch(allocation.shadow, offset, width, lane);
      } else {
        for (unsigned done = 0, piece; done < length; done += piece) {
          piece = std::bit_floor(length - done);
          tracker.touch(allocation.shadow, offset + done, piece, lane);
        }
      }
      places[lane] = allocation.data + offset;
      inside[count++] = address;
      mask &= ~(Mask{1} << lane);
    });
    count_traffic(block, allocation, access, {inside.data(), count});
  }
  if (access.strong && access.reads) block.clock.strong_read();
  if (access.strong && access.writes) block.clock.strong_write();
}

// The 32 banks serve 128 bytes a pass, so wide accesses go by half or quarter warps. Within such a
// group, distinct addresses that start in the same bank need a pass each.
uint64_t bank_conflicts(const Addresses& offsets, Mask mask, unsigned width) {
  unsigned unit = std::max(width, 4u);
  int shift = std::countr_zero(unit);
  unsigned group = 128 / unit;
  uint64_t conflicts = 0;
  for (unsigned first = 0; first < warp_size; first += group) {
    std::array<uint8_t, 32> depth{};
    std::array<std::array<uint32_t, warp_size>, 32> queued;
    unsigned passes = 1;
    for_each_lane(mask & all_lanes >> (warp_size - group) << first, [&](int lane) {
      uint32_t word = offsets[lane] >> shift;
      unsigned bank = word & (group - 1);
      for (unsigned i = 0; i < depth[bank]; ++i) {
        if (queued[bank][i] == word) return;
      }
      queued[bank][depth[bank]++] = word;
      passes = std::max<unsigned>(passes, depth[bank]);
    });
    conflicts += passes - 1;
  }
  return conflicts;
}

void locate_shared(Warp& warp, const Access& access, Mask mask, const Addresses& addresses,
                   Places& places) {
  Block& block = *warp.block;
  const Tracker<true> tracker(warp, access);
  Addresses offsets;
  for_each_lane(mask, [&](int lane) {
    warp.lane = lane;
    auto address = static_cast<uint32_t>(addresses[lane]);
    uint32_t nearest = (address + (1 << (region_shift - 1))) >> region_shift;
    if (nearest - 1 >= block.regions.size()) {
      fail(illegal, "out of bounds: shared address {:#x} is near no variable", address);
    }
    Extent region = block.regions[nearest - 1];
    int64_t within = int64_t{address} - (int64_t{nearest} << region_shift);
    if (within < 0 || within + access.width > region.size) {
      outside("shared", within, access.width, region.size);
    }
    uint64_t offset = offsets[lane] = region.offset + within;
    if (offset & (access.width - 1)) misaligned("shared", offset, access.width);
    tracker.touch(block.shared_shadow, offset, access.width, lane);
    places[lane] = &block.shared[offset];
  });
  ++block.counters.shared_requests;
  block.counters.bank_conflicts += bank_conflicts(offsets, mask, access.width);
}

void locate_local(Warp& warp, const Access& access, Mask mask, const Addresses& addresses,
                  Places& places) {
  Block& block = *warp.block;
  uint32_t size = block.kernel.frame_bytes;
  // The compiler passes structures with their padding, so arguments may hold undefined bytes.
  bool argument = access.space == Space::call;
  for_each_lane(mask, [&](int lane) {
    warp.lane = lane;
    uint64_t offset = addresses[lane];
    if (offset >= size || offset + access.width > size)
      outside("local", offset, access.width, size);
    if (offset & (access.width - 1)) misaligned("local", offset, access.width);
    size_t at = size_t{warp.first_thread + lane} * size + offset;
    if (access.writes) {
      std::memset(&block.frames_written[at], 1, access.width);
    } else if (!argument && std::memchr(&block.frames_written[at], 0, access.width)) {
      uninitialised("local", offset, access.width);
    }
    places[lane] = &block.frames[at];
  });
  if (!argument) block.counters.local_bytes += uint64_t{access.width} * std::popcount(mask);
}

void locate_param(Warp& warp, const Access& access, Mask mask, const Addresses& addresses,
                  Places& places) {
  const std::vector<std::byte>& params = warp.block->launch.params;
  for_each_lane(mask, [&](int lane) {
    warp.lane = lane;
    uint64_t offset = addresses[lane];
    if (access.writes) fail(illegal, "a write to the kernel's parameters, at offset {}", offset);
    if (offset >= params.size() || offset + access.width > params.size()) {
      outside("parameter", offset, access.width, params.size());
    }
    if (offset & (access.width - 1)) misaligned("parameter", offset, access.width);
    places[lane] = const_cast<std::byte*>(&params[offset]);
  });
}

void locate_in(Space space, Warp& warp, const Access& access, Mask mask, const Addresses& addresses,
               Places& places) {
  switch (space) {
    case Space::generic:
    case Space::global:
      return locate_global(warp, access, mask, addresses.data(), places,
                           [width = access.width](int) { return width; });
    case Space::shared: return locate_shared(warp, access, mask, addresses, places);
    case Space::local:
    case Space::call: return locate_local(warp, access, mask, addresses, places);
    case Space::param: return locate_param(warp, access, mask, addresses, places);
  }
}

bool is_broadcast(const Access& access, Mask mask, const Addresses& addresses) {
  if (access.writes || (access.space != Space::shared && access.space != Space::global))
    return false;
  uint64_t first = addresses[std::countr_zero(mask)];
  for (; mask; mask &= mask - 1) {
    if (addresses[std::countr_zero(mask)] != first) return false;
  }
  return true;
}

}  // namespace

void locate(Warp& warp, const Step& step, Mask mask, Places& places) {
  const uint64_t* base = warp.lanes<uint64_t>(step.operand[step.operands - 1]);
  Addresses addresses;
  for (int lane = 0; lane < warp_size; ++lane) addresses[lane] = base[lane] + step.immediate;
  if (step.access.space == Space::generic) {
    for (Space space : {Space::shared, Space::local, Space::param}) {
      Mask inside = 0;
      for_each_lane(mask, [&](int lane) {
        if (addresses[lane] >> window_shift != static_cast<uint64_t>(space)) return;
        addresses[lane] -= window(space);
        inside |= Mask{1} << lane;
      });
      if (inside) locate_in(space, warp, step.access, inside, addresses, places);
      mask &= ~inside;
    }
  }
  if (!mask) return;
  bool broadcast = is_broadcast(step.access, mask, addresses);
  int first = std::countr_zero(mask);
  // The first and last lanes are enough to record that several threads have read.
  if (broadcast) mask = Mask{1} << first | std::bit_floor(mask);
  locate_in(step.access.space, warp, step.access, mask, addresses, places);
  if (broadcast) places.fill(places[first]);
}

void locate_source(Warp& warp, uint8_t width, Mask mask, const uint64_t* addresses,
                   const uint32_t* lengths, Places& places) {
  locate_global(warp, {.space = Space::global, .width = width, .reads = true}, mask, addresses,
                places, [&](int lane) { return lengths[lane]; });
}

}  // namespace standin
