#include "support/mutex.h"

#include <pthread.h>

namespace frit {
namespace {

// A fork is the writer. It goes before new readers, or busy threads could put it off for ever.
constexpr pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = open_gate;
thread_local int depth = 0;

// Other libraries' fork handlers may call frit, so the forking thread counts as being inside. If it
// was inside already, a library that frit called is starting a program, which needs no locks.
void before_fork() {
  if (depth++ == 0) pthread_rwlock_wrlock(&gate);
}

void in_parent() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

void in_child() {
  gate = open_gate;
  if (--depth > 0) pthread_rwlock_rdlock(&gate);
}

[[maybe_unused]] const int watching_forks = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

void DelayFork::enter() {
  if (depth++ == 0) pthread_rwlock_rdlock(&gate);
}

void DelayFork::leave() {
  if (--depth == 0) pthread_rwlock_unlock(&gate);
}

}  // namespace frit
