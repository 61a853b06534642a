#pragma once

// GNU OpenMP keeps a pool of threads for each thread that has led a team. A forked child inherits
// the pool without its threads, and waits for them for ever.

namespace frit::cpu {

/// Whether this process is a forked child that may have inherited such a pool.
bool in_forked_child();

/// Ends this thread's pool whenever the thread forks, so that others can use OpenMP in the child.
void end_pool_before_forks();

}  // namespace frit::cpu
