#pragma once

#include "tests/fuzz/case.h"

namespace frit::fuzz {

/// The program and options for a seed. It has no calls yet.
Case generate(uint64_t seed);

/// A program of about `ops` ops and many inputs, with one call that meets all its requirements.
Case generate_long(uint64_t seed, int ops);

/// Removes the statements that no output needs. An input stays if it may be what declares a size.
void drop_unused(Case& test);

/// The names of tensors and sizes that a statement mentions, in order.
std::vector<std::string> names_in(const std::string& statement);

}  // namespace frit::fuzz
