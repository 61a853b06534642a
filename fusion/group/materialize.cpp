#include "fusion/group/materialize.h"

#include <algorithm>

#include "frontend/autodiff/saving.h"
#include "frontend/primitives/indexer.h"
#include "fusion/group/roots.h"
#include "fusion/kernel/cost.h"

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
  std::vector<int> operations;  // Sorted node ids.
  std::vector<int> leaves;
  double paths = 0;   // Operations, counting a shared one for each path to it.
  size_t pieces = 1;  // That each element is chosen among, through nested concats too.
  int reshapes = 0;
  int depth = 0;
  bool expensive = false;

  void absorb(const Tree& other) {
    for (const auto member : {&Tree::operations, &Tree::leaves}) {
      std::vector<int> both;
      std::ranges::set_union(this->*member, other.*member, std::back_inserter(both));
      this->*member = std::move(both);
    }
    paths += other.paths;
    pieces = std::max(pieces, other.pieces);
    reshapes = std::max(reshapes, other.reshapes);
    depth = std::max(depth, other.depth + 1);
    expensive |= other.expensive;
  }
};

bool computes(const Value& v) {
  return as<Map>(v) != nullptr || as<Take>(v) != nullptr || as<Concat>(v) != nullptr;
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

class Chooser {
 public:
  Chooser(const Graph& graph, const CompileOptions& options)
      : module_(Module::of(graph)),
        options_(options),
        live_(module_.live()),
        chosen_(module_.size()),
        users_(module_.size()),
        trees_(module_.size()) {}

  std::vector<bool> run() {
    for (const NamedValue& output : module_.outputs())
      chosen_[id_of(under_reshapes(output.value))] = true;
    for (int id = 0; id < module_.size(); ++id) {
      if (live_[id]) note_needs(module_.value(id));
    }
    for (int id = 0; id < module_.size(); ++id) {
      if (!live_[id]) continue;
      const Value v = module_.value(id);
      if (is_only_accumulated(v)) {
        chosen_[id] = false;
      } else if (!chosen_[id]) {
        trees_[id] = tree_of(v);
        chosen_[id] = is_better_stored(v);
      }
      if (chosen_[id]) trees_[id] = {.leaves = {id}};
    }
    return chosen_;
  }

 private:
  bool is_only_accumulated(const Value& v) const {
    const std::vector<Value>& users = users_[id_of(v)];
    const auto is_it = [&](const NamedValue& output) {
      return identical(under_reshapes(output.value), v);
    };
    return as<Matmul>(v) != nullptr && users.size() == 1 && accumulates_product(users[0]) &&
           std::ranges::none_of(module_.outputs(), is_it);
  }

  // What must be in memory whatever it costs.
  void note_needs(const Value& v) {
    if (is_written_out(node_of(v)) || as<Reduce>(v) != nullptr) chosen_[id_of(v)] = true;
    for (const Value& operand : node_of(v).operands) {
      std::vector<Value>& users = users_[id_of(operand)];
      if (users.empty() || !identical(users.back(), v)) users.push_back(v);

      if (as<Matmul>(v) != nullptr) {
        chosen_[id_of(memory_for_blas(operand))] = true;
      } else if (as<ToSize>(v) != nullptr || node_of(v).def->on_host) {
        chosen_[id_of(under_reshapes(operand))] = true;
      } else if (!is_view(v)) {
        const Value base = under_views(operand);
        if (computes(base) && kept_apart(options_, v, base)) chosen_[id_of(base)] = true;
      }
    }
  }

  // A view that is stored anyway, as for the forward product, spares the backward one a copy.
  Value memory_for_blas(const Value& operand) const {
    Value base = operand;
    while (is_view(base) && !chosen_[id_of(base)]) base = node_of(base).operands[0];
    return blas_can_read_in_place(operand, base) ? base : operand;
  }

  Tree tree_of(const Value& v) const {
    Tree tree;
    if (as<ToSize>(v) != nullptr) return tree;
    if (computes(v)) tree = {.operations = {id_of(v)}, .paths = 1};
    if (const auto* map = as<Map>(v)) tree.expensive = is_expensive(map->op);
    for (const Value& operand : node_of(v).operands) tree.absorb(trees_[id_of(operand)]);
    if (const auto* op = as<Concat>(v)) {
      tree.pieces = 0;
      for (const Value& piece : op->values) tree.pieces += trees_[id_of(piece)].pieces;
    }
    if (const auto* op = as<Reshape>(v)) {
      const auto axes = [](Shape shape) { return std::erase(shape, Dim(1)), shape; };
      tree.reshapes += static_cast<int>(axes(op->x.shape()) != axes(v.shape()));
    }
    return tree;
  }

  bool is_better_stored(const Value& v) const {
    const Tree& tree = trees_[id_of(v)];
    const std::vector<Value>& users = users_[id_of(v)];
    if (tree.reshapes > most_nested_reshapes || tree.operations.size() > most_inlined ||
        tree.depth > most_depth || tree.pieces > most_inlined_pieces)
      return true;
    if (tree.operations.empty()) return false;

    const double elements = nominal(v.numel());
    const auto repeats = [&](const Value& user) {
      return as<Concat>(user) == nullptr && as<Put>(user) == nullptr &&
             nominal(user.numel()) > elements;
    };
    if (tree.expensive && elements > 1 && std::ranges::any_of(users, repeats)) return true;
    if (finishes_a_reduction(v)) return true;
    if (users.size() < 2) return false;

    const auto reindexes = [](const Value& user) {
      return as<Map>(user) == nullptr && as<Reduce>(user) == nullptr;
    };
    if (tree.paths > most_reindexed && std::ranges::any_of(users, reindexes)) return true;
    double reread = 0;
    for (const int leaf : tree.leaves)
      reread += std::min(elements, nominal(module_.value(leaf).numel()));
    return tree.operations.size() > most_duplicated || reread > most_elements_reread * elements;
  }

  // A row's result that feeds a further reduction belongs in the kernel that has the row in cache.
  bool finishes_a_reduction(const Value& v) const {
    const auto reduces = [](const Value& user) { return as<Reduce>(user) != nullptr; };
    const auto is_a_row = [&](int leaf) {
      return as<Reduce>(module_.node(leaf)) != nullptr && module_.value(leaf).numel() == v.numel();
    };
    return std::ranges::any_of(users_[id_of(v)], reduces) &&
           std::ranges::any_of(trees_[id_of(v)].leaves, is_a_row);
  }

  Module& module_;
  const CompileOptions& options_;
  std::vector<bool> live_;
  std::vector<bool> chosen_;
  std::vector<std::vector<Value>> users_;
  std::vector<Tree> trees_;
};

}  // namespace

std::vector<bool> choose_materialized(const Graph& graph, const CompileOptions& options) {
  return Chooser(graph, options).run();
}

}  // namespace frit
