// cp.async, ldmatrix and mma one at a time: their values, their counters and their faults.
#include <bit>
#include <cstdlib>
#include <numeric>

#include "tests/standin/self_test/harness.h"

namespace standin_test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr const char* instructions = R"ptx(
  __device__ unsigned shared(const void* p) { return __cvta_generic_to_shared(p); }
  template <int bytes = 16>
  __device__ void copy(void* to, const void* from, int length = bytes) {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;"
                 :: "r"(shared(to)), "l"(from), "n"(bytes), "r"(length) : "memory");
  }
  #define ASYNC(text) asm volatile("cp.async." text ";" ::: "memory")
  __device__ int load_x1(const void* row) {
    int r;
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                 : "=r"(r) : "r"(shared(row)) : "memory");
    return r;
  }
  __device__ int4 load_x4(const void* row) {
    int4 r;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w) : "r"(shared(row)) : "memory");
    return r;
  }
)ptx";

class MatrixTest : public DriverTest {
 protected:
  void TearDown() override {
    unsetenv("STANDIN_COMPUTE_CAPABILITY");
    DriverTest::TearDown();
  }

  // Runs `body` with x, whose 1024 integers count from 0, and keeps y, which starts as -1.
  CUresult run(const std::string& body, unsigned threads = 32) {
    Program program(compile(std::string(instructions) +
                            "KERNEL f(int4* x, int4* y) { __shared__ int4 s[256];" + body + "}"));
    std::vector<int> counting(1024);
    std::iota(counting.begin(), counting.end(), 0);
    Buffer result(std::vector<int>(size_t{4} * threads, -1));
    CUresult code = program.run("f", {1, threads}, Buffer(counting), result);
    y_ = result.read();
    return code;
  }

  std::vector<int> y_of(int thread) const {
    return {y_.begin() + 4L * thread, y_.begin() + 4L * (thread + 1)};
  }

  uint64_t conflicts(const std::string& body) {
    ok(run(body));
    return last_counters().bank_conflicts;
  }

  void expect_illegal(CUresult result, const std::string& text) {
    expect_fault(result, CUDA_ERROR_ILLEGAL_ADDRESS, text);
  }

  static CUresult load(const std::string& instruction, const std::string& target) {
    std::string ptx = ".version 8.0\n.target " + target +
                      "\n.address_size 64\n.entry f() {\n.reg .b32 r;\n" + instruction + "\n}";
    CUmodule module;
    CUresult result = cuModuleLoadData(&module, ptx.c_str());
    return result == CUDA_SUCCESS ? cuModuleUnload(module) : result;
  }

  std::vector<int> y_;
};

TEST_F(MatrixTest, CopiesFillWithZerosAndReadNoFurther) {
  // Only the last 4 integers of x are in bounds.
  ok(run(R"(copy(s + tid, x + 255 + (tid > 2), tid > 2 ? 0 : 16 - 7 * tid);
            ASYNC("wait_all"); y[tid] = s[tid];)"));
  EXPECT_THAT(y_of(0), ElementsAre(1020, 1021, 1022, 1023));
  EXPECT_THAT(y_of(1), ElementsAre(1020, 1021, 1022 & 0xff, 0));
  EXPECT_THAT(y_of(2), ElementsAre(1020, 0, 0, 0));
  EXPECT_THAT(y_of(3), Each(0));

  ok(run(R"(asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0;"
                         "cp.async.cg.shared.global [%0], [%1+16], 16, p; }"
                         :: "r"(shared(s + tid)), "l"(x), "r"(tid) : "memory");
            ASYNC("wait_all"); y[tid] = s[tid];)"));
  EXPECT_THAT(y_of(0), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(y_of(1), Each(0));

  Program program(compile(std::string(instructions) + R"(KERNEL f(char* x, int length) {
    __shared__ int4 s; copy(&s, x, length); ASYNC("wait_all"); })"));
  Buffer six(std::vector<char>(6));
  EXPECT_EQ(program.run("f", {1, 1}, six, 6), CUDA_SUCCESS);
  expect_illegal(program.run("f", {1, 1}, six, 7), "out of bounds: 7 bytes");
  expect_illegal(program.run("f", {1, 1}, Buffer<char>(6), 6), "uninitialised global read");
  expect_fault(program.run("f", {1, 1}, six, 17), CUDA_ERROR_ILLEGAL_INSTRUCTION,
               "a cp.async of 16 bytes has a source size of 17");
  expect_fault(run("copy(s + tid, (int*)x + 2);"), CUDA_ERROR_MISALIGNED_ADDRESS,
               "misaligned global access: 16 bytes");
}

TEST_F(MatrixTest, CopiesMustBeWaitedFor) {
  const std::string early = "follows a cp.async that thread 0 has not waited for";
  const std::string two_groups = R"(copy(s + tid, x + tid); ASYNC("commit_group");
      copy(s + 32 + tid, x); ASYNC("commit_group"); ASYNC("wait_group 1"); __syncthreads();)";
  ok(run(two_groups + "y[tid] = s[tid ^ 1];"));
  EXPECT_THAT(y_of(0), ElementsAre(4, 5, 6, 7));
  expect_illegal(run(two_groups + "y[tid] = s[32 + tid];"), "a shared read at offset 512 " + early);
  expect_illegal(run(two_groups + "y[tid] = load_x4(s + 32 + tid);"), early);
  expect_illegal(run(two_groups + "copy(s + 32 + tid, x);"),
                 "a shared write at offset 512 " + early);
  // No group holds a copy until it is committed.
  expect_illegal(run(R"(copy(s + tid, x); ASYNC("wait_group 0"); y[tid] = s[tid];)"), early);
}

TEST_F(MatrixTest, CopiesNeedBarriersOnBothSides) {
  expect_illegal(
      run(R"(copy(s + tid, x); __syncthreads(); ASYNC("wait_all"); y[tid] = s[tid & 31];)", 64),
      "race: a read at offset 0 follows a write by thread 0");
  const std::string read =
      R"(copy(s + tid, x); ASYNC("wait_all"); __syncthreads(); y[tid] = load_x4(s + 32 + tid % 32);)";
  expect_illegal(run(read + "copy(s + tid, x);", 64), "race: a write at offset 512 follows a read");
  EXPECT_EQ(run(read + "__syncthreads(); copy(s + tid, x);", 64), CUDA_SUCCESS);
}

TEST_F(MatrixTest, LoadsOfMatricesAreChecked) {
  const std::string fill = "s[tid] = x[tid]; __syncwarp();";
  // The lanes after the eighth name no row, so their addresses do not matter.
  ok(run(fill + "y[tid].x = load_x1(s + (tid < 8 ? 2 * tid : 999));"));
  EXPECT_EQ(y_of(14)[0], 2 * 3 * 4 + 2);
  expect_fault(run(fill + "y[tid].x = load_x1((char*)(s + tid) + 8);"),
               CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned shared access: 16 bytes");
  expect_illegal(run(fill + "y[tid] = load_x4(s + 256 - tid);"), "out of bounds: 16 bytes");
  expect_illegal(run(fill + "y[tid] = load_x4(s + tid + 1);"), "uninitialised shared read");
  expect_fault(run(fill + "if (tid < 8) y[tid].x = load_x1(s + tid);"),
               CUDA_ERROR_ILLEGAL_INSTRUCTION, "needs all 32 lanes, but only 0x000000ff reach it");
  // A row goes to other lanes than the one that names it.
  expect_illegal(run("s[tid] = x[tid]; y[tid] = load_x4(s + tid);"), "race: a read");
  expect_illegal(run(fill + "y[tid] = load_x4(s + tid); s[tid] = x[0];"), "race: a write");
}

TEST_F(MatrixTest, BankConflicts) {
  const std::string fill = "for (int i = tid; i < 256; i += 32) s[i] = x[i]; __syncthreads();";
  // With rows of 128 bytes, the 8 rows of each tile start in one bank, unless they are swizzled.
  EXPECT_EQ(conflicts(fill + "y[tid] = load_x4(s + 8 * tid);"), 4 * 7);
  EXPECT_EQ(conflicts(fill + "y[tid].x = load_x1(s + 8 * tid);"), 7);
  EXPECT_EQ(conflicts(fill + "y[tid] = load_x4(s + 8 * tid + tid % 8);"), 0);
  // A quarter of a warp is served at once for 16 bytes, a half for 8, and all of it for 4.
  EXPECT_EQ(conflicts(fill + "y[tid] = s[2 * tid];"), 4);
  EXPECT_EQ(conflicts(fill + "((long*)y)[tid] = ((long*)s)[2 * tid];"), 2);
  EXPECT_EQ(conflicts(fill + "((long*)y)[tid] = ((long*)s)[tid % 16 + tid / 16 * 32];"), 0);
  EXPECT_EQ(conflicts("copy(s + tid, x);"), 0);
  EXPECT_EQ(conflicts("copy(s + 2 * tid, x);"), 4);
  EXPECT_EQ(conflicts("copy<8>(s + tid, x);"), 2);
  EXPECT_EQ(conflicts("copy<4>(s + tid, x);"), 3);
}

TEST_F(MatrixTest, Tf32IsRoundedByCvtAndTruncatedByMma) {
  ok(run(R"(float tie = -1 - 0x1p-11f * (x->x + 1), one = 1, d[4];
            int4 r;
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r.x) : "f"(tie));
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r.y) : "f"(tie + 0x1p-23f));
            asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3},"
                "{%4, %4, %4, %4}, {%4, %4}, {%5, %5, %5, %5};"
                : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])
                : "r"(__float_as_int(tie)), "f"(one));
            r.z = __float_as_int(d[0]);
            // Each register holds the bf16 pair (2, 3).
            asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3},"
                "{%4, %4}, {%4}, {%5, %5, %5, %5};"
                : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3]) : "r"(0x40404000), "f"(one));
            r.w = __float_as_int(d[3]);
            y[tid] = r;)"));
  auto bits = [](float x) { return std::bit_cast<int>(x); };
  EXPECT_THAT(y_of(5), ElementsAre(bits(-1 - 0x1p-10f), bits(-1), bits(9), bits(4 * (4 + 9) + 1)));
  EXPECT_EQ(stats().total.matrix_instructions, 2);
}

TEST_F(MatrixTest, Tf32TiesToEven) {
  Program program(compile(R"(KERNEL f(float* x, int* y) {
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(y[tid]) : "f"(x[tid])); })",
                          90));
  Buffer<float> rounded(3);
  ok(program.run("f", {1, 3}, Buffer<float>({1 + 0x1p-11f, 1 + 0x3p-11f, 1 + 0x3p-12f}), rounded));
  EXPECT_THAT(rounded.read(), ElementsAre(1, 1 + 0x1p-9f, 1 + 0x1p-10f));
}

TEST_F(MatrixTest, OlderCardsRefuse) {
  constexpr CUresult code = CUDA_ERROR_INVALID_PTX;
  for (const char* instruction :
       {"cp.async.wait_all;", "cvt.rna.tf32.f32 r, r;",
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {r,r,r,r}, {r,r,r,r}, {r,r}, {r,r,r,r};",
        "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {r,r,r,r}, {r,r}, {r}, {r,r,r,r};"}) {
    EXPECT_EQ(load(instruction, "sm_80"), CUDA_SUCCESS);
    expect_fault(load(instruction, "sm_75"), code, "needs .target sm_80 or later, not sm_75");
  }
  setenv("STANDIN_COMPUTE_CAPABILITY", "75", 1);
  expect_fault(load("", "sm_80"), code, "PTX for sm_80 does not run on sm_75");
}

TEST_F(MatrixTest, SharedMemoryFollowsTheCard) {
  Program program(compile("KERNEL f() {}"));
  constexpr auto opt_in = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  for (auto [card, kilobytes] :
       {std::pair{"80", 163}, {"85", 163}, {"86", 99}, {"89", 99}, {"90", 227}}) {
    setenv("STANDIN_COMPUTE_CAPABILITY", card, 1);
    int bytes = 0;
    ok(cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0));
    EXPECT_EQ(bytes, kilobytes << 10);
    EXPECT_EQ(cuFuncSetAttribute(program.function("f"), opt_in, bytes), CUDA_SUCCESS);
    expect_fault(cuFuncSetAttribute(program.function("f"), opt_in, bytes + 1),
                 CUDA_ERROR_INVALID_VALUE, "outside 0 to " + std::to_string(bytes));
  }
}

}  // namespace
}  // namespace standin_test
