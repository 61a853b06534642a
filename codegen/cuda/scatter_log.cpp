#include "codegen/cuda/scatter_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "codegen/cuda/emit/scalar.h"
#include "codegen/cuda/signature.h"
#include "fusion/kernel/builder.h"
#include "support/rounding.h"

namespace frit::cuda {
namespace {

// The axes along an entry, innermost first: each is one of the store's last coordinates, and has no
// other say in where or whether it writes.
std::vector<Axis> axes_of_entry(const Kernel& kernel, const Instruction& store) {
  AxisSet deciding = 0;
  for (const int input : store.inputs) {
    if (input == store.predicate || kernel.code[input].opcode == Opcode::bind)
      deciding |= kernel.code[input].axes;
  }
  std::vector<Axis> along;
  for (size_t at = store.coordinates.size(); at-- > 0;) {
    const auto axis = std::ranges::find(kernel.axes, store.coordinates[at], &Axis::index);
    if (axis == kernel.axes.end() || (deciding >> (axis - kernel.axes.begin()) & 1) != 0) break;
    const auto has_it = [&](Dim coordinate) { return mentions(coordinate, axis->index); };
    if (std::ranges::count_if(store.coordinates, has_it) > 1) break;
    along.push_back(*axis);
    if (axis->extent != kernel.buffers[store.buffer].shape[at]) break;
  }
  return along;
}

// `store` reads the builder's instructions.
ScatterLog add_log(KernelBuilder& builder, const Instruction& store, std::span<const Axis> along) {
  ScatterLog log{store.buffer, store.combiner, 1, 1};
  Dim column = 0;
  for (const Axis& axis : along) {
    column = column + axis.index * log.width;
    log.width = log.width * axis.extent;
  }
  Dim entry = 0;
  for (const Axis& axis : std::views::reverse(builder.kernel().axes)) {
    if (std::ranges::count(along, axis.index, &Axis::index) > 0) continue;
    entry = entry + axis.index * log.entries;
    log.entries = log.entries * axis.extent;
  }

  const auto write = [&](const char* name, int value, int predicate, Shape shape, Shape at,
                         Dim offset) {
    std::vector<Parameter>& buffers = builder.kernel().buffers;
    buffers.push_back(
        {.name = name, .dtype = builder[value].dtype, .shape = std::move(shape), .written = true});
    builder.add({.opcode = Opcode::store,
                 .dtype = buffers.back().dtype,
                 .operands = {value},
                 .predicate = predicate,
                 .size = offset,
                 .buffer = static_cast<int>(buffers.size()) - 1,
                 .coordinates = std::move(at)});
  };
  int place = builder.index(store.size - column);
  if (store.predicate != none)
    place =
        builder.map(ScalarOp::select, {store.predicate, place, builder.constant(int64_t{-1}, i64)});
  write("places", place, along.empty() ? none : builder.test(-column), {log.entries}, {entry},
        entry);
  write("values", store.operands[0], none, {log.entries, log.width}, {entry, column},
        entry * log.width + column);
  return log;
}

// A run's first step pairs mirror images, so that every pair is put in rising order. Entries past
// the end then act as the largest, and never move.
constexpr auto order_pair = R"(
template <class I> FN void order_pair(u64* values, I count, I pair, I gap, bool mirrored) {
  const I low = 2 * pair - (pair & gap - 1), high = mirrored ? low ^ 2 * gap - 1 : low + gap;
  if (high >= count) return;
  const u64 a = values[low], b = values[high];
  if (a > b) values[low] = b, values[high] = a;
})";

constexpr int replay_threads = 256;

}  // namespace

bool depends_on_order(const Instruction& in) {
  return in.collides && (!in.combiner || is_floating(in.dtype));
}

LoggingKernel log_scatters(const Kernel& kernel) {
  KernelBuilder builder(kernel);
  std::vector<ScatterLog> logs;
  builder.append(kernel, [&](const Instruction& in, int at) {
    if (!depends_on_order(in)) return builder.add(in);
    logs.push_back(add_log(builder, in, axes_of_entry(kernel, kernel.code[at])));
    return none;
  });
  return {builder.kernel(), logs};
}

Source emit_sort() {
  Signature signature({Definition{{"order_pair"}, order_pair}});
  signature.buffer("u64* places");
  const Dim entries = signature.size("entries");
  for (const char* name : {"bits", "run"}) signature.size(name);
  const Dim reach = max(signature.size("gap"), sort_threads);
  const Dim pairs = divide_up(entries, 2 * reach) * reach;
  return signature.finish("frit_sort_places", pairs, sort_threads,
                          fmt::format(R"(
  constexpr int threads = {};
  if (gap > threads)
    return order_pair<Index>(places, entries, Index(blockIdx.x) * threads + threadIdx.x, gap, 2 * gap == run);

  __shared__ u64 tile[2 * threads];
  const Index first = Index(blockIdx.x) * 2 * threads, count = min(entries - first, Index(2 * threads));
  for (int at = threadIdx.x; at < count; at += threads)
    tile[at] = run == 2 ? places[first + at] << bits | first + at : places[first + at];
  for (;; gap = run, run *= 2) {{
    for (; gap > 0; gap /= 2) {{
      __syncthreads();
      order_pair<int>(tile, count, threadIdx.x, gap, 2 * gap == run);
    }}
    if (run >= count) break;
  }}
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += threads) places[first + at] = tile[at];
)",
                                      sort_threads));
}

Source emit_replay(const Parameter& target, std::optional<Combiner> combiner) {
  const DType dtype = target.dtype;
  Signature signature;
  signature.buffer("const u64* __restrict__ places");
  signature.buffer(fmt::format("const {}* __restrict__ values", memory_type(dtype)));
  signature.buffer(fmt::format("{}* __restrict__ target", memory_type(dtype)));
  const Dim entries = signature.size("entries");
  signature.size("bits");
  const Dim width = signature.size("width", Argument::Kind::divisor);
  signature.size("strided");
  std::string digits;
  for (size_t axis = 0; axis < target.shape.size(); ++axis) {
    signature.size(fmt::format("extent{}", axis), Argument::Kind::divisor);
    signature.size(fmt::format("stride{}", axis));
    digits.insert(0, fmt::format("    take(extent{0}, stride{0});\n", axis));
  }
  return signature.finish(
      "frit_replay_scatter", entries * width, replay_threads,
      fmt::format(
          R"(
  const Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  const Index first = divide(thread, width), column = thread - first * width.value;
  if (first >= entries) return;
  const u64 place = places[first] >> bits;
  if (place == ~0ull >> bits || (first > 0 && places[first - 1] >> bits == place)) return;

  Index offset = place + column;
  if (strided) {{
    Index rest = offset;
    offset = 0;
    const auto take = [&](Divisor extent, Index stride) {{
      const Index above = divide(rest, extent);
      offset += (rest - above * extent.value) * stride;
      rest = above;
    }};
{digits}  }}

  typedef {type} T;
  const auto goes_here = [&](Index at) {{ return at < entries && places[at] >> bits == place; }};
  const auto value_of = [&](Index at) {{ return {value}; }};
  const auto merge = [](T a, T b) {{ return {merged}; }};
  T result = merge({old}, value_of(first));
  // Several loads are in flight at once, and are merged in order.
  for (Index next = first + 1; goes_here(next); next += 8) {{
    T loaded[8];
    EACH(i, 8) loaded[i] = value_of(goes_here(next + i) ? next + i : next);
    EACH(i, 8) if (goes_here(next + i)) result = merge(result, loaded[i]);
  }}
  target[offset] = {result};
)",
          fmt::arg("digits", digits), fmt::arg("type", register_type(dtype)),
          fmt::arg("value",
                   decode(dtype, "values[(places[at] ^ place << bits) * width.value + column]")),
          fmt::arg("merged", combiner ? merged(*combiner, compute_dtype(dtype), "a", "b") : "b"),
          fmt::arg("old", decode(dtype, "target[offset]")),
          fmt::arg("result", encode(dtype, "result"))));
}

}  // namespace frit::cuda
