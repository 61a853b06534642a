// An element becomes an unsigned key whose order is the wanted one, with its position to break
// ties. A few of a long row are picked against a rising threshold. Otherwise the row is sorted.

#include "runtime/cpu/sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "runtime/cpu/threads.h"

namespace frit::cpu {
namespace {

template <class T>
auto key_of(T x, bool descending) {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Key top = Key{1} << (8 * sizeof(T) - 1);
  Key key = std::bit_cast<Key>(x + 0) ^ top;  // Adding 0 makes -0 the same as 0.
  if constexpr (std::floating_point<T>) key = std::isnan(x) ? ~Key{0} : x < 0 ? ~key ^ top : key;
  return descending ? ~key : key;
}

template <class T, class Position>
class RowSorter {
 public:
  explicit RowSorter(const Sorting& job) : job_(job) {}

  void sort(int64_t row) {
    const T* const x = static_cast<const T*>(job_.keys) + row * job_.length;
    constexpr int64_t least_ratio = 8;
    const int64_t taken = job_.count * least_ratio <= job_.length ? job_.count : job_.length;
    entries_.resize(taken);
    for (int64_t at = 0; at < taken; ++at) entries_[at] = entry(x, at);
    if (taken < job_.length) job_.descending ? pick<true>(x) : pick<false>(x);
    constexpr int64_t least_for_digits = 48 * sizeof(T);
    if (taken == job_.length && taken >= least_for_digits) {
      sort_by_digits();
    } else {
      std::sort(entries_.begin(), entries_.end());
    }
    for (int64_t at = 0; at < job_.count; ++at)
      job_.positions[row * job_.count + at] = entries_[at].position;
  }

 private:
  struct Entry {
    decltype(key_of(T(), false)) key;
    Position position;
    bool operator<(const Entry& other) const {
      return (key < other.key) | ((key == other.key) & (position < other.position));
    }
  };

  Entry entry(const T* x, int64_t at) const {
    return {key_of(x[at], job_.descending), static_cast<Position>(at)};
  }

  // Drops all but the best `count`, and gives the last of those.
  Entry trim() {
    std::nth_element(entries_.begin(), entries_.begin() + job_.count - 1, entries_.end());
    entries_.resize(job_.count);
    return entries_.back();
  }

  // Most blocks have nothing beyond the threshold, which a vectorized test finds.
  template <bool Descending>
  void pick(const T* x) {
    constexpr int64_t block = 32;
    Entry last = trim();
    for (int64_t first = job_.count; first < job_.length; first += block) {
      const int64_t end = std::min(first + block, job_.length);
      if (end - first == block) {
        const T limit = x[last.position];
        int beyond = 0;
#pragma omp simd reduction(| : beyond)
        for (int64_t at = 0; at < block; ++at)
          beyond |= (Descending ? x[first + at] <= limit : x[first + at] >= limit) ? 0 : -1;
        if (beyond == 0) continue;
      }
      size_t size = entries_.size();
      entries_.resize(size + block);
      for (int64_t at = first; at < end; ++at) {
        entries_[size] = entry(x, at);
        size += entries_[size].key < last.key ? 1 : 0;
      }
      entries_.resize(size);
      if (size >= 2 * job_.count) last = trim();
    }
    trim();
  }

  // Each pass is stable, so positions stay in order.
  void sort_by_digits() {
    std::array<std::array<Position, 256>, sizeof(T)> starts{};
    for (const Entry& one : entries_) {
#pragma GCC unroll 8
      for (size_t digit = 0; digit < sizeof(T); ++digit)
        ++starts[digit][one.key >> 8 * digit & 255];
    }
    spare_.resize(entries_.size());
    for (size_t digit = 0; digit < sizeof(T); ++digit) {
      auto& next = starts[digit];
      if (next[entries_[0].key >> 8 * digit & 255] == entries_.size()) continue;
      std::exclusive_scan(next.begin(), next.end(), next.begin(), Position{0});
      for (const Entry& one : entries_) spare_[next[one.key >> 8 * digit & 255]++] = one;
      entries_.swap(spare_);
    }
  }

  const Sorting& job_;
  std::vector<Entry> entries_, spare_;
};

template <class T, class Position>
void sort_as(const Sorting& job) {
  const auto sort_some = [&](int64_t begin, int64_t end) {
    RowSorter<T, Position> sorter(job);
    for (int64_t row = begin; row < end; ++row) sorter.sort(row);
  };
  constexpr int64_t least_shared = 1 << 12;
  if (job.rows == 1 || job.rows * job.length < least_shared) return sort_some(0, job.rows);
  share(job.rows, sort_some);
}

}  // namespace

void sort_rows(const Sorting& sorting) {
  if (sorting.dtype == i64) return sort_as<int64_t, uint64_t>(sorting);
  if (sorting.dtype == f64) return sort_as<double, uint64_t>(sorting);
  sorting.length <= std::numeric_limits<uint32_t>::max() ? sort_as<float, uint32_t>(sorting)
                                                         : sort_as<float, uint64_t>(sorting);
}

}  // namespace frit::cpu
