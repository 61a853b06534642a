#include "runtime/reference/sizes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/fail.h"

namespace frit::reference {

void check_type(const Port& port, const Tensor& input) {
  if (!input.defined() || port.type.nesting != 0 || input.dtype() != port.type.dtype ||
      input.rank() != port.type.shape.size())
    fail("input {}: expected {}, got {}", port.name, port.type.str(), input.str());
}

SizeValues::SizeValues(const Graph& graph, const std::vector<Tensor>& inputs) {
  const std::vector<Port> ports = graph.inputs();
  if (ports.size() != inputs.size())
    fail("the program takes {} inputs, got {}", ports.size(), inputs.size());
  for (size_t i = 0; i < ports.size(); ++i) check_type(ports[i], inputs[i]);
  const auto solve_all = [&](bool only_lone_symbols) {
    bool progress = false;
    for (size_t i = 0; i < ports.size(); ++i) {
      for (int axis = 0; axis < inputs[i].rank(); ++axis) {
        const Dim size = ports[i].type.shape[axis];
        if (only_lone_symbols && (as_atom(size) == nullptr || !as_atom(size)->is_leaf())) continue;
        progress |= solve(size, inputs[i].shape()[axis]);
      }
    }
    return progress;
  };
  solve_all(true);
  while (solve_all(false)) continue;

  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& [name, type] = ports[i];
    for (int axis = 0; axis < inputs[i].rank(); ++axis) {
      const Dim size = type.shape[axis];
      if (!knows(size)) {
        fail("input {}: no shape tells {} apart in {}", name, fmt::join(unknowns(size), " and "),
             type.str());
      }
      if ((*this)(size) == inputs[i].shape()[axis]) continue;
      fail("input {}: expected {}, got {}{}", name, type.str(), inputs[i].str(),
           size.constant() ? "" : fmt::format(", where {} would be {}", size.str(), (*this)(size)));
    }
  }
}

std::vector<std::string> SizeValues::unknowns(Dim size) const {
  std::vector<Dim> symbols;
  note_symbols(size, symbols);
  std::vector<std::string> names;
  for (const Dim symbol : symbols) {
    if (!values_.contains(symbol.str())) names.push_back(symbol.str());
  }
  return names;
}

int64_t SizeValues::operator()(Dim size) const {
  return evaluate(size, [&](const Atom* symbol) {
    const auto found = values_.find(symbol->name);
    if (found == values_.end()) broken(fmt::format("the size {} has no value", symbol->name));
    return found->second;
  });
}

Tensor::Sizes SizeValues::operator()(const Shape& shape) const {
  Tensor::Sizes sizes;
  sizes.reserve(shape.size());
  for (const Dim size : shape) sizes.push_back((*this)(size));
  return sizes;
}

bool SizeValues::holds(const Condition& condition) const {
  return Condition::holds(condition.relation, (*this)(condition.a), (*this)(condition.b));
}

std::string SizeValues::spell(const Message& message) const {
  return message.str(
      [&](Dim size) { return knows(size) ? std::to_string((*this)(size)) : size.str(); });
}

// By bisection, which serves for any size that only grows, or only shrinks, with its symbol.
bool SizeValues::solve(Dim size, int64_t wanted) {
  const std::vector<std::string> names = unknowns(size);
  if (names.size() != 1) return false;
  int64_t& value = values_[names[0]];
  const auto gap_at = [&](int64_t guess) {
    value = guess;
    return (*this)(size - wanted);
  };
  const int64_t at_zero = gap_at(0);
  if (at_zero == 0) return true;
  const auto reaches = [&](int64_t guess) {
    return at_zero < 0 ? gap_at(guess) >= 0 : gap_at(guess) <= 0;
  };

  int64_t too_low = 0;
  int64_t enough = 1;
  try {
    while (!reaches(enough)) too_low = std::exchange(enough, checked_mul(enough, 2));
  } catch (const Error&) {
    enough = too_low = 0;  // It overflowed on the way, so no value does.
  }
  while (enough - too_low > 1) {
    const int64_t middle = too_low + (enough - too_low) / 2;
    (reaches(middle) ? enough : too_low) = middle;
  }
  value = enough;
  return true;
}

}  // namespace frit::reference
