#include "runtime/cpu/pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "support/fail.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

constexpr size_t alignment = 64;
constexpr size_t smallest_pooled = size_t{64} << 10;
constexpr size_t huge_page = size_t{2} << 20;

// After so long, faulting a block in again costs little beside the wait.
constexpr std::chrono::seconds usual_patience{60};

// Eight classes for each power of two, so that sizes that keep changing still meet old blocks.
size_t size_class(size_t bytes) { return round_up(bytes, std::bit_floor(bytes) / 8); }

void* map_pages(size_t bytes) {
  const size_t slack = bytes >= huge_page ? huge_page : 0;
  void* raw =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (raw == MAP_FAILED) return nullptr;
  if (slack == 0) return raw;
  const size_t head = -reinterpret_cast<uintptr_t>(raw) % huge_page;
  char* data = static_cast<char*>(raw) + head;
  if (head > 0) munmap(raw, head);
  munmap(data + bytes, slack - head);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

std::shared_ptr<void> allocate_small(size_t bytes) {
  std::shared_ptr<char[]> block = std::make_shared_for_overwrite<char[]>(bytes + alignment);
  char* data = block.get() + -reinterpret_cast<uintptr_t>(block.get()) % alignment;
  return {std::move(block), data};
}

}  // namespace

std::shared_ptr<void> allocate(size_t bytes) {
  try {
    if (bytes < smallest_pooled) return allocate_small(bytes);
    if (std::shared_ptr<void> block = Pool::shared().take(bytes)) return block;
  } catch (const std::bad_alloc&) {
    Pool::shared().release_idle_blocks();
  }
  fail("out of memory: cannot allocate {} bytes on the CPU", bytes);
}

Pool& Pool::shared() {
  static Pool* const pool = new Pool(usual_patience);
  return *pool;
}

std::shared_ptr<void> Pool::take(size_t bytes) {
  if (bytes > PTRDIFF_MAX) return nullptr;
  bytes = size_class(std::max(bytes, smallest_pooled));
  std::unique_lock lock(mutex_);
  const bool reused = reuse(bytes);
  // So one call that needed much memory does not set the limit for the rest of the job.
  if (const Clock::time_point now = Clock::now(); now >= next_expiry_) {
    next_expiry_ = now + patience_ / 4;
    trim(SIZE_MAX, now - patience_);
    peak_bytes_ = std::min(peak_bytes_, used_bytes_ + idle_bytes_);
  }
  if (!reused && !map(bytes)) return nullptr;
  const auto block = used_.begin();
  used_bytes_ += block->bytes;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  lock.unlock();
  return {block->data, [this, block](void* /*data*/) { give_back(block); }};
}

// The best fit within twice the size; among equals the latest, which is likeliest to be in cache.
bool Pool::reuse(size_t bytes) {
  for (auto fit = idle_.lower_bound(bytes); fit != idle_.end() && fit->first / 2 <= bytes; ++fit) {
    Blocks& blocks = fit->second;
    if (blocks.empty()) continue;
    used_.splice(used_.begin(), blocks, std::prev(blocks.end()));
    idle_bytes_ -= fit->first;
    return true;
  }
  return false;
}

bool Pool::map(size_t bytes) {
  idle_.try_emplace(bytes);
  Blocks fresh = {{nullptr, bytes, {}}};
  for (const size_t allowed : {std::max(peak_bytes_, used_bytes_ + bytes), size_t{0}}) {
    trim(allowed);
    fresh.front().data = map_pages(bytes);
    if (fresh.front().data == nullptr) continue;
    used_.splice(used_.begin(), fresh);
    return true;
  }
  return false;
}

void Pool::give_back(Blocks::iterator block) {
  const std::scoped_lock lock(mutex_);
  block->idle_since = Clock::now();
  used_bytes_ -= block->bytes;
  idle_bytes_ += block->bytes;
  Blocks& blocks = idle_[block->bytes];
  blocks.splice(blocks.end(), used_, block);
}

void Pool::trim(size_t allowed, Clock::time_point expired) {
  const auto oldest_of = [](const auto& entry) {
    return entry.second.empty() ? Clock::time_point::max() : entry.second.front().idle_since;
  };
  while (idle_bytes_ > 0) {
    auto& [bytes, blocks] = *std::ranges::min_element(idle_, {}, oldest_of);
    if (idle_bytes_ <= allowed && blocks.front().idle_since > expired) return;
    munmap(blocks.front().data, bytes);
    idle_bytes_ -= bytes;
    blocks.pop_front();
  }
}

void Pool::release_idle_blocks() {
  const std::scoped_lock lock(mutex_);
  trim(0);
  peak_bytes_ = used_bytes_;
}

}  // namespace frit::cpu
