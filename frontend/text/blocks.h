#pragma once

// Reads the expressions that hold statements: the functions that `cond` and `while_loop` take, and
// the regions that they expand to.

#include "frontend/control/regions.h"
#include "frontend/text/expression.h"

namespace frit::text {

// The lexer is at the bracket after `callee`.
Argument read_cond(const Surroundings& around, const Token& callee);
Argument read_while_loop(const Surroundings& around, const Token& callee);

/// A region's literal. The region is open while this lives, until `close`.
class RegionReader {
 public:
  /// Reads from the word `region` to the opening brace.
  explicit RegionReader(const Surroundings& around);
  /// Reads to the closing brace.
  void read_body();
  RegionBuilder::Closed close() { return builder_->close(); }

  Module& module() { return builder_->module(); }
  Names& names() { return names_; }
  /// The symbol for the iteration's number, if it declares one.
  std::optional<Dim> step() const { return step_; }

 private:
  Surroundings around_;
  Names names_;
  std::optional<Dim> step_;
  std::optional<RegionBuilder> builder_;
};

}  // namespace frit::text
