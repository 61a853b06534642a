#include <gtest/gtest.h>

#include "frontend/sizes/facts.h"

namespace frit {
namespace {

const Dim n = "n";
const Dim m = "m";

TEST(Dim, HasOneNormalForm) {
  EXPECT_EQ((8 * n) / 8, n);
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ((n * m + m) / (n + 1), m);
  EXPECT_EQ((8 * n + 3) % 4, Dim(3));
  EXPECT_EQ(n / 2 / 4, n / 8);
  EXPECT_EQ(broadcast(n, m), broadcast(m, n));
  EXPECT_EQ(max(max(n - 1, 0) - m, 0), max(n - m - 1, 0));
  EXPECT_EQ(min(min(n, 9) + 1, 4), min(n + 1, 4));
  EXPECT_NE(n / 2 * 2, n);
}

TEST(Facts, ProveWhatFollowsAndNoMore) {
  Facts facts;
  EXPECT_FALSE(facts.same(n % 4, 0));
  facts.assume(equal(n % 8, 0));
  facts.assume(at_least(m, n + 2));
  EXPECT_TRUE(facts.same(n % 4, 0));
  EXPECT_TRUE(facts.same(n / 8 * 8, n));
  EXPECT_TRUE(facts.proves(at_least(m, 2)));
  EXPECT_FALSE(facts.proves(at_least(m, 3)));
  EXPECT_TRUE(facts.refutes(equal(m, 1)));
}

TEST(Facts, SolveForThePiecesOfAnEvenSplit) {
  const Dim piece = (n + 2) / 3;
  const Dim second = min(2 * piece, n) - piece;
  const Dim third = n - piece - second;
  Facts facts;
  for (const Dim part : {piece, second, third}) facts.assume(equal(part % 4, 0));
  facts.assume(equal(piece / 4, second / 4));
  EXPECT_EQ(facts.simplify(third), facts.simplify(piece));
  EXPECT_EQ(facts.simplify(n), 3 * facts.simplify(piece));
  EXPECT_EQ(evaluate(facts.simplify(third), [](const Atom* /*n*/) { return 24; }), 8);
}

TEST(Facts, UndoFlatteningWithinRanges) {
  const Dim i = index_symbol("i");
  const Dim j = index_symbol("j");
  const Scope scope{.ranges = {{as_atom(i), m}, {as_atom(j), n}}};
  const Facts facts;
  EXPECT_EQ(facts.simplify((i * n + j) / n, scope), i);
  EXPECT_EQ(facts.simplify((i * n + j) % n, scope), j);
  EXPECT_EQ(facts.simplify(j / m * m + j % m, scope), j);
  EXPECT_TRUE(facts.proves(below(i * n + j, m * n), scope));
  EXPECT_FALSE(facts.proves(below(i * n + j + 1, m * n), scope));
}

}  // namespace
}  // namespace frit
