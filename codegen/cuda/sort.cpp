#include "codegen/cuda/sort.h"

#include "codegen/cuda/emit/scalar.h"
#include "codegen/cuda/signature.h"

namespace frit::cuda {
namespace {

// A run's first step pairs mirror images, so that every pair is put in rising order.
constexpr auto entries = R"(
struct Entry { u64 key; Index position; };
FN void order_entries(Entry* all, Index count, Index pair, Index gap, bool mirrored) {
  const Index low = 2 * pair - (pair & gap - 1), high = mirrored ? low ^ 2 * gap - 1 : low + gap;
  if (high >= count) return;
  const Entry a = all[low], b = all[high];
  if (a.key > b.key || (a.key == b.key && a.position > b.position)) all[low] = b, all[high] = a;
})";

constexpr auto body = R"(
  constexpr int tile_size = {tile}, threads = tile_size / 2;
  const Index width = Index(1) << bits;
  if (gap >= tile_size)
    return order_entries(entries, total, Index(blockIdx.x) * threads + threadIdx.x, gap, 2 * gap == run);

  __shared__ Entry tile[tile_size];
  const Index first = Index(blockIdx.x) * tile_size, held = min(total - first, Index(tile_size));
  for (int at = threadIdx.x; at < held; at += threads) {{
    const Index row = first + at >> bits, position = first + at & width - 1;
    if (run > 2) {{
      tile[at] = entries[first + at];
    }} else if (position < length) {{
      const auto x = keys[row * length + position];
      const u64 key = {key};
      tile[at] = {{descending ? ~key : key, position}};
    }} else {{
      tile[at] = {{~0ull, position}};
    }}
  }}
  for (; run <= width; gap = run, run *= 2) {{
    for (; gap > 0; gap /= 2) {{
      __syncthreads();
      order_entries(tile, held, threadIdx.x, gap, 2 * gap == run);
    }}
    if (run >= tile_size) break;
  }}
  __syncthreads();
  for (int at = threadIdx.x; at < held; at += threads) {{
    const Index row = first + at >> bits, rank = first + at & width - 1;
    if (run < width) entries[first + at] = tile[at];
    else if (rank < count) positions[row * count + rank] = tile[at].position;
  }}
)";

}  // namespace

Source emit_row_sort(DType dtype) {
  Signature signature({Definition{{"Entry", "order_entries"}, entries}});
  signature.buffer(fmt::format("const {}* __restrict__ keys", memory_type(dtype)));
  signature.buffer("Entry* entries");
  signature.buffer("i64* __restrict__ positions");
  const Dim total = signature.size("total");
  for (const char* name : {"length", "bits", "count", "descending", "run", "gap"})
    signature.size(name);
  const char* const key = dtype == i64 ? "u64(x) ^ 1ull << 63"
                                       : "x != x ? ~0ull : x < 0 ? ~u64(__double_as_longlong(x)) "
                                         ": u64(__double_as_longlong(x)) | 1ull << 63";
  return signature.finish("frit_sort_rows", divide_up(total, sort_tile) * (sort_tile / 2),
                          sort_tile / 2,
                          fmt::format(body, fmt::arg("tile", sort_tile), fmt::arg("key", key)));
}

}  // namespace frit::cuda
