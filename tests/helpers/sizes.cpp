#include "tests/helpers/sizes.h"

#include <algorithm>
#include <cmath>

namespace frit::test {
namespace {

constexpr std::string_view names = "abcij";

std::optional<int64_t> apply(char op, int64_t a, int64_t b) {
  if (op == '+' || op == '-') return op == '+' ? a + b : a - b;
  if (op == '*') return a * b;
  if (op == '<' || op == '>') return op == '<' ? std::min(a, b) : std::max(a, b);
  if (b == 0) return {};
  const auto whole = static_cast<int64_t>(std::floor(static_cast<long double>(a) / b));
  return op == '/' ? whole : a - whole * b;
}

Dim apply(char op, Dim a, Dim b) {
  if (op == '+' || op == '-') return op == '+' ? a + b : a - b;
  if (op == '<' || op == '>') return op == '<' ? min(a, b) : max(a, b);
  return op == '*' ? a * b : op == '/' ? a / b : a % b;
}

}  // namespace

Dim variable(int which) {
  return which < 3 ? Dim::symbol(names.substr(which, 1)) : index_symbol(names.substr(which, 1));
}

int64_t value_at(Dim size, const Point& point) {
  return evaluate(size, [&](const Atom* atom) { return point.at(names.find(atom->name)); });
}

Expression random_expression(Random& random, int depth, int variables) {
  if (depth == 0 || random() % 8 == 0) {
    if (random() % 3 == 0) {
      static constexpr std::array<int64_t, 10> numbers = {-3, -1, 0, 1, 2, 2, 3, 4, 6, 8};
      const int64_t number = numbers.at(random() % numbers.size());
      return {number, std::to_string(number), [=](const Point&) { return number; }};
    }
    const auto which = static_cast<int>(random() % variables);
    return {variable(which), {names[which]}, [=](const Point& point) { return point.at(which); }};
  }
  static constexpr std::string_view ops = "+++--***//%%<>";
  const char op = ops[random() % ops.size()];
  const Expression a = random_expression(random, depth - 1, variables);
  const Expression b = random_expression(random, static_cast<int>(random() % depth), variables);
  const std::string text = op == '<' || op == '>'
                               ? (op == '<' ? "min(" : "max(") + a.text + ", " + b.text + ")"
                               : "(" + a.text + " " + op + " " + b.text + ")";
  return {apply(op, a.dim, b.dim), text, [op, a = a.plain, b = b.plain](const Point& point) {
            const std::optional<int64_t> x = a(point);
            const std::optional<int64_t> y = b(point);
            return x && y ? apply(op, *x, *y) : std::nullopt;
          }};
}

void for_each_size(int64_t limit, const std::function<void(const Point&)>& visit) {
  for (int64_t at = 0; at < limit * limit * limit; ++at)
    visit({at % limit, at / limit % limit, at / limit / limit, 0, 0});
}

}  // namespace frit::test
