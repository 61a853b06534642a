#include "bench/native/copy.h"

#include <omp.h>
#include <unistd.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>
#include <vector>

#include "bench/native/gpu.h"
#include "bench/native/stopwatch.h"

namespace frit::bench {
namespace {

constexpr int64_t mebibyte = 1 << 20;
constexpr int rounds = 11;

using Copy = void (*)(char* to, const char* from, int64_t bytes);

void library_copy(char* to, const char* from, int64_t bytes) { std::memcpy(to, from, bytes); }

#if defined(__x86_64__)
[[gnu::target("avx")]] void streaming_copy(char* to, const char* from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) {
    const auto* source = reinterpret_cast<const __m256i*>(from + at);
    auto* target = reinterpret_cast<__m256i*>(to + at);
    _mm256_stream_si256(target, _mm256_load_si256(source));
    _mm256_stream_si256(target + 1, _mm256_load_si256(source + 1));
  }
  _mm_sfence();
}
#endif

std::vector<Copy> copies() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx")) return {library_copy, streaming_copy};
#endif
  return {library_copy};
}

double on_cpu(int64_t bytes) {
  const int64_t lines = bytes / 64;
  // From frit's pool, so that the copy has the same huge pages as the kernels.
  const Tensor from = Tensor::empty(u8, {bytes});
  const Tensor to = Tensor::empty(u8, {bytes});
  std::memset(from.data(), 1, bytes);
  std::memset(to.data(), 0, bytes);

  double best = 0;
  for (const Copy copy : copies()) {
    std::vector<double> times;
    for (int round = 0; round < rounds; ++round) {
      const double start = now();
#pragma omp parallel
      {
        const int64_t team = omp_get_num_threads();
        const int64_t begin = lines * omp_get_thread_num() / team * 64;
        const int64_t end = lines * (omp_get_thread_num() + 1) / team * 64;
        copy(static_cast<char*>(to.data()) + begin, static_cast<char*>(from.data()) + begin,
             end - begin);
      }
      times.push_back(now() - start);
    }
    best = std::max(best, 2.0 * bytes / median(times));
  }
  return best;
}

int64_t l2_bytes(Device device) {
  const Gpu gpu(device);
  int bytes = 0;
  gpu.check(gpu.cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, gpu.handle),
            "read the size of L2");
  return bytes;
}

CUdeviceptr address_of(const Tensor& tensor) {
  return reinterpret_cast<CUdeviceptr>(tensor.data());
}

double on_cuda(Device device, int64_t bytes) {
  const Gpu gpu(device);
  const Tensor from = Tensor::empty(u8, {bytes}, device);
  const Tensor to = Tensor::empty(u8, {bytes}, device);
  gpu.check(gpu.cuMemsetD8Async(address_of(from), 1, bytes, nullptr), "fill a buffer");
  const auto stopwatch = Stopwatch::on(device);
  stopwatch->mark();
  for (int round = 0; round < rounds; ++round) {
    gpu.check(gpu.cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, nullptr),
              "copy a buffer");
    stopwatch->mark();
  }
  return 2.0 * bytes / median(stopwatch->laps());
}

}  // namespace

int64_t bytes_beyond_cache(Device device) {
  const int64_t cache =
      device.kind == Device::Kind::cpu ? sysconf(_SC_LEVEL3_CACHE_SIZE) : l2_bytes(device);
  return std::clamp(4 * cache, 256 * mebibyte, 2048 * mebibyte);
}

double copy_bandwidth(Device device, int64_t bytes) {
  return device.kind == Device::Kind::cpu ? on_cpu(bytes) : on_cuda(device, bytes);
}

}  // namespace frit::bench
