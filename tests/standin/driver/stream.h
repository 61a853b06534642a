// Stream work runs as late as the documentation allows: only when the host waits for it, or for
// something that depends on it. A missing synchronisation therefore always shows.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tests/standin/fault.h"

namespace standin {

struct Capture;
struct Context;
struct Stream;

// The moment when a stream has done its first `count` operations.
struct Point {
  bool reached() const;
  // Runs what this needs and nothing else.
  void reach() const;
  bool operator==(const Point&) const = default;

  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

struct Operation {
  const char* call;
  std::function<void()> run;
  bool is_bookkeeping = false;  // Runs even after a fault, unlike kernels and copies.
  std::vector<Point> after;
};

struct Stream : std::enable_shared_from_this<Stream> {
  Stream(Context& context, unsigned flags) : context(context), flags(flags) {}

  // Adds the implicit order between the legacy stream and blocking streams. During a capture it
  // only adds a node.
  void submit(Operation operation);
  Point end() { return {shared_from_this(), done + pending.size()}; }

  Context& context;
  unsigned flags;
  bool destroyed = false;
  uint64_t done = 0;
  uint64_t polled = 0;  // The latest count that a query has called "not ready".
  std::deque<Operation> pending;
  std::shared_ptr<Capture> capture;
};

// A device's primary context.
struct Context {
  // Runs every stream, the newest first, which is the order least likely to hide a missing wait.
  void drain();
  // Throws the fault that stream work has met, once.
  void raise_fault();

  int device = 0;
  int retained = 0;
  unsigned flags = 0;
  uint64_t used_bytes = 0;
  std::vector<std::shared_ptr<Stream>> streams;  // The first is the legacy stream.
  std::optional<CUresult> fault;
};

// Blocks the host until `point`.
void wait_for(const Point& point);

}  // namespace standin
