// The text form of every op, with its gradient, before and after lowering.

#include <gtest/gtest.h>

#include "fusion/rewrite/rebuild.h"
#include "tests/frontend/ops/table.h"
#include "tests/helpers/programs.h"

namespace frit::test {
namespace {

Graph lowered(const Graph& graph) {
  const Module& module = Module::of(graph);
  std::vector<Condition> assumed;
  for (const auto& [a, b] : module.sizes().broadcast_pairs()) assumed.push_back(equal(a, b));
  const std::shared_ptr<Module> empty = module.empty_lowered_copy(assumed);
  return empty != nullptr ? rebuild(graph, empty) : graph;
}

TEST(Listing, EveryOpReadsBackAsItself) {
  size_t printed = 0;
  for (const Case& each : op_cases()) {
    for (const DType dtype : {bf16, i32}) {
      Graph graph;
      if (error_of([&] { graph = each.build(dtype, Form::symbolic, {}, 1).graph; }) != "no error")
        continue;
      for (const Graph& form : {graph, lowered(graph)}) {
        const std::string error = error_of([&] {
          const std::string text = form.str();
          EXPECT_EQ(parse(text).str(), text) << each.line;
        });
        EXPECT_EQ(error, "no error") << each.line;
      }
      ++printed;
    }
  }
  EXPECT_GE(printed, op_cases().size());
}

}  // namespace
}  // namespace frit::test
