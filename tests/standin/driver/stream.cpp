// Streams and events.
#include "tests/standin/driver/stream.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tests/standin/driver/state.h"

namespace standin {
namespace {

std::shared_ptr<Stream> create_stream(Context& context, unsigned flags) {
  std::erase_if(context.streams, [](auto& old) { return old->destroyed && old->pending.empty(); });
  return context.streams.emplace_back(std::make_shared<Stream>(context, flags));
}

// The first look finds pending work not ready. The second runs it, so that polling ends.
void poll(const Point& point) {
  if (!point.stream) return;
  if (!point.reached() && point.stream->polled < point.count) {
    point.stream->polled = point.count;
    answer(CUDA_ERROR_NOT_READY);
  }
  point.reach();
  point.stream->context.raise_fault();
}

// Waiting for the legacy stream also waits for every blocking stream.
Point end_of(CUstream handle) {
  Stream& stream = stream_of(handle);
  check_not_captured(stream);
  check_unsafe_call();
  if (&stream == stream.context.streams[0].get()) stream.submit({});
  return stream.end();
}

}  // namespace

bool Point::reached() const { return !stream || stream->done >= count; }

void Point::reach() const {
  while (!reached()) {
    Operation& next = stream->pending.front();
    for (const Point& earlier : next.after) earlier.reach();
    try {
      if (next.run && (next.is_bookkeeping || !stream->context.fault)) next.run();
    } catch (const Fault& fault) {
      report(next.call, fault.text);
      stream->context.fault = fault.code;
    }
    stream->pending.pop_front();
    ++stream->done;
  }
}

void Stream::submit(Operation operation) {
  if (capture) {
    if (capture->invalidated) answer(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (!operation.run) fail(CUDA_ERROR_NOT_SUPPORTED, "events in a capture are not modelled");
    capture->graph->nodes.push_back(std::move(operation));
    return;
  }
  Stream* legacy = context.streams[0].get();
  if (this == legacy) check_no_blocking_captures(context);
  for (const auto& other : context.streams) {
    if (other.get() == this || other->pending.empty()) continue;
    if ((this == legacy || other.get() == legacy) &&
        !((flags | other->flags) & CU_STREAM_NON_BLOCKING)) {
      operation.after.push_back(other->end());
    }
  }
  // An operation that only waits is dropped if it adds nothing, so that polling makes no new work.
  if (!operation.run) {
    std::erase_if(operation.after, [&](const Point& point) {
      return point.reached() ||
             (!pending.empty() && std::ranges::count(pending.back().after, point) > 0);
    });
    if (operation.after.empty()) return;
  }
  pending.push_back(std::move(operation));
}

void Context::drain() {
  for (const auto& stream : std::views::reverse(streams)) stream->end().reach();
}

void Context::raise_fault() {
  if (auto code = std::exchange(fault, std::nullopt)) answer(*code);
}

void wait_for(const Point& point) {
  ++state().stats.host_waits;
  point.reach();
  if (point.stream) point.stream->context.raise_fault();
}

Stream& stream_of(CUstream handle) {
  if (!handle || handle == CU_STREAM_LEGACY) return *current_context().streams[0];
  if (handle != CU_STREAM_PER_THREAD) return *state().streams[handle];
  Context& context = current_context();
  thread_local std::array<Stream*, limits::devices> own{};
  if (!own[context.device]) own[context.device] = create_stream(context, CU_STREAM_DEFAULT).get();
  return *own[context.device];
}

}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has another style.

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return entry(__func__, [&] {
    if (flags > CU_STREAM_NON_BLOCKING) fail(CUDA_ERROR_INVALID_VALUE, "unknown flags {}", flags);
    CUstream& result = out(stream);
    result = state().streams.add(create_stream(current_context(), flags));
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
  return entry(__func__, [&] { state().streams.remove(stream)->destroyed = true; });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return entry(__func__, [&] { wait_for(end_of(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  return entry(__func__, [&] { poll(end_of(stream)); });
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return entry(__func__, [&] { out(flags) = stream_of(stream).flags; });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return entry(__func__,
               [&] { out(context) = reinterpret_cast<CUcontext>(&stream_of(stream).context); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return entry(__func__, [&] {
    if (flags) fail(CUDA_ERROR_INVALID_VALUE, "flags {} are not modelled", flags);
    stream_of(stream).submit({.after = {state().events[event]->point}});
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return entry(__func__, [&] {
    if (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {
      fail(CUDA_ERROR_INVALID_VALUE, "unsupported flags {}", flags);
    }
    CUevent& result = out(event);
    result = state().events.add(std::make_shared<Event>(Event{&current_context(), flags}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return entry(__func__, [&] { state().events.remove(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream on) {
  return entry(__func__, [&] {
    Event& event = *state().events[handle];
    Stream& stream = stream_of(on);
    if (event.context != &stream.context) {
      fail(CUDA_ERROR_INVALID_HANDLE, "the event is of device {} and the stream of device {}",
           event.context->device, stream.context.device);
    }
    if (stream.capture) fail(CUDA_ERROR_NOT_SUPPORTED, "events in a capture are not modelled");
    event.time = std::make_shared<std::chrono::steady_clock::time_point>();
    stream.submit({.run = [time = event.time] { *time = std::chrono::steady_clock::now(); },
                   .is_bookkeeping = true});
    event.point = stream.end();
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return entry(__func__, [&] { wait_for(state().events[event]->point); });
}

CUresult cuEventQuery(CUevent event) {
  return entry(__func__, [&] { poll(state().events[event]->point); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent from, CUevent to) {
  return entry(__func__, [&] {
    const Event& start = *state().events[from];
    const Event& end = *state().events[to];
    if (!start.time || !end.time || (start.flags | end.flags) & CU_EVENT_DISABLE_TIMING) {
      fail(CUDA_ERROR_INVALID_HANDLE, "an event was never recorded, or has timing disabled");
    }
    if (!start.point.reached() || !end.point.reached()) answer(CUDA_ERROR_NOT_READY);
    out(milliseconds) = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}

#if CUDA_VERSION >= 12080
// Drivers keep the first version too, which the header hides.
#undef cuEventElapsedTime
extern "C"
    __attribute__((visibility("default"))) CUresult cuEventElapsedTime(float* milliseconds,
                                                                       CUevent from, CUevent to) {
  return cuEventElapsedTime_v2(milliseconds, from, to);
}
#endif

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
