#pragma once

// The rewrite driver, for graphs and for kernels alike.
//
// A sweep rebuilds the program in order. Each node is offered to the rules, and so is whatever a
// rule puts in its place, until none fires; its users, which come later, then see the result. The
// other nodes that a rule creates wait for the next sweep. Two rules that undo each other would
// spin on one node, so the total of rewrites has a limit as well as the sweeps. At either limit
// the program is whole and valid.

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frit/program.h"

namespace frit {

template <class Node>
struct Rule {
  std::string name;
  /// Gives a different node of the same type and value, or nothing.
  std::function<std::optional<Node>(Node)> apply;
};

struct RewriteReport {
  enum class End : uint8_t { converged, sweep_limit, rewrite_limit };
  struct Count {
    std::string rule;
    int64_t fired = 0;
    int64_t last_fired = 0;  ///< The total of rewrites at that time.
  };

  End end = End::converged;
  int sweeps = 0;
  int64_t rewrites = 0;
  std::vector<Count> counts;
  /// At a limit, the rules that kept firing.
  std::vector<std::string> restless;

  /// How it ended, and which rules were still firing.
  std::string verdict() const;
  /// That, and how often each rule fired.
  std::string str() const;
};

/// `Program` needs `rebuild(program, visit)`. It starts with `nodes` nodes.
template <class Program, class Node>
RewriteReport rewrite(Program& program, int64_t nodes, const std::vector<Rule<Node>>& rules,
                      const RewriteLimits& limits) {
  RewriteReport report;
  for (const Rule<Node>& rule : rules) report.counts.push_back({rule.name});
  const int64_t most_rewrites = std::max<int64_t>(nodes, 1) * limits.rewrites_per_node;
  int64_t settled = 0;  // The rewrites up to here are known to have come to rest.

  const auto visit = [&](Node node) {
    const int64_t before = report.rewrites;
    for (size_t i = 0; i < rules.size() && report.end == RewriteReport::End::converged;) {
      const std::optional<Node> replacement = rules[i].apply(node);
      if (!replacement) {
        ++i;
      } else if (report.rewrites >= most_rewrites) {
        report.end = RewriteReport::End::rewrite_limit;
        report.counts[i].last_fired = report.rewrites + 1;
        settled = before;
      } else {
        node = *replacement;
        report.counts[i].fired += 1;
        report.counts[i].last_fired = ++report.rewrites;
        i = 0;
      }
    }
    return node;
  };
  while (report.end == RewriteReport::End::converged) {
    if (report.sweeps >= limits.sweeps) {
      report.end = RewriteReport::End::sweep_limit;
      break;
    }
    settled = report.rewrites;
    program = rebuild(program, std::function<Node(Node)>(visit));
    ++report.sweeps;
    if (report.end == RewriteReport::End::converged && report.rewrites == settled) return report;
  }
  for (const RewriteReport::Count& count : report.counts) {
    if (count.last_fired > settled) report.restless.push_back(count.rule);
  }
  program = rebuild(program);
  return report;
}

}  // namespace frit
