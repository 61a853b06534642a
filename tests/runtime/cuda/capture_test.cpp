// Calls in CUDA graphs.

#include <cstring>

#include "frit/embedding.h"
#include "runtime/backend.h"
#include "runtime/exec/host_value.h"
#include "tests/runtime/cuda/caller.h"

namespace frit::test {
namespace {

using testing::HasSubstr;

class Capture : public testing::Test {
 protected:
  Capture() { cuda::check(caller.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create"); }
  ~Capture() override {
    caller.cuStreamSynchronize(stream);
    if (graph != nullptr) caller.cuGraphExecDestroy(graph);
    caller.cuStreamDestroy(stream);
  }

  /// In the strictest mode, which is PyTorch's default. Gives the number of nodes.
  size_t capture(const std::function<void()>& work) {
    synchronize(gpu());
    cuda::check(caller.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), "capture");
    EXPECT_NO_THROW(work());
    CUgraph captured = nullptr;
    cuda::check(caller.cuStreamEndCapture(stream, &captured), "end the capture");
    size_t nodes = 0;
    cuda::check(caller.cuGraphGetNodes(captured, nullptr, &nodes), "count nodes");
    cuda::check(caller.cuGraphInstantiateWithFlags(&graph, captured, 0), "instantiate");
    caller.cuGraphDestroy(captured);
    return nodes;
  }

  void replay() {
    synchronize(gpu());
    cuda::check(caller.cuGraphLaunch(graph, stream), "replay");
    synchronize(gpu(), stream);
  }

  static void refill(const Tensor& placed, const Tensor& values) {
    backend_for(gpu()).upload(placed.data(), values.data(), bytes_of(values), nullptr);
  }

  /// Captures a first call, of a program that is destroyed meanwhile, and replays it on new
  /// inputs. Scalars stay on the host, and keep the values that they had in the capture.
  size_t expect_replays(const std::string& text, const std::vector<Tensor::Sizes>& shapes) {
    OnGpu source(text);
    std::vector<Tensor> inputs = source.inputs(shapes);
    std::vector<Tensor> placed;
    placed.reserve(inputs.size());
    for (const Tensor& x : inputs)
      placed.push_back(x.rank() == 0 ? Tensor::from(x.values(), x.dtype(), {}) : x.to(gpu()));
    RunOptions options{.stream = stream};
    for (const Tensor& like : reference_outputs(source.graph, inputs))
      options.outputs.push_back(Tensor::empty(like.dtype(), like.shape(), gpu()));
    const size_t nodes =
        capture([&] { compile(source.graph, {.device = gpu()}).run(placed, options); });

    for (int round = 0; round < 2; ++round) {
      const std::vector<Tensor> next = source.inputs(shapes);
      for (size_t i = 0; i < next.size(); ++i) {
        if (next[i].rank() > 0) {
          refill(placed[i], inputs[i] = next[i]);
        } else {
          std::memset(placed[i].data(), 0xff, bytes_of(placed[i]));
        }
      }
      empty_pool(gpu());
      replay();
      const std::vector<Tensor> want = reference_outputs(source.graph, inputs);
      for (size_t i = 0; i < want.size(); ++i)
        EXPECT_TRUE(is_close(options.outputs[i], want[i], 1e-4)) << i;
    }
    return nodes;
  }

  const Caller caller;
  CUstream stream = nullptr;
  CUgraphExec graph = nullptr;
};

TEST_F(Capture, AScalarIsAnArgumentOfItsKernel) {
  EXPECT_EQ(expect_replays("input x: f32[m, n]\ninput scale: f64[]\n"
                           "output y = softmax(x * cast(scale, f32))",
                           {{3, 40}, {}}),
            1);
}

TEST_F(Capture, TakesSplitRowsAndTheSizesOfArrays) {
  expect_replays(
      "input x: f32[2, n]\n"
      "output y = softmax(x), sizes = array_sizes(array_unstack(x))",
      {{2, 33000}});
}

TEST_F(Capture, TakesBranchesAndSizesThatTheHostAlreadyKnows) {
  expect_replays(R"(input x: f32[n]
input flag: bool[]
input count: i64[]
input a: f32[]
y, b = cond(flag, fn() { return x * a, a }, fn() { return x + a, a })
found = has_element(array_unstack(x), 1)
z = cond(found, fn() { return y + 1 }, fn() { return y })
output z, b, found, steps = arange(to_size(count)))",
                 {{3}, {}, {}, {}});
}

TEST_F(Capture, TakesAStreamedHeadThatIgnoresRows) {
  expect_replays(R"(input x: f32[n, h]
input w: f32[v, h]
input label: i64[n]
input heat: f32[]
loss = cross_entropy(linear(x, w) * heat, label, ignore_index=2)
dx, dw = gradients(loss, [x, w])
output loss, dx, dw)",
                 {{12, 4}, {40, 4}, {12}, {}});
}

TEST_F(Capture, RefusesToWaitAndStaysValid) {
  OnGpu selected("input x: f32[n]\noutput y = masked_select(x, x > 0)");
  OnGpu doubled("input x: f32[n]\noutput y = x * 2");
  const Tensor x = Tensor::from(std::vector{3.0}, f32, {1}).to(gpu());
  const Tensor y = Tensor::empty(f32, {1}, gpu());
  const Tensor large = Tensor::from(std::vector(1000, 0.0), f32, {1000});
  capture([&] {
    EXPECT_THAT(error_of([&] { selected.program.run({x}, {.stream = stream}); }),
                HasSubstr("masked_select: the host must read a size or a condition from the GPU"));
    EXPECT_THAT(error_of([&] { x.to(Device::cpu(), stream); }), HasSubstr("being captured"));
    EXPECT_THAT(error_of([&] { synchronize(gpu(), stream); }), HasSubstr("being captured"));
    EXPECT_THAT(error_of([&] { large.to(gpu(), stream); }), HasSubstr("a copy of 4000 bytes"));
    doubled.program.run({x}, {.stream = stream, .outputs = {y}});
  });
  replay();
  EXPECT_EQ(y.values()[0], 6);
}

TEST_F(Capture, SurvivesTheEndOfOlderTensorsAndPrograms) {
  const Tensor x = Tensor::from(std::vector{3.0}, f32, {1}).to(gpu());
  auto older = std::make_optional<OnGpu>("input x: f32[n]\noutput y = x * 2");
  std::vector results = {older->program.run({x})[0]};
  synchronize(gpu());
  results.push_back(older->program.run({x}, {.stream = stream})[0]);
  const size_t nodes = capture([&] {
    results.clear();
    older.reset();
  });
  EXPECT_EQ(nodes, 0);
  synchronize(gpu(), stream);
}

TEST_F(Capture, AReplayReportsABadIndex) {
  const Tensor x = Tensor::from(std::vector{3.0}, f32, {1}).to(gpu());
  const Tensor at = Tensor::from(std::vector{0.0}, i64, {1}).to(gpu());
  capture([&] {
    OnGpu("input x: f32[n]\ninput at: i64[m]\noutput y = index_select(x, 0, at)")
        .program.run({x, at}, {.stream = stream});
  });
  replay();
  refill(at, Tensor::from(std::vector{4.0}, i64, {1}));
  EXPECT_THAT(error_of([&] { replay(); }), HasSubstr("index_select: index 4 is out of range"));
}

TEST_F(Capture, AllocatesNothingBesideAFrameworksMemory) {
  const standin::Probe* probe = standin::probe();
  if (probe == nullptr) GTEST_SKIP() << "needs the stand-in driver's counters";
  OnGpu step("input x: f32[m, m]\noutput y = exp(matmul(x, x))");
  const std::vector<Tensor> inputs = step.inputs({{4, 4}});
  const Tensor x = inputs[0].to(gpu());
  const Tensor arena = Tensor::empty(u8, {40 << 20}, gpu());
  probe->reset();
  Tensor y;
  capture([&] {
    auto* next = static_cast<char*>(arena.data());
    const ForeignMemory memory(gpu(), [&](DType dtype, int64_t count) {
      const size_t bytes = (count * size_of(dtype) + 255) / 256 * 256;
      return std::shared_ptr<void>(arena.owner(), std::exchange(next, next + bytes));
    });
    y = step.program.run({x}, {.stream = stream})[0];
  });
  EXPECT_EQ(probe->now().allocations, 0);
  replay();
  EXPECT_TRUE(is_close(y, reference_outputs(step.graph, inputs)[0], 1e-5));
}

}  // namespace
}  // namespace frit::test
