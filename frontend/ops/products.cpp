// Matrix products.

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

Shape all_but_last(const Value& x, int count) {
  return {x.shape().begin(), x.shape().end() - count};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// Both have two axes or more, and their inner sizes are equal.
Value multiply(Value a, Value b, bool widens) {
  if (is_integer(a.dtype())) {
    const Value terms = unsqueeze(a, -1) * unsqueeze(b, -3);
    return squeeze(reduce(terms, {-2}, Combiner::sum), -2);
  }
  if (b.rank() == 2) {
    const Shape rows = all_but_last(a, 1);
    const Value folded = viewed(a, {product(rows), a.size(-1)});
    return viewed(matrix_product(folded, b, widens), joined(rows, {b.size(1)}));
  }
  const Shape batch = module_of(a).broadcast(all_but_last(a, 2), all_but_last(b, 2));
  const auto batched = [&](Value x) { return spread(x, joined(batch, {x.size(-2), x.size(-1)})); };
  return matrix_product(batched(a), batched(b), widens);
}

struct GeneralMatmul {
  static constexpr auto signature = "matmul(a, b, out_dtype=none)";
  static constexpr auto summary =
      "The matrix product, of vectors too; batch axes broadcast. Halves may give f32.";
  Value a, b;
  std::optional<DType> out_dtype;

  Value expand(Module& module) const {
    const auto refuse = [&](std::string_view why) {
      fail("cannot multiply {} by {}: {}", a, b, why);
    };
    if (a.dtype() != b.dtype()) refuse("their dtypes differ");
    if (a.dtype() == boolean) refuse("the dtype bool is not supported");
    if (a.rank() == 0 || b.rank() == 0) refuse("each needs an axis");
    const bool widens = out_dtype.value_or(a.dtype()) != a.dtype();
    if (widens && !(is_half(a.dtype()) && out_dtype == f32))
      refuse("out_dtype must be their own, or f32 for a half type");
    const Value left = a.rank() == 1 ? unsqueeze(a, 0) : a;
    const Value right = b.rank() == 1 ? unsqueeze(b, 1) : b;
    module.require(equal(left.size(-1), right.size(-2)),
                   "cannot multiply {} by {}: the inner sizes {} and {} differ", a, b,
                   left.size(-1), right.size(-2));
    const Value result = multiply(left, right, widens);
    Shape shape = all_but_last(result, 2);
    if (a.rank() > 1) shape.push_back(result.size(-2));
    if (b.rank() > 1) shape.push_back(result.size(-1));
    return viewed(result, shape);
  }
};

struct Bmm {
  static constexpr auto signature = "bmm(a, b)";
  static constexpr auto summary = "[batch, m, k] times [batch, k, n], with no broadcasting.";
  Value a, b;

  Value expand(Module& module) const {
    if (a.rank() != 3 || b.rank() != 3) fail("cannot multiply {} by {}: each needs 3 axes", a, b);
    module.require(equal(a.size(0), b.size(0)),
                   "cannot multiply {} by {}: their batch sizes differ", a, b);
    return matmul(a, b);
  }
};

struct LinearLayer {
  static constexpr auto signature = "linear(x, weight, bias=none)";
  static constexpr auto summary = "x times the transpose of weight[out, in], plus bias.";
  Value x, weight;
  std::optional<Value> bias;

  Value expand(Module& module) const {
    if (x.rank() == 0 || weight.rank() == 0 || weight.rank() > 2)
      fail("expected x[..., in] and weight[out, in], got {} and {}", x, weight);
    check_same_dtype("weight", weight, x);
    module.require(equal(x.size(-1), weight.size(-1)),
                   "{} has {} features, but the weight {} takes {}", x, x.size(-1), weight,
                   weight.size(-1));
    Value y = matmul(x, transpose(weight, 0, -1));
    if (!bias) return y;
    check_same_dtype("bias", *bias, x);
    return y + broadcast_to(*bias, y.shape());
  }
};

}  // namespace

Value matmul(Value a, Value b, std::optional<DType> out_dtype) {
  return build(GeneralMatmul{a, b, out_dtype});
}

Value bmm(Value a, Value b) { return build(Bmm{a, b}); }

Value linear(Value x, Value weight, std::optional<Value> bias) {
  return build(LinearLayer{x, weight, std::move(bias)});
}

}  // namespace frit
