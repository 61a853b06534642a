#include "fusion/group/materialize.h"

#include <algorithm>
#include <map>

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
  bool may_fail = false;
};

bool is(Computation computation, const Value& v) { return computation_of(v) == computation; }

Cost cost_when_inlined(const Value& v) {
  return placement_of(v).result == Placement::Result::inlined ? traits_of(node_of(v)).cost
                                                              : Cost::free;
}

bool may_fail(const Value& v) {
  return is(Computation::gather, v) || (as<Map>(v) != nullptr && as<Map>(v)->divides_integers());
}

// Whether `user` gives elements of `x` as they are, and no more of them than it names.
bool selects_from(const Value& user, const Value& x) {
  return (is(Computation::gather, user) || (is_view(user) && as<Expand>(user) == nullptr)) &&
         identical(node_of(user).operands[0], x);
}

// A product needs one of a matrix's strides to be 1.
bool product_can_read(const Value& operand, const Value& base) {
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
  const std::vector<Update>& updates;
  NodeSet chosen = NodeSet(module.size());
  NodeSet callers = NodeSet(module.size());  // The inputs that are updated, and scatters into them.
  // The last node that must be stored, among those that each would be inlined into.
  std::vector<int> last_evaluation = std::vector<int>(module.size());
  std::map<int, int> scattered_into{};  // From an operand of a scatter to its base.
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
    for (int id = module.size(); id-- > 0;) {
      last_evaluation[id] = id;
      for (const Value& user : chosen[id] ? std::span<const Value>() : users_of[id])
        last_evaluation[id] = std::max(last_evaluation[id], last_evaluation[id_of(user)]);
    }
    for (const Update& update : updates) callers[id_of(module.inputs()[update.input].value)] = true;
    for (int id = 0; id < module.size(); ++id) {
      if (live[id] && is(Computation::scatter, module.value(id))) spare_base(module.value(id));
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
        if (spares_products(v)) store_unwidened(v);
        chosen[id] =
            chosen[id] || would_cost_a_copy(v, trees[id]) || is_better_stored(v, trees[id], users);
      }
      if (chosen[id]) trees[id] = {.leaves = {id}};
    }
    return chosen;
  }

  // To compute the terms again, such a sum would need several tensors of their size stored.
  bool spares_products(const Value& v) const {
    const std::vector<Value>& users = users_of[id_of(v)];
    const std::vector<int>& leaves = trees[id_of(v)].leaves;
    const auto is_summed_across = [&](int leaf) {
      return std::ranges::any_of(
          users, [&](const Value& user) { return sums_across(user, module.value(leaf)); });
    };
    const auto is_as_large = [&](int leaf) { return module.value(leaf).numel() == v.numel(); };
    return users.size() > 1 && std::ranges::any_of(leaves, is_summed_across) &&
           std::ranges::count_if(leaves, is_as_large) > 1;
  }

  void store_unwidened(const Value& v) {
    const bool widens = as_map(v, ScalarOp::cast) && is_half(node_of(v).operands[0].dtype());
    const int stored = id_of(widens ? node_of(v).operands[0] : v);
    chosen[stored] = true;
    trees[stored] = {.leaves = {stored}};
    if (widens) trees[id_of(v)] = tree_of(v);
  }

  // What must be in memory whatever it costs.
  void note_needs(const Value& v) {
    const Placement placement = placement_of(v);
    if (placement.result != Placement::Result::inlined) chosen[id_of(v)] = true;
    for (const Value& operand : node_of(v).operands) {
      std::vector<Value>& users = users_of[id_of(operand)];
      if (users.empty() || !identical(users.back(), v)) users.push_back(v);

      if (placement.operands == Placement::Operands::strided) {
        chosen[id_of(memory_for_product(operand))] = true;
      } else if (placement.operands == Placement::Operands::whole) {
        chosen[id_of(under_reshapes(operand))] = true;
      } else if (!is_view(v)) {
        const Value base = under_views(operand);
        if (kept_apart(options, v, base) && cost_when_inlined(base) != Cost::free)
          chosen[id_of(base)] = true;
      }
    }
  }

  // A scatter takes its base's memory only as its last reader. So what else is read of the base is
  // stored beforehand, if the scatter itself needs it, or if it is small and needed later.
  void spare_base(const Value& scatter) {
    const Node& node = node_of(scatter);
    const int port = traits_of(node).overwrites;
    const Value base = under_reshapes(node.operands[port]);
    const bool is_callers = callers[id_of(scatter)] = callers[id_of(base)];
    if (!is_callers &&
        !(is(Computation::input, base) ? module.is_region() : bool{chosen[id_of(base)]}))
      return;
    store_parts_of(base, scatter);
    for (int at = 0; at < node.operands.size(); ++at) {
      Value operand = node.operands[at];
      while (as<Expand>(operand) != nullptr) operand = as<Expand>(operand)->x;
      if (at != port) scattered_into[id_of(operand)] = id_of(base);
    }
  }

  // The caller's memory is also spared a scatter that could fail midway.
  bool would_cost_a_copy(const Value& v, const Tree& tree) const {
    const auto found = scattered_into.find(id_of(v));
    return found != scattered_into.end() &&
           (std::ranges::binary_search(tree.leaves, found->second) ||
            (tree.may_fail && callers[found->second]));
  }

  // `whole` is the scatter's base, or a view of it.
  void store_parts_of(const Value& whole, const Value& scatter) {
    constexpr double least_saving = 8;
    for (const Value& part : users_of[id_of(whole)]) {
      if (!selects_from(part, whole) || last_evaluation[id_of(part)] < id_of(scatter)) continue;
      const auto narrows = [&](const Value& user) { return selects_from(user, part); };
      if (least_saving * nominal(part.numel()) <= nominal(scatter.numel()) &&
          !(is_view(part) && std::ranges::all_of(users_of[id_of(part)], narrows))) {
        chosen[id_of(part)] = true;
      } else if (is_view(part)) {
        store_parts_of(part, scatter);
      }
    }
  }

  // A view that is stored anyway, as for the forward product, spares the backward one a copy.
  Value memory_for_product(const Value& operand) const {
    Value base = operand;
    Value image;  // What windows are taken of.
    while (is_view(base) && !chosen[id_of(base)]) {
      // Windows of a transposed image would be gathered an element at a time.
      if (image.defined() && as<Permute>(base) != nullptr) {
        base = image;
        break;
      }
      if (const auto* op = as<Unfold>(base)) image = op->x;
      base = node_of(base).operands[0];
    }
    const bool gathers = options.device == Device::cpu() && is_gathered(operand, base);
    if (gathers || product_can_read(operand, base)) return base;
    // It takes a transpose as it is, so storing one would only make a kernel write across memory.
    const auto* turned = as<Permute>(operand);
    const bool is_matrix = turned != nullptr && operand.rank() == 2 && !image.defined();
    return is_matrix && product_can_read(operand, turned->x) ? turned->x : operand;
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
              .expensive = cost == Cost::expensive,
              .may_fail = may_fail(v)};
    for (const Value& operand : node_of(v).operands) {
      const Tree& part = trees[id_of(operand)];
      std::ranges::copy(part.operations, std::back_inserter(tree.operations));
      std::ranges::copy(part.leaves, std::back_inserter(tree.leaves));
      tree.paths += part.paths;
      tree.pieces = joins ? tree.pieces + part.pieces : std::max(tree.pieces, part.pieces);
      tree.reshapes = std::max(tree.reshapes, part.reshapes);
      tree.depth = std::max(tree.depth, part.depth + 1);
      tree.expensive |= part.expensive;
      tree.may_fail |= part.may_fail;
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
    // After simplifying, only `widen_statistics` leaves an elementwise op a broadcast to repeat.
    const auto repeats_further = [&](const Value& user) {
      const auto* op = as<Map>(user);
      return op != nullptr && !op->divides_integers() && user.shape() != v.shape();
    };
    if (const auto* op = as<Expand>(v);
        op != nullptr && op->x.rank() == v.rank() && std::ranges::all_of(users, repeats_further))
      return true;
    if (tree.operations.empty()) return false;
    // A GPU does more arithmetic on places than this in the time that it takes to load the result.
    if (options.device != Device::cpu() && tree.leaves.empty() && !tree.expensive &&
        tree.paths <= most_duplicated)
      return false;

    const double elements = nominal(v.numel());
    const auto repeats = [&](const Value& user) {
      return !is(Computation::join, user) && !is(Computation::scatter, user) &&
             nominal(user.numel()) > elements;
    };
    const auto overlaps = [](const Value& user) {
      const auto* op = as<Unfold>(user);
      return op != nullptr && op->size.constant().value_or(INT64_MAX) > op->step;
    };
    if (std::ranges::any_of(users, overlaps)) return true;
    if (tree.expensive && elements > 1 && std::ranges::any_of(users, repeats)) return true;

    // A row's result that feeds a further reduction belongs in the kernel that has the row in
    // cache.
    const auto reduces = [](const Value& user) { return is(Computation::reduction, user); };
    const auto is_a_row = [&](int leaf) {
      return reduces(module.value(leaf)) && module.value(leaf).numel() == v.numel();
    };
    if (std::ranges::any_of(users, reduces) && std::ranges::any_of(tree.leaves, is_a_row))
      return true;
    double reread = 0;
    for (const int leaf : tree.leaves)
      reread += std::min(elements, nominal(module.value(leaf).numel()));
    // Each of the leaves would be read at random.
    const auto shuffles = [&](const Value& user) {
      const auto* op = as<Take>(user);
      return op != nullptr && identical(op->x, v) && nominal(user.numel()) >= elements &&
             !op->indices.empty() && as<Iota>(under_views(op->indices.back())) == nullptr;
    };
    if (reread >= 2 * elements && std::ranges::any_of(users, shuffles)) return true;
    if (users.size() < 2) return false;

    const auto reindexes = [&](const Value& user) {
      return !is(Computation::elementwise, user) && !reduces(user);
    };
    if (tree.paths > most_reindexed && std::ranges::any_of(users, reindexes)) return true;
    return tree.operations.size() > most_duplicated || reread > most_elements_reread * elements;
  }
};

}  // namespace

bool sums_across(const Value& sum, const Value& product) {
  const auto* op = as<Reduce>(sum);
  return op != nullptr && !op->axes.empty() && op->axes.back() < sum.rank() - 2 &&
         is(Computation::product, product) && product.rank() > 2 &&
         product.numel() == op->x.numel();
}

bool is_gathered(const Value& operand, const Value& base) {
  bool slides = false;
  for (Value at = operand; !identical(at, base); at = node_of(at).operands[0])
    slides |= as<Unfold>(at) != nullptr;
  if (!slides || product_can_read(operand, base)) return false;
  const std::optional<NestedView> view = nested_view(operand, base);
  return view && std::all_of(view->axes.begin(), view->axes.end() - 2,
                             [](const auto& levels) { return levels.size() <= 1; });
}

std::vector<bool> choose_materialized(const Graph& graph, const CompileOptions& options,
                                      const std::vector<Update>& updates) {
  return Chooser{Module::of(graph), options, updates}.run();
}

}  // namespace frit
