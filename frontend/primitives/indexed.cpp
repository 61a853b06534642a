// The primitives that read or write at computed indices.

#include "frontend/primitives/operands.h"

namespace frit {
namespace {

Shape index_shape(const Value& x, const std::vector<Value>& indices, const Value& mask) {
  if (indices.size() != x.rank())
    fail("{} needs {} indices, got {}", x.type().str(), x.rank(), indices.size());
  if (mask.dtype() != boolean) fail("the mask must be bool, got {}", mask.type().str());
  Shape shape = mask.shape();
  for (const Value& index : indices) {
    if (index.dtype() != i64) fail("an index must be i64, got {}", index.type().str());
    shape = module_of(x).broadcast(shape, index.shape());
  }
  return shape;
}

// Of an op whose operands are a table, its indices, and `more`.
IndexMap indexing(Shape domain, const std::vector<Value>& indices, size_t more) {
  IndexMap result{std::move(domain), {reads::Indexed{indices}}};
  result.operands.resize(1 + indices.size() + more, reads::Aligned{});
  return result;
}

std::vector<Role> around_indices(Role table, size_t indices, std::vector<Role> more) {
  more.insert(more.begin(), indices, Role::other);
  more.insert(more.begin(), table);
  return more;
}

}  // namespace

Type Take::type() const { return {x.dtype(), index_shape(x, indices, mask)}; }

Gradients Take::gradient(Value dy, Value /*y*/) const {
  const Value zeros = filled(module_of(x), 0.0, {compute_dtype(x.dtype()), x.shape()});
  return {{x, put_at(zeros, indices, mask, widen(dy), Combiner::sum)}};
}

IndexMap Take::index_map(const Shape& result) const { return indexing(result, indices, 1); }

Traits Take::traits() const {
  return {Cost::cheap,
          around_indices(Role::masked_term, indices.size(), {Role::mask}),
          {},
          Traits::no_operand};
}

Shape Put::domain() const {
  return module_of(base).broadcast(index_shape(base, indices, mask), values.shape());
}

Type Put::type() const {
  if (values.dtype() != base.dtype()) {
    fail("cannot put {} into {}: their dtypes differ", values.type().str(), base.type().str());
  }
  domain();
  return base.type();
}

Gradients Put::gradient(Value dy, Value y) const {
  const auto taken = [&](Value from) { return take_at(from, indices, mask); };
  const auto summed = [&](Value start, Value terms) {
    return put_at(start, indices, mask, broadcast_to(terms, domain()), Combiner::sum, unique);
  };
  const auto count = [&](Value in_base, Value in_values) {
    return summed(cast(in_base, i64), cast(in_values, i64));
  };
  if (!combiner) {
    const Value zero = constant(module_of(dy), 0.0, dy.dtype());
    return {{base, put_at(dy, indices, mask, broadcast_to(zero, domain()), {}, unique)},
            {values, taken(dy)}};
  }
  switch (*combiner) {
    case Combiner::sum: return {{base, dy}, {values, taken(dy)}};
    case Combiner::prod: {
      const auto nonzero = [](Value v) { return where(eq(v, 0), 1, widen(v)); };
      const Value scaled =
          widen(dy) * put_at(nonzero(base), indices, mask, nonzero(values), combiner, unique);
      const Value zeros = count(eq(base, 0), eq(values, 0));
      const auto share = [&](Value v, Value total, Value zero_count) {
        return where(eq(zero_count, eq(v, 0)), total / nonzero(v), 0);
      };
      return {{base, share(base, scaled, zeros)},
              {values, share(values, taken(scaled), taken(zeros))}};
    }
    case Combiner::min:
    case Combiner::max: {
      const Value value_wins = eq(values, taken(y));
      const Value share = widen(dy) / count(eq(base, y), value_wins);
      return {{base, share * eq(base, y)}, {values, taken(share) * value_wins}};
    }
  }
  broken("unknown combiner");
}

IndexMap Put::index_map(const Shape& /*result*/) const { return indexing(domain(), indices, 2); }

Traits Put::traits() const {
  return {Cost::cheap, around_indices(Role::term, indices.size(), {Role::mask, Role::masked_term}),
          combiner, 0};
}

}  // namespace frit
