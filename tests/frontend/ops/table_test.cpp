// Runs the table of table.h. tests/runtime/reference/pytorch checks the reference on the same table
// against PyTorch.

#include "tests/frontend/ops/table.h"

#include <gmock/gmock.h>

#include <cmath>
#include <regex>

#include "frontend/primitives/primitives.h"
#include "fusion/rewrite/rebuild.h"
#include "tests/helpers/compiled.h"

namespace frit::test {

void PrintTo(const Case& of, std::ostream* out) { *out << of.line; }  // NOLINT: GoogleTest's name.

namespace {

std::string name_of_case(const testing::TestParamInfo<Case>& info) { return info.param.name; }

std::string describe(DType dtype, const SizeValues& sizes) {
  return fmt::format("T = {}, a b c d e = {}", name_of(dtype), testing::PrintToString(sizes));
}

class Op : public testing::TestWithParam<Case> {
 protected:
  /// tests/runtime/reference/pytorch checks that PyTorch refuses the others too.
  std::vector<DType> accepted_dtypes() const {
    std::vector<DType> accepted;
    for (const DType dtype : all_dtypes) {
      const auto build = [&] { of_.build(dtype, Form::fixed, of_.sizes()[0], 0); };
      if (error_of(build) == "no error") accepted.push_back(dtype);
    }
    return accepted;
  }

  /// The graph, unless these sizes are refused as it is built.
  std::optional<Graph> graph_for(DType dtype, Form form, const SizeValues& sizes, int order) const {
    std::optional<Graph> graph;
    error_of([&] { graph = of_.build(dtype, form, sizes, order).graph; });
    return graph;
  }

  const Case& of_ = GetParam();
  // A case keeps its data when others are added or moved.
  std::seed_seq seed_{of_.expression.begin(), of_.expression.end()};
  Random random_{seed_};
};

TEST(Table, EveryOpHasACase) {
  std::string written = " input(";
  for (const Case& each : op_cases()) {
    written += " " + each.expression;
    // What `to_size` expands to has no spelling of its own in an expression.
    if (each.expression.find("to_size(") != std::string::npos) written += " bind_size(";
    // Nor have the host primitives, so it is enough that a case or its gradient expands to them.
    if (each.name.starts_with("control"))
      written += " " + each.build(f64, Form::symbolic, {}, 1).graph.str();
  }
  for (const OpInfo& op : list_ops()) {
    EXPECT_TRUE(std::regex_search(written, std::regex("\\b" + op.name + "\\(")))
        << op.name << " has no case in tests/frontend/ops/cases";
  }
}

TEST_P(Op, SymbolicSizesMeanWhatStaticOnesDo) {
  const std::vector<DType> dtypes = accepted_dtypes();
  ASSERT_FALSE(dtypes.empty()) << error_of([&] { of_.build(f32, Form::fixed, of_.sizes()[0], 0); });
  const DType dtype = dtypes[0];
  const Graph symbolic = of_.build(dtype, Form::symbolic, {}, 1).graph;
  verify(symbolic);
  const Graph reread = parse(symbolic.str());
  for (const SizeValues& sizes : of_.sizes(exhaustive() ? 99 : 7)) {
    SCOPED_TRACE(describe(dtype, sizes));
    const std::vector<Tensor> inputs = of_.draw(random_, dtype, sizes, Fill::random);
    const std::optional<Graph> fixed = graph_for(dtype, Form::fixed, sizes, 1);
    if (!fixed) {
      EXPECT_THROW(reference_outputs(symbolic, inputs), Error);
      continue;
    }
    const std::vector<Tensor> want = reference_outputs(*fixed, inputs);
    for (const Graph& graph : {symbolic, reread, of_.build(dtype, Form::mixed, sizes, 1).graph}) {
      const std::vector<Tensor> got = reference_outputs(graph, inputs);
      ASSERT_EQ(got.size(), want.size());
      for (size_t i = 0; i < got.size(); ++i)
        EXPECT_TRUE(is_close(got[i], want[i], 1e-6, 1)) << "output " << i;
    }
  }
}

// The sum of the floating tensors times their cotangents.
double projected(std::span<const Tensor> tensors, const std::vector<Port>& ports, size_t first) {
  double total = 0;
  for (size_t which = 0; which < tensors.size(); ++which) {
    if (!is_floating(ports[first + which].type.dtype)) continue;
    const std::vector<double> values = tensors[which].values();
    for (size_t at = 0; at < values.size(); ++at) total += values[at] * cotangent(which, at);
  }
  return total;
}

TEST_P(Op, DerivativesMatchFiniteDifferences) {
  if (!of_.differences || !graph_for(f64, Form::symbolic, {}, 0)) return;
  for (const int order : {1, 2}) {
    const auto [graph, results] = of_.build(f64, Form::symbolic, {}, order);
    const std::vector<Port> ports = graph.outputs();
    const size_t sources = (ports.size() - results) / order;
    // The outputs that are differentiated, which the gradients follow.
    const size_t first = order == 1 ? 0 : results;
    const size_t count = order == 1 ? results : sources;
    if (sources == 0) return;

    for (const SizeValues& sizes : of_.sizes(2)) {
      const std::vector<Tensor> inputs = of_.draw(random_, f64, sizes, Fill::random);
      const std::vector<Tensor> outputs = reference_outputs(graph, inputs);
      size_t next = first + count;
      for (size_t source = 0; source < inputs.size(); ++source) {
        if (!is_floating(inputs[source].dtype())) continue;
        const std::vector<double> gradient = outputs[next++].values();
        const std::vector<double> direction =
            random_tensor(random_, f64, inputs[source].shape()).values();
        const auto moved = [&](double by) {
          std::vector<double> values = inputs[source].values();
          for (size_t at = 0; at < values.size(); ++at) values[at] += by * direction[at];
          std::vector<Tensor> shifted = inputs;
          shifted[source] = Tensor::from(values, f64, inputs[source].shape());
          const std::vector<Tensor> all = reference_outputs(graph, shifted);
          return projected(std::span(all).subspan(first, count), ports, first);
        };
        double claimed = 0;
        double scale = 1;
        for (size_t at = 0; at < gradient.size(); ++at) {
          claimed += gradient[at] * direction[at];
          scale += std::abs(gradient[at] * direction[at]);
        }
        constexpr double step = 0x1p-20;
        EXPECT_NEAR(claimed, (moved(step) - moved(-step)) / (2 * step), 1e-6 * scale)
            << "derivative " << order << " by " << of_.inputs[source].name << ", "
            << describe(f64, sizes);
      }
    }
  }
}

class CompiledOp : public Op {
 protected:
  // Runs one compiled graph at each of `sizes`, and at some on awkward values and strides.
  void check(Device device, DType dtype, Form form, const std::vector<SizeValues>& sizes,
             bool strided) {
    if (form != Form::symbolic && !graph_for(dtype, Form::fixed, sizes[0], 0)) return;
    const Compiled compiled(of_.build(dtype, form, sizes[0], 1).graph, {.device = device});
    const auto compare = [&](const SizeValues& at, Fill fill, bool stride) {
      SCOPED_TRACE(fmt::format("{}, form {}, fill {}", describe(dtype, at), static_cast<int>(form),
                               static_cast<int>(fill)));
      std::vector<Tensor> inputs = of_.draw(random_, dtype, at, fill);
      for (Tensor& input : inputs) input = stride ? strided_copy(random_, input) : input;
      if (form == Form::symbolic && !graph_for(dtype, Form::fixed, at, 0)) {
        EXPECT_THROW(compiled.run(inputs), Error);
      } else if (compiled.matches_reference(inputs)) {
        ++judged_;
      } else {
        ++not_judged_;
        EXPECT_TRUE(compiled.matches_reference(inputs, Conditioning::any));
      }
    };
    for (const SizeValues& at : sizes) compare(at, Fill::random, false);
    // In a long row every result would be NaN, and a short one meets few of the values.
    for (const SizeValues& at :
         {sizes[0], form == Form::symbolic ? of_.sizes(7).back() : sizes[0]}) {
      compare(at, Fill::coarse, false);
      compare(at, Fill::special, false);
      if (strided) compare(at, Fill::random, true);
    }
  }

  // Some calls cancel to nothing, as the gradient of a norm of one element does.
  void TearDown() override { EXPECT_GE(judged_, 3 * not_judged_); }

 private:
  int judged_ = 0;
  int not_judged_ = 0;
};

// Compiling is what takes time. So by default the first dtype meets every size, only arithmetic
// runs in every dtype, and the other dtypes and the static sizes are spread over the cases.
// CUDA, which compiles three times as slowly, gets a sample of these.
TEST_P(CompiledOp, MatchesTheReference) {
  const std::vector<DType> dtypes = accepted_dtypes();
  const std::vector<SizeValues> sizes = of_.sizes();
  const auto one_of = [&](const auto& list) { return list[random_() % list.size()]; };
  for (const Device device : devices()) {
    const bool quick = device == Device::cpu();
    for (const DType dtype : dtypes) {
      if (exhaustive() || dtype == dtypes[0]) {
        check(device, dtype, Form::symbolic, sizes, true);
      } else if (of_.name.starts_with("math") && (quick || random_() % 4 == 0)) {
        check(device, dtype, Form::symbolic, {of_.sizes(7).back()}, false);
      }
    }
    for (size_t i = 0; i < (exhaustive() ? sizes.size() : quick ? 2 : 1); ++i) {
      const DType dtype = one_of(dtypes);
      const Form form = one_of(std::array{Form::mixed, Form::fixed});
      check(device, dtype, form, {exhaustive() ? sizes[i] : one_of(sizes)}, exhaustive());
    }
  }
}

class Refusal : public testing::TestWithParam<Case> {};

void expect_message(std::string got, std::string_view wanted) {
  constexpr std::string_view gap = " ... ";
  for (size_t end = 0; end != std::string_view::npos;
       wanted.remove_prefix(std::min(end + gap.size(), wanted.size()))) {
    end = wanted.find(gap);
    const std::string part(wanted.substr(0, end));
    ASSERT_THAT(got, testing::HasSubstr(part));
    got.erase(0, got.find(part) + part.size());
  }
}

TEST_P(Refusal, NamesTheOpAndTheValues) {
  const Case& of = GetParam();
  const SizeValues sizes = of.sizes()[0];
  std::seed_seq seed(of.expression.begin(), of.expression.end());
  Random random(seed);
  const std::vector<Tensor> inputs = of.draw(random, f32, sizes, Fill::random);
  for (const Form form : {Form::fixed, Form::symbolic}) {
    const auto graph = [&] { return of.build(f32, form, sizes, 0).graph; };
    expect_message(error_of([&] { reference_outputs(graph(), inputs); }), of.message);
    for (const Device device : devices()) {
      SCOPED_TRACE(device.str());
      expect_message(error_of([&] { Compiled(graph(), {.device = device}).run(inputs); }),
                     of.message);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Op, testing::ValuesIn(op_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(, CompiledOp, testing::ValuesIn(op_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(, Refusal, testing::ValuesIn(error_cases()), name_of_case);

}  // namespace
}  // namespace frit::test
