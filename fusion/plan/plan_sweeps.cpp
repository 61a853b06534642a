#include "fusion/plan/plan_sweeps.h"

#include <algorithm>
#include <ranges>

#include "fusion/kernel/builder.h"
#include "fusion/kernel/folding.h"
#include "fusion/kernel/sweep.h"
#include "fusion/kernel/verify.h"

namespace frit {
namespace {

struct Declined {
  const char* reason;
};

// What lies behind a parameter.
struct Source {
  int buffer;
  std::optional<step::Tile::Matrix> matrix{};
  // Of a matrix: symbols for its steps along the batch's axes, between its lines, and within one.
  Shape steps{};
  Along along{};
  Dim offset = 0;
};

// A product that adds up the lines of `matrix`, each times a wide value.
struct Sum {
  Along along;
  int weight, matrix, result;
};

Shape with_matrix(Shape batch, Dim down, Dim right) {
  batch.insert(batch.end(), {down, right});
  return batch;
}

// Arithmetic on indices then takes 32 bits, where a launch allows.
Kernel with_sizes(const Kernel& kernel) {
  return rebuild(rebuild(with_index_tests(kernel), [](Scalar x) -> Scalar {
    const std::optional<Dim> size = as_size(x.builder->kernel(), x.at);
    return size ? Scalar{x.builder, x.builder->index(*size)} : x;
  }));
}

class Sweeper {
 public:
  Sweeper(const Tile& tile, Plan& plan) : tile_(tile), plan_(plan) {}

  void add(const Tile::Stage& stage, const step::Launch& launch) {
    const Kernel& kernel = *plan_.kernels[launch.kernel].kernel;
    std::vector<std::string>& faults = all_.kernel().faults;
    const int first_fault = static_cast<int>(faults.size());
    faults.insert(faults.end(), kernel.faults.begin(), kernel.faults.end());
    std::vector<std::pair<Dim, Dim>> binds;
    all_.append(kernel, [&](Instruction in, int /*at*/) {
      if (in.opcode == Opcode::scan || (in.is_reduction() && in.operands.size() > 1))
        throw Declined{"a row needs more than sums, maxima and the like"};
      if (in.opcode == Opcode::bind) {
        const Dim name = index_symbol(fmt::format("j{}", all_.kernel().code.size()));
        binds.emplace_back(std::exchange(in.size, name), name);
      }
      in.coordinates.clear();
      map_sizes(in, [&](Dim size) {
        size = map_leaves(size, [&](const Atom* leaf) {
          const auto found = std::ranges::find(binds, to_dim(leaf), &std::pair<Dim, Dim>::first);
          return found != binds.end() ? found->second : to_dim(leaf);
        });
        return on_domain(kernel, stage.axes, size, domain_.item, domain_.row, domain_.column);
      });
      if (in.fault != none) in.fault += first_fault;
      if (!in.is_access()) return all_.add(std::move(in));
      const int buffer = launch.buffers[in.buffer];
      const Parameter& parameter = kernel.buffers[in.buffer];
      if (in.is_sink()) return store(std::move(in), buffer, parameter), none;
      if (!stored_.contains(buffer)) {
        in.buffer = parameter_for(buffer, parameter);
        return all_.add(std::move(in));
      }
      if (in.predicate == none) return stored_in(buffer);
      return all_.map(ScalarOp::select,
                      {in.predicate, stored_in(buffer), all_.constant(int64_t{0}, in.dtype)});
    });
  }

  void add(const Tile::Stage& stage, const step::Multiply& product) {
    const DType dtype = type_of(product.a.buffer).dtype;
    if (compute_dtype(dtype) != f32) throw Declined{"tensor cores do not take its dtype"};
    if (dtype != dtype_.value_or(dtype)) throw Declined{"its products differ in dtype"};
    if (product.accumulates) throw Declined{"a product adds to a running total"};
    dtype_ = dtype;
    const auto [m, n, k] = stage.along;
    if (k != Along::depth) {
      const bool is_left = n == Along::depth;
      sums_.push_back({k, stored_in((is_left ? product.a : product.b).buffer),
                       is_left ? matrix(stage, product.b, k, n) : matrix(stage, product.a, m, k),
                       matrix(stage, product.result, m, n, true)});
      return;
    }
    const int left = line(all_, matrix(stage, product.a, m, k));
    const int right = line(all_, matrix(stage, product.b, k, n));
    const std::string& name = plan_.slots[product.result.buffer].buffer.name;
    const Type& type = type_of(product.result.buffer);
    if (type.shape != with_matrix(stage.batch, extent(m), extent(n)))
      throw Declined{"a product lies within another tensor"};
    store({.opcode = Opcode::store,
           .dtype = type.dtype,
           .operands = {all_.cast(all_.map(ScalarOp::mul, {left, right}), type.dtype)},
           .size = (domain_.item * extent(m) + index(m)) * extent(n) + index(n)},
          product.result.buffer, {name, type.dtype, type.shape, true});
  }

  void finish(Dim range_offset, step::Tile& result) {
    // Each sweep would load them again, an element at a time.
    const auto loaded = std::ranges::count_if(all_.kernel().buffers, [&](const Parameter& x) {
      return !x.written && !x.line_step &&
             product(x.shape) == tile_.batch * tile_.rows * tile_.columns;
    });
    const int sweeps = std::ranges::count(sums_, Along::rows, &Sum::along) > 0 ? 2 : 1;
    if (2 * tile_.inner.size() < wide_values_ + sweeps * loaded)
      throw Declined{"most of its wide values are stored anyway"};
    if (result.mask) {
      const Buffer& ranges = plan_.slots[result.mask->buffer].buffer;
      add_parameter({.name = ranges.name,
                     .dtype = i64,
                     .shape = ranges.type.shape,
                     .range_offset = range_offset},
                    {result.mask->buffer});
    }
    std::map<int, int> saved;
    const Kernel columns = hold_columns(saved);
    for (const Kernel& sweep : {hold_rows(columns, saved, result), columns}) {
      if (!sweep.code.empty()) result.sweeps.push_back(launch_of(sweep, result.name));
    }
  }

 private:
  const Type& type_of(int buffer) const { return plan_.slots[buffer].buffer.type; }
  Dim extent(Along axis) const { return axis == Along::rows ? tile_.rows : tile_.columns; }
  Dim index(Along axis) const { return axis == Along::rows ? domain_.row : domain_.column; }
  Dim row_offset() const { return domain_.item * tile_.rows + domain_.row; }

  Dim new_symbol(std::string name) const {
    while (std::ranges::count(plan_.symbols, Dim::symbol(name)) > 0) name += "_";
    return Dim::symbol(name);
  }

  Kernel frame(Kernel kernel, Along held, Along swept) const {
    kernel.axes = {{domain_.item, tile_.batch},
                   {index(held), extent(held)},
                   {index(swept), extent(swept), true}};
    return kernel;
  }

  int add_parameter(Parameter parameter, Source source) {
    all_.kernel().buffers.push_back(std::move(parameter));
    sources_.push_back(std::move(source));
    return static_cast<int>(sources_.size()) - 1;
  }

  int parameter_for(int buffer, const Parameter& like) {
    const auto found = std::ranges::find_if(
        sources_, [&](const Source& x) { return x.buffer == buffer && !x.matrix; });
    if (found != sources_.end()) return static_cast<int>(found - sources_.begin());
    return add_parameter({like.name, like.dtype, like.shape, like.written, like.external},
                         {buffer});
  }

  void store(Instruction in, int buffer, const Parameter& parameter) {
    if (in.combiner || in.collides) throw Declined{"it scatters"};
    const bool is_whole = in.predicate == none && !stored_.contains(buffer);
    wide_values_ += !in.per_row && !stored_.contains(buffer) ? 1 : 0;
    stored_[buffer] = is_whole ? in.operands[0] : none;
    if (std::ranges::count(tile_.inner, buffer) > 0) return;
    in.buffer = parameter_for(buffer, parameter);
    all_.add(std::move(in));
  }

  int stored_in(int buffer) const {
    const auto found = stored_.find(buffer);
    if (found == stored_.end() || found->second == none)
      throw Declined{"a wide value is not made in one piece"};
    return found->second;
  }

  // The parameter for an operand, of which one axis is the depth.
  int matrix(const Tile::Stage& stage, const step::Multiply::Operand& operand, Along down,
             Along right, bool written = false) {
    const step::Tile::Matrix found{operand, down == Along::depth};
    Source source{operand.buffer, found, {}, found.is_turned ? right : down};
    const auto same = std::ranges::find_if(sources_, [&](const Source& x) {
      return x.buffer == source.buffer && x.along == source.along && x.matrix &&
             x.matrix->by_lines(x.matrix->operand.dense) == found.by_lines(operand.dense) &&
             x.matrix->by_lines(x.matrix->operand.shape) == found.by_lines(operand.shape);
    });
    if (same != sources_.end()) return static_cast<int>(same - sources_.begin());

    const size_t rank = stage.batch.size();
    for (size_t axis = 0; axis < rank + 2; ++axis)
      source.steps.push_back(new_symbol(fmt::format("step{}_{}", sources_.size(), axis)));
    source.offset = index(source.along) * source.steps[rank];
    Dim above = domain_.item;
    for (size_t axis = rank; axis-- > 0; above = above / stage.batch[axis])
      source.offset =
          source.offset + (axis == 0 ? above : above % stage.batch[axis]) * source.steps[axis];
    return add_parameter({.name = plan_.slots[operand.buffer].buffer.name,
                          .dtype = type_of(operand.buffer).dtype,
                          .shape = with_matrix(stage.batch, extent(source.along), stage.depth),
                          .written = written,
                          .line_step = written ? source.steps.back() : Dim(1)},
                         source);
  }

  int line(KernelBuilder& builder, int matrix) const {
    return builder.cast(builder.add({.opcode = Opcode::load,
                                     .dtype = builder.kernel().buffers[matrix].dtype,
                                     .size = sources_[matrix].offset,
                                     .buffer = matrix}),
                        f32);
  }

  void add_sums(KernelBuilder& builder, const std::vector<int>& copies, Along swept) const {
    for (const auto& [along, weight, matrix, result] : sums_) {
      if (along != swept) continue;
      const int term =
          builder.map(ScalarOp::mul, {builder.cast(copies[weight], f32), line(builder, matrix)});
      const int sum = builder.add(
          {.opcode = Opcode::reduce, .dtype = f32, .operands = {term}, .combiner = Combiner::sum});
      const DType dtype = builder.kernel().buffers[result].dtype;
      builder.add({.opcode = Opcode::store,
                   .dtype = dtype,
                   .operands = {builder.cast(sum, dtype)},
                   .size = sources_[result].offset,
                   .buffer = result,
                   .per_row = true});
    }
  }

  // It loads what follows from a row's reductions. `saved` gains the instruction for each parameter
  // that it may load from.
  Kernel hold_columns(std::map<int, int>& saved) {
    const Kernel whole = all_.kernel();
    KernelBuilder builder(frame(whole, Along::columns, Along::rows));
    std::vector<int> copies;
    builder.append(whole, [&](Instruction in, int at) {
      if (in.is_sink()) return copies.emplace_back(none);
      if (in.stage == 0 || whole.varies_in_row(in) || in.opcode == Opcode::bind)
        return copies.emplace_back(builder.add(std::move(in)));
      const Parameter room{fmt::format("row{}", at), in.dtype, {tile_.batch, tile_.rows}};
      const int buffer = add_parameter(room, {none});
      builder.kernel().buffers.push_back(room);
      saved[buffer] = at;
      return copies.emplace_back(builder.add(
          {.opcode = Opcode::load, .dtype = in.dtype, .size = row_offset(), .buffer = buffer}));
    });
    add_sums(builder, copies, Along::rows);
    return with_sizes(builder.kernel());
  }

  Kernel hold_rows(const Kernel& columns, const std::map<int, int>& saved, step::Tile& result) {
    KernelBuilder builder(all_.kernel());
    std::vector<int> copies;
    builder.append(all_.kernel(), [&](Instruction in, int /*at*/) {
      return copies.emplace_back(builder.add(std::move(in)));
    });
    add_sums(builder, copies, Along::columns);
    for (const Instruction& in : columns.code) {
      if (!saved.contains(in.buffer)) continue;
      Parameter& room = builder.kernel().buffers[in.buffer];
      room.written = true;
      sources_[in.buffer].buffer = result.shared.emplace_back(plan_.add_temporary(room));
      builder.add({.opcode = Opcode::store,
                   .dtype = in.dtype,
                   .operands = {copies[saved.at(in.buffer)]},
                   .size = row_offset(),
                   .buffer = in.buffer,
                   .per_row = true});
    }
    return with_running_maxima(with_sizes(builder.kernel()));
  }

  step::Tile::Sweep launch_of(Kernel kernel, const std::string& name) const {
    const std::string suffix = holds_rows(kernel) ? "_rows" : "_columns";
    kernel.stem = name.substr(0, name.rfind("_tile")) + suffix;
    kernel.name = name + suffix;
    const auto all = std::views::iota(0, static_cast<int>(kernel.buffers.size()));
    std::vector<int> used(all.begin(), all.end());
    finish_signature(kernel, used);
    kernel.sizes.clear();
    step::Tile::Sweep sweep{{static_cast<int>(plan_.kernels.size())}};
    for (const int parameter : used) {
      const Source& source = sources_[parameter];
      kernel.sizes.insert(kernel.sizes.end(), source.steps.begin(), source.steps.end());
      sweep.launch.buffers.push_back(source.buffer);
      sweep.matrices.push_back(source.matrix);
    }
    const size_t own = kernel.sizes.size();
    finish_signature(kernel, used);
    verify(kernel);
    sweep.launch.sizes = plan_.registers_for({kernel.sizes.begin() + own, kernel.sizes.end()});
    plan_.kernels.push_back(
        {std::make_shared<const Kernel>(std::move(kernel)), tile_.stages[0].group, {}, true});
    return sweep;
  }

  const Tile& tile_;
  Plan& plan_;
  const Domain domain_;
  // The work of all stages but the sums, as one kernel that holds rows.
  KernelBuilder all_{frame({}, Along::rows, Along::columns)};
  std::vector<Source> sources_;  // By parameter.
  std::vector<Sum> sums_;
  // By buffer: the value that a stage has stored there.
  std::map<int, int> stored_;
  size_t wide_values_ = 0;
  std::optional<DType> dtype_;
};

}  // namespace

void plan_sweeps(const Tile& tile, std::span<const Step> whole, Dim range_offset, Plan& plan,
                 step::Tile& result) {
  try {
    if (!tile.has_whole_rows) throw Declined{"a product with an epilogue alone stays with cuBLAS"};
    Sweeper sweeper(tile, plan);
    for (size_t at = 0; at < whole.size(); ++at) {
      if (const auto* product = std::get_if<step::Multiply>(&whole[at])) {
        sweeper.add(tile.stages[at], *product);
      } else {
        sweeper.add(tile.stages[at], std::get<step::Launch>(whole[at]));
      }
    }
    sweeper.finish(range_offset, result);
  } catch (const Declined& declined) {
    result.unswept = declined.reason;
  }
}

}  // namespace frit
