// Device functions that load and store whole vectors, and that update elements atomically.

#include "codegen/cuda/prelude/prelude.h"

namespace frit::cuda {

std::span<const Definition> memory_definitions() {
  static const std::vector<Definition> definitions = {
      {{"Pack"}, R"(
// W elements that move as one access, or as several of 16 bytes.
template <class T, int W, bool Narrow = (sizeof(T) < 4 && sizeof(T) * W >= 4)>
struct alignas((sizeof(T) * W | 16) & (0 - (sizeof(T) * W | 16))) Pack {
  T elements[W];
  FN T& operator[](int e) { return elements[e]; }
};
// Narrow elements stay several to a register.
template <class T, int W> struct alignas(sizeof(T) * W) Pack<T, W, true> {
  static constexpr int count = sizeof(T) * W / 4, bits = 8 * sizeof(T);
  struct Element {
    unsigned& word;
    int shift;
    FN operator T() const { return T(word >> shift); }
    FN void operator=(T x) {
      const unsigned mask = (1u << bits) - 1 << shift;
      word = word & ~mask | unsigned(x) << shift & mask;
    }
  };
  unsigned words[count] = {};
  FN Element operator[](int e) { return {words[e * bits / 32], e * bits % 32}; }
};)"},
      {{"pack_f16"}, R"(
template <int W> FN Pack<u16, W> pack_f16(Pack<float, W> x) {
  Pack<u16, W> v;
  EACH(i, W / 2) v.words[i] = to_f16_pair(x[2 * i], x[2 * i + 1]);
  return v;
})"},
      {{"pack_bf16"}, R"(
template <int W> FN Pack<u16, W> pack_bf16(Pack<float, W> x) {
  Pack<u16, W> v;
  EACH(i, W / 2) v.words[i] = to_bf16_pair(x[2 * i], x[2 * i + 1]);
  return v;
})"},
      {{"Words", "words_of", "from_words"}, R"(
template <class T> struct Words {
  static constexpr int count = (sizeof(T) + 3) / 4;
  unsigned at[count];
};
template <class T> FN Words<T> words_of(T value) {
  Words<T> words = {};
  memcpy(&words, &value, sizeof value);
  return words;
}
template <class T> FN T from_words(Words<T> words) {
  T value;
  memcpy(&value, &words, sizeof value);
  return value;
})"},
      {{"shuffle"}, R"(
// The value that another lane holds. The whole warp takes part.
template <class T> FN T shuffle(T value, int lane) {
  Words<T> words = words_of(value);
  EACH(i, words.count) words.at[i] = __shfl_sync(~0u, words.at[i], lane & 31);
  return from_words(words);
})"},
      {{"shuffle_xor"}, R"(
template <class T> FN T shuffle_xor(T value, int bits) {
  Words<T> words = words_of(value);
  EACH(i, words.count) words.at[i] = __shfl_xor_sync(~0u, words.at[i], bits);
  return from_words(words);
})"},
      {{"inside"}, R"(
// Bit e says whether first + e is in [0, count).
template <int W> FN unsigned inside(Index first, Index count) {
  const int from = max(Index(0), min(-first, Index(W)));
  const int to = max(Index(0), min(count - first, Index(W)));
  return (1u << to) - 1 >> from << from;
})"},
      {{"bit_of"}, R"(
// Bit e says whether first + e is `index`. The bits are hidden from the compiler, which would make a
// switch of them.
template <int W> FN unsigned bit_of(Index first, i64 index) {
  const u64 distance = u64(index) - u64(first);
  unsigned bits = distance < W ? 1u << int(distance) : 0;
  asm("" : "+r"(bits));
  return bits;
})"},
      {{"skew_of"}, R"(
// How many elements past the start of an aligned vector an address is.
template <int W, class T> FN int skew_of(const T* at) { return u64(at) / sizeof(T) % W; })"},
      {{"load_if"}, R"(
template <int W, class T> FN Pack<T, W> load_if(const T* at, bool wanted) {
  Pack<T, W> v = {};
  if (wanted) v = *(const Pack<T, W>*)at;
  return v;
})"},
      {{"store_if"}, R"(
template <int W, class T> FN void store_if(T* at, Pack<T, W> v, bool wanted) {
  if (wanted) *(Pack<T, W>*)at = v;
})"},
      {{"load_some"}, R"(
// The elements of an aligned vector whose bits are set. The others are 0.
template <int W, class T> FN Pack<T, W> load_some(const T* at, unsigned wanted) {
  const bool whole = wanted == (1 << W) - 1;
  Pack<T, W> v = load_if<W>(at, whole);
  if (!whole && wanted != 0) {
    EACH(e, W) if (wanted >> e & 1) v[e] = at[e];
  }
  return v;
})"},
      {{"store_some"}, R"(
template <int W, class T> FN void store_some(T* at, Pack<T, W> v, unsigned wanted) {
  const bool whole = wanted == (1 << W) - 1;
  store_if<W>(at, v, whole);
  if (!whole && wanted != 0) {
    EACH(e, W) if (wanted >> e & 1) at[e] = v[e];
  }
})"},
      {{"funnel"}, R"(
template <int By, int N, class T> FN void slide(T (&x)[N], bool slides) {
  EACH(e, N - By) {
    const T stays = x[e], moves = x[e + By];
    x[e] = slides ? moves : stays;
  }
}
// W elements of two joined vectors, from `first` on, without indexing registers.
template <int W, class T>
FN Pack<T, W, false> funnel(Pack<T, W, false> low, Pack<T, W, false> high, int first) {
  T joined[2 * W];
  EACH(e, W) joined[e] = low[e], joined[W + e] = high[e];
  if (W > 4) slide<4>(joined, first & 4);
  if (W > 2) slide<2>(joined, first & 2);
  slide<1>(joined, first & 1);
  EACH(e, W) low[e] = joined[e];
  return low;
}
template <int W, class T>
FN Pack<T, W, true> funnel(Pack<T, W, true> low, Pack<T, W, true> high, int first) {
  constexpr int count = Pack<T, W, true>::count;
  const int bytes = first * sizeof(T);
  unsigned joined[2 * count];
  EACH(i, count) joined[i] = low.words[i], joined[count + i] = high.words[i];
  if (count > 2) slide<2>(joined, bytes & 8);
  if (count > 1) slide<1>(joined, bytes & 4);
  EACH(i, count) low.words[i] = __funnelshift_r(joined[i], joined[i + 1], 8 * bytes);
  return low;
})"},
      {{"load_skewed"}, R"(
// As load_some, at any alignment: each lane loads the aligned vector in which its elements begin,
// and takes the rest from the next lane. The whole warp takes part.
template <int W, class T>
FN Pack<T, W> load_skewed(const T* buffer, Index size, Index at, unsigned wanted) {
  const int skew = skew_of<W>(buffer + at);
  if (!__any_sync(~0u, skew != 0)) return load_some<W>(buffer + at, wanted);
  const Index start = at - skew;
  Pack<T, W> v = load_some<W>(buffer + start, wanted ? inside<W>(start, size) : 0);
  Pack<T, W> next = shuffle(v, LANE + 1);
  const bool adjacent = shuffle(wanted ? start : -4 * W, LANE + 1) == start + W;
  if (!adjacent && wanted >> (W - skew) != 0)
    next = load_some<W>(buffer + start + W, inside<W>(start + W, size));
  v = funnel(v, next, skew);
  if (wanted != (1 << W) - 1) {
    EACH(e, W) if (!(wanted >> e & 1)) v[e] = 0;
  }
  return v;
})"},
      {{"store_skewed"}, R"(
// As store_some, at any alignment: each lane hands the end of its vector to the next. The whole
// warp takes part.
template <int W, class T>
FN void store_skewed(T* buffer, Index at, Pack<T, W> v, unsigned wanted) {
  const int skew = skew_of<W>(buffer + at);
  if (__any_sync(~0u, skew != 0)) {
    const bool receives = shuffle(at, LANE - 1) == at - W;
    const bool hands_on = shuffle(at, LANE + 1) == at + W;
    const unsigned received = shuffle(wanted, LANE - 1);
    const Pack<T, W> previous = shuffle(v, LANE - 1);
    EACH(e, W) if (!hands_on && e >= W - skew && wanted >> e & 1) buffer[at + e] = v[e];
    if (skew != 0) v = funnel(previous, v, W - skew);
    wanted = (wanted << W | (receives ? received : 0)) >> (W - skew) & (1 << W) - 1;
  }
  store_some<W>(buffer + at - skew, v, wanted);
})"},
      {{"update"}, R"(
template <class Bits, class T, class Change> FN void update(T* at, Change change) {
  Bits seen = *(volatile Bits*)at, expected, desired;
  do {
    expected = seen;
    T value;
    memcpy(&value, &expected, sizeof value);
    value = change(value);
    memcpy(&desired, &value, sizeof value);
    seen = atomicCAS((Bits*)at, expected, desired);
  } while (seen != expected);
})"},
      {{"update_byte"}, R"(
// No atomic is one byte wide, and a wider one would reach outside the buffer, so bytes take a lock.
// Lanes take turns, so that none waits for a lock that its own warp holds.
__device__ int byte_locks[1024];
template <class T, class Change> FN void update_byte(T* at, Change change) {
  int* lock = byte_locks + u64(at) % 1024;
  for (unsigned waiting = __activemask(), lanes = waiting; waiting != 0; waiting &= waiting - 1) {
    if (LANE == __ffs(waiting) - 1) {
      while (atomicCAS(lock, 0, 1) != 0) {}
      __threadfence();
      *(volatile T*)at = change(*(volatile T*)at);
      __threadfence();
      atomicExch(lock, 0);
    }
    __syncwarp(lanes);
  }
})"},
  };
  return definitions;
}

}  // namespace frit::cuda
