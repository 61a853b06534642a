#include "runtime/cpu/bins.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "runtime/cpu/pool.h"
#include "support/fail.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

template <class Work>
void with_type(DType dtype, const Work& work) {
  if (dtype == f32) return work(float{});
  if (dtype == f64) return work(double{});
  if (dtype == i32) return work(int32_t{});
  ensure(dtype == i64, "bins hold four or eight bytes");
  work(int64_t{});
}

// Integers wrap, and NaN wins.
template <class T>
T merged(Combiner combiner, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (combiner) {
    case Combiner::sum: return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
    case Combiner::prod: return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    case Combiner::min: return b < a || std::isnan(b) ? b : a;
    case Combiner::max: return b > a || std::isnan(b) ? b : a;
  }
  broken("unknown combiner");
}

}  // namespace

Bins::Bins(const Instruction& store, void* buffer, int64_t count, int64_t groups)
    : dtype_(store.dtype),
      combiner_(store.combiner.value()),
      buffer_(buffer),
      count_(count),
      groups_(groups),
      bytes_(round_up(count * static_cast<int64_t>(size_of(dtype_)), 64)),
      copies_(allocate(bytes_ * (groups - 1))) {}

void* Bins::of(int64_t group) const {
  return group == 0 ? buffer_ : static_cast<char*>(copies_.get()) + (group - 1) * bytes_;
}

void* Bins::start(int64_t group) const {
  if (group == 0) return buffer_;
  with_type(dtype_, [&]<class T>(T) {
    // Adding +0 to a bin that holds -0 would change it.
    const Number empty = combiner_ == Combiner::sum ? -0.0 : identity_of(combiner_, dtype_);
    std::fill_n(static_cast<T*>(of(group)), count_,
                std::visit([](auto number) { return static_cast<T>(number); }, empty));
  });
  return of(group);
}

void Bins::merge() const {
  with_type(dtype_, [&]<class T>(T) {
    T* const to = static_cast<T*>(buffer_);
    for (int64_t group = 1; group < groups_; ++group) {
      std::transform(to, to + count_, static_cast<const T*>(of(group)), to,
                     [&](T a, T b) { return merged(combiner_, a, b); });
    }
  });
}

}  // namespace frit::cpu
