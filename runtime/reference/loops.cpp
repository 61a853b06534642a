#include "runtime/reference/loops.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "runtime/reference/scalars.h"

namespace frit::reference {
namespace {

Array gather(const Array& x, const Sizes& shape, Cursor from) {
  Array result(x.dtype(), shape);
  for (int64_t at = 0; at < result.count(); ++at) result.set(at, x[from.next()]);
  return result;
}

Number merge(Combiner combiner, Number a, Number b, DType dtype) {
  return apply(scalar_op_of(combiner, dtype), {a, b}, dtype, dtype);
}

// Calls `visit(position in the domain, offset in the indexed array)` wherever the mask holds. The
// operands begin with that array, its indices and the mask.
template <class Visit>
void for_each_indexed(const Operands& operands, const Sizes& domain, const Visit& visit) {
  const Sizes& shape = operands[0]->shape();
  const size_t rank = shape.size();
  const Sizes strides = row_major_strides(shape);
  std::vector<Cursor> cursors;
  for (size_t i = 0; i <= rank; ++i) {
    cursors.push_back(Cursor::broadcasting(operands[i + 1]->shape(), domain));
  }
  for (int64_t at = 0, count = count_of(domain); at < count; ++at) {
    const bool wanted = operands[rank + 1]->integer(cursors[rank].next()) != 0;
    int64_t offset = 0;
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t index = operands[axis + 1]->integer(cursors[axis].next());
      if (!wanted) continue;
      if (index < 0 || index >= shape[axis]) {
        fail("index {} is out of range for size {}", index, shape[axis]);
      }
      offset += index * strides[axis];
    }
    if (wanted) visit(at, offset);
  }
}

struct Loops {
  const Operands& in;
  const SizeValues& sizes;
  Sizes shape;

  const Array& x() const { return *in[0]; }

  static Array scalar(DType dtype, Number value) {
    Array result(dtype, {});
    result.set(0, value);
    return result;
  }

  Array operator()(const Input& /*op*/) const { broken("an input is given, not computed"); }
  Array operator()(const Constant& op) const { return scalar(op.dtype, op.value); }
  Array operator()(const FromSize& op) const { return scalar(i64, sizes(op.size)); }
  Array operator()(const ToSize& /*op*/) const { return x(); }

  Array operator()(const Iota& /*op*/) const {
    Array result(i64, shape);
    for (int64_t at = 0; at < result.count(); ++at) result.set(at, at);
    return result;
  }

  Array operator()(const Map& op) const {
    Array result(op.dtype, shape);
    std::vector<Cursor> cursors;
    for (const Array* operand : in)
      cursors.push_back(Cursor::broadcasting(operand->shape(), shape));
    Scalars scalars;
    for (int64_t at = 0; at < result.count(); ++at) {
      for (size_t i = 0; i < in.size(); ++i) scalars[i] = (*in[i])[cursors[i].next()];
      result.set(at, apply(op.op, scalars, in.back()->dtype(), op.dtype));
    }
    return result;
  }

  Array operator()(const Reshape& /*op*/) const {
    ensure(count_of(shape) == x().count(), "a reshape keeps the number of elements");
    return gather(x(), shape, Cursor({x().count()}, {1}));
  }

  Array operator()(const Permute& op) const {
    const Sizes strides = row_major_strides(x().shape());
    Sizes permuted;
    for (const int axis : op.axes) permuted.push_back(strides[axis]);
    return gather(x(), shape, Cursor(shape, permuted));
  }

  Array operator()(const Expand& /*op*/) const {
    return gather(x(), shape, Cursor::broadcasting(x().shape(), shape));
  }

  Array operator()(const Window& op) const {
    if (count_of(shape) == 0) return {x().dtype(), shape};
    const int64_t first = sizes(op.start);
    const int64_t step = shape[op.axis] > 1 ? op.step : 0;
    for (const int64_t end : {first, first + (shape[op.axis] - 1) * step}) {
      ensure(end >= 0 && end < x().shape()[op.axis], "a window lies inside its operand");
    }
    Sizes strides = row_major_strides(x().shape());
    const int64_t start = first * strides[op.axis];
    strides[op.axis] *= step;
    return gather(x(), shape, Cursor(shape, strides, start));
  }

  Array operator()(const Unfold& op) const {
    Sizes strides = row_major_strides(x().shape());
    strides.push_back(strides[op.axis] * op.dilation);
    strides[op.axis] *= op.step;
    return gather(x(), shape, Cursor(shape, strides));
  }

  Array operator()(const Concat& op) const {
    Array result(x().dtype(), shape);
    const Sizes strides = row_major_strides(shape);
    int64_t start = 0;
    for (const Array* part : in) {
      Cursor to(part->shape(), strides, start * strides[op.axis]);
      start += part->shape()[op.axis];
      ensure(start <= shape[op.axis], "the parts of a concat fit its result");
      for (int64_t at = 0; at < part->count(); ++at) result.set(to.next(), (*part)[at]);
    }
    return result;
  }

  Array operator()(const Reduce& op) const { return reduce(x(), shape, op.combiner); }

  Array operator()(const Scan& op) const {
    Array result = x();
    const int64_t stride = row_major_strides(shape)[op.axis];
    for (int64_t at = 0; at < result.count(); ++at) {
      if (at / stride % shape[op.axis] == 0) continue;
      result.set(at, merge(op.combiner, result[at - stride], result[at], result.dtype()));
    }
    return result;
  }

  Array operator()(const Order& op) const {
    Array result(i64, shape);
    const int64_t length = x().shape().back();
    std::vector<int64_t> order(result.count() > 0 ? length : 0);
    for (int64_t row = 0; row * shape.back() < result.count(); ++row) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
        const Number a = x()[row * length + (op.descending ? j : i)];
        const Number b = x()[row * length + (op.descending ? i : j)];
        return std::isnan(to_double(b)) ? !std::isnan(to_double(a)) : a < b;
      });
      for (int64_t i = 0; i < shape.back(); ++i) result.set(row * shape.back() + i, order[i]);
    }
    return result;
  }

  Array operator()(const Take& /*op*/) const {
    Array result(x().dtype(), shape);
    for_each_indexed(in, shape, [&](int64_t at, int64_t offset) { result.set(at, x()[offset]); });
    return result;
  }

  Array operator()(const Put& op) const { return put(in, op.combiner); }

  Array operator()(const Matmul& op) const {
    Array result(op.widens ? compute_dtype(x().dtype()) : x().dtype(), shape);
    const Array& other = *in[1];
    const int64_t rows = shape[shape.size() - 2];
    const int64_t columns = shape.back();
    const int64_t depth = x().shape().back();
    ensure(other.shape()[shape.size() - 2] == depth, "the inner sizes of a product agree");
    for (int64_t row = 0; row * columns < result.count(); ++row) {
      const int64_t batch = row / rows;
      std::vector<double> sums(columns);
      for (int64_t k = 0; k < depth; ++k) {
        const double factor = x().real(row * depth + k);
        const int64_t start = (batch * depth + k) * columns;
        for (int64_t j = 0; j < columns; ++j) sums[j] += factor * other.real(start + j);
      }
      for (int64_t j = 0; j < columns; ++j) result.set(row * columns + j, sums[j]);
    }
    return result;
  }
};

}  // namespace

Sizes joint_shape(std::span<const Array* const> arrays) {
  Sizes joint;
  for (const Array* array : arrays) {
    const Sizes& shape = array->shape();
    if (shape.size() > joint.size()) joint.insert(joint.begin(), shape.size() - joint.size(), 1);
    for (size_t back = 1; back <= shape.size(); ++back) {
      if (shape[shape.size() - back] != 1) joint[joint.size() - back] = shape[shape.size() - back];
    }
  }
  return joint;
}

Array compute(const Node& node, const Operands& operands, const SizeValues& sizes) {
  return visit_primitive(node, Loops{operands, sizes, sizes(node.type.shape)});
}

Array reduce(const Array& x, const Sizes& shape, Combiner combiner) {
  Array result(x.dtype(), shape);
  Cursor to = Cursor::broadcasting(shape, x.shape());
  if (combiner == Combiner::sum && is_floating(x.dtype())) {
    // The extra bits keep a long sum better than the blocked f64 sums that it judges.
    std::vector<long double> sums(result.count());
    for (int64_t at = 0; at < x.count(); ++at) sums[to.next()] += x.real(at);
    for (int64_t at = 0; at < result.count(); ++at) result.set(at, static_cast<double>(sums[at]));
    return result;
  }
  const Number identity = identity_of(combiner, x.dtype());
  for (int64_t at = 0; at < result.count(); ++at) result.set(at, identity);
  for (int64_t at = 0; at < x.count(); ++at) {
    const int64_t offset = to.next();
    result.set(offset, merge(combiner, result[offset], x[at], x.dtype()));
  }
  return result;
}

Array put(const Operands& operands, std::optional<Combiner> combiner) {
  const Sizes domain = joint_shape(std::span(operands).subspan(1));
  const Array& given = *operands.back();
  const Array values = gather(given, domain, Cursor::broadcasting(given.shape(), domain));
  Array result = *operands[0];
  for_each_indexed(operands, domain, [&](int64_t at, int64_t offset) {
    result.set(offset, combiner ? merge(*combiner, result[offset], values[at], result.dtype())
                                : values[at]);
  });
  return result;
}

}  // namespace frit::reference
