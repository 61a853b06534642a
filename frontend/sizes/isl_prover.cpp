#include "frontend/sizes/isl_prover.h"

#include <isl/ctx.h>
#include <isl/options.h>
#include <isl/set.h>

#include <algorithm>
#include <map>
#include <memory>

#include "support/fail.h"

namespace frit {
namespace {

// Chained divisions and case splits can take isl seconds. Past these limits it is not asked, or is
// stopped, and the answer is "unknown".
constexpr unsigned long most_operations = 40'000;
constexpr size_t most_variables = 14;
constexpr int most_case_splits = 7;

// A set of integer points in isl's syntax, with one variable for each distinct product of atoms.
class Query {
 public:
  void add(const std::string& constraint) { constraints_ += " and (" + constraint + ")"; }

  std::string spell(const Condition& condition, bool negated) {
    const std::string a = spell(condition.a);
    const std::string b = spell(condition.b);
    switch (condition.relation) {
      case Condition::Relation::equal: return a + (negated ? " != " : " = ") + b;
      case Condition::Relation::at_least: return a + (negated ? " < " : " >= ") + b;
      case Condition::Relation::broadcastable:
        // Leaving out a fact is always sound.
        if (!negated && !split_cases()) return "0 = 0";
        return negated ? fmt::format("{0} != {1} and {0} != 1 and {1} != 1", a, b)
                       : fmt::format("{0} = {1} or {0} = 1 or {1} = 1", a, b);
    }
    broken("unknown relation");
  }

  // Leaving out a fact is always sound, so they are taken for as long as they are affordable.
  bool excludes(std::span<const Condition> facts, int& budget) {
    const auto affordable = [&](const Query& query) {
      return query.variables_.size() <= most_variables && 2 * query.cost() <= budget;
    };
    for (const Condition& fact : facts) {
      Query larger = *this;
      larger.add(larger.spell(fact, false));
      if (affordable(larger)) *this = std::move(larger);
    }
    if (!affordable(*this)) return false;
    budget -= cost();
    return is_empty();
  }

 private:
  using Factors = std::vector<const Atom*>;

  // In units of about 50 microseconds, as measured on questions about slices and reshapes.
  int cost() const { return static_cast<int>(8 + 2 * variables_.size() * variables_.size()); }

  bool is_empty() const {
    thread_local const std::unique_ptr<isl_ctx, void (*)(isl_ctx*)> context(
        [] {
          isl_ctx* fresh = isl_ctx_alloc();
          isl_options_set_on_error(fresh, ISL_ON_ERROR_CONTINUE);
          isl_ctx_set_max_operations(fresh, most_operations);
          return fresh;
        }(),
        isl_ctx_free);
    isl_ctx_reset_error(context.get());
    isl_ctx_reset_operations(context.get());

    std::string names;
    for (size_t i = 0; i < variables_.size(); ++i) names += fmt::format("{}x{}", i ? ", " : "", i);
    const std::string text = fmt::format("{{ [{}] : 0 = 0{} }}", names, constraints_);
    isl_set* set = isl_set_read_from_str(context.get(), text.c_str());
    const bool empty = set != nullptr && isl_set_is_empty(set) == isl_bool_true;
    isl_set_free(set);
    return empty && isl_ctx_last_error(context.get()) == isl_error_none;
  }

  bool split_cases() { return ++case_splits_ <= most_case_splits; }

  std::string spell(Dim d, int64_t scale = 1) {
    std::string text = std::to_string(checked_mul(offset_of(d), scale));
    for (const Term& term : terms_of(d)) {
      const int64_t coefficient = checked_mul(term.coefficient, scale);
      text += fmt::format(" {} {}{}", coefficient < 0 ? '-' : '+', std::abs(coefficient),
                          variable(term.factors));
    }
    return text;
  }

  std::string variable(const Factors& factors) {
    const auto [found, fresh] = variables_.emplace(factors, variables_.size());
    std::string name = fmt::format("x{}", found->second);
    if (!fresh) return name;
    if (std::ranges::all_of(factors, &Atom::nonnegative)) add(name + " >= 0");
    if (factors.size() == 1) define(name, *factors[0]);
    return name;
  }

  void define(const std::string& x, const Atom& atom) {
    if (atom.is_leaf()) return;
    const std::string a = spell(atom.a);
    const std::string b = spell(atom.b);
    const auto divisor = atom.b.constant();
    switch (atom.kind) {
      case Atom::Kind::floordiv:
        if (divisor) {
          add(fmt::format("{0}{1} <= {2} <= {0}{1} + {3}", *divisor, x, a, *divisor - 1));
        } else if (atom.nonnegative) {
          add(fmt::format("{} <= {}", x, a));
        }
        return;
      case Atom::Kind::mod:
        if (divisor) {
          add(fmt::format("{} = {}", x, spell(atom.a - atom.b * (atom.a / atom.b))));
        } else if (atom.nonnegative && split_cases()) {
          add(fmt::format("{0} < {2} or ({2} = 0 and {0} = {1})", x, a, b));
        }
        return;
      case Atom::Kind::min:
      case Atom::Kind::max:
        add(fmt::format("{0} {3} {1} and {0} {3} {2}", x, a, b,
                        atom.kind == Atom::Kind::min ? "<=" : ">="));
        if (split_cases()) add(fmt::format("{0} = {1} or {0} = {2}", x, a, b));
        return;
      case Atom::Kind::broadcast:
        // The atom is only built where its arguments are required to be broadcastable.
        if (split_cases()) {
          add(fmt::format("({0} = {1} and ({0} = {2} or {2} = 1)) or ({0} = {2} and {1} = 1)", x, a,
                          b));
        }
        return;
      case Atom::Kind::symbol:
      case Atom::Kind::index:
      case Atom::Kind::quotient: return;
    }
  }

  std::map<Factors, size_t> variables_;
  std::string constraints_;
  int case_splits_ = 0;
};

}  // namespace

void for_each_variable(Dim d, const std::function<void(Dim)>& visit) {
  for (const Term& term : terms_of(d)) {
    const Atom& atom = *term.factors[0];
    const bool is_linear = atom.kind == Atom::Kind::min || atom.kind == Atom::Kind::max ||
                           (!atom.is_leaf() && atom.b.constant());
    if (term.factors.size() > 1) {
      visit(to_dim(Term{1, term.factors}));
    } else if (is_linear) {
      for_each_variable(atom.a, visit);
      for_each_variable(atom.b, visit);
    } else {
      visit(to_dim(&atom));
    }
  }
}

bool isl_excludes(std::span<const Condition> facts, const Condition& goal, bool outcome,
                  int& budget) {
  Query query;
  query.add(query.spell(goal, !outcome));
  return query.excludes(facts, budget);
}

}  // namespace frit
