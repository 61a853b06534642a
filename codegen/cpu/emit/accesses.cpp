// The loads and stores of Points. The step from lane to lane picks the instruction.

#include <numeric>

#include "codegen/cpu/emit/points.h"

namespace frit::cpu {
namespace {

using Odds = Builder::Odds;

Reg reversed(Reg x) {
  if (!x || x.lanes == 1) return x;
  std::vector<int> order(x.lanes);
  std::iota(order.rbegin(), order.rend(), 0);
  return x.builder->shuffle(x, {}, order);
}

// Two vectors that reach from the first of the elements to the last, and no further.
Reg every_other(Builder& b, Pointer from, int lanes) {
  std::vector<int> picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) picks[lane] = 2 * lane + (2 * lane < lanes ? 0 : 1);
  return b.shuffle(b.load(from, lanes), b.load(b.advance(from, b.integer(lanes - 1)), lanes),
                   picks);
}

// Whether a step is worth testing for 1 at run time: it is a stride, or the length of a tiny axis.
bool may_be_unit(const Frame& frame, Dim step) {
  return !step.constant() && (frame.loops.is_general() || frame.loops.is_tiny());
}

Reg choose(Builder& b, Reg condition, DType dtype, int lanes, const std::function<Reg()>& then,
           const std::function<Reg()>& otherwise) {
  const Variable result = b.variable(b.constant(dtype, int64_t{0}, lanes));
  b.branch(
      condition, [&] { b.set(result, b.splat(then(), lanes)); },
      [&] { b.set(result, b.splat(otherwise(), lanes)); }, Odds::likely);
  return b.get(result);
}

}  // namespace

Pointer Points::address(const Instruction& access) {
  Pointer place = frame_->buffer(access.buffer);
  for (const Reg offset : addends(access.size, false)) place = frame_->b.advance(place, offset);
  return place;
}

// A piece of a concat is addressed far outside its buffer while its predicate is off. A masked load
// from a page that is not mapped takes hundreds of cycles, even with no lane on.
Reg Points::load_masked(const Instruction& in, Pointer from, Reg mask) {
  Builder& b = frame_->b;
  if (in.predicate != none && mask.lanes > 1 && b.target().masks_accesses(size_of(in.dtype)))
    from = b.either(b.any(mask), from, frame_->reserve(in.dtype, lanes_));
  return b.load(from, lanes_, mask);
}

Reg Points::load_contiguous(const Instruction& in, Reg mask) {
  Builder& b = frame_->b;
  const Pointer from = address(in);
  const auto masked = [&] { return load_masked(in, from, mask); };
  const Parameter& buffer = frame_->kernel.buffers[in.buffer];
  if (!mask || mask.lanes == 1 || b.target().masks_accesses(size_of(in.dtype)) || buffer.written ||
      buffer.in_place || frame_->loops.layout != Layout::dense)
    return masked();
  // The mask would be applied lane by lane, and anywhere within the buffer is safe to read.
  const Reg offset = evaluate(in.size, false);
  const Reg inside = (offset >= 0) & (offset <= frame_->size(product(buffer.shape)) - lanes_);
  return choose(
      b, inside, in.dtype, lanes_,
      [&] { return select(mask, b.load(from, lanes_), b.constant(in.dtype, int64_t{0})); }, masked);
}

// Lanes that are out of use take the place of the last one that is in use.
std::vector<Pointer> Points::places(Pointer first, Reg stride) {
  Builder& b = frame_->b;
  std::vector<Pointer> places;
  places.reserve(lanes_);
  for (int lane = 0; lane < lanes_; ++lane)
    places.push_back(
        b.advance(first, stride * (mask_ ? minimum(count_ - 1, lane) : b.integer(lane))));
  return places;
}

Reg Points::load_one(Pointer from, Reg predicate) {
  Builder& b = frame_->b;
  if (!predicate || predicate.lanes == 1) return b.load(from, 1, predicate);
  return select(predicate, b.load(from, 1, b.any(predicate & mask_)),
                b.constant(from.dtype, int64_t{0}));
}

Reg Points::load(const Instruction& in) {
  Builder& b = frame_->b;
  const Reg predicate = in.predicate != none ? get(in.predicate) : Reg{};
  const std::optional<Dim> step = step_of(in.size);
  if (step == Dim(0)) return load_one(address(in), predicate);
  const Reg mask = active(in);
  if (!step) return b.gather(frame_->buffer(in.buffer), evaluate(in.size, true), mask);

  const Pointer from = address(in);
  const auto contiguous = [&] { return load_contiguous(in, mask); };
  if (*step == 1) return contiguous();
  if (*step == -1)
    return reversed(load_masked(in, b.advance(from, b.integer(1 - lanes_)), reversed(mask)));
  const Reg stride = evaluate(*step, false);
  const auto unless_off = [&](const std::function<Reg()>& loads) {
    return !predicate ? loads() : choose(b, predicate, in.dtype, lanes_, loads, [&] {
      return b.constant(in.dtype, int64_t{0});
    });
  };
  const bool is_uniform = !predicate || predicate.lanes == 1;
  const auto gathered = [&] {
    if (!is_uniform || b.target().has("avx512f"))
      return b.gather(from, b.iota(i64, lanes_) * stride, mask);
    return unless_off([&] { return b.load_apart(places(from, stride)); });
  };
  const bool may_pair = is_uniform && !mask_ && lanes_ > 1;
  const auto alternate = [&] { return unless_off([&] { return every_other(b, from, lanes_); }); };
  if (*step == 2 && may_pair) return alternate();
  if (!may_be_unit(*frame_, *step)) return gathered();
  return choose(b, equal(stride, 1), in.dtype, lanes_, contiguous, [&] {
    if (frame_->loops.is_tiny()) return gathered();
    return choose(
        b, equal(stride, 0), in.dtype, lanes_, [&] { return load_one(from, predicate); },
        [&] {
          return may_pair ? choose(b, equal(stride, 2), in.dtype, lanes_, alternate, gathered)
                          : gathered();
        });
  });
}

void Points::store_contiguous(const Instruction& in, Pointer to, Reg value, Reg mask) {
  Builder& b = frame_->b;
  if (in.combiner) {
    const Reg old = b.load(to, lanes_, mask);
    value = select(fresh_, combine(*in.combiner, old, value), old);
  }
  if (mask.value != mask_.value) return b.store(to, value, mask);

  const int bytes = lanes_ * static_cast<int>(size_of(in.dtype));
  const auto whole = [&] {
    // A line that is written in place has just been read, and so is in the cache anyway.
    if (!may_stream_ || in.combiner || in.collides || bytes < 16 ||
        frame_->kernel.buffers[in.buffer].in_place)
      return b.store(to, value);
    const Reg misfit =
        (b.address(to) | frame_->control(Control::cached)) & (std::min(bytes, 64) - 1);
    b.branch(equal(misfit, 0), [&] { b.stream(to, value); }, [&] { b.store(to, value); });
  };
  if (!mask) return whole();
  b.branch(count_ >= lanes_, whole, [&] { b.store(to, value, mask); }, Odds::likely);
}

void Points::store_scattered(const Instruction& in, Reg value, Reg mask) {
  Builder& b = frame_->b;
  const std::optional<Dim> step = step_of(in.size);
  if (step && !in.combiner && !in.collides && mask.value == mask_.value &&
      !b.target().has("avx512f"))
    return b.store_apart(places(address(in), evaluate(*step, false)), value);
  const Pointer base = frame_->buffer(in.buffer);
  const Reg offsets = b.splat(evaluate(in.size, true), lanes_);
  if (!in.combiner) return b.scatter(base, offsets, value, mask);
  // Lanes may meet, so they take turns. Those that are off write places of our own, since a branch
  // for each would be mispredicted.
  const Reg spare = floor_divide(b.address(frame_->reserve(in.dtype, lanes_)) - b.address(base),
                                 b.integer(static_cast<int64_t>(size_of(in.dtype))));
  const Reg places = select(mask & fresh_, offsets, spare + b.iota(i64, lanes_));
  for (int lane = 0; lane < lanes_; ++lane) {
    const Pointer to = b.advance(base, b.extract(places, b.integer(lane)));
    b.store(to, combine(*in.combiner, b.load(to, 1), b.extract(value, b.integer(lane))));
  }
}

void Points::store(const Instruction& in) {
  Builder& b = frame_->b;
  const Reg value = b.splat(get(in.operands[0]), lanes_);
  const bool is_uniform = in.predicate != none && get(in.predicate).lanes == 1;
  b.branch(is_uniform ? get(in.predicate) : Reg{},
           [&] { store_under(in, value, is_uniform ? mask_ : active(in)); });
}

void Points::store_under(const Instruction& in, Reg value, Reg mask) {
  Builder& b = frame_->b;
  const std::optional<Dim> step = step_of(in.size);
  const auto contiguous = [&] { store_contiguous(in, address(in), value, mask); };
  const auto scattered = [&] { store_scattered(in, value, mask); };
  if (step == Dim(1)) return contiguous();
  // Stores that do not collide can share a place only where there is a single lane.
  if (step == Dim(0) && !in.collides && !in.combiner && in.predicate == none) {
    return b.store(address(in), b.extract(value, b.integer(0)));
  }
  if (!step || !may_be_unit(*frame_, *step)) return scattered();
  b.branch(equal(evaluate(*step, false), 1), contiguous, scattered, Odds::likely);
}

}  // namespace frit::cpu
