// What a long-running job sees: how compile time grows with the graph, what the kernel cache saves,
// and whether memory stays flat. Times are this process's CPU time. It exits with 1 if a target is
// missed.

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
#include <random>
#include <utility>

#include "frit/frit.h"

namespace frit {
namespace {

constexpr double most_growth_mb = 4;
// How many times as long ten times the size may take.
constexpr double most_slowdown = 15;

template <class Work>
double seconds_of(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

Tensor zeros(DType dtype, Tensor::Sizes shape) {
  Tensor tensor = Tensor::empty(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.numel() * size_of(dtype));
  return tensor;
}

// Compile time. Each constant differs, so that no two kernels share their code.

double factor(int i) { return 1 + (i + 1) * 1e-6; }

void chain(Graph& g, int ops) {
  Value x = g.input("x", f32, {"m", "n"});
  for (int i = 0; i < ops; i += 2) x = x * factor(i) + 0.5;
  g.output("y", x);
}

void fan(Graph& g, int ops) {
  const Value x = g.input("x", f32, {"m", "n"});
  for (int i = 0; i < ops; ++i) g.output(fmt::format("y{}", i), x * factor(i));
}

void diamonds(Graph& g, int ops) {
  Value x = g.input("x", f32, {"m", "n"});
  for (int i = 0; i < ops; i += 3) x = x * factor(i) - abs(x);
  g.output("y", x);
}

void views(Graph& g, int ops) {
  Value x = g.input("x", f32, {"m", "n"});
  for (int i = 0; i < ops; i += 2) x = reshape(transpose(x, 0, 1), {"m", "n"});
  g.output("y", x);
}

// Each step takes three slices of the one before.
void slices(Graph& g, int ops) {
  Value x = g.input("x", f32, {"m", "n"});
  for (int i = 0; i < ops; i += 6)
    x = slice(x, 1, 2) + slice(x, 1, 1, -1) * factor(i) + slice(x, 1, 0, -2);
  g.output("y", x);
}

// Its layers are alike, and do share their code.
void norms(Graph& g, int ops) {
  Value x = g.input("x", f32, {"m", "n"});
  for (int i = 0; i < ops; i += 3) x = x * 2 - sum(x, {1}, true);
  g.output("y", x);
}

// Every input has sizes of its own, which broadcast against all the others.
void unknown_sizes(Graph& g, int count) {
  std::vector<Value> inputs;
  Value total;
  for (int i = 0; i < count; ++i) {
    const auto size = [i](char axis) { return Dim::symbol(fmt::format("{}{}", axis, i)); };
    const Value x =
        inputs.emplace_back(g.input(fmt::format("x{}", i), f32, {size('m'), size('n')}));
    total = i == 0 ? x : total * factor(i) + x;
  }
  int number = 0;
  for (const Value& gradient : gradients(sum(total * total), inputs))
    g.output(fmt::format("d{}", number++), gradient);
}

struct Family {
  const char* name;
  void (*build)(Graph&, int);
  int small;
};

double time_to_first_result(const Family& family, int count) {
  Graph graph;
  Program program;
  const double building = seconds_of([&] { family.build(graph, count); });
  const double compiling = seconds_of([&] { program = compile(graph); });
  const std::vector inputs(graph.inputs().size(), zeros(f32, {6, 10}));
  const double calling = seconds_of([&] { program.run(inputs); });
  fmt::print("{:<9}{:>7}{:>9.3f}{:>9.3f}{:>12.3f}{:>9}\n", family.name, count, building, compiling,
             calling, program.stats().kernels);
  std::fflush(stdout);
  return building + compiling + calling;
}

bool compile_time(const Family& family) {
  const double small = time_to_first_result(family, family.small);
  const double slowdown = time_to_first_result(family, 10 * family.small) / small;
  fmt::print("{:<9}ten times the size takes {:.1f} times as long\n", "", slowdown);
  return slowdown <= most_slowdown;
}

// The cache, and memory.

Graph classifier(Dim rows, int64_t width, const std::string& name) {
  Graph g;
  const Value x = g.input("x", f32, {rows, 2 * width});
  const Value label = g.input("label", i64, {2 * rows});
  const Value loss = cross_entropy(reshape(gelu(x), {-1, width}), label);
  g.output(name, loss);
  g.output("d" + name, gradients(loss, {x})[0]);
  return g;
}

bool cache() {
  std::string folder = std::filesystem::temp_directory_path() / "frit-soak-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw Error("cannot create " + folder);
  setenv("FRIT_CACHE_DIR", folder.c_str(), 1);
  const std::vector inputs = {zeros(f32, {8, 2000}), zeros(i64, {16})};
  int64_t compiles = 0;
  for (const auto& [label, cap] : {std::pair("off", "0"), {"cold", "1G"}, {"warm", "1G"}}) {
    setenv("FRIT_CACHE_SIZE", cap, 1);
    Program program;
    const double compiling = seconds_of([&] { program = compile(classifier("n", 1000, "loss")); });
    const double calling = seconds_of([&] { program.run(inputs); });
    compiles = program.stats().kernel_compiles;
    fmt::print("cache {:<5} compile {:.1f} ms, first call {:.1f} ms, {} kernels compiled\n", label,
               compiling * 1e3, calling * 1e3, compiles);
  }
  setenv("FRIT_CACHE_SIZE", "0", 1);
  std::filesystem::remove_all(folder);
  return compiles == 0;
}

double resident_mb() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages * sysconf(_SC_PAGESIZE)) / 1e6;
}

double heap_mb() { return static_cast<double>(mallinfo2().uordblks) / 1e6; }

// The first tenth of the steps is a warm-up.
template <class Step>
bool stays_flat(const char* what, int count, const Step& step) {
  for (int i = 0; i < count / 10; ++i) step(i);
  const double resident = resident_mb();
  const double heap = heap_mb();
  for (int i = count / 10; i < count; ++i) step(i);
  fmt::print("{} {}: resident {:.1f} -> {:.1f} MB, heap {:.2f} -> {:.2f} MB\n", count, what,
             resident, resident_mb(), heap, heap_mb());
  return resident_mb() - resident <= most_growth_mb;
}

bool calls() {
  const Program step = compile(parse(
      "frit 1\ninput x: f32[m, n]\ny = softmax(x)\noutput y\noutput d = gradients([y], [x], [y])"));
  const Tensor memory = zeros(f32, {1 << 20});
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  return stays_flat("calls with changing sizes", 100'000, [&](int /*i*/) {
    const int64_t elements = 1 + static_cast<int64_t>(random() % (size_t{2} << random() % 20));
    const int64_t rows = 1 + static_cast<int64_t>(random() % std::min<int64_t>(elements, 300));
    step.run({Tensor::borrow(memory.data(), f32, {rows, elements / rows})});
  });
}

bool programs() {
  return stays_flat("programs, no two alike", 2000, [](int i) {
    const std::string name = fmt::format("p{}", i);
    Graph g;
    const Value x = g.input("x", f32, {Dim::symbol(name), 2 * (i + 2)});
    g.output(name, sum(reshape(x * factor(i), {-1, i + 2}), {1}));
    compile(g).run({zeros(f32, {3, int64_t{2} * (i + 2)})});
  });
}

bool run(const std::vector<std::string>& chosen) {
  const auto wanted = [&](const char* name) {
    return chosen.empty() || std::ranges::count(chosen, name) > 0;
  };
  setenv("FRIT_CACHE_SIZE", "0", 1);
  // LLVM's start belongs to no measurement.
  compile(parse("frit 1\ninput x: f32[n]\noutput y = -x")).run({zeros(f32, {1})});
  bool met = true;
  const char* header = "graph       size    build  compile  first call  kernels\n";
  for (const Family& family : {Family{"chain", chain, 1000},
                               {"fan", fan, 1000},
                               {"diamonds", diamonds, 1000},
                               {"views", views, 1000},
                               {"slices", slices, 1000},
                               {"norms", norms, 1000},
                               {"sizes", unknown_sizes, 100}}) {
    if (!wanted(family.name)) continue;
    fmt::print("{}", std::exchange(header, ""));
    met &= compile_time(family);
  }
  if (wanted("cache")) met &= cache();
  if (wanted("calls")) met &= calls();
  if (wanted("programs")) met &= programs();
  return met;
}

}  // namespace
}  // namespace frit

// The arguments choose among the measurements, by name.
int main(int argc, char** argv) {
  try {
    return frit::run({argv + 1, argv + argc}) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "soak: %s\n", error.what());
    return 2;
  }
}
