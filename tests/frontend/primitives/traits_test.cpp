// What each primitive must state, and that it agrees with the node's operands and type.

#include <gmock/gmock.h>

#include <set>

#include "frontend/primitives/indexer.h"

namespace frit {
namespace {

using testing::ElementsAre;

struct Unclassed {
  IndexMap index_map(const Shape& result) const;
  Traits traits() const;
};
struct Unmapped {
  static constexpr auto computation = Computation::view;
};
struct WithoutTraits {
  static constexpr auto computation = Computation::scan;
  IndexMap index_map(const Shape& result) const;
};

TEST(Traits, NoneMayBeLeftOut) {
  EXPECT_TRUE(StatesTraits<Scan>);
  EXPECT_FALSE(StatesTraits<Unclassed>);
  EXPECT_FALSE(StatesTraits<Unmapped>);
  EXPECT_FALSE(StatesTraits<WithoutTraits>);
  EXPECT_FALSE((std::constructible_from<Traits, Cost, std::vector<Role>, Combiner>));
}

TEST(Traits, EveryPrimitiveDescribesEachOfItsOperands) {
  Graph graph;
  Module& module = Module::of(graph);
  const Value x = graph.input("x", f32, {"m", "n"});
  const Value at = iota(module, "n");
  const Value row = from_size(module, to_size(reshape(reduce(at, {0}, Combiner::sum), {})));
  const Value taken = take_at(scan(x, 1), {row, at});
  const Value y = put_at(concat({x, window(x, 1, 0, "n")}, 0), {row, at}, {}, taken);
  matrix_product(where(y > 0, y, broadcast_to(taken, y.shape())), permute(x, {1, 0}));
  sorted_positions(sliding_windows(x, 1, "n", 1, 1, 1), 1, false);

  std::set<const OpDef*> seen;
  for (int id = 0; id < module.size(); ++id) {
    const Node& node = module.node(id);
    seen.insert(node.def);
    const Traits traits = traits_of(node);
    const IndexMap loops = index_map_of(module.value(id));
    EXPECT_EQ(traits.roles.size(), node.operands.size()) << node.def->name;
    EXPECT_EQ(loops.operands.size(), node.operands.size()) << node.def->name;
    if (traits.overwrites != Traits::no_operand) {
      EXPECT_EQ(node.operands.at(traits.overwrites).type(), node.type) << node.def->name;
    } else if (loops.merged.empty()) {
      EXPECT_EQ(loops.domain, node.type.shape) << node.def->name;
    }
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<Primitive>) << "this program must have each primitive";
}

TEST(Traits, AProductsMapGivesTheTermsOfItsSum) {
  Graph graph;
  const Value a = graph.input("a", f32, {"batch", "m", "k"});
  const Value b = graph.input("b", f32, {"batch", "k", "n"});
  const IndexMap loops = index_map_of(matrix_product(a, b));
  EXPECT_EQ(loops.domain, (Shape{"k", "batch", "m", "n"}));
  EXPECT_THAT(loops.merged, ElementsAre(0));
  const Indexer indexer(facts_of(a), {});
  const Position point = {5, 6, 7, 8};
  EXPECT_EQ(indexer.in_operand(loops.operands[0], point, loops.domain, a.shape()),
            (Position{6, 7, 5}));
  EXPECT_EQ(indexer.in_operand(loops.operands[1], point, loops.domain, b.shape()),
            (Position{6, 5, 8}));
}

}  // namespace
}  // namespace frit
