#include "bench/native/stopwatch.h"

#include <algorithm>
#include <chrono>

#include "bench/native/gpu.h"

namespace frit::bench {
namespace {

class WallClock final : public Stopwatch {
 public:
  void mark() override { marks_.push_back(now()); }

  std::vector<double> laps() override {
    std::vector<double> seconds;
    for (size_t i = 1; i < marks_.size(); ++i) seconds.push_back(marks_[i] - marks_[i - 1]);
    marks_.clear();
    return seconds;
  }

 private:
  std::vector<double> marks_;
};

class EventClock final : public Stopwatch {
 public:
  explicit EventClock(Device device) : device_(device), gpu_(device) {}
  EventClock(const EventClock&) = delete;
  ~EventClock() override {
    for (CUevent event : events_) gpu_.cuEventDestroy(event);
  }

  void mark() override {
    if (marks_ == events_.size()) {
      CUevent event = nullptr;
      gpu_.check(gpu_.cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
      events_.push_back(event);
    }
    gpu_.check(gpu_.cuEventRecord(events_[marks_++], nullptr), "record an event");
  }

  std::vector<double> laps() override {
    synchronize(device_);
    std::vector<double> seconds;
    for (size_t i = 1; i < marks_; ++i) {
      float milliseconds = 0;
      gpu_.check(gpu_.cuEventElapsedTime(&milliseconds, events_[i - 1], events_[i]),
                 "read an event's time");
      seconds.push_back(milliseconds / 1e3);
    }
    marks_ = 0;
    return seconds;
  }

 private:
  Device device_;
  Gpu gpu_;
  std::vector<CUevent> events_;
  size_t marks_ = 0;
};

}  // namespace

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::unique_ptr<Stopwatch> Stopwatch::on(Device device) {
  if (device.kind == Device::Kind::cpu) return std::make_unique<WallClock>();
  return std::make_unique<EventClock>(device);
}

}  // namespace frit::bench
