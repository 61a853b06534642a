// What fuses with what, read from the plans.

#include <gmock/gmock.h>

#include "fusion/kernel/bounds.h"
#include "fusion/pipeline.h"
#include "fusion/plan/describe.h"
#include "runtime/exec/signature.h"

namespace frit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Compilation compiled(const std::string& body, const std::vector<std::string>& sources = {},
                     const CompileOptions& options = {}) {
  const Graph graph = parse("frit 1\n" + body);
  const Graph prepared = sources.empty() ? graph : differentiate(graph, sources, false);
  Signature signature(graph.inputs(), "input");
  signature.add_requirements(Module::of(prepared));
  const CompileRequest request{
      {graph.inputs().size(), graph.outputs().size(), Module::of(graph).facts().computed().size()},
      !sources.empty(),
      options,
      signature.symbols(),
      [](Dim rows, Dim) { return min(rows, 4); }};
  return *run_pipeline(request, prepared, signature.conditions(""));
}

// The number of passes of each kernel. Every access must be proved in bounds.
std::vector<size_t> passes(const Planned& planned) {
  std::vector<size_t> counts;
  for (const Plan::KernelInfo& info : planned.plan.kernels) {
    counts.push_back(schedule(*info.kernel).passes.size());
    for (const BoundsProof& proof :
         prove_bounds(*info.kernel, Module::of(planned.groups.roots.graph).facts())) {
      EXPECT_EQ(proof.gap, "") << info.kernel->str();
    }
  }
  return counts;
}

std::vector<std::string> written(const Planned& planned) {
  std::vector<std::string> types;
  for (const Plan::Slot& slot : planned.plan.slots) {
    const auto allocates = [&](const Step& any) {
      return std::holds_alternative<step::Allocate>(any) &&
             &planned.plan.slots[std::get<step::Allocate>(any).buffer] == &slot;
    };
    if (std::ranges::any_of(planned.plan.steps, allocates)) types.push_back(slot.buffer.type.str());
  }
  return types;
}

TEST(Grouping, SoftmaxIsOneKernelEachWayOnAnyAxis) {
  for (const char* op : {"softmax", "log_softmax"}) {
    for (const int axis : {0, 1, 2}) {
      const Compilation pair =
          compiled(fmt::format("input x: f32[a, b, c]\noutput y = {}(x, {})", op, axis), {"x"});
      EXPECT_THAT(passes(pair.forward), ElementsAre(3));
      EXPECT_THAT(passes(*pair.backward), ElementsAre(2));
      EXPECT_THAT(written(pair.forward), ElementsAre("f32[a, b, c]"));
    }
  }
}

TEST(Grouping, CrossEntropyStoresNothingWideButTheGradient) {
  for (const char* options :
       {"", ", weight=w", ", label_smoothing=0.1", ", reduction=\"sum\", ignore_index=0"}) {
    const Compilation pair =
        compiled(fmt::format("input x: f32[b, s, v]\ninput t: i64[b, s]\ninput w: f32[v]\n"
                             "output y = cross_entropy(view(x, [-1, v]), view(t, [-1]){})",
                             options),
                 {"x"});
    for (const std::string& type : written(pair.forward))
      EXPECT_THAT(type, testing::AnyOf("f32[]", "f32[1]", "f32[1, 1]", "f32[b*s, 1]")) << options;
    EXPECT_EQ(passes(pair.forward).size(), 2) << options;
    EXPECT_THAT(written(*pair.backward), ElementsAre("f32[b, s, v]")) << options;
    EXPECT_EQ(passes(*pair.backward).size(), 1) << options;
  }
}

TEST(Grouping, FusesAProgramThatNoOneForesaw) {
  const Compilation program = compiled(R"(input x: f32[b, h, n]
input keep: bool[b, n]
p = softmax(where(unsqueeze(keep, 1), x * 0.125, -inf))
output y = sum(view(p * cos(x), [b * h, n]), 1))");
  EXPECT_THAT(passes(program.forward), ElementsAre(3));
  EXPECT_THAT(written(program.forward), ElementsAre("f32[b*h]"));
}

TEST(Grouping, NormsReadTheirRowsOnceGoingBack) {
  for (const char* norm : {"layer_norm(x, [d], w, c)", "rms_norm(x, [d], w) + c"}) {
    const Compilation pair = compiled(
        std::string("input x: f32[b, s, d]\ninput w: f32[d]\ninput c: f32[d]\noutput y = ") + norm,
        {"x", "w", "c"});
    EXPECT_EQ(passes(pair.forward).size(), 1);
    // The other two only merge the column sums' parts.
    EXPECT_THAT(passes(*pair.backward), ElementsAre(2, 1, 1));
    EXPECT_TRUE(pair.backward->plan.kernels[0].kernel->has(Opcode::total));
  }
}

TEST(Grouping, ViewsSlicesAndConcatFuseIntoTheirNeighbours) {
  const Compilation pair = compiled(R"(input x: f32[b, s, 2 * h]
gate, up = chunk(x, 2, -1)
output y = transpose(silu(gate) * up, 0, 1))",
                                    {"x"});
  EXPECT_EQ(passes(pair.forward).size(), 1);
  EXPECT_EQ(passes(*pair.backward).size(), 1);
  const Compilation product =
      compiled("input a: f32[b, s, k]\ninput w: f32[n, k]\noutput y = view(linear(a, w), [-1])");
  EXPECT_THAT(passes(product.forward), testing::IsEmpty());
}

TEST(Grouping, NestedConcatsCountAsTheirPieces) {
  const auto repeated = [](int times, const std::string& line) {
    std::string body = "input x: f32[n]\ny = x\n";
    for (int i = 0; i < times; ++i) body += line + "\n";
    return compiled(body + "output y");
  };
  const Compilation appended = repeated(5, "y = concat([y, x])");
  ASSERT_EQ(appended.forward.plan.kernels.size(), 1);
  EXPECT_FALSE(appended.forward.plan.kernels[0].kernel->has(Opcode::test));
  // Inlined, this would be 65,536 stores.
  EXPECT_LE(repeated(16, "y = concat([y, y])").forward.groups.roots.list.size(), 64);
}

TEST(Grouping, SaysWhyItRefusedAMerge) {
  const auto refusals = [](const std::string& body) {
    const Compilation program = compiled("input x: f32[n, n]\n" + body);
    return describe_groups(program.forward.groups, program.forward.plan);
  };
  EXPECT_THAT(refusals("output y = x - sum(x, 1)"), HasSubstr("in the row that computes"));
  EXPECT_THAT(refusals("output y = exp(matmul(x, x))"), HasSubstr("a matmul is a step of its own"));
  EXPECT_THAT(refusals("s = sum(x, 1, keepdims=true)\noutput y = x * s * sum(s)"),
              HasSubstr("must run between them"));
  EXPECT_THAT(refusals("input w: f32[n]\noutput y = x * exp(w)"),
              HasSubstr("it would repeat costly arithmetic"));
}

TEST(Grouping, AWeightGradientNeedsNoTranspose) {
  const std::string inputs = "input x: f32[b, s, h, d]\ninput w: f32[h*d, h*d]\n";
  const std::string rows = "rows = reshape(permute(x, [0, 2, 1, 3]), [b*s, h*d])\n";
  EXPECT_THAT(
      passes(*compiled(inputs + "output y = linear(view(x, [b, s, h*d]), w)", {"w"}).backward),
      ElementsAre());
  // Both products read the one copy of the rows.
  EXPECT_THAT(
      passes(
          compiled(inputs + rows + "y = rows @ w\noutput dw = gradients([y], [w], [y])").forward),
      ElementsAre(0));
}

TEST(Grouping, OptionsKeepOpsApart) {
  const std::string body = "input x: f32[m, n]\noutput y = tanh(softmax(x * 2))";
  EXPECT_EQ(passes(compiled(body).forward).size(), 1);
  const Compilation apart = compiled(body, {"x"}, {.unfused_ops = {"softmax"}});
  EXPECT_THAT(passes(apart.forward), ElementsAre(0, 3, 0));
  EXPECT_THAT(passes(*compiled(body, {"x"}).backward), ElementsAre(2));
  EXPECT_THAT(passes(*apart.backward), testing::IsSupersetOf({0, 2, 0}));
  EXPECT_EQ(passes(compiled(body, {}, {.fuse = false}).forward).size(), 8);
}

TEST(Bounds, AnAccessThatCanLeaveItsBufferIsNotProved) {
  const Compilation program = compiled("input x: f32[n]\noutput y = exp(x)");
  Kernel kernel = *program.forward.plan.kernels[0].kernel;
  kernel.code[0].coordinates[0] = kernel.axes[0].index + 1;
  EXPECT_EQ(prove_bounds(kernel, {})[0].gap, "i0 + 1 < n");
}

}  // namespace
}  // namespace frit
