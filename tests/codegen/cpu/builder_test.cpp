#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <future>
#include <numeric>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "codegen/cpu/vector/instructions.h"
#include "frit/error.h"
#include "tests/codegen/cpu/harness.h"

namespace frit::cpu::harness {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

/// Memory that ends where touching faults.
class GuardedPage {
 public:
  GuardedPage() { mprotect(start_ + bytes_, bytes_, PROT_NONE); }
  ~GuardedPage() { munmap(start_, 2 * bytes_); }
  GuardedPage(const GuardedPage&) = delete;
  GuardedPage& operator=(const GuardedPage&) = delete;

  char* last(size_t bytes) const { return start_ + bytes_ - bytes; }

 private:
  size_t bytes_ = getpagesize();
  char* start_ = static_cast<char*>(
      mmap(nullptr, 2 * bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

void check_masked_copy(const Target& target, DType dtype, int lanes) {
  const Function copy(target, [&](Builder& b) {
    const Reg mask = b.first_lanes(b.end(), lanes);
    const Reg x = b.load(b.pointer_argument(0, dtype, "from"), lanes, mask);
    b.store(b.pointer_argument(1, dtype, "to"), x, mask);
    b.store(b.pointer_argument(2, f64, "all"), cast(x, f64));
  });
  const GuardedPage source;
  const GuardedPage destination;
  const size_t size = size_of(dtype);
  for (int64_t count = 0; count <= lanes; ++count) {
    char* from = source.last(count * size);
    char* to = destination.last(count * size);
    std::vector<double> wanted(lanes);
    for (int64_t i = 0; i < count; ++i) {
      wanted[i] = to_double(convert(i + count, dtype));
      write_number(from + i * size, dtype, i + count);
    }
    std::vector<double> all(lanes, -1);
    copy({from, to, all.data()}, 0, count);
    EXPECT_EQ(all, wanted) << target.name << ' ' << name_of(dtype);
    EXPECT_TRUE(std::equal(from, from + count * size, to)) << target.name << ' ' << name_of(dtype);
  }
}

TEST(CpuBuilder, MaskedLanesTouchNoMemoryAndLoadAsZero) {
  for (const Target& target : runnable_targets()) {
    for (const DType dtype : {boolean, i8, f16, bf16, f32, i64}) {
      for (const int lanes : {1, 4, 16}) check_masked_copy(target, dtype, lanes);
    }
  }
}

TEST(CpuBuilder, GathersAndScattersUnderAMask) {
  for (const Target& target : runnable_targets()) {
    const Function function(target, [](Builder& b) {
      const Reg offsets = b.load(b.pointer_argument(0, i32, "offsets"), 4);
      const Reg mask = offsets < 4;
      const Pointer table = b.advance(b.pointer_argument(1, f32, "table"), b.integer(1));
      b.store(b.pointer_argument(2, f32, "out"), b.gather(table, offsets, mask));
      b.scatter(table, cast(offsets, i64), b.iota(f32, 4), mask);
    });
    const std::array<int32_t, 4> offsets = {2, 1 << 30, -1, 2};
    std::array<float, 4> table = {10, 11, 12, 13};
    std::array<float, 4> out{};
    function({offsets.data(), table.data(), out.data()});
    EXPECT_THAT(out, ElementsAre(13, 0, 10, 13));
    EXPECT_THAT(table, ElementsAre(2, 11, 12, 3));
  }
}

TEST(CpuBuilder, LoopsAndBranchesCarryVariables) {
  const Function function(Target::host(), [](Builder& b) {
    const Variable total = b.variable(b.integer(0));
    b.loop(b.begin(), b.end(), b.integer(3), [&](Reg i) {
      const auto add_triangle = [&] {
        b.loop(b.integer(0), i, b.integer(1), [&](Reg j) { b.set(total, b.get(total) + j); });
      };
      b.branch(equal(i & 1, 0), add_triangle, [&] { b.set(total, b.get(total) - 1); });
    });
    b.branch(b.begin() < b.end(), [&] { b.set_status(b.get(total)); }, {}, Builder::Odds::likely);
  });
  EXPECT_EQ(function({}, 5, 5), 0);
  EXPECT_EQ(function({}, 7, 2), 0);
  EXPECT_EQ(function({}, 1, 11), -1 + 6 - 1 + 45);
}

TEST(CpuBuilder, AKnownConditionEmitsOneSide) {
  Builder b(Target::host(), "kernel");
  std::string emitted;
  b.branch(b.integer(2) < 1, [&] { emitted += "then"; }, [&] { emitted += "otherwise"; });
  b.loop(b.integer(4), b.integer(4), b.integer(1), [&](Reg) { emitted += "loop"; });
  EXPECT_EQ(emitted, "otherwise");
}

TEST(CpuBuilder, StreamsThroughScratch) {
  for (const Target& target : runnable_targets()) {
    const Function function(target, [](Builder& b) {
      const Pointer scratch = b.scratch(b.integer(64), f32);
      const Pointer out = b.pointer_argument(0, f32, "out");
      b.prefetch(b.advance(out, b.integer(int64_t{1} << 40)), 2);
      b.stream(scratch, b.iota(f32, 16));
      b.fence();
      const Reg x = b.load(scratch, 16);
      b.store(out, b.shuffle(x, x * 10, std::array{15, 17}));
      b.store(b.advance(out, b.integer(2)), b.extract(x, b.end()));
      b.set_status(cast(b.any(x > 14), i64) + cast(b.any(x > 15), i64) + (b.address(scratch) & 63));
    });
    std::array<float, 3> out{};
    EXPECT_EQ(function({out.data()}, 0, 6), 1);
    EXPECT_THAT(out, ElementsAre(15, 10, 6));
  }
}

void check_across_lanes(const Target& target, int n) {
  const Function function(target, [&](Builder& b) {
    const auto row = [&](int argument, int i) {
      return b.advance(b.pointer_argument(argument, f32, "array"), b.integer(int64_t{i} * n));
    };
    std::vector<Reg> rows(n);
    for (int i = 0; i < n; ++i) rows[i] = b.load(row(0, i), n);
    const std::vector<Reg> columns = transpose(rows);
    for (int i = 0; i < n; ++i) b.store(row(1, i), columns[i]);
    b.store(row(2, 0), fold_rows(Combiner::sum, rows));
    b.store(row(2, 1), scan_lanes(Combiner::sum, rows[0]));
    b.store(row(2, 2), fold_lanes(Combiner::max, rows[0]));
  });
  std::vector<float> x(size_t{1} * n * n);
  for (size_t i = 0; i < x.size(); ++i) x[i] = (i * 37 + 5) % 263;
  std::vector<float> transposed(x.size());
  std::vector<float> merged(2 * n + 1);
  function({x.data(), transposed.data(), merged.data()});
  for (ptrdiff_t i = 0; i < n; ++i) {
    for (ptrdiff_t j = 0; j < n; ++j) EXPECT_EQ(transposed[i * n + j], x[j * n + i]);
    EXPECT_EQ(merged[i], std::reduce(x.begin() + i * n, x.begin() + (i + 1) * n));
    EXPECT_EQ(merged[n + i], std::reduce(x.begin(), x.begin() + i + 1));
  }
  EXPECT_EQ(merged.back(), *std::max_element(x.begin(), x.begin() + n));
}

TEST(CpuBuilder, MergesAndTransposesAcrossLanes) {
  for (const Target& target : runnable_targets()) {
    for (const int lanes : {1, 2, 4, 8, 16}) check_across_lanes(target, lanes);
  }
}

TEST(CpuMachineCode, ALoopStaysOneLoop) {
  const Listing listing = compile_listing(build(Target::host(), [](Builder& b) {
    b.loop(b.integer(0), b.end(), b.integer(1), [&](Reg i) {
      b.store(b.advance(b.pointer_argument(0, f32, "out"), i), b.constant(f32, 0.0));
    });
  }));
  EXPECT_THAT(listing.assembly, Not(HasSubstr("memset")));
  EXPECT_THAT(listing.ir, Not(HasSubstr("alloca")));
  EXPECT_THAT(listing.ir, HasSubstr("store float"));
  EXPECT_EQ(listing.ir.find("store"), listing.ir.rfind("store"));
}

TEST(CpuMachineCode, SpilledVectorsAreAligned) {
  if (!Target::host().is_x86()) GTEST_SKIP() << "this build generates no x86 code";
  const auto unit = build(Target::named("haswell"), map({f32}, 128, applying(ScalarOp::tanh, f32)));
  const std::string assembly = compile_listing(unit).assembly;
  EXPECT_THAT(assembly, HasSubstr("(%rsp)"));
  EXPECT_THAT(assembly, HasSubstr("andq\t$-32, %rsp"));
}

TEST(CpuMachineCode, Avx512UsesWholeRegisters) {
  if (!Target::host().is_x86()) GTEST_SKIP() << "this build generates no x86 code";
  for (const char* name : {"skylake-avx512", "znver4"}) {
    const Target target = Target::named(name);
    EXPECT_EQ(target.vector_bytes, 64);
    EXPECT_EQ(target.runs_on_host() && !Target::host().has("avx512f"), false);
    const auto unit = build(target, map({f32}, 16, applying(ScalarOp::exp, f32)));
    const std::string assembly = compile_listing(unit).assembly;
    EXPECT_THAT(assembly, HasSubstr("vscalefps\t%zmm"));
    EXPECT_THAT(assembly, Not(HasSubstr("ymm")));
  }
}

TEST(CpuMachineCode, ThreadsCompileAndLoadUnderOneName) {
  std::vector<std::future<int32_t>> results(8);
  for (int i = 0; i < results.size(); ++i) {
    results[i] = std::async(std::launch::async, [i] {
      return Function(Target::host(), [&](Builder& b) { b.set_status(b.end() + i); })({}, 0, 100);
    });
  }
  for (int i = 0; i < results.size(); ++i) EXPECT_EQ(results[i].get(), 100 + i);
}

TEST(CpuMachineCode, AFatalErrorInLlvmIsAnException) {
  if (!Target::host().is_x86()) GTEST_SKIP() << "this build generates no x86 code";
  const Target target = Target::named("haswell");
  const Elementwise needs_avx512 = [](std::span<const Reg> x) { return exponent_of(x[0]); };
  const auto fails = [&] {
#ifdef __SANITIZE_ADDRESS__
    // LLVM is built without exceptions, so one that passes through it leaks the message.
    const __lsan::ScopedDisabler leaks;
#endif
    compile_object(build(target, map({f32}, 8, needs_avx512)));
  };
  EXPECT_THAT(fails, ThrowsMessage<InternalError>(HasSubstr("Cannot select")));
  EXPECT_THAT(compile_listing(build(target, map({f32}, 8, applying(ScalarOp::sqrt, f32)))).assembly,
              HasSubstr("vsqrtps"));
}

TEST(CpuMachineCode, FailuresAreExceptionsAndLeaveTheJitUsable) {
  EXPECT_THAT([] { Target::named("pentium9"); }, ThrowsMessage<Error>(HasSubstr("'pentium9'")));
  EXPECT_THAT([] { Target::named("i386"); }, ThrowsMessage<Error>(HasSubstr("64-bit")));
  EXPECT_THAT([] { LoadedCode("not an object", "kernel"); },
              ThrowsMessage<Error>(HasSubstr("cannot load kernel 'kernel'")));
  const std::string object = compile_object(build(Target::host(), [](Builder&) {}));
  EXPECT_THAT([&] { LoadedCode(object, "other"); }, ThrowsMessage<Error>(HasSubstr("other")));
  const Emitter escapes = [](Builder& b) {
    Reg inner;
    b.branch(b.begin() < b.end(), [&] { inner = b.begin() + 1; });
    b.set_status(inner);
  };
  EXPECT_THAT([&] { build(Target::host(), escapes); },
              ThrowsMessage<InternalError>(HasSubstr("dominate")));
  EXPECT_EQ(LoadedCode(object, "kernel").entry()(nullptr, 0, 0, nullptr), 0);
}

}  // namespace
}  // namespace frit::cpu::harness
