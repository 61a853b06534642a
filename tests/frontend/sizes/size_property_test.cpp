// The size algebra and its provers, against brute force over small integers.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "frontend/sizes/facts.h"
#include "frontend/sizes/ranges.h"
#include "tests/helpers/programs.h"
#include "tests/helpers/sizes.h"

namespace frit {
namespace {

using test::Expression;
using test::Point;
using test::random_expression;
using test::value_at;

int rounds(int quick) { return test::exhaustive() ? 20 * quick : quick; }

std::string spell(const Point& point) {
  return fmt::format("a b c i j = {}", fmt::join(point, " "));
}

// Whether `dim` has the value of `expression` at each point at which that has one.
testing::AssertionResult agrees(Dim dim, const Expression& expression,
                                const std::vector<Point>& points) {
  for (const Point& point : points) {
    const std::optional<int64_t> wanted = expression.plain(point);
    if (!wanted || value_at(dim, point) == *wanted) continue;
    return testing::AssertionFailure() << expression.text << " is " << *wanted << ", but "
                                       << dim.str() << " is not, at " << spell(point);
  }
  return testing::AssertionSuccess();
}

std::vector<Point> all_sizes(int64_t limit) {
  std::vector<Point> points;
  test::for_each_size(limit, [&](const Point& point) { points.push_back(point); });
  return points;
}

bool holds(const Condition& condition, const Point& point) {
  return Condition::holds(condition.relation, value_at(condition.a, point),
                          value_at(condition.b, point));
}

// A divisor of 0 is left out, as it is in `Expression`.
bool divides_by_zero(const Condition& condition, const Point& point) {
  bool found = false;
  for (const Dim side : {condition.a, condition.b}) {
    for_each_atom(side, [&](const Atom* atom) {
      const bool divides = atom->kind == Atom::Kind::floordiv || atom->kind == Atom::Kind::mod;
      found |= divides && value_at(atom->b, point) == 0;
    });
  }
  return found;
}

Condition random_condition(test::Random& random, int depth, int variables) {
  const Dim a = random_expression(random, depth, variables).dim;
  const Dim b = random_expression(random, 1, variables).dim;
  switch (random() % 8) {
    case 0: return equal(a % static_cast<int>(2 + random() % 3), 0);
    case 1: return broadcastable(a, b);
    case 2:
    case 3: return equal(a, b);
    case 4: return at_least(b, a);
    default: return at_least(a, b);
  }
}

TEST(SizeProperties, TheNormalFormKeepsTheValue) {
  std::seed_seq seed{1};
  test::Random random(seed);
  const std::vector<Point> points = all_sizes(5);
  for (int round = 0; round < rounds(4000); ++round) {
    const Expression expression = random_expression(random, 4, 3);
    ASSERT_TRUE(agrees(expression.dim, expression, points));
    const auto is_negative = [&](const Point& point) {
      return value_at(expression.dim, point) < 0;
    };
    ASSERT_FALSE(plainly_nonnegative(expression.dim) && std::ranges::any_of(points, is_negative))
        << expression.text;
  }
}

TEST(SizeProperties, EqualPolynomialsHaveOneForm) {
  std::seed_seq seed{2};
  test::Random random(seed);
  for (int round = 0; round < rounds(1000); ++round) {
    const Dim a = random_expression(random, 2, 3).dim;
    const Dim b = random_expression(random, 2, 3).dim;
    const Dim c = random_expression(random, 2, 3).dim;
    ASSERT_EQ((a + b) * c, c * b + a * c);
    ASSERT_EQ((a * b) * c - a, a * (c * b - 1));
    ASSERT_EQ((a * b / b).str(), b != 0 ? a.str() : "0") << b.str();
  }
}

TEST(SizeProperties, SubstitutionKeepsTheValue) {
  std::seed_seq seed{3};
  test::Random random(seed);
  const std::vector<Point> points = all_sizes(4);
  for (int round = 0; round < rounds(1000); ++round) {
    const Expression outer = random_expression(random, 3, 3);
    const Expression inner = random_expression(random, 2, 3);
    const auto plain = [&](Point point) -> std::optional<int64_t> {
      point[0] = inner.plain(point).value_or(-1);
      return point[0] >= 0 ? outer.plain(point) : std::nullopt;
    };
    ASSERT_TRUE(agrees(substitute(outer.dim, test::variable(0), inner.dim),
                       {0, outer.text + " with a = " + inner.text, plain}, points));
  }
}

// Asks about random goals, and gives how many were proved.
int question(const Facts& facts, const Scope& scope, const std::vector<Point>& points,
             test::Random& random) {
  const int variables = scope.ranges.empty() ? 3 : 5;
  int proved = 0;
  for (int i = 0; i < 6; ++i) {
    const Expression expression = random_expression(random, 3, variables);
    EXPECT_TRUE(agrees(facts.simplify(expression.dim, scope), expression, points));
    const Condition goal = random_condition(random, 2, variables);
    const bool proves = facts.proves(goal, scope);
    const bool refutes = scope.ranges.empty() && facts.refutes(goal);
    const auto contradicts = [&](const Point& point) {
      return (holds(goal, point) ? refutes : proves) && !divides_by_zero(goal, point);
    };
    const auto found = std::ranges::find_if(points, contradicts);
    EXPECT_TRUE(found == points.end()) << goal.str() << " at " << spell(*found);
    proved += proves && !points.empty() ? 1 : 0;
  }
  return proved;
}

TEST(SizeProperties, FactsAreSound) {
  std::seed_seq seed{4};
  test::Random random(seed);
  int proved = 0;
  for (int round = 0; round < rounds(300) && !HasFailure(); ++round) {
    Facts facts;
    std::vector<Point> points = all_sizes(7);
    std::string assumed;
    for (size_t count = random() % 6; count > 0; --count) {
      const Condition fact = random_condition(random, 1, 3);
      facts.assume(fact);
      assumed += fact.str() + "; ";
      std::erase_if(points, [&](const Point& point) {
        return !holds(fact, point) || divides_by_zero(fact, point);
      });
    }
    SCOPED_TRACE(assumed);
    proved += question(facts, {}, points, random);
  }
  EXPECT_GT(proved, 30);
}

TEST(SizeProperties, ReasoningWithinRangesIsSound) {
  std::seed_seq seed{5};
  test::Random random(seed);
  const Dim i = test::variable(3);
  const Dim j = test::variable(4);
  int proved = 0;
  int shortened = 0;
  for (int round = 0; round < rounds(120) && !HasFailure(); ++round) {
    const Dim rows = random_expression(random, 1, 3).dim;
    const Dim columns = random_expression(random, 1, 3).dim;
    const Scope scope{.ranges = {{as_atom(i), rows}, {as_atom(j), columns}}};
    std::vector<Point> points;
    test::for_each_size(4, [&](Point point) {
      for (point[3] = 0; point[3] < value_at(rows, point); ++point[3]) {
        for (point[4] = 0; point[4] < value_at(columns, point); ++point[4]) points.push_back(point);
      }
    });
    SCOPED_TRACE("i < " + rows.str() + ", j < " + columns.str());
    proved += question({}, scope, points, random);

    // What views make of an index: flattened, moved, and then divided by a related size.
    const Dim extra = random_expression(random, 0, 3).dim;
    const Dim flat = (random() % 4 == 0 ? rows * columns - 1 - i * columns - j : i * columns + j) *
                         static_cast<int>(1 + random() % 2) +
                     (random() % 2 == 0 ? extra : 0);
    for (const Dim divisor : {columns, columns * extra, columns * 2, rows, rows * columns, extra}) {
      for (const Atom::Kind kind : {Atom::Kind::floordiv, Atom::Kind::mod}) {
        const auto plain = [&](const Point& point) -> std::optional<int64_t> {
          if (value_at(divisor, point) == 0) return {};
          return combine(kind, value_at(flat, point), value_at(divisor, point));
        };
        const Dim result = divide_in_range(kind, flat, divisor, scope);
        EXPECT_TRUE(agrees(result, {0, flat.str() + " by " + divisor.str(), plain}, points));
        shortened += result != combine(kind, flat, divisor) ? 1 : 0;
      }
    }
  }
  EXPECT_GT(proved, 30);
  EXPECT_GT(shortened, 100);
}

}  // namespace
}  // namespace frit
