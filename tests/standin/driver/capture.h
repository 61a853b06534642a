// Stream capture and graphs. A capture is one stream's, so its graph is a list.
#pragma once

#include <thread>

#include "tests/standin/driver/stream.h"

namespace standin {

struct Graph {
  Graph() = default;
  Graph(const Graph&) = delete;
  ~Graph();

  std::vector<Operation> nodes;
  std::vector<uint64_t> allocations;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
};

struct ExecutableGraph {
  std::shared_ptr<Graph> graph;
  bool frees_on_launch;
  bool launched = false;
};

// Each of these fails, and invalidates the captures, if there are any that forbid what it names.

// Waiting for the stream, or asking about its progress.
void check_not_captured(Stream& stream);
void check_no_captures(Context& context);
// Using the legacy stream.
void check_no_blocking_captures(Context& context);
// A call that the manual counts as "potentially unsafe", which depends on the thread's mode.
void check_unsafe_call();

}  // namespace standin
