#include "codegen/variant_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "support/fail.h"

namespace frit {
namespace {

constexpr size_t most_probes = 8;

// An empty row matters only if something is stored for it.
Dim work_of(const Kernel& kernel) {
  const Dim rows = kernel.extent(kernel.kept_axes());
  const bool stores_for_rows = std::ranges::any_of(kernel.code, &Instruction::per_row);
  return stores_for_rows || kernel.reduced_axes() == 0
             ? rows
             : min(rows, kernel.extent(kernel.reduced_axes()));
}

}  // namespace

Precondition::Precondition(Dim slack, std::string text)
    : Precondition(slack.constant().value_or(-1) >= 0) {
  if (!slack.constant()) clauses_[0].push_back({slack, std::move(text)});
}

Precondition operator&&(Precondition a, const Precondition& b) {
  if (a.is_false() || b.is_false()) return false;
  for (const Precondition::Clause& clause : b.clauses_) {
    if (std::ranges::count(a.clauses_, clause) == 0) a.clauses_.push_back(clause);
  }
  return a;
}

Precondition operator||(const Precondition& a, const Precondition& b) {
  Precondition either = true;
  for (const Precondition::Clause& left : a.clauses_) {
    for (const Precondition::Clause& right : b.clauses_) {
      Precondition::Clause& joined = either.clauses_.emplace_back(left);
      joined.insert(joined.end(), right.begin(), right.end());
    }
  }
  return either;
}

std::string Precondition::str() const {
  std::vector<std::string> all;
  for (const Clause& clause : clauses_) {
    std::string any;
    for (const Comparison& comparison : clause)
      any += (any.empty() ? "" : " or ") + comparison.text;
    all.push_back(clause.size() > 1 ? "(" + any + ")" : any);
  }
  return all.empty() ? "no other variant applies" : fmt::to_string(fmt::join(all, " and "));
}

bool may_be_sliced(const Kernel& kernel) {
  return std::ranges::any_of(kernel.buffers,
                             [](const Parameter& x) { return x.external && x.shape.size() > 1; });
}

Chooser::Probe rows_are_contiguous(const Kernel& kernel) {
  std::vector<std::pair<size_t, size_t>> strides;
  for (size_t at = 0; at < kernel.buffers.size(); ++at) {
    const Parameter& buffer = kernel.buffers[at];
    if (buffer.external && !buffer.shape.empty() && buffer.shape.back() != 1)
      strides.emplace_back(at, buffer.shape.size() - 1);
  }
  return [strides](const Arguments& x) {
    return std::ranges::all_of(
        strides, [&](const auto& last) { return x.buffers[last.first].strides[last.second] == 1; });
  };
}

Chooser::Chooser(const Kernel& kernel)
    : symbols_(kernel.sizes), has_work_(compile(work_of(kernel) - 1)) {}

Chooser::Test Chooser::compile(Dim slack) {
  const int64_t sign = slack.constant() || terms_of(slack)[0].coefficient > 0 ? 1 : -1;
  Test test{sign, (slack - offset_of(slack)) * sign, -offset_of(slack), SizeProgram(symbols_)};
  test.result = test.program.add(test.size);
  registers_ = std::max(registers_, test.program.registers());
  for (size_t i = 0; i < probes_.size(); ++i) {
    if (mentions(slack, symbols_[symbols_.size() - probes_.size() + i])) test.probes |= 1U << i;
  }
  return test;
}

Dim Chooser::measure(const std::string& name, Probe probe) {
  ensure(probes_.size() < most_probes, "a table has few probes");
  probes_.push_back(std::move(probe));
  return symbols_.emplace_back(index_symbol(name));
}

bool Chooser::add_row(const Precondition& precondition) {
  const auto is_required = [&](const Precondition::Clause& clause) {
    return std::ranges::count(precondition.clauses(), clause) > 0;
  };
  const auto is_implied = [&](const Precondition& earlier) {
    return std::ranges::all_of(earlier.clauses(), is_required);
  };
  if (precondition.is_false() || std::ranges::any_of(preconditions_, is_implied)) return false;

  preconditions_.push_back(precondition);
  auto& row = tests_.emplace_back();
  for (const Precondition::Clause& clause : precondition.clauses()) {
    std::vector<Test>& tests = row.emplace_back();
    for (const auto& [slack, text] : clause) tests.push_back(compile(slack));
  }
  return true;
}

int Chooser::find(const Arguments& arguments) const {
  SizeList::Values values;
  values.resize_for_overwrite(registers_);
  int64_t* const registers = values.data();
  int64_t* const probed = std::ranges::copy(arguments.sizes, registers).out;
  std::array<int64_t, most_probes> found;
  uint32_t called = 0;
  const auto value_of = [&](const Test& test) {
    for (uint32_t rest = test.probes; rest != 0; rest &= rest - 1) {
      const int i = std::countr_zero(rest);
      if ((called >> i & 1) == 0) found[i] = probes_[i](arguments);
      probed[i] = found[i];  // The program of another test may have overwritten it.
    }
    called |= test.probes;
    if (test.program.end() > 0) test.program.run(registers);
    return registers[test.result];
  };
  // Neighbouring rows mostly compare the same size.
  Dim size = 0;
  int64_t value = 0;
  const auto passes = [&](const Test& test) {
    if (std::exchange(size, test.size) != test.size) value = value_of(test);
    return test.sign * value >= test.least;
  };
  if (!passes(has_work_)) return none;
  const auto holds = [&](const std::vector<Test>& clause) {
    return std::ranges::any_of(clause, passes);
  };
  int row = 0;
  for (const auto& clauses : tests_) {
    if (std::ranges::all_of(clauses, holds)) return row;
    ++row;
  }
  ensure(may_refuse_, "some variant takes every launch");
  return none;
}

}  // namespace frit
