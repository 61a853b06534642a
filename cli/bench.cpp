#include <fmt/core.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "cli/commands.h"
#include "frit/dump.h"
#include "frit/reference.h"

namespace frit::cli {
namespace {

constexpr int64_t default_elements = 1 << 22;
constexpr size_t fewest_samples = 5;
constexpr size_t most_samples = 100'000;

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// The time of each call of `action`, over about `seconds`. A first call, which may compile, is not
// among them.
std::vector<double> sample(double seconds, const std::function<void()>& action) {
  using Clock = std::chrono::steady_clock;
  action();
  std::vector<double> samples;
  for (double total = 0;
       samples.size() < fewest_samples || (total < seconds && samples.size() < most_samples);) {
    const Clock::time_point start = Clock::now();
    action();
    total += samples.emplace_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  return samples;
}

// Times copies that move a given number of bytes, reads and writes together.
class CopyTimer {
 public:
  CopyTimer(Device device, double seconds) : device_(device), seconds_(seconds) {}

  double operator()(int64_t bytes) {
    const auto [entry, fresh] = times_.try_emplace(bytes);
    if (!fresh) return entry->second;
    const Tensor from = Tensor::empty(f32, {bytes / 8});
    std::ranges::fill(from.elements<float>(), 1.0F);
    if (device_ != Device::cpu()) return entry->second = by_kernel(from.to(device_));
    // The library's copy wins in the cache, and the kernel's streaming stores beyond it.
    return entry->second = std::min(by_library(from), by_kernel(from));
  }

 private:
  // The faster of one thread and all of them.
  double by_library(const Tensor& from) const {
    const Tensor to = Tensor::empty(f32, from.shape());
    const std::span<float> source = from.elements<float>();
    const std::span<float> target = to.elements<float>();
    const auto copy_on_all_threads = [&] {
      const int64_t pieces = omp_get_max_threads();
#pragma omp parallel for
      for (int64_t piece = 0; piece < pieces; ++piece) {
        const int64_t begin = std::ssize(source) * piece / pieces;
        const int64_t end = std::ssize(source) * (piece + 1) / pieces;
        std::copy(source.begin() + begin, source.begin() + end, target.begin() + begin);
      }
    };
    return std::min(
        median(sample(seconds_ / 2, [&] { std::ranges::copy(source, target.begin()); })),
        median(sample(seconds_ / 2, copy_on_all_threads)));
  }

  double by_kernel(const Tensor& from) {
    if (!copier_)
      copier_ = compile(parse("frit 1\ninput x: f32[n]\noutput x"), {.device = device_});
    return median(sample(seconds_, [&] {
      copier_->run({from});
      synchronize(device_);
    }));
  }

  Device device_;
  double seconds_;
  std::optional<Program> copier_;
  std::map<int64_t, double> times_;
};

// A loop runs its steps many times, and each gets one row.
std::vector<StepTime> totals_of(const std::vector<StepTime>& steps) {
  std::vector<StepTime> totals;
  std::map<std::pair<std::string, std::string>, size_t> rows;
  for (const StepTime& step : steps) {
    const auto [row, is_new] = rows.emplace(std::pair(step.name, step.variant), totals.size());
    if (is_new) {
      totals.push_back(step);
      continue;
    }
    StepTime& total = totals[row->second];
    total.seconds += step.seconds;
    total.bytes += step.bytes;
    total.operations += step.operations;
  }
  return totals;
}

// The operations in a second of a large f32 product.
double peak_operations(Device device, double seconds) {
  const int64_t side = device == Device::cpu() ? 1536 : 4096;
  const Program product =
      compile(parse("frit 1\ninput x: f32[n, n]\noutput y = x @ x"), {.device = device});
  const Tensor ones = Tensor::empty(f32, {side, side});
  std::ranges::fill(ones.elements<float>(), 1.0F);
  const Tensor x = ones.to(device);
  const double least = std::ranges::min(sample(seconds, [&] {
    product.run({x});
    synchronize(device);
  }));
  return 2 * static_cast<double>(side * side * side) / least;
}

// Each step of a call, at its median time.
std::vector<StepTime> profile(const Program& program, const std::vector<Tensor>& inputs,
                              double seconds) {
  std::vector<StepTime> steps;
  std::vector<std::vector<double>> times;
  sample(seconds, [&] {
    steps.clear();
    program.run(inputs, {.profile = &steps});
    steps = totals_of(steps);
    times.resize(steps.size());
    for (size_t i = 0; i < steps.size(); ++i) times[i].push_back(steps[i].seconds);
  });
  for (size_t i = 0; i < steps.size(); ++i) steps[i].seconds = median(times[i]);
  return steps;
}

template <class Tensors>
int64_t bytes_of(const Tensors& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors)
    bytes += tensor.numel() * static_cast<int64_t>(size_of(tensor.dtype()));
  return bytes;
}

void print_row(const Timing::Row& row) {
  const auto& [name, variant, seconds, bytes, operations, place] = row.step;
  const double megabytes = static_cast<double>(bytes) / 1e6;
  fmt::print("{:>12.2f} {:>10.3f} {:>8.2f} {:>8.2f} {:>8.2f}  {}{}{}\n", seconds * 1e6, megabytes,
             megabytes / 1e3 / seconds, row.copy_seconds / seconds, operations / 1e9 / seconds,
             name, variant.empty() ? "" : " (" + variant + ")", place.empty() ? "" : "  " + place);
}

}  // namespace

void bench(const Request& request) {
  const Function function = load_function(request.program);
  const Graph& graph = function.graph;
  const std::vector<SizeValues> grid = request.size_grid(graph);
  const std::vector<Tensor> given = request.read_files(function);
  const CompileOptions options = request.compile_options();
  const Program program = request.compile(graph);
  const int64_t limit = request.iteration_limit();
  PageExtras extras;
  const double peak = request.out.empty() ? 0 : peak_operations(options.device, request.seconds);
  for (const SizeValues& fixed : grid) {
    const reference::Sample made = reference::sample_inputs(graph, {.given = given,
                                                                    .sizes = fixed,
                                                                    .seed = request.seed_value(),
                                                                    .elements = default_elements,
                                                                    .max_iterations = limit});
    const std::vector<Tensor> inputs = on_device(made.inputs, options.device);
    // Later calls repeat this one, so they need no limit.
    const int64_t written = bytes_of(program.run(inputs, {.max_iterations = limit}));
    StepTime call{.name = "whole call", .bytes = bytes_of(inputs) + written};
    call.seconds = median(sample(request.seconds, [&] {
      program.run(inputs);
      synchronize(options.device);
    }));

    Timing& timing = extras.timings.emplace_back();
    timing.title = describe_sizes(graph, made.sizes) + " on " + options.device.str();
    timing.peak_operations = peak;
    CopyTimer copy_seconds(options.device, request.seconds / 4);
    for (const StepTime& step : profile(program, inputs, request.seconds)) {
      timing.steps.push_back({step, copy_seconds(step.bytes)});
      call.operations += step.operations;
    }
    timing.call = {call, copy_seconds(call.bytes)};

    fmt::print("{}{}\n", &fixed == grid.data() ? "" : "\n", timing.title);
    fmt::print("{:>12} {:>10} {:>8} {:>8} {:>8}\n", "time (us)", "MB", "GB/s", "of copy", "Gop/s");
    print_row(timing.call);
    std::ranges::for_each(timing.steps, print_row);
    std::fflush(stdout);
  }
  if (request.out.empty()) return;
  dump_all(request.out, {{"", program}}, false, extras);
  fmt::print("\nwrote {}\n", (std::filesystem::path(request.out) / "index.html").string());
}

}  // namespace frit::cli
