// Streams, contexts, memory, faults and index widths.

#include <fmt/core.h>

#include <cstdlib>
#include <iostream>
#include <thread>

#include "codegen/cuda/variants.h"
#include "frit/embedding.h"
#include "fusion/kernel/builder.h"
#include "runtime/backend.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "tests/runtime/cuda/caller.h"
#include "tests/runtime/cuda/harness.h"

namespace frit::test {
namespace {

using testing::HasSubstr;

constexpr auto softmax_text = "input x: f32[m, n]\noutput y = softmax(x)";
constexpr auto lookup_text = "input x: f32[n]\ninput at: i64[m]\noutput y = index_select(x, 0, at)";

Tensor indices(const std::vector<double>& values) {
  return Tensor::from(values, i64, {static_cast<int64_t>(values.size())}).to(gpu());
}

class Emulated : public testing::Test {
 protected:
  void SetUp() override {
    if (probe == nullptr) GTEST_SKIP() << "needs the stand-in driver's counters";
  }
  const standin::Probe* probe = standin::probe();
};

TEST(Streams, CarryAllOfACall) {
  const Caller caller;
  CUstream stream = nullptr;
  cuda::check(caller.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create");
  {
    OnGpu step(
        "input x: f32[m, n]\ninput w: f32[n, 8]\ninput mask: bool[m, 1]\n"
        "output y = masked_select(matmul(softmax(x), w), mask)");
    const std::vector<Tensor> inputs = step.inputs({{4, 33000}, {33000, 8}, {4, 1}});
    std::vector<Tensor> placed;
    placed.reserve(inputs.size());
    for (const Tensor& input : inputs) placed.push_back(input.to(gpu(), stream));
    const Tensor y = step.program.run(placed, {.stream = stream})[0].to(Device::cpu(), stream);
    EXPECT_TRUE(is_close(y, reference_outputs(step.graph, inputs)[0], 1e-5));
  }
  synchronize(gpu(), stream);
  cuda::check(caller.cuStreamDestroy(stream), "destroy");
}

TEST(ForeignMemory, SuppliesOutputsAndTemporaries) {
  OnGpu step("input x: f32[m, m]\noutput y = exp(matmul(x, x))");
  const std::vector<Tensor> inputs = step.inputs({{4, 4}});
  const Tensor x = inputs[0].to(gpu());
  const Tensor arena = Tensor::empty(u8, {4096}, gpu());
  std::vector<void*> given;
  const Tensor y = [&] {
    const ForeignMemory memory(gpu(), [&](DType /*dtype*/, int64_t /*count*/) {
      given.push_back(static_cast<char*>(arena.data()) + 512 * given.size());
      return std::shared_ptr<void>(arena.owner(), given.back());
    });
    return step.program.run({x})[0];
  }();
  ASSERT_EQ(given.size(), 2);
  EXPECT_EQ(y.data(), given[1]);
  EXPECT_TRUE(is_close(y, reference_outputs(step.graph, inputs)[0], 1e-5));
}

TEST(Contexts, AreLeftAsTheCallerHadThem) {
  OnGpu softmax(softmax_text);
  const Caller caller;
  CUcontext before = nullptr;
  CUcontext after = nullptr;
  for (int round = 0; round < 2; ++round) {
    caller.cuCtxGetCurrent(&before);
    softmax.at({{3, 8}});
    caller.cuCtxGetCurrent(&after);
    EXPECT_EQ(after, before);
    caller.cuCtxSetCurrent(nullptr);
  }
}

TEST(Uploads, FreeThePinnedSourceAtOnce) {
  const Caller caller;
  void* pinned = nullptr;
  cuda::check(caller.cuMemHostAlloc(&pinned, sizeof(float), 0), "pin");
  const Tensor host = Tensor::borrow(pinned, f32, {1});
  host.elements<float>()[0] = 1;
  const Tensor placed = host.to(gpu());
  host.elements<float>()[0] = 2;
  EXPECT_EQ(placed.values()[0], 1);
  caller.cuMemFreeHost(pinned);
}

TEST(Programs, RunFromManyThreads) {
  OnGpu softmax(softmax_text);
  const auto inputs = softmax.inputs({{6, 40}});
  const Tensor want = reference_outputs(softmax.graph, inputs)[0];
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (int call = 0; call < 5; ++call)
        EXPECT_TRUE(is_close(softmax.program.run({inputs[0].to(gpu())})[0], want, 1e-6));
    });
  }
  threads.clear();
  EXPECT_EQ(softmax.program.stats().kernel_compiles, 1);
}

TEST(Faults, AreRaisedOnceAndLeaveTheProgramUsable) {
  OnGpu lookup(lookup_text);
  const Tensor x = lookup.inputs({{4}, {0}})[0].to(gpu());
  const Tensor bad = indices({1, 1e12, 2});
  const std::string message = "index_select: index 1000000000000 is out of range for size 4";

  lookup.program.run({x, bad});
  EXPECT_THAT(error_of([] { synchronize(gpu()); }), HasSubstr(message));
  EXPECT_THAT(error_of([&] { lookup.program.run({x, bad})[0].values(); }), HasSubstr(message));

  lookup.program.run({x, bad});
  empty_pool(gpu());
  EXPECT_THAT(error_of([&] { lookup.program.run({x, indices({0})}); }), HasSubstr(message));
  EXPECT_EQ(lookup.program.run({x, indices({3})})[0].values()[0], x.values()[3]);
}

TEST(Faults, OutliveTheirProgram) {
  const Tensor x = Tensor::from(std::vector{1.0}, f32, {1}).to(gpu());
  OnGpu(lookup_text).program.run({x, indices({-2})});
  EXPECT_THAT(error_of([] { synchronize(gpu()); }), HasSubstr("index -2 is out of range"));
}

TEST(Faults, IgnoreThreadsWithNoWork) {
  OnGpu divided(
      "input a: i32[m, n]\ninput b: i32[m, n]\noutput y = a // (b + 1) // (sum(b, 1, true) + 1)");
  divided.at({{3, 5}, {3, 5}});
  const Tensor ones = Tensor::from(std::vector{-1.0}, i32, {1, 1}).to(gpu());
  EXPECT_THAT(error_of([&] { divided.program.run({ones, ones})[0].values(); }),
              HasSubstr("integer division by zero"));
}

TEST(Memory, RunsOutAsAnOrdinaryError) {
  OnGpu outer("input x: f32[n]\noutput y = unsqueeze(x, 1) * x");
  const Tensor huge = outer.inputs({{1 << 20}})[0].to(gpu());
  EXPECT_THAT(error_of([&] { outer.program.run({huge}); }),
              HasSubstr("out of memory on cuda:0: 4398046511104 bytes are needed"));
  EXPECT_THAT(outer.at({{8}}), HasSubstr("pointwise"));
}

TEST(Indices, ReachPast32Bits) {
  constexpr int64_t stride = (int64_t{1} << 31) + 5;
  const Tensor memory = Tensor::empty(u8, {2 * stride + 3}, gpu());
  for (int row = 0; row < 3; ++row) {
    const std::array<uint8_t, 3> values = {1, 10, static_cast<uint8_t>(100 + row)};
    backend_for(gpu()).upload(static_cast<char*>(memory.data()) + row * stride, &values, 3,
                              nullptr);
  }
  const OnGpu sums("input x: u8[m, n]\noutput y = sum(x, 1)");
  const Tensor x = Tensor::borrow(memory.data(), u8, {3, 3}, {stride, 1}, gpu());
  EXPECT_THAT(sums.program.run({x})[0].values(), testing::ElementsAre(111, 112, 113));

  // The same memory as one dense tensor, of which the kernel reads three elements.
  const OnGpu picked("input x: u8[n]\ninput at: i64[m]\noutput y = index_select(x, 0, at)");
  std::vector<StepTime> profile;
  const Outputs y =
      picked.program.run({memory, indices({2, stride + 2, 2 * stride + 2})}, {.profile = &profile});
  EXPECT_THAT(y[0].values(), testing::ElementsAre(100, 101, 102));
  EXPECT_EQ(profile.at(0).variant, "general");
}

TEST(Indices, AreNarrowOnlyWhileTheyFit) {
  const Dim n = "n";
  const Dim i = index_symbol("i");
  KernelBuilder builder(
      {.name = "fill", .axes = {{i, n}}, .buffers = {{"y", f32, {n}, true}}, .sizes = {n}});
  builder.add({.opcode = Opcode::store,
               .dtype = f32,
               .operands = {builder.constant(1.0, f32)},
               .size = i,
               .buffer = 0});
  const auto table = cuda::variants_of(std::make_shared<Kernel>(builder.kernel()));
  const auto chosen = [&](int64_t size) {
    return table.rows()[table.find({std::array{size}, std::array{BufferArgument{}}, true})].name;
  };
  EXPECT_EQ(chosen(2'100'000'000), "pointwise4_aligned");
  EXPECT_EQ(chosen(int64_t{1} << 31), "general");
  EXPECT_EQ(chosen(int64_t{1} << 62), "general");
}

TEST(Targets, AreMachineCodeForAKnownGpuAndPtxForANewerOne) {
  EXPECT_TRUE(cuda::target_for(90).native);
  EXPECT_EQ(cuda::target_for(90).capability, 90);
  EXPECT_FALSE(cuda::target_for(91).native);
  EXPECT_EQ(cuda::target_for(91).capability, 90);
  EXPECT_THAT(error_of([] { cuda::target_for(35); }), HasSubstr("the GPU is sm_35"));
  EXPECT_THAT(error_of([] { cuda::target_named("hopper"); }),
              HasSubstr("unknown CUDA architecture \"hopper\": use one of sm_"));
  EXPECT_THAT(error_of([] { Tensor::empty(f32, {1}, Device::cuda(gpu().index + 99)); }),
              HasSubstr("there is no cuda:99"));
}

TEST_F(Emulated, ACallWaitsOnlyForADataDependentSize) {
  OnGpu softmax(softmax_text);
  OnGpu selected("input x: f32[n]\ninput mask: bool[n]\noutput y = masked_select(x, mask)");
  const Tensor x = softmax.inputs({{2, 40000}})[0].to(gpu());
  const auto inputs = selected.inputs({{50}, {50}});
  const std::vector placed{inputs[0].to(gpu()), inputs[1].to(gpu())};
  synchronize(gpu());
  probe->reset();
  softmax.program.run({x});
  EXPECT_EQ(probe->now().host_waits, 0);
  selected.program.run(placed);
  EXPECT_EQ(probe->now().host_waits, 1);
}

TEST(Scalars, MayStayOnTheHost) {
  for (const std::string body :
       {"output y = x * a + cast(k, f32), z = where(flag, h, -h), same = a",
        "output y = index_select(view(a, [1]), 0, cast(x * 0, i64)), z = slice(view(a, [1]), 0, 0, "
        "n)",
        "output y = matmul(view(x, [n, 1]), view(a, [1, 1]))", "output y = arange(to_size(k))",
        "y, t = while_loop(fn(y, t) { return t < 3 }, fn(y, t) { return y * a, t + 1 }, [a, "
        "k])\noutput y, t",
        "y, t = while_loop(fn(y, t) { return t < 0 }, fn(y, t) { return y * a, t + 1 }, [a, "
        "k])\noutput y, t",
        "output y = index_put(view(a, [1]), [cast(x * 0, i64)], x, accumulate=true)"}) {
    OnGpu step(
        "input x: f32[n]\ninput a: f32[]\ninput k: i64[]\ninput flag: bool[]\n"
        "input h: bf16[]\n" +
        body);
    const std::vector<Tensor> inputs = step.inputs({{9}, {}, {}, {}, {}});
    std::vector<Tensor> mixed = inputs;
    mixed[0] = inputs[0].to(gpu());
    const Outputs got = step.program.run(mixed);
    const std::vector<Tensor> want = reference_outputs(step.graph, inputs);
    for (size_t i = 0; i < want.size(); ++i) {
      EXPECT_EQ(got[i].device(), gpu());
      EXPECT_TRUE(is_close(got[i], want[i], 1e-5)) << body;
    }
  }
}

// Whoever waits learns of it, through the driver alone.
void fail_an_assertion() {
  const Caller caller;
  const OnGpu lookup(lookup_text);
  const Tensor x = Tensor::from(std::vector{1.0}, f32, {1}).to(gpu());
  lookup.program.run({x, indices({0})}, {.fatal_faults = true});
  const bool passes = caller.cuStreamSynchronize(nullptr) == CUDA_SUCCESS;
  lookup.program.run({x, indices({0, 7})}, {.fatal_faults = true});
  const bool fails = caller.cuStreamSynchronize(nullptr) == CUDA_ERROR_ASSERT;
  std::cerr << error_of([] { synchronize(gpu()); });
  std::_Exit(passes && fails ? 0 : 1);
}

TEST(Faults, CanBeAssertions) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(fail_an_assertion(), testing::ExitedWithCode(0),
              "index_select: index 7 is out of range for size 1");
}

// On hardware cuBLAS may choose not to round.
TEST_F(Emulated, ProductsUseTf32OnlyInTheCallsThatAllowIt) {
  const double fine = 1 + 0x1p-15;
  for (const Tensor::Sizes& shape : {Tensor::Sizes{2, 2}, Tensor::Sizes{1, 2, 2}}) {
    const OnGpu square(fmt::format("input x: f32[{}n, n]\noutput y = matmul(x, x)",
                                   shape.size() > 2 ? "b, " : ""));
    const Tensor x = Tensor::from(std::vector{fine, 0.0, 0.0, 1.0}, f32, shape).to(gpu());
    EXPECT_EQ(square.program.run({x}, {.allow_tf32 = true})[0].values()[0], 1);
    EXPECT_EQ(square.program.run({x})[0].values()[0], 1 + 0x1p-14);
  }
}

void run_on_a_driver_of(const char* version) {
  setenv("STANDIN_DRIVER_VERSION", version, 1);
  std::cerr << testing::PrintToString(cuda::toolkit_versions()) << " ";
  try {
    OnGpu(softmax_text).at({{2, 3}});
    std::cerr << "ran";
  } catch (const Error& error) {
    std::cerr << error.what();
  }
  std::_Exit(0);
}

TEST_F(Emulated, TheDriverDecidesTheVersionOfTheLibraries) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const testing::ExitedWithCode exits(0);
  EXPECT_EXIT(run_on_a_driver_of("13000"), exits, "^. 13, 12 . ran");
  // It runs where NVRTC 12 is installed.
  EXPECT_EXIT(run_on_a_driver_of("12080"), exits,
              "^. 12 . (ran|the NVIDIA driver is too old for NVRTC 13: update it to 580)");
  EXPECT_EXIT(run_on_a_driver_of("11080"), exits, "the NVIDIA driver is older than 525");
}

// NVRTC starts the driver to reach its cache.
void compile_and_see_if_the_driver_started() {
  const cuda::Library library({"libcuda.so.1"});
  const auto ask =
      reinterpret_cast<decltype(&cuDeviceGetCount)>(library.symbol("cuDeviceGetCount"));
  cuda::compile_source("extern \"C\" __global__ void f() {}", cuda::target_named("sm_90"));
  int count = 0;
  std::_Exit(ask(&count) == CUDA_ERROR_NOT_INITIALIZED ? 0 : 1);
}

TEST_F(Emulated, NvrtcKeepsNoCacheOfItsOwn) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_and_see_if_the_driver_started(), testing::ExitedWithCode(0), "");
}

TEST_F(Emulated, DestroyingAProgramDoesNotWait) {
  const Tensor x = Tensor::from(std::vector{5.0}, f32, {1}).to(gpu());
  synchronize(gpu());
  probe->reset();
  const Tensor y = OnGpu(lookup_text).program.run({x, indices({0})})[0];
  EXPECT_EQ(probe->now().host_waits, 0);
  EXPECT_EQ(y.values()[0], 5);
}

TEST_F(Emulated, NothingLeaks) {
  synchronize(gpu());
  const StandinStats before = probe->now();
  OnGpu(softmax_text).at({{2, 40000}});
  synchronize(gpu());
  EXPECT_EQ(probe->now().live_allocations, before.live_allocations);
  EXPECT_EQ(probe->now().live_modules, before.live_modules);
}

TEST_F(Emulated, TheSecondDeviceRunsOlderPtx) {
  OnGpu layer("input x: f32[m, 4]\noutput y = softmax(matmul(x, transpose(x, 0, 1)))");
  const auto inputs = layer.inputs({{5, 4}});
  const Device second = Device::cuda(1);
  const Program program = compile(layer.graph, {.device = second, .arch = "sm_75"});
  const Tensor y = program.run({inputs[0].to(second)})[0];
  EXPECT_EQ(y.device(), second);
  EXPECT_TRUE(is_close(y, reference_outputs(layer.graph, inputs)[0], 1e-5));
}

}  // namespace
}  // namespace frit::test
