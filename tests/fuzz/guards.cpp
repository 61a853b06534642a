#include "tests/fuzz/guards.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>

#include "runtime/reference/array.h"
#include "tests/helpers/allocator.h"
#include "tests/helpers/tensors.h"

namespace frit::fuzz {
namespace {

constexpr char poison = '\xff';
constexpr size_t guard_pages = 16;
constexpr size_t most_idle_pages = 64;
// Each takes two of the 65,530 mappings that Linux allows. Without guards, neighbours share one.
constexpr int most_guarded_blocks = 25'000;

bool is_poison(const char* begin, const char* end) {
  return std::all_of(begin, end, [](char c) { return c == poison; });
}

std::shared_ptr<void> allocate_guarded(size_t bytes, size_t alignment, bool at_end) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  static auto& idle = *new std::multimap<size_t, char*>;
  static int mapped = 0;
  const size_t room = (bytes / page + 1) * page;
  const size_t guard = guard_pages * page;
  char* start = nullptr;
  if (const auto found = idle.find(room); found != idle.end()) {
    start = idle.extract(found).mapped();
  } else {
    const int around = ++mapped <= most_guarded_blocks ? PROT_NONE : PROT_READ | PROT_WRITE;
    void* all = mmap(nullptr, room + 2 * guard, around, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    start = static_cast<char*>(all) + guard;
    if (all == MAP_FAILED || mprotect(start, room, PROT_READ | PROT_WRITE) != 0) std::abort();
  }
  std::memset(start, poison, room);
  char* data = at_end ? start + (room - bytes) / alignment * alignment : start;
  return {data, [=](void* /*data*/) {
            if (!is_poison(start, data) || !is_poison(data + bytes, start + room)) {
              std::fprintf(stderr, "something wrote outside a block of %zu bytes\n", bytes);
              std::abort();
            }
            if (room <= most_idle_pages * page) {
              idle.emplace(room, start);
            } else {
              --mapped;
              munmap(start - guard, room + 2 * guard);
            }
          }};
}

// All the memory from a tensor's first element to its last, as one axis.
Tensor span_of(const Tensor& tensor) {
  int64_t before = 0;
  int64_t after = 0;
  for (int axis = 0; axis < tensor.rank() && tensor.numel() > 0; ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  return Tensor::borrow(static_cast<char*>(tensor.data()) - before * size_of(tensor.dtype()),
                        tensor.dtype(), {tensor.numel() > 0 ? before + after + 1 : 0}, {},
                        tensor.device(), tensor.owner());
}

size_t bytes_of(const Tensor& span) { return span.numel() * size_of(span.dtype()); }

uint64_t pool_state = 0;

}  // namespace

GuardedPool::GuardedPool(uint64_t seed) {
  pool_state = seed;
  test::replace_allocator([](size_t bytes) {
    pool_state = pool_state * 6364136223846793005U + 1442695040888963407U;
    return allocate_guarded(bytes, 64, pool_state >> 62 != 0);
  });
}

GuardedPool::~GuardedPool() { test::replace_allocator(nullptr); }

Tensor guarded_copy(const Tensor& tensor, Device device, Dice& dice) {
  if (device != Device::cpu()) return test::placed_on(device, tensor);
  const Tensor span = span_of(tensor);
  const std::shared_ptr<void> block =
      allocate_guarded(bytes_of(span), 1, tensor.numel() == 0 || dice.chance(70));
  std::memcpy(block.get(), span.data(), bytes_of(span));
  const auto lead = static_cast<char*>(tensor.data()) - static_cast<char*>(span.data());
  return Tensor::borrow(static_cast<char*>(block.get()) + lead, tensor.dtype(), tensor.shape(),
                        tensor.strides(), device, block);
}

Tensor guarded_output(DType dtype, const Tensor::Sizes& shape, bool strided, Device device,
                      Dice& dice) {
  const Tensor dense = Tensor::empty(dtype, shape);
  std::memset(dense.data(), poison, bytes_of(dense));
  return guarded_copy(strided ? test::strided_copy(dice.engine, dense) : dense, device, dice);
}

Tensor read_output(const Tensor& output) {
  if (output.is_contiguous()) return output.to(Device::cpu());
  const Tensor there = span_of(output);
  const Tensor here = there.to(Device::cpu());
  std::vector<char> bytes(bytes_of(here));
  std::memcpy(bytes.data(), here.data(), bytes.size());
  const auto width = static_cast<int64_t>(size_of(output.dtype()));
  const auto lead = static_cast<char*>(output.data()) - static_cast<char*>(there.data());
  Tensor result = Tensor::empty(output.dtype(), output.shape());
  reference::Cursor cursor(output.shape(), output.strides(), lead / width);
  for (int64_t at = 0; at < result.numel(); ++at) {
    char* element = bytes.data() + cursor.next() * width;
    std::memcpy(static_cast<char*>(result.data()) + at * width, element, width);
    std::memset(element, poison, width);
  }
  return is_poison(bytes.data(), bytes.data() + bytes.size()) ? result : Tensor();
}

}  // namespace frit::fuzz
