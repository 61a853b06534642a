#include "fusion/tiles/row_sums.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "frontend/ir/node_set.h"
#include "frontend/primitives/operands.h"
#include "frontend/primitives/primitives.h"
#include "fusion/tiles/repeat.h"

namespace frit {
namespace {

constexpr size_t most_factors = 16;

struct Factor {
  enum class Kind : uint8_t { number, zero_unless, zero_if };
  int node;
  Kind kind;
  // What it is broadcast to, if it is.
  Shape frame;

  friend bool operator==(const Factor&, const Factor&) = default;
};

bool is_zero(const Value& v) {
  const auto* op = as<Constant>(under_views(v));
  return op != nullptr && to_double(op->value) == 0;
}

// What `v` is the product of, as elements of `frame`, but for rounding.
void add_factors(const Value& v, const Shape& frame, std::vector<Factor>& factors) {
  const auto add = [&](const Value& x, Factor::Kind kind) {
    factors.push_back({id_of(x), kind, x.numel() == product(frame) ? Shape() : frame});
  };
  const std::vector<Value>& operands = node_of(v).operands;
  if (factors.size() > most_factors) return add(v, Factor::Kind::number);
  if (as_map(v, ScalarOp::mul) ||
      (as_map(v, ScalarOp::cast) && is_floating(operands[0].dtype()) && is_floating(v.dtype()))) {
    for (const Value& x : operands) add_factors(x, frame, factors);
  } else if (as_map(v, ScalarOp::select) && (is_zero(operands[1]) || is_zero(operands[2]))) {
    const bool keeps_if = is_zero(operands[2]);
    add(operands[0], keeps_if ? Factor::Kind::zero_unless : Factor::Kind::zero_if);
    add_factors(operands[keeps_if ? 1 : 2], frame, factors);
  } else if (as<Reshape>(v) != nullptr && v.numel() == product(frame)) {
    add_factors(operands[0], operands[0].shape(), factors);
  } else {
    add(v, Factor::Kind::number);
  }
}

std::vector<Factor> factors_of(const Value& v) {
  std::vector<Factor> factors;
  add_factors(v, v.shape(), factors);
  return factors;
}

// The tensor under a permutation, and the order of its axes.
std::pair<int, std::vector<int>> permutation_of(const Value& v) {
  if (const auto* op = as<Permute>(v)) return {id_of(op->x), op->axes};
  std::vector<int> axes(v.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return {id_of(v), axes};
}

struct Products {
  int dp, o;
};

// If `sum` is a gradient's `sum(dP * P)`.
std::optional<Products> short_form(const Value& sum, const std::multimap<int, Value>& products) {
  const auto* op = as<Reduce>(sum);
  if (op == nullptr || op->combiner != Combiner::sum || op->axes != std::vector{sum.rank() - 1} ||
      node_of(sum).origin->forward == nullptr)
    return {};
  const std::vector<Factor> terms = factors_of(op->x);
  for (size_t at = 0; at < terms.size(); ++at) {
    const Value wide = module_of(sum).value(terms[at].node);
    const auto* dp = as<Matmul>(wide);
    if (dp == nullptr || !terms[at].frame.empty() || !is_half(dp->a.dtype()) ||
        !may_be_shallow(dp->a.size(-1)) || wide.size(-1) != op->x.size(-1))
      continue;
    std::vector<Factor> rest = terms;
    rest.erase(rest.begin() + static_cast<ptrdiff_t>(at));
    auto turned = permutation_of(dp->b);
    std::swap(turned.second.end()[-2], turned.second.back());
    for (auto [found, end] = products.equal_range(turned.first); found != end; ++found) {
      const Value& o = found->second;
      const Matmul& forward = *as<Matmul>(o);
      if (id_of(o) < id_of(sum) && permutation_of(forward.b) == turned &&
          o.shape() == dp->a.shape() && std::ranges::is_permutation(factors_of(forward.a), rest))
        return Products{id_of(wide), id_of(o)};
    }
  }
  return {};
}

// The node of a gradient that `v` casts to f32, or -1.
int widened_in_gradient(const Value& v) {
  if (!as_map(v, ScalarOp::cast) || v.dtype() != f32) return -1;
  const Value x = under_reshapes(node_of(v).operands[0]);
  return node_of(x).origin->forward != nullptr ? id_of(x) : -1;
}

}  // namespace

std::optional<Graph> shorten_row_sums(const Graph& graph, const CompileOptions& options) {
  // The CPU holds whole rows, so its second pass costs little.
  if (!options.fuse || options.device == Device::cpu() || !options.unfused_ops.empty()) return {};
  Module& module = Module::of(graph);
  const NodeSet live = module.live();
  std::multimap<int, Value> products;  // By the tensor under the right operand.
  std::map<int, Products> shortened;
  // The two sides of `dP - sum` nearly cancel, so neither may carry a rounding that the other
  // lacks.
  std::map<int, Value> unrounded;
  for (int id = 0; id < module.size(); ++id) {
    if (!live[id]) continue;
    const Value v = module.value(id);
    if (const auto* op = as<Matmul>(v)) products.emplace(permutation_of(op->b).first, v);
    const std::optional<Products> found = short_form(v, products);
    if (found && !is_short(module.value(found->dp).size(-1), options.device)) {
      shortened[id] = *found;
      unrounded[found->dp] = unrounded[found->o] = {};
    }
  }
  if (shortened.empty()) return {};

  const std::shared_ptr<Module> to = module.empty_copy();
  std::vector<Value> copies(module.size());
  for (int id = 0; id < module.size(); ++id) {
    if (!live[id]) continue;
    const Node& node = module.node(id);
    const OnBehalfOf scope(*to, node.origin);
    std::vector<Value> operands = node.operands;
    for (Value& x : operands) x = copies[id_of(x)];
    if (const auto found = shortened.find(id); found != shortened.end()) {
      const auto [dp, o] = found->second;
      const Value terms = widen(copies[id_of(module.node(dp).operands[0])]) * unrounded.at(o);
      const Value sum = reduce(terms, {terms.rank() - 1}, Combiner::sum);
      copies[id] = viewed(cast(sum, node.type.dtype), node.type.shape);
    } else if (unrounded.contains(id)) {
      unrounded[id] = matrix_product(operands[0], operands[1], true);
      copies[id] = cast(unrounded[id], node.type.dtype);
    } else if (const int dp = widened_in_gradient(module.value(id)); unrounded.contains(dp)) {
      copies[id] = viewed(unrounded.at(dp), node.type.shape);
    } else {
      copies[id] = to->builder().copy(node, operands);
    }
  }
  for (const auto& [name, value] : module.outputs()) to->add_output(name, copies[id_of(value)]);
  return to->graph();
}

}  // namespace frit
