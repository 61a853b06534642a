#include "codegen/variant_table.h"

#include <gmock/gmock.h>

#include <array>

#include "fusion/kernel/builder.h"
#include "runtime/backend.h"

namespace frit {
namespace {

using namespace comparisons;

std::shared_ptr<const Kernel> fill(Dim n) {
  const Dim i = index_symbol("i");
  KernelBuilder builder(
      {.name = "fill", .axes = {{i, n}}, .buffers = {{"y", f32, {n}, true}}, .sizes = {n}});
  builder.add({.opcode = Opcode::store,
               .dtype = f32,
               .operands = {builder.constant(1.0, f32)},
               .size = i,
               .buffer = 0});
  return std::make_shared<const Kernel>(builder.kernel());
}

TEST(VariantTable, TakesTheFirstRowThatHoldsAndDropsThoseNeverReached) {
  const Dim n = "n";
  VariantTable<int> table(*fill(n));
  const Precondition dense = table.test("dense", [](const Arguments& x) { return x.dense; });
  table.add({"never", dense && Dim(9) <= 8});
  table.add({"ends", dense && (n < 4 || n > 100)});
  table.add({"dense", dense && Dim(8) <= 8});
  table.add({"hidden", n >= 10 && dense});
  table.add({"rest", true});

  std::vector<std::string> texts;
  for (const Variant<int>& row : table.rows())
    texts.push_back(row.name + ": " + row.precondition.str());
  EXPECT_THAT(texts, testing::ElementsAre("ends: dense and (n < 4 or n > 100)", "dense: dense",
                                          "rest: no other variant applies"));
  for (const auto [size, row] : {std::array{0, none}, {3, 0}, {4, 1}, {100, 1}, {101, 0}})
    EXPECT_EQ(table.find({std::array{int64_t{size}}, {}, true}), row) << size;
  EXPECT_EQ(table.find({std::array{int64_t{3}}, {}, false}), 2);
}

TEST(VariantTable, AVariantCanBeCompiledAheadOfItsLaunch) {
  const std::shared_ptr<const Kernel> kernel = fill("n");
  std::atomic<int64_t> compiles = 0;
  const auto variants = cpu::backend().prepare(kernel, "", compiles);
  const Tensor y = Tensor::empty(f32, {20});
  const std::array sizes{y.numel()};
  const std::array buffers{BufferArgument{y.data()}};
  const int variant = variants->find({sizes, buffers, true});
  EXPECT_EQ(compiles, 0);
  variants->compile(variant, nullptr);
  EXPECT_EQ(compiles, 1);
  variants->launch({kernel, sizes, buffers, true, nullptr, nullptr});
  EXPECT_EQ(compiles, 1);
  EXPECT_THAT(y.values(), testing::Each(1));
}

}  // namespace
}  // namespace frit
