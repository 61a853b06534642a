// The microbenchmarks. docs/benchmarks.md says what each one measures.

#include <benchmark/benchmark.h>
#include <fmt/ranges.h>
#include <omp.h>
#include <unistd.h>

#include <cstdio>
#include <optional>
#include <sstream>

#include "bench/native/copy.h"
#include "bench/native/stopwatch.h"
#include "bench/native/workload.h"
#include "support/fail.h"

namespace frit::bench {
namespace {

struct Settings {
  Device device;
  Scale scale = Scale::full;
} settings;

bool on_cuda() { return settings.device.kind == Device::Kind::cuda; }

double bandwidth_of_copy() {
  static const double bandwidth = copy_bandwidth(
      settings.device, settings.scale == Scale::tiny ? 4096 : bytes_beyond_cache(settings.device));
  return bandwidth;
}

// The table's sizes would fit in a GPU's L2.
int64_t batches(const Workload& workload) {
  if (!on_cuda() || settings.scale == Scale::tiny) return 1;
  return (bytes_beyond_cache(settings.device) - 1) / workload.first_input_bytes() + 1;
}

/// A workload that is compiled and has run, so that its kernels and its pool are warm.
struct Prepared {
  Prepared(const Workload& workload, bool fuse)
      : vjp(workload.compile({.device = settings.device, .fuse = fuse})),
        inputs(workload.make_inputs(settings.scale, settings.device, batches(workload))) {
    const auto [outputs, saved] = vjp.forward(inputs);
    cotangents = make_cotangents(outputs);
    vjp.backward(saved, cotangents);
  }

  Vjp vjp;
  std::vector<Tensor> inputs;
  std::vector<Tensor> cotangents;
};

// Google Benchmark enters a function several times while it settles on an iteration count.
std::optional<Prepared> latest;

const Prepared& prepared(const Workload& workload, bool fuse) {
  static std::pair<const Workload*, bool> key;
  if (!latest || key != std::pair(&workload, fuse)) {
    latest.reset();
    empty_pool(settings.device);
    latest.emplace(workload, fuse);
    key = {&workload, fuse};
  }
  return *latest;
}

void time_step(benchmark::State& state, const Workload& workload, bool fuse) {
  const double copy = bandwidth_of_copy();
  const auto& [vjp, inputs, cotangents] = prepared(workload, fuse);
  const auto stopwatch = Stopwatch::on(settings.device);
  // Queued steps keep a GPU busy while the host launches the next.
  const int steps_between_waits = on_cuda() ? 10 : 1;
  std::vector<double> forwards;
  std::vector<double> backwards;
  while (state.KeepRunningBatch(steps_between_waits)) {
    stopwatch->mark();
    for (int step = 0; step < steps_between_waits; ++step) {
      const auto [outputs, saved] = vjp.forward(inputs);
      stopwatch->mark();
      vjp.backward(saved, cotangents);
      stopwatch->mark();
    }
    const std::vector<double> laps = stopwatch->laps();
    for (size_t i = 0; i < laps.size(); ++i) (i % 2 == 0 ? forwards : backwards).push_back(laps[i]);
  }
  const double forward = median(forwards);
  const double backward = median(backwards);
  const double forward_bytes = workload.forward_passes * bytes_of(inputs[0]);
  const double backward_bytes = workload.backward_passes * bytes_of(inputs[0]);
  const double bandwidth = (forward_bytes + backward_bytes) / (forward + backward);
  state.counters = {{"fwd_ms", forward * 1e3},
                    {"bwd_ms", backward * 1e3},
                    {"GB/s", bandwidth / 1e9},
                    {"copy_GB/s", copy / 1e9},
                    {"of_copy", bandwidth / copy},
                    {"fwd_of_copy", forward_bytes / forward / copy},
                    {"bwd_of_copy", backward_bytes / backward / copy},
                    {"kernels", vjp.stats().kernels}};
  if (on_cuda()) state.counters["batches"] = batches(workload);
}

// The peaks are over a program's life, so each length has programs of its own.
void time_loop(benchmark::State& state, const Workload& workload, int64_t lengths) {
  const CompileOptions options{.device = settings.device};
  const std::vector<Tensor> inputs = workload.make_inputs(settings.scale, settings.device, lengths);
  const Program plain = compile(load(workload.program), options);
  const std::vector<Tensor> cotangents = make_cotangents(plain.run(inputs));
  const Vjp vjp = workload.compile(options);
  vjp.backward(vjp.forward(inputs).saved, cotangents);
  const auto stopwatch = Stopwatch::on(settings.device);
  std::vector<double> forwards;
  std::vector<double> backwards;
  for ([[maybe_unused]] auto iteration : state) {
    stopwatch->mark();
    {
      // Letting go of the stack is part of the work.
      const auto [outputs, saved] = vjp.forward(inputs);
      stopwatch->mark();
      vjp.backward(saved, cotangents);
    }
    stopwatch->mark();
    const std::vector<double> laps = stopwatch->laps();
    forwards.push_back(laps[0]);
    backwards.push_back(laps[1]);
  }
  state.counters = {{"fwd_ms", median(forwards) * 1e3},
                    {"bwd_ms", median(backwards) * 1e3},
                    {"steps", inputs[0].shape()[0]},
                    {"peak_bytes", vjp.stats().peak_bytes},
                    {"plain_peak_bytes", plain.stats().peak_bytes}};
}

void time_call(benchmark::State& state, const Workload& workload) {
  const Program program = compile(load(workload.program));
  const std::vector<Tensor> inputs = workload.make_inputs(Scale::tiny);
  program.run(inputs);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(program.run(inputs));
}

// The child's side of `time_compile`.
void first_call(const Workload& workload, double started) {
  const std::vector<Tensor> inputs = workload.make_inputs(Scale::tiny);
  const double begin = now();
  const Vjp vjp = workload.compile();
  const double compiled = now();
  const auto [outputs, saved] = vjp.forward(inputs);
  vjp.backward(saved, make_cotangents(outputs));
  fmt::print("{} {} {}\n", started, compiled - begin, now() - begin);
}

void time_compile(benchmark::State& state, const Workload& workload) {
  const std::string command =
      fmt::format("exec /proc/{}/exe --first-call {}", getpid(), workload.name);
  std::vector<double> loads;
  std::vector<double> graphs;
  std::vector<double> totals;
  for ([[maybe_unused]] auto iteration : state) {
    const double spawned = now();
    FILE* child = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
    if (child == nullptr) fail("cannot start: {}", command);
    std::string line(256, '\0');
    line.resize(std::fread(line.data(), 1, line.size(), child));
    double started = 0;
    std::istringstream fields(line);
    fields >> started >> graphs.emplace_back() >> totals.emplace_back();
    if (pclose(child) != 0 || !fields) fail("the first call failed in its own process");
    loads.push_back(started - spawned);
    state.SetIterationTime(totals.back());
  }
  state.counters = {{"first_call_ms", median(totals) * 1e3},
                    {"graph_ms", median(graphs) * 1e3},
                    {"load_ms", median(loads) * 1e3}};
}

bool any_failed = false;

template <class Body>
benchmark::internal::Benchmark* add(std::string_view family, const Workload& workload, Body body) {
  const auto guarded = [&workload, body](benchmark::State& state) {
    try {
      body(state, workload);
    } catch (const std::exception& error) {
      any_failed = true;
      state.SkipWithError(error.what());
    }
  };
  const std::string name = fmt::format("{}/{}", family, workload.name);
  return benchmark::RegisterBenchmark(name.c_str(), guarded)->Unit(benchmark::kMillisecond);
}

void add_benchmarks() {
  for (const bool fuse : {true, false}) {
    for (const Workload& workload : workloads()) {
      const auto body = [fuse](auto& state, auto& timed) { time_step(state, timed, fuse); };
      add(fuse ? "step" : "unfused", workload, body)->UseRealTime();
    }
  }
  for (const int64_t lengths : {1, 10}) {
    const auto body = [lengths](auto& state, auto& timed) { time_loop(state, timed, lengths); };
    add(lengths == 1 ? "loop" : "long_loop", recurrence(), body)->UseRealTime();
  }
  if (on_cuda()) return;
  for (const Workload& workload : workloads())
    add("compile", workload, time_compile)->UseManualTime()->Iterations(5);
  for (const Workload& workload : workloads())
    add("call", workload, time_call)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

// Each tensor is a line "ROLE DTYPE SIZE...", and then its bytes.
void write_tensors(std::string_view role, const auto& tensors) {
  for (const Tensor& tensor : tensors) {
    const Tensor host = tensor.to(Device::cpu()).contiguous();
    fmt::print("{} {} {}\n", role, name_of(host.dtype()), fmt::join(host.shape(), " "));
    if (std::fwrite(host.data(), 1, bytes_of(host), stdout) != bytes_of(host))
      fail("cannot write the results");
  }
}

void write_results(const Workload& workload) {
  const auto [vjp, inputs, cotangents] = Prepared(workload, true);
  const auto [outputs, saved] = vjp.forward(inputs);
  write_tensors("input", inputs);
  write_tensors("cotangent", cotangents);
  write_tensors("result", outputs);
  write_tensors("result", vjp.backward(saved, cotangents));
}

void print_usage() {
  fmt::print(R"(usage: frit_bench [--cuda] [--tiny] [OPTIONS]
       frit_bench [--cuda] [--tiny] --results WORKLOAD    one step's tensors, for bench/contestants/check.py
       frit_bench --dump WORKLOAD FOLDER [ARCH]           every stage and kernel; ARCH as in sm_90

OPTIONS are Google Benchmark's, such as --benchmark_filter=step/softmax/ or --benchmark_list_tests.
)");
}

int run(int argc, char** argv) {
  const double started = now();
  if (std::getenv("OMP_NUM_THREADS") == nullptr) omp_set_num_threads(2);
  benchmark::Initialize(&argc, argv, print_usage);
  std::vector<std::string> words(argv + 1, argv + argc);
  if (std::erase(words, "--cuda") > 0) settings.device = Device::cuda();
  if (std::erase(words, "--tiny") > 0) settings.scale = Scale::tiny;

  if (words.empty()) {
    add_benchmarks();
    const size_t count = benchmark::RunSpecifiedBenchmarks();
    latest.reset();  // Device memory cannot be freed once the driver has begun to exit.
    return count == 0 || any_failed ? 1 : 0;
  }
  if (words.size() == 2 && words[0] == "--first-call") {
    first_call(workload_named(words[1]), started);
  } else if (words.size() == 2 && words[0] == "--results") {
    write_results(workload_named(words[1]));
  } else if ((words.size() == 3 || words.size() == 4) && words[0] == "--dump") {
    const std::string arch = words.size() == 4 ? words[3] : "";
    const Device device = arch.starts_with("sm_") ? Device::cuda() : settings.device;
    workload_named(words[1]).compile({.device = device, .arch = arch}).dump(words[2]);
  } else {
    fail("cannot make sense of '{}'; see --help", fmt::join(words, " "));
  }
  return 0;
}

}  // namespace
}  // namespace frit::bench

int main(int argc, char** argv) {
  try {
    return frit::bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "frit_bench: %s\n", error.what());
    return 1;
  }
}
