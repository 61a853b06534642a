// What works with no driver: clear refusals, and compiling for a named architecture.

#include <dlfcn.h>

#include <fstream>
#include <iostream>
#include <sstream>

#include "tests/helpers/files.h"
#include "tests/runtime/cuda/harness.h"

namespace frit::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string text_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

fs::path fresh_folder(const std::string& name) {
  const fs::path folder = fs::path(testing::TempDir()) / (name + std::to_string(getpid()));
  fs::remove_all(folder);
  return folder;
}

[[noreturn]] void ask_for_cuda() {
  const Graph graph = parse("frit 1\ninput x: f32[n]\noutput y = x + 1");
  const fs::path folder = fresh_folder("no_driver");
  compile(graph, {.device = Device::cuda(), .arch = "sm_90"}).dump(folder);
  fs::remove_all(folder);
  std::cerr << error_of([&] { compile(graph, {.device = Device::cuda()}); });
  std::_Exit(0);
}

// These run before any other test has loaded a driver, each in a process of its own.
class DriverDeathTest : public testing::Test {
 protected:
  void SetUp() override {
    if (dlopen("libcuda.so.1", RTLD_NOW) != nullptr) GTEST_SKIP() << "there is a driver";
  }
};

TEST_F(DriverDeathTest, NoDriverIsOneSentence) {
  EXPECT_EXIT(
      ask_for_cuda(), testing::ExitedWithCode(0),
      "^CUDA is not available: no NVIDIA driver is installed .libcuda.so.1 was not found.$");
}

TEST_F(DriverDeathTest, SoIsTheToolkitsStub) {
  const fs::path stub = fs::path(FRIT_NVRTC_LIBRARY).replace_filename("stubs/libcuda.so");
  if (!fs::exists(stub)) GTEST_SKIP() << "the toolkit has no stub";
  EXPECT_EXIT((dlopen(stub.c_str(), RTLD_NOW), ask_for_cuda()), testing::ExitedWithCode(0),
              "^CUDA is not available: libcuda.so.1 is the toolkit's stub");
}

class Examples : public testing::TestWithParam<const char*> {};

TEST_P(Examples, CompileWithoutSpillsOrLocalMemory) {
  int variants = 0;
  for (const fs::path& example : fs::directory_iterator(source_file("examples"))) {
    if (example.extension() != ".frit") continue;
    const fs::path folder = fresh_folder(GetParam());
    compile(load(example), {.device = Device::cuda(), .arch = GetParam()}).dump(folder);
    for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
      if (file.extension() == ".ptx") {
        EXPECT_THAT(text_of(file), HasSubstr(std::string(".target ") + GetParam()));
      }
      if (file.filename() != "variants.txt") continue;
      std::ifstream summary(file);
      for (std::string line; std::getline(summary, line);) {
        if (line.find(" registers") == std::string::npos) continue;
        EXPECT_THAT(
            line, testing::ContainsRegex(": [1-9][0-9]* registers, 0 bytes spilled, 0 bytes local"))
            << example << file;
        ++variants;
      }
    }
    fs::remove_all(folder);
  }
  EXPECT_GT(variants, 0);
}

INSTANTIATE_TEST_SUITE_P(Architectures, Examples, testing::Values("sm_80", "sm_90"),
                         [](const auto& arch) { return arch.param; });

}  // namespace
}  // namespace frit::test
