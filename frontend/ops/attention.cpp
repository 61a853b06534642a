// Attention, from plain ops. No pass knows it by name.

#include <limits>

#include "frontend/ir/op.h"
#include "frontend/ops/unlisted.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

struct Attention {
  static constexpr auto signature =
      "scaled_dot_product_attention(query, key, value, attn_mask=none, dropout_p=0.0, "
      "is_causal=false, scale=none, enable_gqa=false, seed=none)";
  static constexpr auto summary =
      "softmax(query @ key^T * scale + mask) @ value; zeros for a query that sees no key.";
  Value query, key, value;
  std::optional<Value> mask;
  double dropout_p;
  bool is_causal;
  std::optional<Operand> scale;
  bool enable_gqa;
  std::optional<Operand> seed;

  // Gives the heads that share a key an axis of their own, along which the keys broadcast.
  Value grouped(const Value& x) const {
    if (x.rank() < 3) return x;
    if (x.size(-3) == 1) return unsqueeze(x, -3);
    Shape shape = with_size(x.shape(), x.rank() - 3, key.size(-3));
    shape.insert(shape.end() - 2, query.size(-3) / key.size(-3));
    return reshape(x, shape);
  }

  Value attend(Module& module, const Value& q, const Value& k, const Value& v,
               const std::optional<Value>& bias) const {
    constexpr double hidden = -std::numeric_limits<double>::infinity();
    Value scores = matmul(q, transpose(k, -1, -2), compute_dtype(q.dtype()));
    const DType real = scores.dtype();
    scores = scores *
             (scale ? to_value(module, *scale, real) : rsqrt(to_value(module, q.size(-1), real)));
    if (bias)
      scores = bias->dtype() == boolean ? where(*bias, scores, hidden) : scores + cast(*bias, real);
    if (is_causal) {
      const Shape matrix{q.size(-2), k.size(-2)};
      scores = where(coordinate(module, matrix, 0) < coordinate(module, matrix, 1), hidden, scores);
    }
    Value weights = safe_softmax(scores, -1);
    if (dropout_p != 0) weights = dropout(weights, *seed, dropout_p);
    return matmul(cast(weights, v.dtype()), v);
  }

  Value expand(Module& module) const {
    for (const Value& x : {query, key, value}) {
      if (floating(x).shape.size() < (enable_gqa ? 3 : 2))
        fail("expected [..., {}length, depth], got {}", enable_gqa ? "heads, " : "", x);
      check_same_dtype("tensor", x, query);
    }
    if (mask && mask->dtype() != boolean && !is_floating(mask->dtype()))
      fail("the mask must be bool or floating, got {}", *mask);
    if (dropout_p != 0 && !seed) fail("dropout_p is {}, so it needs a seed", dropout_p);
    module.require(equal(query.size(-1), key.size(-1)),
                   "the query {} and the key {} differ in depth", query, key);
    module.require(equal(key.size(-2), value.size(-2)),
                   "the key {} and the value {} differ in length", key, value);
    if (!enable_gqa || module.facts().same(query.size(-3), key.size(-3)))
      return attend(module, query, key, value, mask);

    module.require(equal(query.size(-3) % key.size(-3), 0),
                   "the heads of {} do not divide among those of {}", query, key);
    module.require(equal(key.size(-3), value.size(-3)),
                   "the key {} and the value {} differ in heads", key, value);
    std::optional<Value> bias = mask;
    if (mask && mask->rank() >= 3 && mask->size(-3) != 1)
      bias = spread(*mask, with_size(mask->shape(), mask->rank() - 3, query.size(-3)));
    const Value y = attend(module, grouped(query), unsqueeze(key, -3), unsqueeze(value, -3),
                           bias ? std::optional(grouped(*bias)) : std::nullopt);
    Shape shape = y.shape();
    shape.erase(shape.end() - 3);
    return reshape(y, with_size(shape, y.rank() - 4, query.size(-3)));
  }
};

}  // namespace

Value scaled_dot_product_attention(Value query, Value key, Value value,
                                   const AttentionOptions& options) {
  return build(Attention{query, key, value, options.attn_mask, options.dropout_p, options.is_causal,
                         options.scale, options.enable_gqa, options.seed});
}

}  // namespace frit
