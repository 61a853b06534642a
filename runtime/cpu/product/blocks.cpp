#include "runtime/cpu/product/blocks.h"

#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <mutex>

#include "runtime/cpu/pool.h"
#include "runtime/cpu/product/multiply.h"
#include "runtime/cpu/threads.h"
#include "support/rounding.h"

namespace frit::cpu {
namespace {

using Dot = Blocks::Dot;
using Body = Blocks::Body;

// Rows of `b` that are no further apart than this many bytes are as good as packed.
constexpr int64_t near_rows = 512;
// A block keeps this many columns at least, so that it needs no variant for short rows.
constexpr int64_t least_columns = 32;

int64_t offset_of(int64_t item, const Tensor::Sizes& extents, const Tensor::Sizes& steps) {
  int64_t offset = 0;
  for (size_t axis = extents.size(); axis-- > 0 && item > 0; item /= extents[axis])
    offset += item % extents[axis] * steps[axis];
  return offset;
}

// A block's rows become the product's own, so that `b` is the same for each block.
void orient(Dot& dot) {
  if (dot.along[1] != Along::rows) return;
  std::swap(dot.sizes[0], dot.sizes[1]);
  std::swap(dot.along[0], dot.along[1]);
  std::swap(dot.a, dot.b);
  for (Blocks::Operand* x : {&dot.a, &dot.b, &dot.c})
    std::swap(x->matrix.row_stride, x->matrix.column_stride);
}

// What all threads share.
struct Job {
  const Blocks& blocks;
  Library& library = Library::host();
  // By stage: the parts of a sum over the rows, unless that goes straight to its result.
  std::vector<std::shared_ptr<void>> partials{};
  std::atomic<int64_t> bytes = 0;

  // Whether sums over the rows take more than one step, which covers all of the result.
  bool sums_in_steps() const { return blocks.mask || blocks.grid.rows < blocks.grid.shape.rows; }
};

// One thread.
class Worker {
 public:
  explicit Worker(Job& job) : job_(job), packs_(job.blocks.stages.size()) {
    for (const DType dtype : blocks_.rooms)
      rooms_.push_back(take(grid_.rows * grid_.stride * static_cast<int64_t>(size_of(dtype))));
  }

  void run(int64_t unit) {
    const int64_t across = divide_up(grid_.shape.columns, grid_.columns);
    part_ = unit % grid_.parts;
    first_column_ = unit / grid_.parts % across * grid_.columns;
    columns_ = std::min(grid_.columns, grid_.shape.columns - first_column_);
    block_ = {.item = unit / grid_.parts / across, .stride = grid_.stride};
    for (block_.row = part_ * grid_.rows; block_.row < grid_.shape.rows;
         block_.row += grid_.parts * grid_.rows) {
      block_.rows = std::min(grid_.rows, grid_.shape.rows - block_.row);
      choose_columns();
      if (run_stages()) continue;
      block_.column = first_column_;
      block_.columns = columns_;
      run_stages();
    }
  }

 private:
  // A copy of `b` in strips.
  struct Pack {
    std::shared_ptr<void> memory;
    const void* source = nullptr;
    int64_t columns = 0;
  };

  std::shared_ptr<void> take(int64_t bytes) {
    job_.bytes += bytes;
    return allocate(bytes);
  }

  void choose_columns() {
    block_.column = first_column_;
    block_.columns = columns_;
    if (!blocks_.mask) return;
    const auto& [ranges, extents, steps, row_step] = *blocks_.mask;
    const int64_t* range = ranges + offset_of(block_.item, extents, steps) + block_.row * row_step;
    int64_t first = columns_;
    int64_t end = 0;
    for (int64_t row = 0; row < block_.rows; ++row, range += row_step) {
      // What a row gives that keeps nothing is up to the program, and may be NaN.
      if (range[0] >= range[1]) return;
      first = std::min(first, range[0]);
      end = std::max(end, range[1]);
    }
    const int64_t strip = job_.library.strip(f32);
    end = std::min(round_up(std::max(end, least_columns), strip), columns_);
    block_.column = std::clamp<int64_t>(end - least_columns, 0, first) / strip * strip;
    block_.columns = end - block_.column;
  }

  // Stops if a stage finds that the skipped columns count after all.
  bool run_stages() {
    for (size_t at = 0; at < blocks_.stages.size(); ++at) {
      std::visit([&](const auto& stage) { run(stage, at); }, blocks_.stages[at]);
      const auto* body = std::get_if<Body>(&blocks_.stages[at]);
      if (body == nullptr || body->within == nullptr || block_.columns == columns_) continue;
      const bool* const within = body->within + block_.item * grid_.shape.rows + block_.row;
      if (std::count(within, within + block_.rows, false) > 0) return false;
    }
    return true;
  }

  void run(const Body& body, size_t /*stage*/) {
    const auto own = block_.listed();
    llvm::SmallVector<int64_t, 32> sizes(own.begin(), own.end());
    sizes.append(body.sizes.begin(), body.sizes.end());
    llvm::SmallVector<BufferArgument, 16> buffers(body.buffers.begin(), body.buffers.end());
    for (size_t at = 0; at < buffers.size(); ++at) {
      if (body.rooms[at] != none) buffers[at].data = rooms_[body.rooms[at]].get();
    }
    body.code->launch({.kernel = body.kernel,
                       .sizes = sizes,
                       .buffers = buffers,
                       .dense = body.dense,
                       .is_block = true});
  }

  // Where the block begins along an axis of a product.
  int64_t start(Along along) const {
    return along == Along::rows ? block_.row : along == Along::columns ? block_.column : 0;
  }
  int64_t length(const Dot& dot, int axis) const {
    const Along along = dot.along.at(axis);
    if (along == Along::depth) return dot.sizes.at(axis);
    return along == Along::rows ? block_.rows : block_.columns;
  }

  Matrix whole(const Dot& dot, const Blocks::Operand& x) const {
    Matrix matrix = x.matrix;
    matrix.data = advanced(matrix.data, x.dtype, offset_of(block_.item, dot.batch, x.steps));
    return matrix;
  }
  Matrix within(Matrix x, DType dtype, Along down, Along right) const {
    x.data = advanced(x.data, dtype, start(down) * x.row_stride + start(right) * x.column_stride);
    return x;
  }
  Matrix block_of(const Dot& dot, const Blocks::Operand& x, Along down, Along right) const {
    if (x.room == none) return within(whole(dot, x), x.dtype, down, right);
    void* const data = rooms_[x.room].get();
    return down == Along::rows ? Matrix{data, grid_.stride, 1} : Matrix{data, 1, grid_.stride};
  }

  void run(const Dot& dot, size_t stage) {
    const auto [m, n, k] = dot.along;
    MatrixProduct product{dot.a.dtype,
                          1,
                          length(dot, 0),
                          length(dot, 1),
                          length(dot, 2),
                          block_of(dot, dot.a, m, k),
                          block_of(dot, dot.b, k, n),
                          block_of(dot, dot.c, m, n)};
    DType result = dot.c.dtype;
    if (k == Along::rows && job_.sums_in_steps()) {
      result = compute_dtype(result);
      const int64_t count = dot.sizes[0] * dot.sizes[1];
      Matrix sums = whole(dot, dot.c);
      if (void* const partials = job_.partials[stage].get())
        sums.data = advanced(partials, result, (block_.item * grid_.parts + part_) * count);
      if (block_.row == part_ * grid_.rows) std::memset(sums.data, 0, count * size_of(result));
      product.c = within(sums, result, m, n);
      product.accumulates = true;
    }
    Product p = with_method(product, job_.library);
    p.result = result;
    if (p.method == Product::Method::packed) {
      p.is_cached = dot.b.room != none || p.b.row_stride * size_of(p.dtype) <= near_rows;
      const bool is_in_place = p.is_cached && p.b.column_stride == 1 && !is_half(p.dtype);
      if (k != Along::rows && !is_in_place) use_pack(p, dot, packs_[stage]);
    }
    multiplier_.multiply(p);
  }

  // All of the unit's columns are packed, when the first block needs any.
  void use_pack(Product& p, const Dot& dot, Pack& pack) {
    const DType wide = compute_dtype(p.dtype);
    const int64_t strip = job_.library.strip(wide);
    const bool sums_columns = dot.along[2] == Along::columns;
    const int64_t k = sums_columns ? columns_ : p.k;
    const int64_t apart = (k | 1) * strip;
    Matrix from = whole(dot, dot.b);
    from.data = advanced(from.data, p.dtype, first_column_ * from.column_stride);
    if (pack.memory == nullptr) {
      pack.memory = take(divide_up(sums_columns ? p.n : grid_.columns, strip) * apart *
                         static_cast<int64_t>(size_of(wide)));
    }
    if (pack.source != from.data || pack.columns != columns_) {
      multiplier_.copy(p.dtype, from, wide, {pack.memory.get(), strip, apart}, k,
                       sums_columns ? p.n : columns_);
      pack.source = from.data;
      pack.columns = columns_;
    }
    const int64_t skipped = block_.column - first_column_;
    p.b = {
        advanced(pack.memory.get(), wide, sums_columns ? skipped * strip : skipped / strip * apart),
        strip, 1};
    p.strip_stride = apart;
  }

  Job& job_;
  const Blocks& blocks_ = job_.blocks;
  const Grid& grid_ = blocks_.grid;
  Multiplier multiplier_{job_.library};
  std::vector<std::shared_ptr<void>> rooms_;
  std::vector<Pack> packs_;  // By stage.
  // The unit's, and the block within it.
  int64_t part_ = 0, first_column_ = 0, columns_ = 0;
  Block<int64_t> block_{};
};

}  // namespace

int64_t run_blocks(Blocks& blocks) {
  const Grid& grid = blocks.grid;
  Job job{blocks};
  for (Blocks::Stage& stage : blocks.stages) {
    std::shared_ptr<void>& partials = job.partials.emplace_back();
    auto* dot = std::get_if<Dot>(&stage);
    if (dot == nullptr) continue;
    orient(*dot);
    if (dot->along[2] != Along::rows || !job.sums_in_steps() ||
        (grid.parts == 1 && !is_half(dot->c.dtype)))
      continue;
    const int64_t bytes = grid.shape.batch * grid.parts * dot->sizes[0] * dot->sizes[1] *
                          static_cast<int64_t>(size_of(compute_dtype(dot->c.dtype)));
    partials = allocate(bytes);
    job.bytes += bytes;
  }
  // A thread mostly finds the worker that it has just left, and so what that has packed.
  std::mutex mutex;
  std::list<Worker> idle;
  share(grid.shape.batch * divide_up(grid.shape.columns, grid.columns) * grid.parts,
        [&](int64_t begin, int64_t end) {
          std::list<Worker> own;
          std::unique_lock lock(mutex);
          if (!idle.empty()) own.splice(own.end(), idle, idle.begin());
          lock.unlock();
          if (own.empty()) own.emplace_back(job);
          for (int64_t unit = begin; unit < end; ++unit) own.front().run(unit);
          lock.lock();
          idle.splice(idle.begin(), own);
        });
  for (size_t at = 0; at < blocks.stages.size(); ++at) {
    if (job.partials[at] == nullptr) continue;
    const Dot& dot = std::get<Dot>(blocks.stages[at]);
    const auto [m, n, k] = dot.sizes;
    const MatrixProduct total{
        dot.c.dtype, grid.shape.batch, m, n, k, {}, {}, {dot.c.matrix.data, n, 1, m * n}};
    merge_parts({total}, job.partials[at].get(), grid.parts, job.library);
  }
  return job.bytes;
}

}  // namespace frit::cpu
