// cp.async. The bytes move at once, but the shadow forbids their use until the thread has waited.
#include <algorithm>

#include "tests/standin/ptx/builder.h"

namespace standin {
namespace {

CopyQueue& queue_of(const Warp& warp, int lane) {
  Block& block = *warp.block;
  const auto& shape = block.launch.block;
  block.copy_queues.resize(size_t{shape[0]} * shape[1] * shape[2]);
  return block.copy_queues[warp.first_thread + lane];
}

// Operands: the source, how many bytes to read of it, and the destination.
void run_copy(Warp& warp, const Step& step, Mask mask) {
  const uint8_t width = step.access.width;
  const uint32_t* lengths = warp.lanes<uint32_t>(step.operand[1]);
  Mask reading = 0;
  for_each_lane(mask, [&](int lane) {
    if (lengths[lane] > width) {
      warp.lane = lane;
      fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a cp.async of {} bytes has a source size of {}", width,
           lengths[lane]);
    }
    if (lengths[lane]) reading |= Mask{1} << lane;
  });
  Places from;
  Places to;
  locate_source(warp, width, reading, warp.lanes<uint64_t>(step.operand[0]), lengths, from);
  locate(warp, step, mask, to);
  for_each_lane(mask, [&](int lane) {
    if (lengths[lane]) std::memcpy(to[lane], from[lane], lengths[lane]);
    std::memset(to[lane] + lengths[lane], 0, width - lengths[lane]);
    CopyQueue& queue = queue_of(warp, lane);
    auto offset = static_cast<uint32_t>(to[lane] - warp.block->shared.data());
    queue.copies.push_back({{offset, width}, queue.open_group});
  });
}

void run_commit(Warp& warp, const Step&, Mask mask) {
  for_each_lane(mask, [&](int lane) { ++queue_of(warp, lane).open_group; });
}

// The immediate is how many of the latest groups stay in flight. The others become plain writes
// made now, so another thread needs a barrier after the wait.
void run_wait(Warp& warp, const Step& step, Mask mask) {
  Block& block = *warp.block;
  for_each_lane(mask, [&](int lane) {
    CopyQueue& queue = queue_of(warp, lane);
    const Stamp written = block.clock.now() | (warp.first_thread + lane);
    auto copy = queue.copies.begin();
    for (; copy != queue.copies.end() && copy->group + step.immediate < queue.open_group; ++copy) {
      auto [cell, end] =
          block.shared_shadow.cells(copy->destination.offset, copy->destination.size);
      for (; cell != end; ++cell) cell->write = written;
    }
    queue.copies.erase(queue.copies.begin(), copy);
  });
}

uint32_t literal(const Operand& operand) {
  if (operand.kind != Operand::integer || operand.bracketed) reject("expected a constant");
  return operand.bits;
}

void copy(Builder& b, Statement& s) {
  bool skips_l1 = s.take_required({"ca", "cg"}) == "cg";
  s.take_required({"shared", "shared::cta"});
  s.take_required({"global"});
  s.take_any({"L2::64B", "L2::128B", "L2::256B"});
  if (s.take("L2::cache_hint") && !s.operands.empty()) s.operands.pop_back();
  if (s.operands.size() != 4) s.expect_operands(3);
  uint32_t width = literal(s[2]);
  if (width != 16 && (skips_l1 || (width != 4 && width != 8))) {
    reject("cp.async.{} cannot copy {} bytes", skips_l1 ? "cg" : "ca", width);
  }
  Reg length = b.constant(width);
  if (s.operands.size() == 4) {
    // A predicate in this place says that the source is to be ignored.
    length = s[3].base.is_predicate ? b.select(b.read(s[3], pred), b.constant(0), length)
                                    : b.read(s[3], b32);
  }
  Access access{.space = Space::shared,
                .width = static_cast<uint8_t>(width),
                .writes = true,
                .asynchronous = true};
  Space global = Space::global;
  Address to = read_address(b, s, s[0], access.space);
  Address from = read_address(b, s, s[1], global);
  Reg source = b.apply(op([](uint64_t x, uint64_t y) { return x + y; }),
                       {from.base, b.constant(from.offset, 8)});
  Step& step = b.emit(Flow::effect, run_copy, {}, {source, length, to.base});
  step.access = access;
  step.immediate = to.offset;
}

}  // namespace

bool decode_async_copy(Builder& b, Statement& s) {
  if (s.opcode != "cp" || !s.take("async")) return false;
  b.require_target(s, 80);
  std::string_view action = s.take_any({"commit_group", "wait_group", "wait_all"});
  if (action.empty()) {
    copy(b, s);
  } else if (action == "wait_group") {
    s.expect_operands(1);
    b.emit(Flow::effect, run_wait).immediate = literal(s[0]);
  } else {
    s.expect_operands(0);
    b.emit(Flow::effect, run_commit);
    if (action == "wait_all") b.emit(Flow::effect, run_wait);
  }
  return true;
}

}  // namespace standin
