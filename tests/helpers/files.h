#pragma once

#include <filesystem>

namespace frit::test {

/// A file of the repository, such as "examples/softmax.frit". The environment's FRIT_SOURCE_DIR
/// names a copy of the repository, for tests that run away from where they were built.
std::filesystem::path source_file(const std::filesystem::path& relative);

}  // namespace frit::test
