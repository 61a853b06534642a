// Remembers who last wrote and read each byte, to find uninitialised reads and races.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace standin {

// One access: a time in the high bits, then flags, then the thread within its block.
using Stamp = uint64_t;

namespace stamp {
constexpr Stamp never = 0;
constexpr Stamp before_launch = 1;
constexpr Stamp thread = 1023;
constexpr Stamp strong = 1 << 10;      // Atomic or volatile.
constexpr Stamp many_lanes = 1 << 11;  // Stands for reads by several threads of one warp.
constexpr Stamp many_warps = 1 << 12;
constexpr Stamp in_flight = 1 << 13;  // A cp.async that its thread has not waited for.
constexpr Stamp tick = 1 << 14;
}  // namespace stamp

// The order that synchronisation has set up within a launch. Blocks run one after another, so a
// time says which block made an access, and between which barriers.
class Clock {
 public:
  Clock();
  Clock(const Clock&) = delete;
  ~Clock();

  void start_block();
  void barrier() { barrier_ = now_ += stamp::tick; }
  void sync_warp(unsigned first_thread, uint32_t lanes);

  // A block hands its accesses to later ones by a fence and then a strong write. A later block
  // takes them by any strong read.
  void fence() { fenced_ = now_ += stamp::tick; }
  void strong_write() { published_ = fenced_; }
  void strong_read() { acquired_ = true; }

  Stamp now() const { return now_; }
  Stamp launch_start() const { return launch_; }
  Stamp block_start() const { return block_; }

  // Whether `earlier`, an access of this launch, happens before what `thread` does now.
  bool orders(Stamp earlier, unsigned thread) const {
    if (earlier < block_) return acquired_ && handed_on(earlier);
    if (earlier < barrier_) return true;
    if (earlier & stamp::many_warps) return false;
    unsigned other = earlier & stamp::thread;
    if (other == thread && !(earlier & stamp::many_lanes)) return true;
    return other / 32 == thread / 32 && earlier < warp_synced_[thread] &&
           earlier < warp_synced_[other];
  }

  // One stamp that stands for both reads, which are of this block.
  Stamp merge_reads(Stamp earlier, Stamp read) const {
    if (orders(earlier, read & stamp::thread)) return read;
    Stamp differ = (earlier ^ read) & stamp::thread;
    Stamp flags = (earlier & (stamp::many_lanes | stamp::many_warps)) |
                  (differ >= 32 ? stamp::many_warps : 0) | (differ ? stamp::many_lanes : 0);
    return (read & (earlier | ~stamp::strong)) | flags;
  }

  std::string describe(Stamp earlier) const;

 private:
  bool handed_on(Stamp earlier) const;

  Stamp now_;
  Stamp launch_;
  Stamp block_ = 0;
  Stamp barrier_ = 0;
  Stamp fenced_ = 0;
  Stamp published_ = 0;
  bool acquired_ = false;
  std::vector<std::pair<Stamp, Stamp>> handed_on_;  // Sorted spans of time.
  std::array<Stamp, 1024> warp_synced_{};
};

// The state is made page by page on first use, and only as fine as the accesses to that page, so
// untouched gigabytes cost almost nothing.
class Shadow {
 public:
  struct Cell {
    Stamp write;
    Stamp read;
  };

  Shadow(uint64_t size, bool initialised);

  // The cells of exactly these bytes. `width` is a power of two that divides `offset`.
  std::pair<Cell*, Cell*> cells(uint64_t offset, unsigned width) {
    Page& page = pages_[offset / page_size];
    if (!page.cells || width >> page.shift == 0) refine(offset / page_size, width);
    Cell* first = &page.cells[offset % page_size >> page.shift];
    return {first, first + (width >> page.shift)};
  }

  // For work outside kernels, which stream order keeps from racing.
  void set(uint64_t offset, uint64_t size, bool initialised);

  // The length of the leading run of bytes whose state is `initialised`.
  uint64_t run(uint64_t offset, uint64_t size, bool initialised) const;

 private:
  static constexpr uint64_t page_size = 16384;
  static constexpr unsigned coarsest = 16;

  struct Page {
    std::unique_ptr<Cell[]> cells;
    uint8_t shift = 0;         // A cell covers 1 << shift bytes.
    bool initialised = false;  // The state of every byte while there are no cells.
  };

  uint64_t bytes_in(uint64_t page) const { return std::min(page_size, size_ - page * page_size); }
  void refine(uint64_t index, unsigned width);

  uint64_t size_;
  std::vector<Page> pages_;
};

}  // namespace standin
