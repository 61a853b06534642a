// What a long-running job does to frit: threads, forks, failed allocations, huge tensors, deep
// graphs, and programs that come and go.

#include <gmock/gmock.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cstring>
#include <fstream>
#include <latch>
#include <thread>

#include "runtime/cpu/pool.h"
#include "runtime/exec/executable.h"
#include "tests/helpers/allocator.h"
#include "tests/helpers/compiled.h"
#include "tests/helpers/processes.h"

namespace frit {
namespace {

using test::error_of;
using testing::ElementsAre;
using testing::HasSubstr;

Graph program(const std::string& body) { return parse("frit 1\n" + body, "test.frit"); }

// Every element is the same one.
Tensor ones(const Tensor::Sizes& shape) {
  static float one = 1;
  return Tensor::borrow(&one, f32, shape, Tensor::Sizes(shape.size(), 0));
}

// ThreadSanitizer cannot see how OpenMP's threads wait for each other.
void on_two_threads(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  const std::jthread other(body, 0, count / 2);
  body(count / 2, count);
}

TEST(Threads, GetTheResultsOfOneWhileNewVariantsCompile) {
  const Graph graph = program(
      "input x: f32[m, n]\ninput w: f32[p, q]\ninput at: i64[k]\ny = softmax(x * w)\n"
      "output y\noutput total = sum(index_select(y, 0, at))");
  std::seed_seq seed{9};
  test::Random random(seed);
  std::vector<std::vector<Tensor>> calls;
  for (const auto& [m, n] : {std::pair(7, 20), {40, 2}, {3, 300}, {1, 70000}, {300, 200}}) {
    const Tensor x = test::random_tensor(random, f32, {m, n});
    const Tensor at = test::random_tensor(random, i64, {2}, {{0, m + 0.0}});
    calls.push_back({x, test::random_tensor(random, f32, {m, n}), at});
    calls.push_back({x, test::random_tensor(random, f32, {1, n}), at});
    calls.push_back({test::strided_copy(random, x), test::random_tensor(random, f32, {m, 1}), at});
  }
  for (const Device device : test::devices()) {
    // Compiling for the GPU is slow, and so is emulating it.
    const size_t count = device == Device::cpu() ? calls.size() : 2;
    const auto results = [&](const test::Compiled& step, size_t first) {
      std::vector<std::vector<double>> all(2 * count);
      for (size_t i = 0; i < count; ++i) {
        const size_t call = (first + i) % count;
        const std::vector<Tensor> outputs = step.run(calls[call]);
        all[2 * call] = outputs[0].values();
        all[2 * call + 1] = outputs[1].values();
        EXPECT_GT(step.program().stats().kernel_compiles, 0);
      }
      return all;
    };
    set_parallel_for([](int64_t units, const auto& body) { body(0, units); });
    const test::Compiled alone(graph, {.device = device});
    const auto wanted = results(alone, 0);

    set_parallel_for(on_two_threads);
    const test::Compiled shared(graph, {.device = device});
    std::latch start(8);
    std::array<std::jthread, 8> threads;
    for (size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] {
        start.arrive_and_wait();
        EXPECT_TRUE(results(shared, i / 2 * 5) == wanted);
        empty_pool();
      });
    }
    const std::filesystem::path folder = testing::TempDir() + "frit_" + std::to_string(getpid());
    if (device == Device::cpu()) shared.program().dump(folder);
    threads = {};
    std::filesystem::remove_all(folder);
    set_parallel_for({});
    EXPECT_EQ(shared.program().stats().kernel_compiles, alone.program().stats().kernel_compiles);
    EXPECT_EQ(shared.program().stats().specializations, alone.program().stats().specializations);
  }
}

TEST(Fork, LeavesAChildAbleToRunWhatAnotherThreadWasCompiling) {
  const auto sums_up = [](const Program& total) {
    return total.run({ones({600, 600})})[0].values()[0] == 360000;
  };
  const auto fresh = [] { return compile(program("input x: f32[m, n]\noutput y = sum(x)")); };
  const Program product = compile(program("input x: f32[n, n]\noutput y = matmul(x, x)"));
  const auto multiplies = [&] { return product.run({ones({200, 200})})[0].values()[7] == 200; };
  ASSERT_TRUE(sums_up(fresh()) && multiplies());

  for (int round = 0; round < 8; ++round) {
    const Program total = fresh();
    const std::jthread other([&] { EXPECT_TRUE(sums_up(total) && sums_up(fresh())); });
    std::this_thread::sleep_for(std::chrono::milliseconds(2 * round));
    EXPECT_TRUE(test::succeeded(
        test::in_child([&] { return sums_up(total) && sums_up(fresh()) && multiplies(); })));
  }

  // As with a pool whose threads the child lacks.
  set_parallel_for([](int64_t /*count*/, const auto& /*body*/) { _exit(1); });
  EXPECT_TRUE(test::succeeded(test::in_child([&] { return sums_up(fresh()); })));
  set_parallel_for({});
}

TEST(Fork, SpoilsNoProductOfTheParent) {
  const Program product = compile(program("input x: f32[b, n, n]\noutput y = matmul(x, x)"));
  const auto work = [&](const std::stop_token& stop, int64_t batch, int64_t n, float element) {
    const Tensor x = Tensor::empty(f32, {batch, n, n});
    std::ranges::fill(x.elements<float>(), element);
    while (!stop.stop_requested()) {
      const Tensor y = product.run({x})[0];
      ASSERT_EQ(std::ranges::count(y.elements<float>(), element * element * n), y.numel());
    }
  };
  const std::jthread large(work, 1, 1000, 1);
  const std::jthread batched(work, 64, 100, 2);
  for (int round = 0; round < 40; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    EXPECT_TRUE(test::succeeded(test::in_child([] { return true; })));
  }
}

TEST(Memory, RunsOutAsAnErrorAtEachAllocationOfACall) {
  const Program outer = compile(program("input x: f32[n]\noutput y = unsqueeze(x, 1) * x"));
  EXPECT_EQ(error_of([&] { outer.run({ones({1 << 28})}); }),
            "out of memory: cannot allocate 288230376151711744 bytes on the CPU");
  EXPECT_THAT(outer.run({ones({1})})[0].values(), ElementsAre(1));

  static std::atomic<int> allowed;
  static std::atomic<int> live;
  const auto limited = [](size_t bytes) -> std::shared_ptr<void> {
    if (allowed-- == 0) fail("no more");
    ++live;
    return {std::aligned_alloc(64, bytes / 64 * 64 + 64), [](void* data) { --live, free(data); }};
  };
  const Program step =
      compile(program("input x: f32[m, n]\ny = matmul(softmax(x), transpose(x, 0, 1))\n"
                      "output kept = sum(masked_select(y, y > 0))"));
  const Tensor x = ones({4, 1 << 16}).contiguous();
  const auto call = [&] { EXPECT_THAT(step.run({x})[0].values(), ElementsAre(16)); };
  int failures = 0;
  // A new thread has no scratch memory yet, and frees it when it ends.
  set_parallel_for(on_two_threads);
  for (bool failed = true; failed; failures += static_cast<int>(failed)) {
    allowed = failures;
    test::replace_allocator(limited);
    std::jthread([&] { failed = error_of(call) == "no more"; }).join();
    test::replace_allocator(nullptr);
    EXPECT_EQ(live, 0);
    call();
  }
  set_parallel_for({});
  EXPECT_GE(failures, 6);
}

TEST(Memory, ForScratchIsInProportionToTheRowsAndGoesBack) {
  static std::atomic<size_t> largest;
  static std::atomic<size_t> live;
  const auto counted = [](size_t bytes) -> std::shared_ptr<void> {
    largest = std::max<size_t>(largest, bytes);
    live += bytes;
    return {std::aligned_alloc(64, bytes / 64 * 64 + 64),
            [bytes](void* data) { live -= bytes, free(data); }};
  };
  // A scan is never split, and these rows are read across memory, so they are held whole.
  const Program sums =
      compile(program("input x: f32[n, m]\noutput y = cumsum(transpose(x, 0, 1), 1)"));
  constexpr int64_t length = 1 << 20;
  set_parallel_for([](int64_t units, const auto& body) { body(0, units); });
  for (const int64_t rows : {2, 3}) {
    const Tensor x = Tensor::empty(f32, {length, rows});
    for (int64_t i = 0; i < x.numel(); ++i)
      x.elements<float>()[i] = static_cast<float>(i % rows + 1);
    const Tensor y = Tensor::empty(f32, {rows, length});
    largest = 0;
    test::replace_allocator(counted);
    sums.run({x}, {.outputs = {y}});
    test::replace_allocator(nullptr);
    EXPECT_LT(largest, (rows + 1) * length * sizeof(float));
    EXPECT_EQ(live, 0);
    for (int64_t row = 1; row <= rows; ++row)
      EXPECT_EQ(y.elements<float>()[row * length - 1], row * length);
  }
  set_parallel_for({});
}

// The address space that this process has, apart from malloc's.
int64_t mapped_bytes() {
  std::ifstream status("/proc/self/statm");
  int64_t pages = 0;
  status >> pages;
  const struct mallinfo2 heap = mallinfo2();
  return pages * sysconf(_SC_PAGESIZE) - static_cast<int64_t>(heap.arena + heap.hblkhd);
}

TEST(Pool, ReusesItsBlocksAndStaysBounded) {
  constexpr size_t megabyte = 1 << 20;
  empty_pool();
  const auto idle_bytes = [before = mapped_bytes()] { return mapped_bytes() - before; };
  cpu::Pool pool(std::chrono::hours(1));
  const auto step = [&] {
    const std::array held = {pool.take(300 * megabyte), pool.take(200 * megabyte)};
    const char before = *static_cast<char*>(held[0].get()) & *static_cast<char*>(held[1].get());
    for (const auto& block : held) *static_cast<char*>(block.get()) = 1;
    return before;
  };
  EXPECT_EQ(step(), 0);
  EXPECT_EQ(step(), 1);
  pool.release_idle_blocks();
  EXPECT_EQ(idle_bytes(), 0);

  // No block is of any use to a later request.
  for (size_t bytes = megabyte; bytes < 64 * megabyte; bytes += bytes / 7) {
    pool.take(bytes);
    EXPECT_LE(idle_bytes(), 2 * (bytes + bytes / 8));
  }
  pool.release_idle_blocks();

  cpu::Pool impatient({});
  impatient.take(64 * megabyte);
  impatient.take(megabyte);
  EXPECT_EQ(idle_bytes(), megabyte);
  impatient.release_idle_blocks();

  Tensor::empty(u8, {megabyte});
  EXPECT_GT(idle_bytes(), 0);
  empty_pool();
  EXPECT_EQ(idle_bytes(), 0);
}

// JIT code is all that is executable and has no file. Neighbouring mappings merge into one line.
size_t code_bytes() {
  std::ifstream maps("/proc/self/maps");
  size_t bytes = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("r-xp 00000000 00:00 0") == std::string::npos) continue;
    bytes +=
        std::stoul(line.substr(line.find('-') + 1), nullptr, 16) - std::stoul(line, nullptr, 16);
  }
  return bytes;
}

size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST(Programs, LeaveNothingBehind) {
  const auto table = std::make_shared<KernelTable>();
  const auto make = [&](int width) {
    Graph graph;
    graph.output("y", sum(graph.input("x", f32, {"m", width}), {1}));
    return std::make_unique<Executable>(graph, std::nullopt, CompileOptions(), table);
  };
  const auto check = [](Executable& sums, int width) {
    const std::vector x = {Tensor::from(std::vector<double>(width, 1), f32, {1, width})};
    EXPECT_THAT(sums.forward(x, {}).tensors[0].values(), ElementsAre(width));
  };
  make(2);
  const size_t code = code_bytes();
  {
    // The second uses the first's kernel, and so its sizes.
    auto first = make(1001);
    const auto second = make(1001);
    first.reset();
    check(*second, 1001);
    EXPECT_GT(code_bytes(), code);
  }
  for (int width = 3; width < 30; ++width) check(*make(width), width);
  EXPECT_EQ(code_bytes(), code);
  if (heap_bytes() == 0) GTEST_SKIP() << "a sanitizer has replaced malloc, and finds leaks itself";
  // Each of these makes sizes of its own, such as `width * i`.
  constexpr int programs = 300;
  const size_t before = heap_bytes();
  for (int width = 100; width < 100 + programs; ++width) make(width);
  EXPECT_LT(heap_bytes(), before + programs * size_t{100});
  // Just one such size for each would show, if it were made outside a program and so never freed.
  for (int width = 100; width < 100 + programs; ++width) Dim("kept") * width + Dim("m");
  EXPECT_GT(heap_bytes(), before + programs * size_t{100});
}

TEST(Programs, LeaveFewEntriesInATableThatOutlivesThem) {
  const Program negate = compile(program("input x: f32[n]\noutput y = -x"));
  const std::shared_ptr<const Kernel> kernel = Executable::of(negate)
                                                   .specialization_for(std::vector{ones({1})})
                                                   ->forward.plan->kernels.at(0)
                                                   .kernel;
  // An entry has the name of its architecture, which CUDA reads only when it compiles.
  constexpr size_t name_bytes = 1 << 20;
  const auto arena = std::make_shared<SizeArena>();
  const SizeArena::Use use(*arena);
  KernelTable table;
  const size_t before = heap_bytes();
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    table.find_or_prepare(backend_for(Device::cuda()), kernel, std::string(name_bytes, letter),
                          arena);
    EXPECT_LT(heap_bytes(), before + 11 * name_bytes);
  }
}

TEST(Programs, AreNotKeptByCodeThatTheyShared) {
  const Graph graph =
      program("input x: f32[n]\ninput at: i64[m]\noutput y = index_select(x, 0, at)");
  for (const Device device : test::devices()) {
    const std::vector inputs = {Tensor::from(std::vector{7.}, f32, {1}).to(device),
                                Tensor::from(std::vector{0.}, i64, {1}).to(device)};
    const auto table = std::make_shared<KernelTable>();
    const Executable lasting(graph, std::nullopt, {.device = device}, table);
    std::vector<std::weak_ptr<const Kernel>> kernels;
    for (int i = 0; i < 40; ++i) {
      Executable passing(graph, std::nullopt, {.device = device}, table);
      const Executable::Forward call = passing.forward(inputs, {});
      EXPECT_THAT(call.tensors[0].values(), ElementsAre(7));
      kernels.emplace_back(call.specialization->forward.plan->kernels.at(0).kernel);
    }
    EXPECT_GE(std::ranges::count_if(kernels, &std::weak_ptr<const Kernel>::expired), 20);
  }
}

TEST(Programs, KeepOnlyTheirRecentSpecializations) {
  const Graph graph = program(
      "input a: f32[a0, a1, a2, a3, a4, a5, a6]\ninput b: f32[b0, b1, b2, b3, b4, b5, b6]\n"
      "output y = a * b");
  const auto inputs = [](int pattern) {
    Tensor::Sizes shape;
    for (int axis = 0; axis < 7; ++axis) shape.push_back(2 - (pattern >> axis & 1));
    return std::vector{ones(Tensor::Sizes(7, 2)).clone(), ones(shape).clone()};
  };
  const Program product = compile(graph);
  Executable& executable = Executable::of(product);
  const std::weak_ptr favourite = executable.specialization_for(inputs(1));
  const std::weak_ptr forgotten = executable.specialization_for(inputs(2));
  product.run(inputs(2));
  const int last = Executable::most_specializations + 1;
  for (int pattern = 3; pattern <= last; ++pattern) {
    executable.specialization_for(inputs(1));
    executable.specialization_for(inputs(pattern));
  }
  EXPECT_FALSE(favourite.expired());
  EXPECT_TRUE(forgotten.expired());
  EXPECT_EQ(product.run(inputs(2))[0].values(), std::vector<double>(128, 1));
  EXPECT_EQ(product.stats().specializations, last + 1);
  EXPECT_EQ(product.stats().kernel_compiles, 2);
}

TEST(HugeTensors, AreIndexedPast31Bits) {
  constexpr int64_t columns = 1 << 15;
  constexpr int64_t rows = (1 << 16) + 2;
  constexpr int64_t count = rows * columns;
  // Pages that are only read take no memory.
  void* pages = mmap(nullptr, count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  madvise(pages, count, MADV_HUGEPAGE);
  const Tensor x = Tensor::borrow(pages, u8, {rows, columns}, {}, {},
                                  {pages, [](void* data) { munmap(data, count); }});
  x.elements<uint8_t>()[5] = 3;
  x.elements<uint8_t>()[count - 2] = 9;
  const auto result_of = [&](const std::string& expression) {
    return compile(program("input x: u8[m, n]\noutput y = " + expression)).run({x})[0];
  };
  EXPECT_THAT(result_of("sum(x + 1)").values(), ElementsAre(count + 12));
  EXPECT_THAT(result_of("argmax(reshape(x, [-1]), 0)").values(), ElementsAre(count - 2));
  EXPECT_EQ(result_of("max(x, 1)").elements<uint8_t>().back(), 9);
  EXPECT_EQ(result_of("max(x, 0)").elements<uint8_t>()[columns - 2], 9);
  {
    const Tensor y = result_of("x + 1");
    const std::span<uint8_t> plus_one = y.elements<uint8_t>();
    EXPECT_THAT(plus_one.last(3), ElementsAre(1, 10, 1));
    EXPECT_THAT(plus_one.subspan((int64_t{1} << 31) - 1, 2), ElementsAre(1, 1));
    EXPECT_EQ(plus_one[5], 4);
  }
  empty_pool();
}

TEST(HugeTensors, AreRefusedIfTheirSizesOverflow) {
  constexpr int64_t large = int64_t{1} << 40;
  EXPECT_THAT(error_of([] { Tensor::empty(u8, {large, large}); }), HasSubstr("is too large"));
  float cell = 0;
  for (const int64_t stride : {large << 21, -large << 21, INT64_MIN}) {
    EXPECT_THAT(error_of([&] { Tensor::borrow(&cell, f32, {3}, {stride}); }),
                HasSubstr(fmt::format("with strides [{}], its offsets exceed 64 bits", stride)));
  }
  for (const char* use : {"y", "sum(y)", "sum(y, 1)", "sum(matmul(y, y))"}) {
    const Program outer = compile(
        program(fmt::format("input x: f32[n]\ny = unsqueeze(x, 1) * x\noutput z = {}", use)));
    EXPECT_THAT(error_of([&] { outer.run({ones({large})}); }),
                testing::ContainsRegex("64 bits|out of memory"));
    EXPECT_THAT(outer.run({ones({1})})[0].values(), ElementsAre(1));
  }
}

// An eighth of what a thread has by default, unless a sanitizer pads every frame.
#ifdef __SANITIZE_ADDRESS__
constexpr size_t small_stack = 8 << 20;
#else
constexpr size_t small_stack = 1 << 20;
#endif

void on_a_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, small_stack);
  const auto run = [](void* function) -> void* {
    EXPECT_EQ(error_of(*static_cast<std::function<void()>*>(function)), "no error");
    return nullptr;
  };
  pthread_t thread = 0;
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(DeepGraphs, FitASmallStack) {
  // Applies `step` over and over to a [2, 3] matrix.
  const auto after = [](int times, bool gradient, const std::function<Value(Value)>& step) {
    std::vector<double> result;
    on_a_small_stack([&] {
      Graph graph;
      const Value x = graph.input("x", f32, {"m", "n"});
      Value y = x;
      for (int i = 0; i < times; ++i) y = step(y);
      graph.output("y", gradient ? gradients(sum(y), {x})[0] : y);
      const Tensor numbers = Tensor::from(std::vector{0., 1., 2., 3., 4., 5.}, f32, {2, 3});
      result = compile(parse(graph.str())).run({numbers})[0].values();
    });
    return result;
  };
  EXPECT_THAT(after(5000, false, [](const Value& y) { return y + 1; }),
              ElementsAre(5000, 5001, 5002, 5003, 5004, 5005));
  EXPECT_THAT(after(500, true, [](const Value& y) { return y * 2 - y; }), testing::Each(1));
  EXPECT_THAT(after(5001, false, [](const Value& y) { return flip(y, {1}); }),
              ElementsAre(2, 1, 0, 5, 4, 3));
  // This shuffle repeats itself every four steps.
  const auto shuffle = [](const Value& y) { return reshape(transpose(y, 0, 1), y.shape()); };
  EXPECT_THAT(after(101, false, shuffle), ElementsAre(0, 3, 1, 4, 2, 5));
}

}  // namespace
}  // namespace frit
