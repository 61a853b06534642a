// Finds the best launch parameters for each row length, and checks the result of each. docs/cuda.md
// explains the parameters.
//
//     cuda_sweep [--quick] [--seconds N]

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <future>
#include <limits>
#include <random>
#include <thread>

#include "bench/native/copy.h"
#include "bench/native/stopwatch.h"
#include "bench/native/workload.h"
#include "runtime/reference/compare.h"
#include "support/fail.h"
#include "tests/standin/client.h"

namespace frit::bench {
namespace {

// An input's rows repeat with this period, so the reference need compute only that many.
constexpr int64_t period = 3;
// A setting must beat an earlier one, which is nearer the default, by more than noise.
constexpr double least_gain = 1.01;

struct Options {
  bool quick = false;
  double seconds = std::numeric_limits<double>::infinity();
};

struct Trial {
  std::string setting, variant;
  double bytes_per_second = 0;
};

struct Length {
  Tensor input;
  reference::Estimate wanted;
  Trial usual, best;
};

struct Subject {
  std::string name;
  Graph graph;
  std::vector<Length> lengths;
};

// Those that differ from the default in one parameter come first.
std::vector<std::string> settings_for(const Options& options) {
  if (options.quick) return {"", "threads=64,vectors=2", "resident=0,split=0"};
  std::vector<std::string> settings{"", "resident=0"};
  for (const int vectors : {1, 2, 4, 8}) settings.push_back(fmt::format("vectors={}", vectors));
  for (const int threads : {128, 512, 1024}) settings.push_back(fmt::format("threads={}", threads));
  for (const int split : {0, 132, 264, 1056, 2112})
    settings.push_back(fmt::format("split={}", split));
  for (const char* limit : {"", ",resident=0"}) {
    for (const int threads : {128, 512, 1024}) {
      for (const int vectors : {1, 2, 4, 8})
        settings.push_back(fmt::format("threads={},vectors={}{}", threads, vectors, limit));
    }
  }
  for (const int vectors : {1, 2, 8})
    settings.push_back(fmt::format("vectors={},resident=0", vectors));
  return settings;
}

Length length_of(const Graph& graph, DType dtype, int64_t columns, int64_t bytes) {
  std::mt19937_64 random(columns);
  std::normal_distribution<double> normal(0, 2);
  std::vector<double> values(period * columns);
  for (double& value : values) value = normal(random);
  const Tensor rows = Tensor::from(values, dtype, {period, columns});
  const Tensor placed = rows.to(Device::cuda());
  const int64_t repeats = std::max<int64_t>(bytes / bytes_of(rows), 2);
  const Tensor all =
      Tensor::borrow(placed.data(), dtype, {repeats, period * columns}, {0, 1}, Device::cuda())
          .contiguous();
  return {Tensor::borrow(all.data(), dtype, {repeats * period, columns}, {}, Device::cuda(),
                         all.owner()),
          reference::estimate(graph, {rows})[0]};
}

std::vector<Subject> subjects_for(const Options& options, int64_t bytes) {
  std::vector<int64_t> lengths{64, 256, 1024, 4096, 8192, 16384, 32768, 50257, 131072, 1 << 20};
  if (options.quick) lengths = {64, 1001};
  std::vector<Subject> subjects;
  const auto add = [&](const char* name, DType dtype, const char* expression) {
    const Graph graph =
        parse(fmt::format("frit 1\ninput x: {}[m, n]\noutput y = {}", name_of(dtype), expression));
    Subject& subject = subjects.emplace_back(fmt::format("{} {}", name, name_of(dtype)), graph);
    for (const int64_t columns : lengths)
      subject.lengths.push_back(length_of(graph, dtype, columns, bytes));
  };
  add("softmax", bf16, "softmax(x)");
  if (options.quick) return subjects;
  add("softmax", f32, "softmax(x)");
  add("logsumexp", bf16, "logsumexp(x, 1, true)");
  add("layer_norm", bf16, "layer_norm(x, [n])");
  return subjects;
}

// Judges the first and last rows of the result, and gives the variant that ran.
std::string check(const Program& program, const Length& length, const std::string& label) {
  std::vector<StepTime> profile;
  const Tensor result = program.run({length.input}, {.profile = &profile})[0];
  const int64_t columns = result.shape()[1];
  for (const int64_t first : {int64_t{0}, result.shape()[0] - period}) {
    char* data = static_cast<char*>(result.data()) + first * columns * size_of(result.dtype());
    const Tensor rows = Tensor::borrow(data, result.dtype(), {period, columns}, {}, Device::cuda());
    const reference::Comparison judged = reference::compare(rows.to(Device::cpu()), length.wanted);
    if (!judged.passes()) fail("{} is wrong for {}: {}", label, length.input.str(), judged.summary);
  }
  return std::ranges::max_element(profile, {}, &StepTime::bytes)->variant;
}

double bytes_per_second(const Program& program, const Tensor& input, int rounds) {
  const Tensor output = program.run({input})[0];
  const RunOptions into{.outputs = {output}};
  const auto stopwatch = Stopwatch::on(Device::cuda());
  stopwatch->mark();
  for (int round = 0; round < rounds; ++round) {
    program.run({input}, into);
    stopwatch->mark();
  }
  return static_cast<double>(bytes_of(input) + bytes_of(output)) / median(stopwatch->laps());
}

// The checks compile the variants, which takes most of the time, so they run side by side.
void try_settings(std::span<const std::string> settings, std::vector<Subject>& subjects,
                  int rounds) {
  struct Candidate {
    Subject* subject;
    std::string setting;
    Program program;
    std::future<std::vector<std::string>> variants;
  };
  std::vector<Candidate> candidates;
  for (const std::string& setting : settings) {
    setenv("FRIT_CUDA_LAUNCH", setting.c_str(), 1);
    for (Subject& subject : subjects)
      candidates.emplace_back(&subject, setting,
                              compile(subject.graph, {.device = Device::cuda()}));
  }
  for (Candidate& candidate : candidates) {
    candidate.variants = std::async(std::launch::async, [&candidate] {
      const std::string label =
          fmt::format("{} with FRIT_CUDA_LAUNCH={}", candidate.subject->name, candidate.setting);
      std::vector<std::string> variants;
      variants.reserve(candidate.subject->lengths.size());
      for (const Length& length : candidate.subject->lengths)
        variants.push_back(check(candidate.program, length, label));
      return variants;
    });
  }
  for (const Candidate& candidate : candidates) candidate.variants.wait();
  for (auto& [subject, setting, program, checked] : candidates) {
    const std::vector<std::string> variants = checked.get();
    for (size_t i = 0; i < variants.size(); ++i) {
      Length& length = subject->lengths[i];
      const Trial trial{setting, variants[i], bytes_per_second(program, length.input, rounds)};
      if (setting.empty()) length.usual = trial;
      if (trial.bytes_per_second > least_gain * length.best.bytes_per_second) length.best = trial;
    }
  }
}

void print_table(const std::vector<Subject>& subjects, double copy) {
  fmt::print(
      "| Program | Length | Rows | Default | Of a copy | Best | Of a copy | FRIT_CUDA_LAUNCH |\n"
      "|---|--:|--:|---|--:|---|--:|---|\n");
  for (const Subject& subject : subjects) {
    for (const auto& [input, wanted, usual, best] : subject.lengths) {
      fmt::print(
          "| {} | {} | {} | {} | {:.0f}% | {} | {:.0f}% | {} |\n", subject.name, input.shape()[1],
          input.shape()[0], usual.variant, 100 * usual.bytes_per_second / copy, best.variant,
          100 * best.bytes_per_second / copy, best.setting.empty() ? "the default" : best.setting);
    }
  }
}

Options options_from(const std::vector<std::string_view>& words) {
  Options options;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--quick") {
      options.quick = true;
    } else if (*word == "--seconds" && word + 1 != words.end()) {
      ++word;
      const auto [end, error] = std::from_chars(word->begin(), word->end(), options.seconds);
      if (error != std::errc() || end != word->end() || !(options.seconds > 0))
        fail("--seconds takes a positive number, not \"{}\"", *word);
    } else {
      fail("usage: cuda_sweep [--quick] [--seconds N]");
    }
  }
  return options;
}

void run(const Options& options) {
  const double deadline = now() + options.seconds;
  const bool emulated = standin::probe() != nullptr;
  if (emulated && !options.quick) fail("there is no GPU, and only --quick can be emulated");
  const int64_t bytes = options.quick ? 1 << 15 : bytes_beyond_cache(Device::cuda());
  const double copy = copy_bandwidth(Device::cuda(), bytes);
  std::vector<Subject> subjects = subjects_for(options, bytes);

  const std::vector<std::string> settings = settings_for(options);
  const size_t together =
      std::clamp<size_t>(std::thread::hardware_concurrency() / subjects.size(), 1, 4);
  size_t tried = 0;
  double longest = 0;
  do {
    const double started = now();
    const size_t count = std::min(together, settings.size() - tried);
    try_settings(std::span(settings).subspan(tried, count), subjects, options.quick ? 1 : 9);
    tried += count;
    longest = std::max(longest, now() - started);
  } while (tried < settings.size() && now() + longest < deadline);

  fmt::print("{} of {} settings were tried, and all gave right results. {}\n\n", tried,
             settings.size(),
             emulated ? "They were emulated: these are not timings."
                      : fmt::format("A copy moves {:.0f} GB/s.", copy / 1e9));
  print_table(subjects, copy);
}

}  // namespace
}  // namespace frit::bench

int main(int count, char** arguments) {
  try {
    frit::bench::run(frit::bench::options_from({arguments + 1, arguments + count}));
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cuda_sweep: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
