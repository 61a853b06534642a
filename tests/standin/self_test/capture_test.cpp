// Stream capture, and the launches of graphs.
#include <functional>
#include <optional>

#include "tests/standin/self_test/harness.h"

namespace standin_test {
namespace {

using testing::ElementsAre;

constexpr CUresult unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

class CaptureTest : public DriverTest {
 protected:
  void SetUp() override {
    DriverTest::SetUp();
    ok(cuStreamCreate(&stream_, CU_STREAM_DEFAULT));
  }

  void TearDown() override {
    if (graph_) ok(cuGraphExecDestroy(graph_));
    ok(cuStreamDestroy(stream_));
    DriverTest::TearDown();
  }

  // Gives what ending the capture does.
  CUresult capture(const std::function<void()>& work) {
    ok(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    work();
    CUgraph captured = nullptr;
    if (CUresult result = cuStreamEndCapture(stream_, &captured)) return result;
    ok(cuGraphInstantiateWithFlags(&graph_, captured, 0));
    return cuGraphDestroy(captured);
  }

  void expect_invalidates(const std::function<CUresult()>& call, CUresult code,
                          const std::string& text) {
    EXPECT_EQ(capture([&] { expect_fault(call(), code, text); }),
              CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }

  CUstream stream_ = nullptr;
  CUgraphExec graph_ = nullptr;
};

TEST_F(CaptureTest, ACopyReadsTheHostAtEachLaunch) {
  Buffer<int> x(std::vector{0, 0});
  int value = 1;
  ok(capture([&] {
    ok(cuMemcpyHtoDAsync(x.address, &value, 4, stream_));
    ok(cuMemsetD32Async(x.address + 4, value, 1, stream_));
  }));
  EXPECT_THAT(x.read(), ElementsAre(0, 0));
  for (value = 2; value < 4; ++value) {
    ok(cuGraphLaunch(graph_, stream_));
    EXPECT_THAT(x.read(), ElementsAre(value, 1));
  }
}

TEST_F(CaptureTest, WaitsAndUnsafeCallsInvalidateIt) {
  Buffer<int> x(1);
  CUdeviceptr address = 0;
  expect_invalidates([&] { return cuStreamSynchronize(stream_); }, unsupported, "for the stream");
  expect_invalidates([] { return cuCtxSynchronize(); }, unsupported, "for the device");
  expect_invalidates([&] { return cuMemAlloc(&address, 4); }, unsupported, "potentially unsafe");
  expect_invalidates([&] { return cuMemsetD32Async(x.address, 0, 1, nullptr); },
                     CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream");
  expect_invalidates([&] { return cuMemFreeAsync(x.address, stream_); }, CUDA_ERROR_INVALID_VALUE,
                     "no graph allocated");
}

TEST_F(CaptureTest, ARelaxedThreadMayMakeUnsafeCalls) {
  ok(capture([] {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    ok(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_NO_THROW(Buffer<int>(1));
    ok(cuThreadExchangeStreamCaptureMode(&mode));
  }));
}

TEST_F(CaptureTest, AGraphsMemoryMustBeFreedBeforeItsNextLaunch) {
  CUdeviceptr address = 0;
  ok(capture([&] { ok(cuMemAllocAsync(&address, 4, stream_)); }));
  ok(cuGraphLaunch(graph_, stream_));
  expect_fault(cuGraphLaunch(graph_, stream_), CUDA_ERROR_INVALID_VALUE, "is not freed");
  ok(cuMemFreeAsync(address, stream_));
  ok(cuStreamSynchronize(stream_));
}

TEST_F(CaptureTest, AGraphNeedsItsModules) {
  auto program = std::make_optional<Program>(compile("KERNEL f() {}"));
  ok(capture([&] { ok(program->launch("f", {.stream = stream_})); }));
  program.reset();
  ok(cuGraphLaunch(graph_, stream_));
  expect_fault(cuStreamSynchronize(stream_), CUDA_ERROR_ILLEGAL_INSTRUCTION, "is unloaded");
}

}  // namespace
}  // namespace standin_test
