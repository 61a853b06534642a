// Index maps, loop layouts, size programs and the min-cut, against brute force.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <map>
#include <ranges>

#include "frontend/autodiff/min_cut.h"
#include "frontend/primitives/indexer.h"
#include "frontend/sizes/size_program.h"
#include "fusion/kernel/builder.h"
#include "fusion/kernel/layout.h"
#include "tests/helpers/programs.h"
#include "tests/helpers/sizes.h"

namespace frit {
namespace {

using test::Random;
using Values = std::map<std::string, int64_t>;

int rounds(int quick) { return test::exhaustive() ? 20 * quick : quick; }

int64_t value_of(Dim size, const Values& values) {
  return evaluate(size, [&](const Atom* atom) { return values.at(atom->name); });
}

Shape random_factors(Random& random) {
  const Dim a = "a";
  const Dim b = "b";
  const Shape choices = {a, a, b, b, 2, 2, 3, 1, a + 1, a + b, (b + 1) / 2};
  Shape factors(1 + random() % 4);
  for (Dim& factor : factors) factor = choices[random() % choices.size()];
  return factors;
}

// A shape with the product of `factors`.
Shape dealt(Shape factors, Random& random) {
  if (random() % 2 == 0) std::swap(factors.front(), factors[random() % factors.size()]);
  Shape shape;
  for (const Dim factor : factors) {
    if (shape.empty() || random() % 2 == 0) shape.emplace_back(1);
    shape.back() = shape.back() * factor;
  }
  return shape;
}

std::vector<Axis> axes_over(const Shape& shape) {
  std::vector<Axis> axes;
  for (const Dim size : shape)
    axes.push_back({index_symbol(fmt::format("p{}", axes.size())), size});
  return axes;
}

Position indices_of(const std::vector<Axis>& axes) {
  Position position;
  for (const Axis& axis : axes) position.push_back(axis.index);
  return position;
}

// Visits the points in row-major order, with their number.
void for_each_point(const std::vector<Axis>& axes, Values values,
                    const std::function<void(const Values&, int64_t)>& visit) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= value_of(axis.extent, values);
  for (int64_t at = 0; at < count; ++at) {
    int64_t rest = at;
    for (const Axis& axis : axes | std::views::reverse) {
      const int64_t extent = value_of(axis.extent, values);
      values[axis.index.str()] = std::exchange(rest, rest / extent) % extent;
    }
    visit(values, at);
  }
}

const std::vector<Values> sizes = {
    {{"a", 0}, {"b", 2}}, {{"a", 1}, {"b", 3}}, {{"a", 3}, {"b", 1}}, {{"a", 2}, {"b", 3}}};

TEST(IndexProperties, RegroupingKeepsTheRowMajorPlace) {
  std::seed_seq seed{1};
  Random random(seed);
  const Facts facts;
  for (int round = 0; round < rounds(400) && !HasFailure(); ++round) {
    const Shape factors = random_factors(random);
    const Shape from = dealt(factors, random);
    const Shape between = dealt(factors, random);
    const Shape to = dealt(factors, random);
    const std::vector<Axis> axes = axes_over(from);
    const Indexer indexer(facts, scope_of(axes));
    const Position position =
        indexer.regroup(indexer.regroup(indices_of(axes), from, between), between, to);
    SCOPED_TRACE(to_string(from) + to_string(between) + to_string(to) + to_string(position));
    for (const Values& given : sizes) {
      for_each_point(axes, given, [&](const Values& values, int64_t rest) {
        for (size_t axis = to.size(); axis-- > 0 && !HasFailure();) {
          const int64_t extent = value_of(to[axis], values);
          ASSERT_EQ(value_of(position[axis], values), std::exchange(rest, rest / extent) % extent);
        }
      });
    }
  }
}

// Copies a reshaped input to an output whose axes are in another order.
Kernel random_copy(Random& random) {
  const Shape factors = random_factors(random);
  const Shape input = dealt(factors, random);
  Shape output = dealt(factors, random);
  std::vector<Axis> axes = axes_over(output);
  for (Axis& axis : axes) axis.reduced = random() % 3 == 0;
  const Facts facts;
  const Indexer indexer(facts, scope_of(axes));
  Position to = indices_of(axes);
  const Position from = indexer.regroup(to, output, input);
  const size_t moved = random() % to.size();
  std::swap(to[moved], to.back());
  std::swap(output[moved], output.back());
  if (random() % 4 == 0) to[0] = output[0] - 1 - to[0];

  KernelBuilder builder(
      {.axes = axes,
       .buffers = {{"x", f32, input, false, true}, {"y", f32, output, true, true}},
       .sizes = {"a", "b"}});
  const int loaded = builder.add({.opcode = Opcode::load,
                                  .dtype = f32,
                                  .size = indexer.simplify(flatten(from, input)),
                                  .buffer = 0,
                                  .coordinates = from});
  builder.add({.opcode = Opcode::store,
               .dtype = f32,
               .operands = {loaded},
               .size = flatten(to, output),
               .buffer = 1,
               .coordinates = to});
  return builder.kernel();
}

// For each row, the offsets that its points read and write. Neither has an order.
using Rows = std::vector<std::vector<std::pair<int64_t, int64_t>>>;

Rows rows_of(const Kernel& kernel, const Values& given, Dim read, Dim written) {
  std::array<std::vector<Axis>, 2> parts;
  for (const Axis& axis : kernel.axes) parts.at(axis.reduced ? 1 : 0).push_back(axis);
  Rows rows;
  for_each_point(parts[0], given, [&](const Values& row, int64_t) {
    auto& points = rows.emplace_back();
    for_each_point(parts[1], row, [&](const Values& point, int64_t) {
      points.emplace_back(value_of(read, point), value_of(written, point));
    });
    std::ranges::sort(points);
  });
  std::ranges::sort(rows);
  return rows;
}

TEST(IndexProperties, ALayoutKeepsEachRowsAccesses) {
  std::seed_seq seed{2};
  Random random(seed);
  for (int round = 0; round < rounds(200); ++round) {
    const Kernel kernel = random_copy(random);
    for (const Layout layout : {Layout::dense, Layout::strided}) {
      const Kernel loops = lay_out(kernel, layout);
      std::array offsets = {kernel.code[0].size, kernel.code[1].size};
      Values strides;
      for (size_t i = 0; i < 2 && layout == Layout::strided; ++i) {
        offsets.at(i) = 0;
        for (const Dim coordinate : kernel.code[i].coordinates) {
          const int64_t stride = static_cast<int64_t>(random() % 200) - 50;
          strides.emplace(loops.sizes.at(2 + strides.size()).str(), stride);
          offsets.at(i) = offsets.at(i) + coordinate * stride;
        }
      }
      for (Values given : sizes) {
        given.insert(strides.begin(), strides.end());
        ASSERT_TRUE(rows_of(loops, given, loops.code[0].size, loops.code[1].size) ==
                    rows_of(kernel, given, offsets[0], offsets[1]))
            << kernel.str() << loops.str();
      }
    }
  }
}

TEST(IndexProperties, ASizeProgramComputesItsSizes) {
  std::seed_seq seed{3};
  Random random(seed);
  for (int round = 0; round < rounds(100); ++round) {
    SizeProgram program(Shape{"a", "b", "c"});
    std::vector<std::pair<test::Expression, int>> added;
    for (int i = 0; i < 8; ++i) {
      const test::Expression expression = test::random_expression(random, 3, 3);
      added.emplace_back(expression, program.add(expression.dim));
    }
    test::for_each_size(4, [&](const test::Point& point) {
      std::vector<int64_t> registers(program.registers());
      std::copy_n(point.begin(), 3, registers.begin());
      const auto pause = static_cast<int>(random() % (program.end() + 1));
      program.run(registers.data(), 0, pause);
      program.run(registers.data(), pause, program.end());
      for (const auto& [expression, at] : added)
        ASSERT_EQ(registers[at], expression.plain(point).value_or(registers[at]))
            << expression.text;
    });
  }
}

TEST(IndexProperties, TheCutIsTheLeastAndNearestTheSink) {
  constexpr int vertices = 8;
  constexpr int sink = vertices - 1;
  std::seed_seq seed{4};
  Random random(seed);
  for (int round = 0; round < rounds(1000); ++round) {
    FlowNetwork network(vertices);
    std::vector<std::tuple<int, int, double>> edges(random() % 24);
    for (auto& [from, to, capacity] : edges) {
      from = static_cast<int>(random() % vertices);
      to = static_cast<int>(random() % vertices);
      capacity = from != 0 && random() % 4 == 0 ? std::numeric_limits<double>::infinity()
                                                : static_cast<double>(random() % 5);
      network.add_edge(from, to, capacity);
    }
    // A set bit puts a vertex on the sink's side. The least cuts are closed under intersection.
    double least = std::numeric_limits<double>::infinity();
    unsigned nearest = ~0U;
    for (unsigned side = 1U << sink; side < 1U << vertices; side += 2) {
      double cost = 0;
      for (const auto& [from, to, capacity] : edges)
        cost += (side >> from & 1) == 0 && (side >> to & 1) != 0 ? capacity : 0;
      if (cost <= least) nearest = cost < least ? side : nearest & side;
      least = std::min(least, cost);
    }
    const std::vector<bool> found = network.sink_side(0, sink);
    for (int vertex = 0; vertex < vertices; ++vertex)
      ASSERT_EQ(found[vertex], (nearest >> vertex & 1) != 0) << "round " << round;
  }
}

}  // namespace
}  // namespace frit
