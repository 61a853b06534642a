#include "tests/standin/client.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace standin {
namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// A library that is already loaded answers to its name, wherever it came from.
bool load_stand_in() {
  const bool has_gpu = std::filesystem::exists("/dev/nvidiactl");
  if (has_gpu && setting("FRIT_TEST_EMULATE") != "1") return false;
  const std::string moved = setting("FRIT_STANDIN_DIR");
  const std::string folder = moved.empty() ? STANDIN_FOLDER : moved;
  const std::string others = setting("LD_LIBRARY_PATH");
  setenv("LD_LIBRARY_PATH", (folder + (others.empty() ? "" : ":" + others)).c_str(), 1);
  return dlopen((folder + "/libcuda.so.1").c_str(), RTLD_NOW) != nullptr &&
         dlopen((folder + "/libcublas.so.13").c_str(), RTLD_NOW) != nullptr;
}

template <class Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
}

}  // namespace

void stand_in_for_missing_gpu() { [[maybe_unused]] static const bool loaded = load_stand_in(); }

const Probe* probe() {
  static const Probe calls = [] {
    stand_in_for_missing_gpu();
    Probe found{};
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) return found;
    find(library, "standin_stats", found.stats);
    find(library, "standin_reset", found.reset);
    find(library, "standin_launch", found.launch);
    find(library, "standin_buffer_traffic", found.buffer_traffic);
    find(library, "standin_set_memory_limit", found.set_memory_limit);
    find(library, "standin_count_lines", found.count_lines);
    find(library, "standin_line_runs", found.line_runs);
    find(library, "standin_reverse_order", found.reverse_order);
    return found;
  }();
  return calls.stats != nullptr ? &calls : nullptr;
}

}  // namespace standin
