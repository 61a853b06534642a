#include "codegen/variant_table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/fail.h"

namespace frit {
namespace {

template <class T>
size_t position_in(std::vector<T>& list, const T& x) {
  const size_t position = std::ranges::find(list, x) - list.begin();
  if (position == list.size()) list.push_back(x);
  return position;
}

// An empty row matters only if something is stored for it.
Dim work_of(const Kernel& kernel) {
  const Dim rows = kernel.extent(kernel.kept_axes());
  const bool stores_for_rows = std::ranges::any_of(kernel.code, &Instruction::per_row);
  return stores_for_rows ? rows : min(rows, kernel.extent(kernel.reduced_axes()));
}

}  // namespace

Precondition::Precondition(Dim slack, std::string text)
    : Precondition(slack.constant().value_or(-1) >= 0) {
  if (!slack.constant()) clauses_[0].push_back({slack, std::move(text)});
}

Precondition operator&&(Precondition a, const Precondition& b) {
  if (a.is_false() || b.is_false()) return false;
  for (const Precondition::Clause& clause : b.clauses_) position_in(a.clauses_, clause);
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

Chooser::Chooser(const Kernel& kernel) : symbols_(kernel.sizes), sizes_{work_of(kernel)} {}

Dim Chooser::measure(const std::string& name, Probe probe) {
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
    for (const auto& [slack, text] : clause)
      tests.push_back({position_in(sizes_, slack - offset_of(slack)), -offset_of(slack)});
  }
  values_ = SizeList(symbols_, sizes_);
  return true;
}

int Chooser::find(const Arguments& arguments) const {
  SizeList::Values given(arguments.sizes.begin(), arguments.sizes.end());
  for (const Probe& probe : probes_) given.push_back(probe(arguments));
  const SizeList::Values values = values_.evaluate({given});
  if (values[0] == 0) return none;
  const auto holds = [&](const std::vector<Test>& clause) {
    return std::ranges::any_of(clause, [&](Test test) { return values[test.size] >= test.least; });
  };
  for (int row = 0; row < tests_.size(); ++row) {
    if (std::ranges::all_of(tests_[row], holds)) return row;
  }
  broken("some variant takes every launch");
}

}  // namespace frit
