// FRIT_CUDA_LAUNCH changes how kernels are launched, and not what they give.

#include <cstdlib>

#include "tests/runtime/cuda/harness.h"

namespace frit::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr auto softmax = "input x: f32[m, n]\noutput y = softmax(x)";

class LaunchParameters : public testing::Test {
 protected:
  void TearDown() override { unsetenv("FRIT_CUDA_LAUNCH"); }
  static void set(const char* text) { setenv("FRIT_CUDA_LAUNCH", text, 1); }
};

TEST_F(LaunchParameters, MoveTheLimits) {
  set("vectors=2,resident=1000,split=4");
  OnGpu program(softmax);
  EXPECT_EQ(program.at({{3, 8}}), "resident2_aligned");
  EXPECT_EQ(program.at({{3, 1000}}), "resident2_aligned");
  EXPECT_EQ(program.at({{3, 1004}}), "streamed_aligned");
  EXPECT_EQ(program.at({{3, 9000}}), "split_aligned");
  EXPECT_EQ(program.at({{4, 9000}}), "streamed_aligned");
}

TEST_F(LaunchParameters, SizeTheBlocksOfEverySchedule) {
  for (const int threads : {64, 1024}) {
    set(("vectors=8,resident=0,split=0,threads=" + std::to_string(threads)).c_str());
    EXPECT_EQ(OnGpu("input x: bf16[m, n]\noutput y = softmax(x)").at({{2, 70001}}),
              "streamed_ragged");
    if (StandinLaunch launch; standin::probe() != nullptr) {
      ASSERT_TRUE(standin::probe()->launch(-1, &launch));
      EXPECT_EQ(launch.block[1], threads);
    }
    EXPECT_EQ(OnGpu("input x: f32[m, n]\noutput y = sum(x, 0)").at({{3000, 36}}),
              "streamed_aligned");
    EXPECT_THAT(OnGpu("input x: f32[n]\noutput y = x + 1").at({{70000}}), StartsWith("pointwise8"));
  }
}

TEST_F(LaunchParameters, AreChecked) {
  const std::pair<const char*, const char*> cases[] = {
      {"threads=96", "threads must be a power of two from 64 to 1024"},
      {"split=1,vectors=16", "\"vectors=16\", but vectors must be a power of two from 1 to 8"},
      {"resident=-1", "resident must be a whole number from 0"},
      {"split=4k", "split must be a whole number"},
      {"split=", "split must be a whole number"},
      {"threads", "none of threads=N"},
      {"team=32", "FRIT_CUDA_LAUNCH has \"team=32\", which is none of"}};
  for (const auto& [text, message] : cases) {
    set(text);
    EXPECT_THAT(error_of([] { OnGpu{softmax}; }), HasSubstr(message));
  }
}

}  // namespace
}  // namespace frit::test
