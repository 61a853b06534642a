#include "tests/fuzz/draft.h"

#include <fmt/format.h>

#include <algorithm>

namespace frit::fuzz {

std::string Named::size(int axis) const { return fmt::format("size({}, {})", name, axis); }

Draft::Draft(uint64_t seed)
    : dice(seed),
      real(dice.pick({f32, f32, f32, f32, f32, f64, f64, f16, bf16})),
      theme(dice.engine()),
      static_percent_(dice.pick({0, 10, 25, 25, 50, 100})) {}

void Draft::state(const std::string& statement) {
  text::Lexer lexer(statement, "draft");
  statements.push_back(statement);
  try {
    text::read_statements(lexer, reading_);
  } catch (const Error&) {
    statements.pop_back();
    throw;
  }
}

void Draft::restart(const std::vector<std::string>& earlier, const std::vector<Named>& its_values) {
  values = its_values;
  if (statements == earlier) return;
  reading_ = {};
  statements.clear();
  for (const std::string& statement : earlier) state(statement);
  std::erase_if(symbols_, [&](Dim symbol) { return !module().sizes().is_bound(symbol); });
}

Named Draft::assign(const std::string& expression) {
  const std::string name = fmt::format("v{}", names_++);
  state(name + " = " + expression);
  const Type type = reading_.names.own.at(name).value.get<Value>()->type();
  // With its type beside it, a statement can be shrunk to an input.
  statements.back() += "  # " + type.str();
  return values.emplace_back(Named{name, type});
}

Named Draft::input(DType dtype, const Shape& shape) {
  const Named made{fmt::format("x{}", names_++), {dtype, shape}};
  state(fmt::format("input {}: {}", made.name, made.type.str()));
  for (const Dim size : shape) {
    for_each_atom(size, [&](const Atom* atom) {
      if (atom->kind == Atom::Kind::symbol && std::ranges::count(symbols_, to_dim(atom)) == 0)
        symbols_.push_back(to_dim(atom));
    });
  }
  return values.emplace_back(made);
}

Dim Draft::fresh_symbol() { return Dim::symbol(fmt::format("n{}", names_++)); }

Dim Draft::size() {
  if (dice.chance(static_percent_))
    return dice.pick({0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 33});
  if (symbols_.empty() || dice.chance(symbols_.size() < 3 ? 60 : 15)) {
    const Dim n = fresh_symbol();
    return dice.pick({n, n, n, n, n, n, n, 2 * n, 4 * n, n + 1, 3 * n + 2});
  }
  const Dim a = dice.pick(symbols_);
  const Dim b = dice.pick(symbols_);
  return dice.pick({a, a, a, a, a, a, a * b, a + b, (a + 1) / 2, a % 3 + 1, min(a, b), 2 * a});
}

Shape Draft::shape(int rank) {
  Shape result;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim next = size();
    result.push_back(axis > 0 && dice.chance(5) ? result.front() : next);
  }
  return result;
}

DType Draft::dtype() {
  return dice.chance(75) ? real : dice.pick({f32, f64, f16, bf16, i64, i32, i32, i8, u8, boolean});
}

std::string Draft::offset() {
  if (symbols_.empty() || dice.chance(65))
    return std::to_string(dice.pick({0, 1, 1, 2, 3, 5, 9, 100, -1, -1, -2, -3, -7, -100}));
  const Dim a = dice.pick(symbols_);
  return dice.pick({a, a, -a, a / 2, a - 1, a - 3, 2 - a, a % 3}).str();
}

bool Draft::is_given(Dim size) const { return Module::of(reading_.graph).facts().epoch(size) == 0; }

Named Draft::operand() { return dice.chance(70) ? values.back() : dice.pick(values); }

Named Draft::partner(const Named& x, DType dtype) {
  std::vector<Named> fitting;
  for (const Named& other : values) {
    const auto fits = [](Dim a, Dim b) { return a == b || a == 1 || b == 1; };
    const Shape& a = x.type.shape;
    const Shape& b = other.type.shape;
    const auto [left, right] = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend(), fits);
    if (other.name != x.name && (left == a.rend() || right == b.rend()) &&
        (dtype != boolean || other.type.dtype == boolean)) {
      fitting.push_back(other);
    }
  }
  if (!fitting.empty() && dice.chance(65)) return dice.pick(fitting);
  Shape shape = x.type.shape;
  if (dice.chance(30)) shape.erase(shape.begin(), shape.begin() + dice.below(shape.size() + 1));
  for (Dim& extent : shape) {
    if (!is_given(extent) || dice.chance(15)) {
      extent = 1;
    } else if (dice.chance(extent == 1 ? 40 : 10)) {
      extent = extent == 1 ? size() : fresh_symbol();
    }
  }
  if (shape.size() == x.rank() && x.rank() < 3 && dice.chance(10))
    shape.insert(shape.begin(), size());
  return input(dtype, shape);
}

Named Draft::alike(const Named& x, DType dtype, int free_axis) {
  std::vector<Named> fitting;
  for (const Named& other : values) {
    Shape shape = other.type.shape;
    if (free_axis >= 0 && other.rank() == x.rank()) shape[free_axis] = x.type.shape[free_axis];
    if (shape == x.type.shape && other.type.dtype == dtype) fitting.push_back(other);
  }
  Shape shape = x.type.shape;
  if (free_axis >= 0 && dice.chance(70)) shape[free_axis] = size();
  if (!std::ranges::all_of(shape, [&](Dim extent) { return is_given(extent); }))
    return fitting.empty() ? x : dice.pick(fitting);
  return !fitting.empty() && dice.chance(45) ? dice.pick(fitting) : input(dtype, shape);
}

Named Draft::mask(const Named& x) {
  if (dice.chance(55)) return partner(x, boolean);
  const char* test = dice.pick({"> 0", "< 1", "!= 0", ">= -1"});
  return assign(fmt::format("{} {}", x.name, test));
}

Named Draft::indices(const Named& x, int axis, const Shape& shape) {
  Named made = input(dice.pick({i64, i64, i32}), shape);
  if (!is_given(x.type.shape[axis]) || dice.chance(15))
    return assign(fmt::format("{} % max({}, 1)", made.name, x.size(axis)));
  state(fmt::format("below_{} = {}", made.name, x.size(axis)));
  return made;
}

}  // namespace frit::fuzz
