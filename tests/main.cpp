// Runs the tests: `frit_test [SUITE] [GoogleTest's options]`. Suites expect a process each.
//
// A suite is the tests whose sources lie in one folder, and has that folder's last name.

#include <gmock/gmock.h>

#include <filesystem>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>

namespace {

std::string suite_of(const testing::TestInfo& test) {
  std::string_view file = test.file();
  file.remove_prefix(file.rfind("tests/") + std::string_view("tests/").size());
  std::istringstream folders(FRIT_SUITE_FOLDERS);
  for (std::string folder; folders >> folder;) {
    if (file.starts_with(folder + "/")) return std::filesystem::path(folder).filename();
  }
  return "";
}

// Narrows GoogleTest's filter. Gives false if the suite has no test.
bool keep_only(const std::string& suite) {
  std::string filter = GTEST_FLAG_GET(filter);
  if (filter.find('-') == std::string::npos) filter += '-';
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  bool found = false;
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const testing::TestSuite& group = *all.GetTestSuite(i);
    const std::string prefix = std::string(":") + group.name() + ".";
    std::string others;
    bool keeps_some = false;
    for (int j = 0; j < group.total_test_count(); ++j) {
      const testing::TestInfo& test = *group.GetTestInfo(j);
      if (suite_of(test) == suite) {
        found = keeps_some = true;
      } else {
        others += prefix + test.name();
      }
    }
    filter += keeps_some ? others : prefix + "*";
  }
  GTEST_FLAG_SET(filter, filter);
  return found;
}

}  // namespace

int main(int argc, char** argv) try {
  testing::InitGoogleMock(&argc, argv);
  const bool names_a_suite = argc > 1 && argv[1][0] != '-';
  if (names_a_suite && !keep_only(argv[1])) {
    std::cerr << "there is no suite named " << argv[1]
              << "; the folders are " FRIT_SUITE_FOLDERS "\n";
    return 2;
  }
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
