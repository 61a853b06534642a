// Device functions by which the threads of a team merge values.
//
// A block is (ACROSS, members, teams). The threads of a team that share threadIdx.x work on one
// row. A team is a power of two threads within a warp, or else whole warps. An `Op` has a `State`,
// an `identity` and a commutative `merge`.

#include "codegen/cuda/prelude/prelude.h"

namespace frit::cuda {

std::span<const Definition> team_definitions() {
  static const std::vector<Definition> definitions = {
      {{"forget"}, R"(
// Makes the compiler compute again what depends on `x`, where keeping it would take registers.
FN void forget(int& x) { asm volatile("" : "+r"(x)); })"},
      {{"Each"}, R"(
template <class Op, int W> struct Each {
  typedef Pack<typename Op::State, W, false> State;
  static FN State identity() {
    State s;
    EACH(e, W) s[e] = Op::identity();
    return s;
  }
  static FN State merge(State a, State b) {
    EACH(e, W) a[e] = Op::merge(a[e], b[e]);
    return a;
  }
};)"},
      {{"share", "shared"}, R"(
// Every thread of the block takes part.
template <class T> FN void share(bool writes, int slot, T value) {
  const Words<T> words = words_of(value);
  __syncthreads();
  if (writes) EACH(i, words.count) scratch[i][slot] = words.at[i];
  __syncthreads();
}
template <class T> FN T shared(int slot) {
  Words<T> words;
  EACH(i, words.count) words.at[i] = scratch[i][slot];
  return from_words(words);
})"},
      {{"merge_team"}, R"(
template <class Op, class State> FN State merge_lanes(State s, int lanes) {
  if constexpr (sizeof(State) == 4) {
    EACH(i, 5) {
      if (ACROSS << i >= lanes) break;
      s = Op::merge(s, shuffle_xor(s, ACROSS << i));
    }
  } else {
#pragma unroll 1
    for (int step = ACROSS; step < lanes; step *= 2) s = Op::merge(s, shuffle_xor(s, step));
  }
  return s;
}
// Gives every member of the team the merge of all their states.
template <class Op, class State> FN State merge_team(State s) {
  const int threads = ACROSS * blockDim.y;
  if (threads <= 32) return merge_lanes<Op>(s, threads);
  share(LANE < ACROSS, WARP * ACROSS + LANE, merge_lanes<Op>(s, 32));
  const int slots = threads / 32 * ACROSS;
  s = LANE < slots ? shared<State>(threadIdx.z * slots + LANE) : Op::identity();
#pragma unroll 1
  for (int slot = LANE + 32; ACROSS > 1 && slot < slots; slot += 32)
    s = Op::merge(s, shared<State>(threadIdx.z * slots + slot));
  return merge_lanes<Op>(s, 32);
})"},
      {{"scan_team"}, R"(
// `carry` merged with the states of the earlier members. Then merges all of them into `carry`.
template <class Op, class State> FN State scan_team(State s, State& carry) {
  const int threads = ACROSS * blockDim.y, lanes = min(threads, 32), rank = LANE & lanes - 1;
#pragma unroll 1
  for (int step = ACROSS; step < lanes; step *= 2) {
    const State earlier = shuffle(s, LANE - step);
    if (rank >= step) s = Op::merge(earlier, s);
  }
  State before = shuffle(s, LANE - ACROSS);
  if (rank < ACROSS) before = Op::identity();
  State all = shuffle(s, LANE - rank + lanes - ACROSS + threadIdx.x);
  if (threads > 32) {
    share(LANE < ACROSS, WARP * ACROSS + LANE, all);
    all = Op::identity();
#pragma unroll 1
    for (int warp = threadIdx.z * threads / 32; warp < (threadIdx.z + 1) * threads / 32; ++warp) {
      if (warp == WARP) before = Op::merge(all, before);
      all = Op::merge(all, shared<State>(warp * ACROSS + threadIdx.x));
    }
  }
  before = Op::merge(carry, before);
  carry = Op::merge(carry, all);
  return before;
})"},
      {{"merge_block"}, R"(
// Gives each member of the first team the merge of that member's state in every team.
template <class Op, class State> FN State merge_block(State s) {
  if (blockDim.z == 1) return s;
  share(true, THREAD, s);
#pragma unroll 1
  for (int team = 1; team < blockDim.z && threadIdx.z == 0; ++team)
    s = Op::merge(s, shared<State>(team * blockDim.y + threadIdx.y));
  return s;
})"},
  };
  return definitions;
}

}  // namespace frit::cuda
