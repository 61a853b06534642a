// What a framework's shell needs, through the public headers alone.

#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <utility>

#include "frit/frit.h"

namespace frit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::ThrowsMessage;

auto fails_with(const std::string& part) { return ThrowsMessage<Error>(HasSubstr(part)); }

Tensor vector_of(const std::vector<double>& values) {
  return Tensor::from(values, f32, {std::ssize(values)});
}

Tensor flag(bool value) { return Tensor::from(std::vector{value ? 1. : 0.}, boolean, {}); }

TEST(OpsByName, TakeKeywordsAndDefaults) {
  Graph graph;
  const Value x = graph.input("x", f32, {"m", 2 * Dim("n"), "m"});
  EXPECT_THAT(graph.input_symbols(), ElementsAre(Dim("m"), Dim("n")));
  const Argument total = apply_op(graph, "sum", {{x}, {1}}, {{"keepdims", {true}}});
  EXPECT_EQ(total.get<Value>()->type().str(), "f32[m, 1, m]");
  EXPECT_EQ(describe(apply_op(graph, "sum", {{x}})), "the tensor f32[]");

  const std::vector<OpInfo> ops = list_ops();
  const auto& parameters = std::ranges::find(ops, "softmax", &OpInfo::name)->parameters;
  ASSERT_EQ(parameters.size(), 2);
  EXPECT_FALSE(parameters[0].fallback.has_value());
  EXPECT_EQ(parameters[1].name, "axis");
  EXPECT_EQ(*parameters[1].fallback->get<int64_t>(), -1);
}

TEST(OpsByName, AreRefusedWithTheirPlace) {
  Graph graph;
  const Value x = graph.input("x", f32, {"n"});
  graph.set_location("model.py:7:12");
  const auto applying = [&](const char* name, const Argument::List& arguments) {
    return [=]() mutable { apply_op(graph, name, arguments); };
  };
  using Call = std::function<void()>;
  EXPECT_THAT(Call(applying("softmin_", {{x}})), fails_with("there is no op named softmin_"));
  EXPECT_THAT(Call(applying("softmax", {})), fails_with("lacks its argument x"));
  EXPECT_THAT(Call(applying("softmax", {{x}, {2.5}})),
              fails_with("model.py:7:12: softmax: argument axis: expected an integer"));
}

TEST(OpsByName, TakeAFixedSizeForAnInteger) {
  Graph graph;
  const Value x = graph.input("x", f32, {6, 2});
  const Argument pieces = apply_op(graph, "chunk", {{x}, {x.size(1)}});
  EXPECT_EQ(pieces.get<Argument::List>()->size(), 2);
}

TEST(Outputs, WithoutNamesRefuseToGiveOne) {
  const Outputs outputs(nullptr, {Tensor::empty(f32, {1})});
  EXPECT_THAT([&] { outputs.name(0); }, fails_with("output 0 has no name"));
  EXPECT_THAT([&] { outputs["y"]; }, fails_with("there is no output named y"));
}

TEST(HostsMemory, ServesItsDeviceBehindThatForAnother) {
  const auto block = std::make_shared<double>();
  const auto give = [&](DType /*dtype*/, int64_t /*count*/) -> std::shared_ptr<void> {
    return block;
  };
  const ForeignMemory outer(Device::cpu(), give);
  const ForeignMemory inner(Device::cuda(), give);
  EXPECT_EQ(Tensor::empty(f64, {1}).data(), block.get());
}

TEST(SavedTensors, CanBeTakenAwayAndPutBack) {
  const Vjp pair = compile_vjp(
      parse("frit 1\ninput k: f32[]\ninput x: f32[n]\noutput z = -k, y = x * sum(x * x)"), {"x"});
  const Tensor k = Tensor::from(std::vector{1.}, f32, {});
  const std::vector cotangents = {k, vector_of({1, 1})};
  Saved saved = pair.forward({k, vector_of({1, 2})}).saved;
  EXPECT_FALSE(saved.has_arrays());
  ASSERT_EQ(saved.tensors.size(), 2);
  EXPECT_THAT(saved.sources, ElementsAre(testing::FieldsAre(1, -1), testing::FieldsAre(-1, -1)));
  EXPECT_EQ(saved.bytes(), sizeof(float));

  const auto backward = [&] { return pair.backward(saved, cotangents); };
  const std::vector<Tensor> taken = std::exchange(saved.tensors, {});
  EXPECT_THAT(backward, fails_with("takes 2 saved tensors"));
  saved.tensors = {vector_of({1, 2, 3}), taken[1]};
  EXPECT_THAT(backward, fails_with("saved tensor x: expected f32[n], got f32[3]"));
  saved.tensors = {taken[0].clone(), taken[1].clone()};
  for (int use = 0; use < 2; ++use) EXPECT_THAT(backward()["x"].values(), ElementsAre(11, 17));
}

TEST(OptionalCotangents, AddNothingEvenToAnInfiniteSlope) {
  const Vjp pair = compile_vjp(parse("frit 1\ninput x: f32[n]\noutput a = 3 * x, b = sqrt(x)"),
                               {"x"}, {.optional_cotangents = true});
  const Saved saved = pair.forward({vector_of({0})}).saved;
  const auto gradient = [&](bool counts) {
    return pair.backward(saved, {vector_of({1}), vector_of({0}), flag(true), flag(counts)})[0];
  };
  EXPECT_THAT(gradient(false).values(), ElementsAre(3));
  EXPECT_THAT(gradient(true).values(), ElementsAre(IsNan()));
}

TEST(OptionalCotangents, MayHoldAnythingIfTheyDoNotCount) {
  const Vjp pair = compile_vjp(parse("frit 1\ninput x: f32[n]\ny = x * 3\nz = y * 2\noutput y, z"),
                               {"x"}, {.optional_cotangents = true});
  const Saved saved = pair.forward({vector_of({1})}).saved;
  const auto flag = [](double counts) { return Tensor::from(std::vector{counts}, boolean, {}); };
  EXPECT_THAT(
      pair.backward(saved, {vector_of({100}), vector_of({1}), flag(0), flag(1)})[0].values(),
      ElementsAre(6));
}

TEST(OptionalCotangents, GiveZerosIfNoneThatCountsReachesASource) {
  const Vjp pair = compile_vjp(parse("frit 1\ninput x: f32[n]\noutput y = sqrt(x), z = sign(x)"),
                               {"x"}, {.optional_cotangents = true});
  const Saved saved = pair.forward({vector_of({0, 4})}).saved;
  const Tensor dy = vector_of({100, 100});
  for (const bool counts : {false, true})
    EXPECT_THAT(pair.backward(saved, {dy, dy, flag(false), flag(counts)})[0].values(),
                ElementsAre(0, 0));
}

TEST(SharedKernels, AreCompiledForTheFirstProgramAlone) {
  const Graph graph = parse("frit 1\ninput x: f32[n]\noutput y = x * 41");
  const Program first = compile(graph, {.share_kernels = true});
  first.run({vector_of({1})});
  // A program counts the compiles of its kernels, whoever caused them.
  EXPECT_EQ(compile(graph, {.share_kernels = true}).stats().kernel_compiles, 1);
  EXPECT_EQ(compile(graph).stats().kernel_compiles, 0);
}

TEST(DumpAll, GivesEachProgramASubfolder) {
  namespace fs = std::filesystem;
  const fs::path folder = fs::path(testing::TempDir()) / ("frit-dumps-" + std::to_string(getpid()));
  const Graph graph = parse("frit 1\ninput x: f32[n]\noutput y = -x");
  const Program program = compile(graph);
  dump_all(folder, {{"a", program}});
  dump_all(folder, {{"b", compile_vjp(graph, {"x"})}}, true);
  EXPECT_TRUE(fs::exists(folder / "a/plan.txt"));
  EXPECT_TRUE(fs::exists(folder / "b/backward/plan.txt"));
  dump_all(folder, {{"a", program}});
  EXPECT_FALSE(fs::exists(folder / "b"));
  const auto outside = [&] { dump_all(folder, {{"a/../../c", program}}); };
  EXPECT_THAT(outside, fails_with("is not a subfolder"));
  const auto empty = [&] { dump_all(folder, {{"c", Vjp()}}); };
  EXPECT_THAT(empty, fails_with("a Vjp is used before anything was compiled into it"));
  fs::remove_all(folder);
}

}  // namespace
}  // namespace frit
