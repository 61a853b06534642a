#include "fusion/group/materialize.h"

#include <algorithm>

#include "frontend/ir/node_set.h"
#include "frontend/primitives/indexer.h"
#include "frontend/sizes/nominal.h"
#include "fusion/group/roots.h"

namespace frit {
namespace {

constexpr size_t most_inlined = 256;          // Operations in one root.
constexpr size_t most_duplicated = 48;        // Operations that several users each repeat.
constexpr double most_reindexed = 16;         // The same, where each use has its own index.
constexpr double most_elements_reread = 2.5;  // For each element of a value with several users.
constexpr int most_nested_reshapes = 4;       // Each may nest the index in another division.
constexpr int most_depth = 320;  // Of nodes, views among them. Inlining recurses that far.
constexpr size_t most_inlined_pieces = 8;

// What inlining a node brings along.
struct Tree {
  std::vector<int> operations, leaves;  // Sorted node ids.
  double paths = 0;                     // Operations, counting a shared one for each path to it.
  size_t pieces = 1;  // That each element is chosen among, through nested concats too.
  int reshapes = 0;
  int depth = 0;
  bool expensive = false;
};

bool is(Computation computation, const Value& v) { return computation_of(v) == computation; }

Cost cost_when_inlined(const Value& v) {
  return placement_of(v).result == Placement::Result::inlined ? traits_of(node_of(v)).cost
                                                              : Cost::free;
}

// BLAS needs one of a matrix's strides to be 1.
bool blas_can_read_in_place(const Value& operand, const Value& base) {
  const std::optional<StridedView> view = strided_view(operand, base, base.shape());
  if (!view) return false;
  const auto fits = [&](int unit, int other) {
    const Shape& strides = view->dense.strides;
    return (strides.end()[unit] == 1 || operand.size(unit) == 1) &&
           (operand.size(other) == 1 ||
            (strides.end()[other] != 0 && plainly_nonnegative(strides.end()[other])));
  };
  return fits(-1, -2) || fits(-2, -1);
}

struct Chooser {
  Module& module;
  const CompileOptions& options;
  NodeSet chosen = NodeSet(module.size());
  std::vector<std::vector<Value>> users_of = std::vector<std::vector<Value>>(module.size());
  std::vector<Tree> trees = std::vector<Tree>(module.size());

  NodeSet run() {
    for (const NamedValue& output : module.outputs())
      chosen[id_of(under_reshapes(output.value))] = true;
    const NodeSet outputs = chosen;
    const NodeSet live = module.live();
    for (int id = 0; id < module.size(); ++id) {
      if (live[id]) note_needs(module.value(id));
    }
    for (int id = 0; id < module.size(); ++id) {
      if (!live[id]) continue;
      const Value v = module.value(id);
      const std::vector<Value>& users = users_of[id];
      if (is(Computation::product, v) && !outputs[id] && users.size() == 1 &&
          accumulates_product(users[0])) {
        chosen[id] = false;
      } else if (!chosen[id]) {
        trees[id] = tree_of(v);
        chosen[id] = is_better_stored(v, trees[id], users);
      }
      if (chosen[id]) trees[id] = {.leaves = {id}};
    }
    return chosen;
  }

  // What must be in memory whatever it costs.
  void note_needs(const Value& v) {
    const Placement placement = placement_of(v);
    if (placement.result != Placement::Result::inlined) chosen[id_of(v)] = true;
    for (const Value& operand : node_of(v).operands) {
      std::vector<Value>& users = users_of[id_of(operand)];
      if (users.empty() || !identical(users.back(), v)) users.push_back(v);

      if (placement.operands == Placement::Operands::strided) {
        chosen[id_of(memory_for_blas(operand))] = true;
      } else if (placement.operands == Placement::Operands::whole) {
        chosen[id_of(under_reshapes(operand))] = true;
      } else if (!is_view(v)) {
        const Value base = under_views(operand);
        if (kept_apart(options, v, base) && cost_when_inlined(base) != Cost::free)
          chosen[id_of(base)] = true;
      }
    }
  }

  // A view that is stored anyway, as for the forward product, spares the backward one a copy.
  Value memory_for_blas(const Value& operand) const {
    Value base = operand;
    while (is_view(base) && !chosen[id_of(base)]) base = node_of(base).operands[0];
    return blas_can_read_in_place(operand, base) ? base : operand;
  }

  Tree tree_of(const Value& v) const {
    if (!placement_of(v).is_kernel()) return {};
    const Cost cost = cost_when_inlined(v);
    const bool joins = is(Computation::join, v);
    Tree tree;
    if (cost != Cost::free)
      tree = {.operations = {id_of(v)},
              .paths = 1,
              .pieces = joins ? 0U : 1U,
              .expensive = cost == Cost::expensive};
    for (const Value& operand : node_of(v).operands) {
      const Tree& part = trees[id_of(operand)];
      std::ranges::copy(part.operations, std::back_inserter(tree.operations));
      std::ranges::copy(part.leaves, std::back_inserter(tree.leaves));
      tree.paths += part.paths;
      tree.pieces = joins ? tree.pieces + part.pieces : std::max(tree.pieces, part.pieces);
      tree.reshapes = std::max(tree.reshapes, part.reshapes);
      tree.depth = std::max(tree.depth, part.depth + 1);
      tree.expensive |= part.expensive;
    }
    for (std::vector<int>* ids : {&tree.operations, &tree.leaves}) {
      std::ranges::sort(*ids);
      ids->erase(std::unique(ids->begin(), ids->end()), ids->end());
    }
    if (const auto* op = as<Reshape>(v)) {
      const auto axes = [](Shape shape) { return std::erase(shape, Dim(1)), shape; };
      tree.reshapes += static_cast<int>(axes(op->x.shape()) != axes(v.shape()));
    }
    return tree;
  }

  bool is_better_stored(const Value& v, const Tree& tree, const std::vector<Value>& users) const {
    if (tree.reshapes > most_nested_reshapes || tree.operations.size() > most_inlined ||
        tree.depth > most_depth || tree.pieces > most_inlined_pieces)
      return true;
    if (tree.operations.empty()) return false;

    const double elements = nominal(v.numel());
    const auto repeats = [&](const Value& user) {
      return !is(Computation::join, user) && !is(Computation::scatter, user) &&
             nominal(user.numel()) > elements;
    };
    if (tree.expensive && elements > 1 && std::ranges::any_of(users, repeats)) return true;

    // A row's result that feeds a further reduction belongs in the kernel that has the row in
    // cache.
    const auto reduces = [](const Value& user) { return is(Computation::reduction, user); };
    const auto is_a_row = [&](int leaf) {
      return reduces(module.value(leaf)) && module.value(leaf).numel() == v.numel();
    };
    if (std::ranges::any_of(users, reduces) && std::ranges::any_of(tree.leaves, is_a_row))
      return true;
    if (users.size() < 2) return false;

    const auto reindexes = [&](const Value& user) {
      return !is(Computation::elementwise, user) && !reduces(user);
    };
    if (tree.paths > most_reindexed && std::ranges::any_of(users, reindexes)) return true;
    double reread = 0;
    for (const int leaf : tree.leaves)
      reread += std::min(elements, nominal(module.value(leaf).numel()));
    return tree.operations.size() > most_duplicated || reread > most_elements_reread * elements;
  }
};

}  // namespace

std::vector<bool> choose_materialized(const Graph& graph, const CompileOptions& options) {
  return Chooser{Module::of(graph), options}.run();
}

}  // namespace frit
