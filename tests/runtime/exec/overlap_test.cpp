// The overlap tests, against a list of every byte.

#include "runtime/exec/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bitset>

#include "tests/helpers/tensors.h"

namespace frit {
namespace {

constexpr int64_t arena_bytes = 1024;

struct Marked {
  Tensor tensor;
  std::bitset<arena_bytes> bytes;
  bool overlaps_itself = false;
};

Marked random_view(test::Random& random, char* arena) {
  const auto draw = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  const DType dtype = std::array{u8, f16, f32}.at(draw(3));
  const auto width = static_cast<int64_t>(size_of(dtype));
  const int64_t first = arena_bytes / 2 + (draw(17) - 8) * width;
  Tensor::Sizes shape;
  Tensor::Sizes strides;
  std::vector<int64_t> starts = {first};
  for (int64_t rank = draw(4); rank > 0; --rank) {
    shape.push_back(draw(5));
    strides.push_back(draw(25) - 12);
    for (const int64_t start : std::exchange(starts, {})) {
      for (int64_t i = 0; i < shape.back(); ++i)
        starts.push_back(start + i * strides.back() * width);
    }
  }
  Marked result{Tensor::borrow(arena + first, dtype, shape, strides), {}};
  for (const int64_t start : starts) {
    result.overlaps_itself |= result.bytes.test(start);
    for (int64_t i = 0; i < width; ++i) result.bytes.set(start + i);
  }
  return result;
}

TEST(Overlap, IsNeverMissedAndSeldomImagined) {
  alignas(8) std::array<char, arena_bytes> arena{};
  std::seed_seq seed{1};
  test::Random random(seed);
  int apart = 0;
  int told_apart = 0;
  for (int round = 0; round < 50000; ++round) {
    const Marked a = random_view(random, arena.data());
    const Marked b = random_view(random, arena.data());
    const bool shared = (a.bytes & b.bytes).any();
    const bool suspected = may_overlap(a.tensor, b.tensor);
    ASSERT_TRUE(suspected || !shared) << "round " << round;
    ASSERT_TRUE(may_overlap_itself(a.tensor) || !a.overlaps_itself) << "round " << round;
    apart += shared ? 0 : 1;
    told_apart += suspected ? 0 : 1;
  }
  EXPECT_GT(told_apart, apart * 3 / 4);
}

TEST(Overlap, AmongManyTensorsIsThatOfTheFirstPair) {
  alignas(8) std::array<char, arena_bytes> arena{};
  std::seed_seq seed{3};
  test::Random random(seed);
  for (int round = 0; round < 5000; ++round) {
    std::vector<Tensor> tensors(1 + random() % 6);
    std::vector<const Tensor*> pointers;
    pointers.reserve(tensors.size());
    for (Tensor& tensor : tensors) {
      if (random() % 8 != 0) tensor = random_view(random, arena.data()).tensor;
      pointers.push_back(&tensor);
    }
    const size_t first_written = random() % tensors.size();
    std::pair wanted(tensors.size(), tensors.size());
    for (size_t later = first_written; later < tensors.size(); ++later) {
      for (size_t earlier = 0; earlier < later; ++earlier) {
        if (tensors[later].defined() && tensors[earlier].defined() &&
            may_overlap(tensors[later], tensors[earlier]))
          wanted = std::min(wanted, {later, earlier});
      }
    }
    ASSERT_EQ(first_overlap(pointers, first_written), wanted) << "round " << round;
  }
}

TEST(Overlap, AllowsEveryPermutedAndPaddedLayout) {
  std::seed_seq seed{2};
  test::Random random(seed);
  for (int round = 0; round < 1000; ++round) {
    Tensor::Sizes shape(random() % 4);
    std::ranges::generate(shape, [&] { return random() % 4; });
    ASSERT_FALSE(
        may_overlap_itself(test::strided_copy(random, test::random_tensor(random, f32, shape))));
  }
}

}  // namespace
}  // namespace frit
