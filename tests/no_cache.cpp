// Part of every test program. Tests neither touch the user's kernel cache nor depend on it.

#include <cstdlib>

namespace {

[[maybe_unused]] const int turned_off = setenv("FRIT_CACHE_SIZE", "0", 1);

}  // namespace
