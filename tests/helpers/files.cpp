#include "tests/helpers/files.h"

#include <cstdlib>

namespace frit::test {

std::filesystem::path source_file(const std::filesystem::path& relative) {
  const char* copy = std::getenv("FRIT_SOURCE_DIR");
  return (copy != nullptr ? copy : FRIT_SOURCE_DIR) / relative;
}

}  // namespace frit::test
