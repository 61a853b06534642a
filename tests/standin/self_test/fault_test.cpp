// One planted fault of each kind that a kernel or its launch can have.
#include "tests/standin/self_test/harness.h"

namespace standin_test {
namespace {

class FaultTest : public DriverTest {
 protected:
  // Runs `body` with x, 64 initialised integers, and y, 64 uninitialised ones.
  CUresult run(const std::string& body, Shape shape = {1, 64}) {
    Program program(
        compile("KERNEL f(int* x, int* y) { __shared__ int s[64], t[64];" + body + "}"));
    return program.run("f", shape, Buffer(std::vector<int>(64, 1)), Buffer<int>(64));
  }

  void expect_illegal(CUresult result, const std::string& text) {
    expect_fault(result, CUDA_ERROR_ILLEGAL_ADDRESS, text);
  }

  CUresult load(const std::string& instruction, const std::string& target = "sm_80") {
    std::string ptx = ".version 8.0\n.target " + target +
                      "\n.address_size 64\n.entry f() {\n.reg .b32 %r<2>;\n" + instruction + "\n}";
    CUmodule module;
    return cuModuleLoadData(&module, ptx.c_str());
  }
};

TEST_F(FaultTest, OutOfBounds) {
  expect_illegal(run("y[tid + 1] = 0;"),
                 R"(kernel f, block \(0, 0, 0\), thread \(63, 0, 0\), PTX line [0-9]+: )"
                 "out of bounds: 4 bytes at offset 256 of an allocation of 256 bytes");
  expect_illegal(run("y[tid] = x[int(tid) - 1];"), "out of bounds: 4 bytes at offset -4");
  expect_illegal(run("s[tid + 1] = 1; t[tid] = 2; __syncthreads(); y[tid] = s[x[0]] + t[x[1]];"),
                 "offset 256 of 256 bytes of shared memory");
  expect_illegal(run("extern __shared__ int d[]; d[tid] = 0;", {1, 64, 128}),
                 "offset 128 of 128 bytes of shared memory");
  expect_illegal(run("int a[8] = {}; a[x[0] * 8] = 1; y[tid] = a[x[1]];"), "of local memory");
}

TEST_F(FaultTest, Misaligned) {
  expect_fault(run("*(int4*)y = *(int4*)(x + 2);", {1, 1}), CUDA_ERROR_MISALIGNED_ADDRESS,
               "misaligned global access: 16 bytes");
  expect_fault(run("*(volatile int*)((char*)s + x[0]) = 1;", {1, 1}), CUDA_ERROR_MISALIGNED_ADDRESS,
               "misaligned shared access");
}

TEST_F(FaultTest, Uninitialised) {
  expect_illegal(run("x[tid] = y[tid];"), "uninitialised global read");
  expect_illegal(run("((char*)y)[4 * tid] = 1; __syncthreads(); x[tid] = y[tid];"),
                 "uninitialised global read");
  expect_illegal(run("atomicAdd(y, 1);"), "uninitialised global read");
  expect_illegal(run("if (!blockIdx.x) s[tid] = tid; __syncthreads(); y[gid] = s[x[0]];", {2, 32}),
                 R"(block \(1, 0, 0\).*uninitialised shared read)");
  expect_illegal(run("int a[8]; a[x[0]] = tid; y[tid] = a[x[1] + 1];"), "uninitialised local read");
}

TEST_F(FaultTest, SharedRaces) {
  expect_illegal(
      run("s[tid] = tid; y[tid] = s[tid & 31];"),
      "shared memory race: a read at offset 0 follows a write by thread 0 of this block");
  expect_illegal(run("s[tid] = tid; y[tid] = s[tid ^ 1];"), "shared memory race");
  expect_illegal(run("s[tid] = tid; __syncwarp(); y[tid] = s[tid & 31];"), "shared memory race");
  expect_illegal(run("s[tid / 2] = tid; __syncthreads(); y[tid] = s[x[0]];"),
                 "a write at offset 0 follows a write");
  // The writer is also the latest reader, so the race is with a read before that.
  expect_illegal(
      run("s[tid] = tid; __syncthreads(); y[tid] = s[x[0]]; if (tid == 63) s[x[2]] = 0;"),
      "a write at offset 4 follows a read by other threads");
}

TEST_F(FaultTest, WarpBarriersOrderTheirLanes) {
  EXPECT_EQ(run("volatile int* v = s; s[tid] = tid; __syncwarp(); y[tid] = s[x[0]]; __syncwarp();"
                "if (!tid) s[x[1]] += v[x[2]];",
                {1, 32}),
            CUDA_SUCCESS);
}

TEST_F(FaultTest, GlobalRaces) {
  expect_illegal(
      run("y[tid] = gid;", {2, 64}),
      "global memory race: a write at offset 0 follows a write by thread 0 of another block");
  expect_illegal(run("y[gid] = x[tid]; if (blockIdx.x) x[tid] = 0;", {2, 32}),
                 "a write at offset 0 follows a read by thread 0 of another block");
  expect_illegal(run("if (!gid) *x = 0; __syncthreads(); atomicAdd(x, 1);", {2, 32}),
                 "follows a write by thread 0 of another block");
  expect_illegal(run("y[blockIdx.x] = 1; if (atomicAdd(x, 1) == 2) x[1] = y[0];", {2, 1}),
                 "a read at offset 0 follows a write by thread 0 of another block");
  expect_illegal(run("x[tid] = tid; y[tid] = x[tid & 31];"), "global memory race.*of this block");
  expect_illegal(run("x[tid] = 2; __syncthreads(); y[tid] = __ldg(x);"), "ld.global.nc reads");
}

TEST_F(FaultTest, ThreadsThatMissABarrierOrShuffle) {
  constexpr CUresult code = CUDA_ERROR_ILLEGAL_INSTRUCTION;
  expect_fault(run("if (tid >= 40) return; __syncthreads(); y[tid] = 0;"), code,
               "only 40 of 64 threads reach this barrier");
  expect_fault(run("if (tid < 20) y[tid] = __shfl_xor_sync(~0u, tid, 1);"), code,
               "names lanes 0xffffffff, but only 0x000fffff reach it");
  expect_fault(run("y[tid] = __ballot_sync(0xffff, x[tid]);"), code,
               "lane 16 is not in its own member mask");
  expect_fault(run("if (tid == 9) __trap();"), CUDA_ERROR_LAUNCH_FAILED,
               R"(thread \(9, 0, 0\).*trap)");
  expect_fault(run("assert(tid != 9);"), CUDA_ERROR_ASSERT, R"(thread \(9, 0, 0\).*assertion)");
}

TEST_F(FaultTest, LaunchLimits) {
  constexpr CUresult code = CUDA_ERROR_INVALID_VALUE;
  Program program(compile("KERNEL f() {} KERNEL __launch_bounds__(128) bounded() {}"));
  expect_fault(program.run("f", {1, 1025}), code, "block x is 1025");
  expect_fault(program.run("f", {.threads = 64, .threads_y = 17}), code, "1088 threads");
  expect_fault(program.run("bounded", {1, 129}), code, "129 threads exceed its limit of 128");
  expect_fault(program.run("f", {0, 32}), code, "grid x is 0");
  expect_fault(program.run("f", {.blocks_y = 65536}), code, "grid y is 65536");
  CUfunction f = program.function("f");
  expect_fault(cuLaunchKernel(f, 1, 1, 65536, 1, 1, 1, 0, nullptr, nullptr, nullptr), code,
               "grid z is 65536");
  EXPECT_EQ(program.run("f", {.blocks_y = 65535}), CUDA_SUCCESS);

  constexpr auto opt_in = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  expect_fault(program.run("f", {1, 32, 49153}), code, "49153 bytes of dynamic shared memory");
  expect_fault(cuFuncSetAttribute(f, opt_in, 232449), code, "outside 0 to 232448");
  ok(cuFuncSetAttribute(f, opt_in, 232448));
  EXPECT_EQ(program.run("f", {1, 1024, 232448}), CUDA_SUCCESS);
  int blocks;
  ok(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, f, 256, 0));
  EXPECT_EQ(blocks, 8);
  ok(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, f, 256, 100 << 10));
  EXPECT_EQ(blocks, 2);
}

TEST_F(FaultTest, ImagesThatDoNotLoad) {
  constexpr CUresult code = CUDA_ERROR_INVALID_PTX;
  expect_fault(load("frob.b32 %r0, %r1;"), code, "PTX line 6: unknown opcode frob.b32");
  expect_fault(load("add.odd.s32 %r0, %r1, 1;"), code, "unknown modifier .odd in add.odd.s32");
  expect_fault(load("add.s32 %r0, %r1;"), code, "add takes 3 operands here, not 2");
  expect_fault(load("add.s32 %r0, %r1, %r2;"), code, "unknown name '%r2'");
  expect_fault(load("fma.f32 %r0, %r1, %r1, %r1;"), code, "needs a rounding modifier");
  expect_fault(load("bra nowhere;"), code, "unknown label nowhere");
  expect_fault(load(".shared .b8 s[49153];"), code, "49153 bytes of static shared memory");
  expect_fault(load("{"), code, "ends too early");
  expect_fault(load("", "sm_90a"), code, "sm_90a runs on no later architecture");
  CUmodule module;
  expect_fault(cuModuleLoadData(&module, compile_cubin("KERNEL f() {}").data()),
               CUDA_ERROR_NO_BINARY_FOR_GPU, "cubin");
}

}  // namespace
}  // namespace standin_test
