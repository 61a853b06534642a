#pragma once

// Dumps of several programs, and what else their page can show.

#include <map>

#include "frit/program.h"

namespace frit {

/// The times of one call.
struct Timing {
  struct Row {
    StepTime step;
    double copy_seconds;  ///< For a copy that moves as many bytes.
  };

  std::string title;
  Row call;
  std::vector<Row> steps;
  double peak_operations;  ///< The most that the machine does in a second.
};

/// An op that runs in a framework, between the programs.
struct LeftOp {
  std::string op, reason;
  int64_t count;
  std::vector<Location> locations;
};

struct PageExtras {
  std::vector<Timing> timings{};
  std::vector<LeftOp> left{};
  std::vector<std::string> notes{};
};

#pragma GCC visibility push(default)

/// Dumps each program to its subfolder of `folder`. The other files of earlier dumps there are
/// deleted, unless `adds`, with which the page keeps what it had too.
void dump_all(const std::filesystem::path& folder,
              const std::map<std::string, CompiledGraph>& by_subfolder, bool adds = false,
              const PageExtras& extras = {});

#pragma GCC visibility pop

}  // namespace frit
