#include "tests/standin/driver/capture.h"

#include <utility>

#include "tests/standin/driver/state.h"

namespace standin {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class Forbids>
void check(Context& context, CUresult code, const char* what, Forbids forbids) {
  bool found = false;
  for (const auto& stream : context.streams) {
    if (stream->capture && forbids(*stream)) found = stream->capture->invalidated = true;
  }
  if (found) fail(code, "{} is not allowed during a capture, and invalidates it", what);
}

bool is_blocking(const Stream& stream) { return !(stream.flags & CU_STREAM_NON_BLOCKING); }

bool is_legacy(const Stream& stream) { return &stream == stream.context.streams[0].get(); }

}  // namespace

// What was not freed outlives the graph as ordinary memory.
Graph::~Graph() {
  for (uint64_t address : allocations) {
    state().graph_memory.erase(address);
    const Allocation* allocation = state().memory.find(address);
    if (allocation && allocation->released) state().memory.free(address);
  }
}

void check_not_captured(Stream& stream) {
  check(stream.context, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting for the stream",
        [&](const Stream& captured) { return &captured == &stream; });
}

void check_no_captures(Context& context) {
  check(context, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "waiting for the device",
        [](const Stream&) { return true; });
}

void check_no_blocking_captures(Context& context) {
  check(context, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "using the legacy stream", is_blocking);
}

void check_unsafe_call() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (Context& context : state().contexts) {
    check(context, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a potentially unsafe call",
          [](const Stream& stream) {
            const Capture& capture = *stream.capture;
            if (capture.thread == std::this_thread::get_id())
              return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
            return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                   thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
          });
  }
}

}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return entry(__func__, [&] { std::swap(out(mode), thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return entry(__func__, [&] {
    Stream& stream = stream_of(handle);
    if (is_legacy(stream))
      fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    if (stream.capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is already being captured");
    stream.capture = std::make_shared<Capture>(Capture{mode});
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return entry(__func__, [&] {
    out(graph) = nullptr;
    std::shared_ptr<Capture> capture = std::exchange(stream_of(handle).capture, nullptr);
    if (!capture) fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (capture->invalidated) answer(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = state().graphs.add(capture->graph);
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return entry(__func__, [&] {
    const Stream& stream = stream_of(handle);
    for (const auto& other : stream.context.streams) {
      if (is_legacy(stream) && other->capture && is_blocking(*other))
        answer(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    out(status) = !stream.capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                  : stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return entry(__func__, [&] {
    if (nodes) fail(CUDA_ERROR_NOT_SUPPORTED, "only the count of nodes is modelled");
    out(count) = state().graphs[graph]->nodes.size();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* result, CUgraph graph, unsigned long long flags) {
  return entry(__func__, [&] {
    if (flags > CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)
      fail(CUDA_ERROR_INVALID_VALUE, "flags {} are not modelled", flags);
    out(result) = state().executable_graphs.add(
        std::make_shared<ExecutableGraph>(ExecutableGraph{state().graphs[graph], flags != 0}));
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream on) {
  return entry(__func__, [&] {
    auto& [graph, frees_on_launch, launched] = *state().executable_graphs[handle];
    Stream& stream = stream_of(on);
    for (uint64_t address : graph->allocations) {
      if (launched && !frees_on_launch && !state().memory.find(address)->released)
        fail(CUDA_ERROR_INVALID_VALUE, "the last launch's allocation at {:#x} is not freed",
             address);
    }
    launched = true;
    for (const Operation& node : graph->nodes)
      stream.submit({node.call, [held = graph, &node] { node.run(); }, node.is_bookkeeping});
  });
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
  return entry(__func__, [&] { state().executable_graphs.remove(graph); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return entry(__func__, [&] { state().graphs.remove(graph); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
