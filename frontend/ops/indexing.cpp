// Ops that read or write at indices held in tensors. As in PyTorch, only index_put counts negative
// indices from the end; elsewhere they are out of range.

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

Value as_index(Value index) {
  if (index.dtype() != i64 && index.dtype() != i32)
    fail("an index must be i64 or i32, got {}", index);
  return cast(index, i64);
}

Value with_an_axis(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

// Requires that `index` is no larger than `x` along any axis but `free_axis`.
void require_within(const Value& index, const Value& x, int free_axis) {
  if (index.rank() != x.rank()) fail("the index {} must have the rank of {}", index, x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == free_axis) continue;
    module_of(x).require(at_least(x.size(axis), index.size(axis)),
                         "the index {} is larger than {} along axis {}", index, x, axis);
  }
}

// For each element of `index`, its own coordinates, with the one along `axis` replaced by its
// value.
std::vector<Value> redirected(const Value& x, int axis, const Value& index) {
  const int along = checked_axis(axis, x.type());
  require_within(index, x, along);
  std::vector<Value> indices = coordinates(module_of(x), index.shape());
  indices[along] = as_index(index);
  return indices;
}

// As `put_at`, but half types round once, and bool adds and multiplies as PyTorch's does.
Value merge_at(Value base, const std::vector<Value>& indices, Value values, Combiner combiner) {
  if (base.dtype() == boolean && combiner == Combiner::sum) combiner = Combiner::max;
  if (base.dtype() == boolean && combiner == Combiner::prod) combiner = Combiner::min;
  return cast(put_at(widen(base), indices, {}, widen(values), combiner), base.dtype());
}

// What a scatter writes, and where. `base` has an axis even if x has none.
struct Writes {
  Value base;
  std::vector<Value> indices;
  Value values;

  Writes(const Value& x, int axis, const Value& given_index, const Operand& source)
      : base(with_an_axis(x)) {
    const Value index = with_an_axis(given_index);
    indices = redirected(base, axis, index);
    const auto* tensor = std::get_if<Value>(&Module::held_by(source));
    if (tensor == nullptr) {
      values = to_value(module_of(x), source, x.dtype());
      return;
    }
    check_same_dtype("source", *tensor, x);
    values = with_an_axis(*tensor);
    require_within(index, values, -1);
    for (int at = 0; at < index.rank(); ++at) {
      if (values.size(at) != index.size(at)) values = window(values, at, 0, index.size(at));
    }
  }
};

struct Gather {
  static constexpr auto signature = "gather(x, axis, index)";
  static constexpr auto summary = "For axis 1, result[i, j] = x[i, index[i, j]].";
  Value x;
  int axis;
  Value index;

  Value expand() const {
    const Value table = with_an_axis(x);
    return viewed(take_at(table, redirected(table, axis, with_an_axis(index))), index.shape());
  }
};

struct IndexSelect {
  static constexpr auto signature = "index_select(x, axis, index)";
  static constexpr auto summary = "The slices of an axis that the 1-d index names.";
  Value x;
  int axis;
  Value index;

  Value expand(Module& module) const {
    if (index.rank() > 1) fail("the index must be a vector, got {}", index);
    const Value table = with_an_axis(x);
    const int along = checked_axis(axis, table.type());
    std::vector<Value> indices = coordinates(module, table.shape());
    indices[along] =
        viewed(as_index(index), with_size(Shape(table.rank(), 1), along, index.numel()));
    const Value result = take_at(table, indices);
    return x.rank() == 0 ? reshape(result, {}) : result;
  }
};

struct Diagonal {
  static constexpr auto signature = "diagonal(x, offset=0, axis1=0, axis2=1)";
  static constexpr auto summary = "Replaces two axes by a new last one, with x[i, i + offset].";
  Value x;
  Dim offset;
  int axis1, axis2;

  Value expand(Module& module) const {
    checked_axes({axis1, axis2}, x.type());
    const int row = checked_axis(axis1, x.type());
    const int column = checked_axis(axis2, x.type());
    const Dim down = max(-offset, 0);
    const Dim right = max(offset, 0);
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axis != row && axis != column) shape.push_back(x.size(axis));
    }
    shape.push_back(
        module.facts().simplify(max(min(x.size(row) - down, x.size(column) - right), 0)));
    const std::vector<Value> own = coordinates(module, shape);
    std::vector<Value> at(x.rank());
    for (int axis = 0, next = 0; axis < x.rank(); ++axis)
      at[axis] = axis == row      ? own.back() + down
                 : axis == column ? own.back() + right
                                  : own[next++];
    return take_at(x, at);
  }
};

struct RepeatInterleave {
  static constexpr auto signature = "repeat_interleave(x, repeats, axis=none)";
  static constexpr auto summary =
      "Repeats each slice where it is, by one count or by a vector of them; with no axis, flat.";
  Value x;
  Operand repeats;
  std::optional<int> axis;

  Value expand(Module& module) const {
    const Value whole = axis ? with_an_axis(x) : flatten(x);
    const int along = checked_axis(axis.value_or(0), whole.type());
    const Argument given = pack(repeats);
    const auto* counts = given.get<Value>();
    if (counts == nullptr || counts->numel() == 1) {
      const Dim times = counts != nullptr ? to_size(*counts) : unpacked<Dim>(given);
      module.require(at_least(times, 0), "repeats must not be negative, got {}", times);
      const Value single = unsqueeze(whole, along + 1);
      return flatten(broadcast_to(single, with_size(single.shape(), along + 1, times)), along,
                     along + 1);
    }
    require_shape("repeats", *counts, {whole.size(along)}, x);
    const Value each = as_index(*counts);
    // A negative count stands in for the total, and so is the one that the error shows.
    const Value least = reduce(each, {0}, Combiner::min);
    const Dim total = to_size(where(least < 0, least, sum(each, 0, keepdims)));
    return index_select(whole, along, searchsorted(cumsum(each, 0), iota(module, total), true));
  }
};

struct Embedding {
  static constexpr auto signature = "embedding(index, weight, padding_idx=none)";
  static constexpr auto summary = "Rows of weight. The row padding_idx gets no gradient.";
  Value index, weight;
  std::optional<int64_t> padding_idx;

  Value expand(Module& module) const {
    if (weight.rank() != 2) fail("the weight must be a matrix, got {}", weight);
    const Value row = unsqueeze(as_index(index), -1);
    Value rows = take_at(weight, {row, iota(module, weight.size(1))});
    if (!padding_idx) return rows;
    const Dim padding = *padding_idx < 0 ? weight.size(0) + *padding_idx : *padding_idx;
    for (const Condition& inside : {at_least(padding, 0), below(padding, weight.size(0))}) {
      module.require(inside, "padding_idx {} is out of range for {}", *padding_idx, weight);
    }
    return where(eq(row, padding), stop_gradient(rows), rows);
  }
};

struct IndexPut {
  static constexpr auto signature = "index_put(x, indices, values, accumulate=false)";
  static constexpr auto summary = "x with x[indices] set to values, or with values added there.";
  Value x;
  std::vector<Value> indices;
  Operand values;
  bool accumulate;

  Value expand(Module& module) const {
    if (indices.empty()) fail("needs at least one index");
    if (const auto* tensor = std::get_if<Value>(&Module::held_by(values)))
      check_same_dtype("tensor", *tensor, x);
    const Value given = to_value(module, values, x.dtype());
    const Value& first = indices[0];
    if (indices.size() == 1 && first.dtype() == boolean &&
        first.rank() + given.rank() <= x.rank()) {
      return alike_where(first, given);
    }

    std::vector<Value> all = leading_indices(module);
    const Shape whole(x.shape().begin() + all.size(), x.shape().end());
    Shape domain;
    for (Value& index : all) {
      domain = module.broadcast(domain, index.shape());
      index = with_unit_axes(index, whole.size());
    }
    domain.insert(domain.end(), whole.begin(), whole.end());
    for (const Value& position : coordinates(module, whole)) all.push_back(position);
    const Value written = spread(given, domain);
    return accumulate ? merge_at(x, all, written, Combiner::sum) : put_at(x, all, {}, written);
  }

  static Value with_unit_axes(Value v, size_t count) {
    Shape shape = v.shape();
    shape.insert(shape.end(), count, 1);
    return viewed(v, shape);
  }

  void check_covers(size_t axis, const Value& index) const {
    const size_t end = axis + (index.dtype() == boolean ? index.rank() : 1);
    if (end > x.rank()) fail("too many indices for {}", x);
    if (index.dtype() != boolean) return;
    require_shape("mask", index, {x.shape().begin() + axis, x.shape().begin() + end}, x);
  }

  // One mask, and the same values at each of its places: nothing needs counting.
  Value alike_where(Value mask, Value given) const {
    check_covers(0, mask);
    const Value each = spread(given, {x.shape().begin() + mask.rank(), x.shape().end()});
    return where(with_unit_axes(mask, x.rank() - mask.rank()), accumulate ? x + each : each, x);
  }

  // One i64 index for each axis that is indexed. A mask stands for the columns of its `nonzero`.
  std::vector<Value> leading_indices(Module& module) const {
    std::vector<Value> all;
    for (const Value& index : indices) {
      check_covers(all.size(), index);
      if (index.dtype() == boolean) {
        if (index.rank() == 0) fail("a 0-d mask must be the only index");
        const Value places = nonzero(index);
        for (int at = 0; at < index.rank(); ++at) all.push_back(flatten(window(places, 1, at, 1)));
        continue;
      }
      // One below -size stays as it is, so that the error shows the user's value.
      const Value i = as_index(index);
      const Value size = from_size(module, x.size(all.size()));
      all.push_back(where((i < 0) & (i >= -size), i + size, i));
    }
    return all;
  }
};

struct Scatter {
  static constexpr auto signature = "scatter(x, axis, index, source)";
  static constexpr auto summary = "For axis 1, x with x[i, index[i, j]] set to source[i, j].";
  Value x;
  int axis;
  Value index;
  Operand source;

  Value expand() const {
    const Writes writes(x, axis, index, source);
    return viewed(put_at(writes.base, writes.indices, {}, writes.values), x.shape());
  }
};

struct ScatterAdd {
  static constexpr auto signature = "scatter_add(x, axis, index, source)";
  static constexpr auto summary = "As scatter, but adding.";
  Value x;
  int axis;
  Value index, source;

  Value expand() const { return scatter_reduce(x, axis, index, source, "sum"); }
};

struct ScatterReduce {
  static constexpr auto signature =
      "scatter_reduce(x, axis, index, source, reduce, include_self=true)";
  static constexpr auto summary =
      "As scatter, by \"sum\", \"prod\", \"mean\", \"amax\" or \"amin\".";
  Value x;
  int axis;
  Value index, source;
  std::string how;
  bool include_self;

  Combiner combiner() const {
    check_choice("reduce", how, {"sum", "prod", "mean", "amax", "amin"});
    if (how == "amax") return Combiner::max;
    if (how == "amin") return Combiner::min;
    return how == "prod" ? Combiner::prod : Combiner::sum;
  }

  Value expand(Module& module) const {
    const Writes writes(x, axis, index, source);
    Value base = widen(writes.base);
    if (!include_self) {
      const Value identity = constant(module, identity_of(combiner(), base.dtype()), base.dtype());
      base = put_at(base, writes.indices, {}, identity);
    }
    Value result = merge_at(base, writes.indices, writes.values, combiner());
    if (how == "mean") {
      if (x.dtype() == boolean) fail("the mean of bool is not supported");
      const Value start = filled(module, int64_t{include_self}, {i64, base.shape()});
      const Value one = constant(module, int64_t{1}, i64);
      const Value count = maximum(merge_at(start, writes.indices, one, Combiner::sum), 1);
      result = is_floating(x.dtype()) ? result / count : floor_divide(result, count);
    }
    return viewed(cast(result, x.dtype()), x.shape());
  }
};

}  // namespace

Value gather(Value x, int axis, Value index) { return build(Gather{x, axis, index}); }
Value index_select(Value x, int axis, Value index) { return build(IndexSelect{x, axis, index}); }

Value diagonal(Value x, Dim offset, int axis1, int axis2) {
  return build(Diagonal{x, offset, axis1, axis2});
}

Value repeat_interleave(Value x, Operand repeats, std::optional<int> axis) {
  return build(RepeatInterleave{x, repeats, axis});
}

Value embedding(Value index, Value weight, std::optional<int64_t> padding_idx) {
  return build(Embedding{index, weight, padding_idx});
}

Value index_put(Value x, const std::vector<Value>& indices, Operand values, bool accumulate) {
  return build(IndexPut{x, indices, values, accumulate});
}

Value scatter(Value x, int axis, Value index, Operand source) {
  return build(Scatter{x, axis, index, source});
}

Value scatter_add(Value x, int axis, Value index, Value source) {
  return build(ScatterAdd{x, axis, index, source});
}

Value scatter_reduce(Value x, int axis, Value index, Value source, const std::string& reduce,
                     bool include_self) {
  return build(ScatterReduce{x, axis, index, source, reduce, include_self});
}

}  // namespace frit
