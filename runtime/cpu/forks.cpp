#include "runtime/cpu/forks.h"

#include <dlfcn.h>
#include <link.h>
#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

namespace frit::cpu {
namespace {

// Linux marks a process from its fork to its exec, in the ninth field of its status line.
bool forked_without_exec() {
  constexpr unsigned long pf_forknoexec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  // The second field is the program's name, which may hold anything.
  const size_t name_end = line.rfind(')');
  if (name_end == std::string::npos) return false;
  std::istringstream fields(line.substr(name_end + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned long flags = 0;
  return fields >> flags && (flags & pf_forknoexec) != 0;
}

template <class Function>
const link_map* library_of(Function* function) {
  Dl_info info;
  void* library = nullptr;
  dladdr1(reinterpret_cast<void*>(function), &info, &library, RTLD_DL_LINKMAP);
  return static_cast<const link_map*>(library);
}

// If so, nothing has used it yet. The loader lists libraries in the order in which they came.
bool openmp_came_with_frit() {
  const link_map* const openmp = library_of(omp_get_max_threads);
  for (const link_map* at = library_of(forked_without_exec); at != nullptr; at = at->l_next) {
    if (at == openmp) return true;
  }
  return false;
}

// The first value is for a child that loads frit after its fork.
std::atomic<bool> forked = !openmp_came_with_frit() && forked_without_exec();
const int watching_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

thread_local bool has_pool = false;

void end_pool() {
  if (has_pool && !forked) omp_pause_resource_all(omp_pause_soft);
}

}  // namespace

bool in_forked_child() { return forked || watching_forks != 0; }

void end_pool_before_forks() {
  // The handler that was added last runs first. This one must run before DelayFork's, since the
  // pool's threads free their scratch as they end.
  [[maybe_unused]] static const int added = pthread_atfork(end_pool, nullptr, nullptr);
  has_pool = true;
}

}  // namespace frit::cpu
