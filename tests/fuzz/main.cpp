// Checks random programs, or the cases in some files; see docs/testing.md. All the work is done in
// child processes, so that a crash or a hang is a failure like any other, and can be shrunk.

#include <fmt/format.h>
#include <getopt.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "frit/program.h"
#include "tests/fuzz/calls.h"
#include "tests/fuzz/check.h"
#include "tests/fuzz/generate.h"
#include "tests/fuzz/shrink.h"
#include "tests/helpers/programs.h"

namespace frit::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr const char* usage = R"(usage: fuzz [options] [FILE or FOLDER of .frit cases ...]
  --from N      the first seed (0)
  --count N     how many programs to generate (100, or 0 if files are given)
  --ops N       make long programs, of N ops, N/2, N/4 and N/8 in turn
  --seconds N   start no program after this long
  --calls N     make at most this many of the calls drawn for each, which spares compiles
  --device D    cpu or cuda; by default, each that the tests use
  --keep-going  go on after a failure
  --no-shrink   save a failing program as it is
  --print       show each case before it runs
  --out FOLDER  where failures are saved (.)
)";

constexpr int most_cpu_seconds = 20;
// A child that has run this many programs is replaced, since interned sizes are never freed.
constexpr int programs_per_child = 500;

struct Settings {
  uint64_t from = 0;
  std::optional<uint64_t> count;
  double seconds = 1e9;
  size_t calls = 100;
  int ops = 0;
  bool keep_going = false;
  bool shrinks = true;
  bool prints = false;
  fs::path out = ".";
  std::vector<fs::path> files;
};

template <size_t Size>
void put(std::array<char, Size>& to, const std::string& text) {
  to[text.copy(to.data(), Size - 1)] = '\0';
}

// What a child leaves for its parent, however it ends.
struct Shared {
  Tally tally;
  size_t next = 0;
  size_t devices = 0;
  std::array<char, 1 << 16> text{};
  std::array<char, 200> kind{};
  std::array<char, 4000> detail{};
};

// Time on the processor, so that a busy machine is not taken for a hang.
void restart_clock() {
  const itimerval limit{.it_value = {.tv_sec = most_cpu_seconds}};
  setitimer(ITIMER_PROF, &limit, nullptr);
}

// One thread takes uneven ranges from the back, so that nothing can rely on how work is shared.
void share_work_oddly(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  for (int64_t end = count; end > 0; end = end * 2 / 3) body(end * 2 / 3, end);
}

class Campaign {
 public:
  explicit Campaign(Settings settings)
      : settings_(std::move(settings)),
        jobs_(settings_.files.size() + settings_.count.value_or(settings_.files.empty() ? 100 : 0)),
        shared_(*new (mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Shared) {}

  int run() {
    const std::optional<Failure> trouble = in_child([&] {
      shared_.devices = test::devices().size();
      return std::optional<Failure>();
    });
    if (trouble) return fmt::print(stderr, "{}\n", trouble->detail), 2;
    for (; device_ < shared_.devices; ++device_) run_on_device();
    return failures_ > 0 ? 1 : 0;
  }

 private:
  using Clock = std::chrono::steady_clock;

  void run_on_device() {
    shared_.tally = {};
    shared_.next = 0;
    start_ = Clock::now();
    while (has_work() && (failures_ == 0 || settings_.keep_going)) {
      const std::optional<Failure> failure = in_child([&] { return run_some(); });
      if (!failure) continue;
      report(*failure);
      ++shared_.next;
    }
    fmt::print("{}{:>10} the next seed\n", shared_.tally.str(), seed());
    // A few files, or a few seeds, may well be all errors or overflows.
    const Tally& tally = shared_.tally;
    if (seed() - settings_.from < 20 || tally[outputs_judged] > 9 * tally[outputs_not_judged])
      return;
    fmt::print("FAILED: fewer than nine outputs in ten were judged\n");
    ++failures_;
  }

  bool is_file() const { return shared_.next < settings_.files.size(); }
  uint64_t seed() const {
    return settings_.from + (is_file() ? 0 : shared_.next - settings_.files.size());
  }
  int ops() const { return std::max(settings_.ops >> seed() % 4, 1); }
  Device device() const { return test::devices()[device_]; }

  bool has_work() const {
    return shared_.next < jobs_ &&
           (is_file() ||
            std::chrono::duration<double>(Clock::now() - start_).count() < settings_.seconds);
  }

  std::optional<Failure> in_child(const std::function<std::optional<Failure>()>& work) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      std::optional<Failure> failure;
      try {
        set_parallel_for(share_work_oddly);
        restart_clock();
        failure = work();
      } catch (const std::exception& error) {
        const std::string what = error.what();
        failure = {"exception " + what.substr(0, 30), what};
      }
      if (failure) put(shared_.kind, failure->kind), put(shared_.detail, failure->detail);
      std::fflush(nullptr);
      _exit(failure ? 1 : 0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0)
      return Failure{"no child", std::strerror(errno)};
    if (WIFSIGNALED(status))
      return Failure{WTERMSIG(status) == SIGPROF ? "hang" : "crash", strsignal(WTERMSIG(status))};
    if (WEXITSTATUS(status) == 0) return {};
    return Failure{shared_.kind.data(), shared_.detail.data()};
  }

  Case next_case() {
    put(shared_.text, "");
    Case test;
    if (is_file()) {
      std::ostringstream text;
      text << std::ifstream(settings_.files[shared_.next]).rdbuf();
      test = Case::read(text.str());
    } else {
      test = settings_.ops > 0 ? generate_long(seed(), ops()) : generate(seed());
    }
    put(shared_.text, test.str());
    try {
      const std::clock_t start = std::clock();
      const Graph graph = read_program(test).graph;
      if (settings_.ops > 0 && !is_file()) {
        compile(graph, {.device = device()});
        shared_.tally.raise(fmt::format("ms for the slowest compile of {:>4} ops", ops()),
                            (std::clock() - start) * 1000 / CLOCKS_PER_SEC);
        for (Call& call : draw_calls(graph, seed(), std::min<size_t>(settings_.calls, 2)))
          test.calls.push_back(std::move(call));
      }
      if (test.calls.empty()) test.calls = draw_calls(graph, seed(), settings_.calls);
    } catch (const Error&) {
      if (is_file()) throw;
    }
    put(shared_.text, test.str());
    return test;
  }

  std::optional<Failure> run_some() {
    for (int i = 0; i < programs_per_child && has_work(); ++i, ++shared_.next) {
      restart_clock();
      shared_.tally.add(fmt::format("{} on {}", is_file() ? "files" : "programs", device().str()));
      const Case test = next_case();
      if (settings_.prints) fmt::print("# seed {}\n{}\n", seed(), test.str()), std::fflush(stdout);
      if (std::optional<Failure> failure = check(test, device(), shared_.tally)) return failure;
    }
    return {};
  }

  void report(Failure failure) {
    ++failures_;
    shared_.tally.add("failures");
    Case test = Case::read(shared_.text.data());
    const auto fails_alike = [&](const Case& smaller) {
      const std::optional<Failure> again = in_child([&] {
        Tally ignored;
        return check(smaller, device(), ignored);
      });
      const bool alike = again && again->kind == failure.kind;
      if (alike) failure = *again;
      return alike;
    };
    if (settings_.shrinks) test = shrink(test, fails_alike);
    const std::string name =
        is_file() ? settings_.files[shared_.next].stem().string() : fmt::format("seed{}", seed());
    const fs::path path = settings_.out / (name + "-failed.frit");
    std::string summary = failure.kind + ": " + failure.detail;
    fmt::print("FAILED {}: {}\n{}\n", path.string(), summary, test.str());
    std::ofstream(path) << test.str() << "# " << summary.substr(0, summary.find('\n')) << "\n";
  }

  Settings settings_;
  size_t jobs_;
  Shared& shared_;
  size_t device_ = 0;
  int failures_ = 0;
  Clock::time_point start_;
};

Settings read_settings(int argc, char** argv) {
  static constexpr std::array<option, 11> options = {{{"from", 1, nullptr, 'f'},
                                                      {"count", 1, nullptr, 'c'},
                                                      {"ops", 1, nullptr, 'O'},
                                                      {"seconds", 1, nullptr, 's'},
                                                      {"calls", 1, nullptr, 'l'},
                                                      {"device", 1, nullptr, 'd'},
                                                      {"keep-going", 0, nullptr, 'k'},
                                                      {"no-shrink", 0, nullptr, 'n'},
                                                      {"print", 0, nullptr, 'p'},
                                                      {"out", 1, nullptr, 'o'},
                                                      {}}};
  Settings settings;
  for (int key = 0; (key = getopt_long(argc, argv, "", options.data(), nullptr)) != -1;) {
    switch (key) {
      case 'f': settings.from = std::stoull(optarg); break;
      case 'c': settings.count = std::stoull(optarg); break;
      case 'O': settings.ops = std::stoi(optarg); break;
      case 's': settings.seconds = std::stod(optarg); break;
      case 'l': settings.calls = std::max(std::stoi(optarg), 1); break;
      case 'd': setenv("FRIT_TEST_DEVICE", optarg, 1); break;
      case 'k': settings.keep_going = true; break;
      case 'n': settings.shrinks = false; break;
      case 'p': settings.prints = true; break;
      case 'o': fs::create_directories(settings.out = optarg); break;
      default: fail("the options are not understood");
    }
  }
  for (const fs::path path : std::span(argv + optind, argv + argc)) {
    if (!fs::exists(path)) fail("there is no {}", path.string());
    if (!fs::is_directory(path)) {
      settings.files.push_back(path);
      continue;
    }
    for (const fs::directory_entry& file : fs::directory_iterator(path))
      settings.files.push_back(file.path());
  }
  std::ranges::sort(settings.files);
  return settings;
}

}  // namespace
}  // namespace frit::fuzz

int main(int argc, char** argv) try {
  return frit::fuzz::Campaign(frit::fuzz::read_settings(argc, argv)).run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), frit::fuzz::usage);
  return 2;
}
