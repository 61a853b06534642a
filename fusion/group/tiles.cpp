#include "fusion/group/tiles.h"

#include <algorithm>
#include <map>
#include <set>

#include "fusion/group/contraction.h"
#include "fusion/group/order.h"
#include "fusion/kernel/monomials.h"
#include "fusion/tiles/repeat.h"

namespace frit {
namespace {

constexpr size_t most_stages = 16;

// Where the points of a tile's domain lie in a buffer. The step along an axis of size 1 is 0.
struct Steps {
  Dim offset, batch, row, column;
  friend bool operator==(const Steps&, const Steps&) = default;
};

struct Access {
  int buffer;
  bool writes;
  std::optional<Steps> steps;
};

// A group, laid over a tile's domain.
struct Member {
  Tile::Stage stage;
  std::vector<Access> accesses{};
  bool needs_whole_rows = false;
};

// What the searches from all seeds share.
struct Survey {
  const Roots& roots;
  const std::vector<Group>& groups;
  const CompileOptions& options;
  Contraction contraction{roots, groups};
  std::vector<int> group_of = std::vector<int>(roots.list.size());
  std::vector<bool> taken = std::vector<bool>(groups.size());
  // The buffers that may lie in an input, and those of them that hold an earlier version of it.
  std::set<int> updated{}, earlier{};

  const Root& first_of(int group) const { return roots.list[groups[group].members[0]]; }
  const Matmul* product_of(int group) const {
    const auto* op = as<Matmul>(first_of(group).source);
    if (first_of(group).kind != Computation::product || op == nullptr) return nullptr;
    return roots.locate_nested(op->a) || roots.locate_nested(op->b) ? nullptr : op;
  }
};

class Search {
 public:
  Search(Survey& survey, int seed) : survey_(survey), seed_(seed) {}

  // Gives no stages if nothing joins the seed.
  Tile run(std::vector<Groups::Refused>& refused) {
    const Value& product = survey_.first_of(seed_).source;
    // What reduces the product's rows, as a softmax of transposed scores does, makes them columns.
    for (const bool is_turned : {false, true}) {
      tile_ = {frit::product(std::span(product.shape()).first(product.rank() - 2)),
               product.size(is_turned ? -1 : -2), product.size(is_turned ? -2 : -1)};
      members_ = {lay_product(seed_, is_turned
                                         ? std::array{Along::columns, Along::rows, Along::depth}
                                         : std::array{Along::rows, Along::columns, Along::depth})};
      if (!is_reduced_by_rows()) break;
    }
    try {
      check_alone(members_[0]);
    } catch (const Refusal& refusal) {
      refused.push_back({seed_, seed_, refusal});
      return {};
    }
    std::map<int, Refusal> refusals;
    while (grow(refusals)) continue;
    for (const auto& [group, why] : refusals) refused.push_back({seed_, group, why});
    if (members_.size() == 1) return {};
    for (const Member& member : members_) {
      survey_.taken[member.stage.group] = true;
      tile_.stages.push_back(member.stage);
      tile_.has_whole_rows |= member.needs_whole_rows;
      for (const Access& access : member.accesses) {
        if (access.writes && is_inner(access)) tile_.inner.push_back(access.buffer);
      }
    }
    return std::move(tile_);
  }

 private:
  bool is_wide(const std::optional<Steps>& steps) const {
    return steps && (steps->batch != 0 || tile_.batch == 1) &&
           (steps->row != 0 || tile_.rows == 1) && (steps->column != 0 || tile_.columns == 1);
  }
  bool has(int group) const {
    return std::ranges::any_of(members_, [&](const Member& x) { return x.stage.group == group; });
  }
  bool is_inner(const Access& written) const {
    const Buffer& buffer = roots_.buffers[written.buffer];
    return is_wide(written.steps) && !buffer.escapes() && buffer.writers.size() == 1 &&
           std::ranges::all_of(buffer.readers,
                               [&](int root) { return has(survey_.group_of[root]); });
  }

  bool is_reduced_by_rows() const {
    const Access& result = members_[0].accesses.back();
    return std::ranges::any_of(roots_.buffers[result.buffer].readers, [&](int root) {
      const std::optional<GroupKernel>& lowered = survey_.groups[survey_.group_of[root]].lowered;
      const auto axes = lowered ? find_axes(*lowered, result) : std::nullopt;
      return axes && !axes->rows.empty() && lowered->totals.empty() &&
             lowered->kernel.axes[axes->rows[0]].reduced && tile_.columns != 1 &&
             !lowered->kernel.axes[axes->columns[0]].reduced;
    });
  }

  // Takes in one more group, if any can join.
  bool grow(std::map<int, Refusal>& refusals) {
    for (const Member& member : members_) {
      for (const Access& access : member.accesses) {
        if (!is_wide(access.steps)) continue;
        const Buffer& buffer = roots_.buffers[access.buffer];
        for (const int root : access.writes ? buffer.readers : buffer.writers) {
          const int group = survey_.group_of[root];
          if (has(group) || survey_.taken[group]) continue;
          try {
            join(lay(group, access));
            refusals.erase(group);
            return true;
          } catch (const Refusal& refusal) {
            if (access.writes) refusals[group] = refusal;
          }
        }
      }
    }
    return false;
  }

  void check_alone(const Member& member) const {
    if (const Dim depth = member.stage.depth; !may_be_shallow(depth))
      throw Refusal{fmt::format("at a depth of {}, blocks would gain nothing", depth.str())};
    for (const Access& access : member.accesses) {
      if ((access.writes ? survey_.updated : survey_.earlier).contains(access.buffer))
        throw Refusal{"it updates an input"};
    }
  }

  void join(Member member) {
    const int group = member.stage.group;
    if (members_.size() == most_stages) throw Refusal{"the tile kernel would be too large"};
    if (kept_apart(survey_.options, survey_.first_of(group).source, survey_.first_of(seed_).source))
      throw Refusal{"the options keep them apart"};
    check_alone(member);
    for (const Access& own : member.accesses) {
      for (const Member& other : members_) {
        for (const Access& theirs : other.accesses) {
          if (own.buffer != theirs.buffer || own.writes == theirs.writes) continue;
          if (!own.steps || own.steps != theirs.steps ||
              roots_.buffers[own.buffer].writers.size() > 1)
            throw Refusal{roots_.buffers[own.buffer].name + " is needed beyond one block"};
        }
      }
    }
    Contraction& contraction = survey_.contraction;
    const int tile = contraction.group_of(survey_.groups[seed_].members[0]);
    if (const std::optional<int> between = contraction.root_between(tile, group))
      throw Refusal{roots_.name(*between) + " must run between them"};
    contraction.merge(tile, group);
    members_.push_back(std::move(member));
  }

  // Lays a group over the domain so that it meets a wide value where the tile does.
  Member lay(int group, const Access& wide) const {
    if (survey_.groups[group].lowered) return lay_kernel(group, wide);
    const Matmul* const op = survey_.product_of(group);
    if (op == nullptr) throw Refusal{"it is neither a kernel nor a plain product"};
    const std::array sizes = {op->a.size(-2), op->b.size(-1), op->a.size(-1)};
    const Dim batch = product(std::span(op->a.shape()).first(op->a.rank() - 2));
    std::array along = {Along::rows, Along::columns, Along::depth};
    do {
      const auto size = [&](Along axis) {
        return sizes.at(std::ranges::find(along, axis) - along.begin());
      };
      if (batch != tile_.batch || size(Along::rows) != tile_.rows ||
          size(Along::columns) != tile_.columns)
        continue;
      Member member = lay_product(group, along);
      const auto meets = [&](const Access& x) {
        return x.buffer == wide.buffer && x.steps == wide.steps;
      };
      if (std::ranges::any_of(member.accesses, meets)) return member;
    } while (std::ranges::next_permutation(along).found);
    throw Refusal{"its matrices are not the tile kernel's"};
  }

  Member lay_product(int group, const std::array<Along, 3>& along) const {
    const Value& result = survey_.first_of(group).source;
    const auto access = [&](const Value& x, Along down, Along right) {
      const auto [buffer, view] = roots_.locate(x);
      Access found{buffer, identical(x, result), {}};
      if (down == Along::depth || right == Along::depth) return found;
      const Shape& strides = view.dense.strides;
      Dim step = 0;
      Dim below = 1;
      for (int axis = x.rank() - 2; axis-- > 0; below = below * x.size(axis)) {
        if (x.size(axis) == 1) continue;
        if (below == 1) step = strides[axis];
        if (strides[axis] != step * below) return found;
      }
      found.steps = {view.dense.offset, step, strides.end()[down == Along::rows ? -2 : -1],
                     strides.end()[down == Along::rows ? -1 : -2]};
      return found;
    };
    const auto& [a, b, widens] = *survey_.product_of(group);
    const auto [m, n, k] = along;
    const std::array sizes = {a.size(-2), b.size(-1), a.size(-1)};
    return {{.group = group,
             .along = along,
             .batch = {result.shape().begin(), result.shape().end() - 2},
             .depth = sizes.at(std::ranges::find(along, Along::depth) - along.begin())},
            {access(a, m, k), access(b, k, n), access(result, m, n)},
            k != Along::depth};
  }

  std::optional<BlockAxes> find_axes(const GroupKernel& lowered, const Access& wide) const {
    const Kernel& kernel = lowered.kernel;
    const auto access = std::ranges::find_if(kernel.code, [&](const Instruction& in) {
      return in.is_access() && lowered.buffers[in.buffer] == wide.buffer;
    });
    if (access == kernel.code.end() || !wide.steps) return {};
    std::set<int> left;
    for (int axis = 0; axis < kernel.axes.size(); ++axis) left.insert(axis);
    const auto find = [&](Dim step, Dim extent, std::vector<int>& axes) {
      for (Dim covered = 1; covered != extent;) {
        const auto next = std::ranges::find_if(left, [&](int axis) {
          return slope_in(access->size, kernel.axes[axis].index) == step * covered;
        });
        if (next == left.end()) return false;
        covered = covered * kernel.axes[*next].extent;
        axes.insert(axes.begin(), left.extract(next).value());
      }
      return true;
    };
    BlockAxes axes;
    const bool found = find(wide.steps->column, tile_.columns, axes.columns) &&
                       find(wide.steps->row, tile_.rows, axes.rows) &&
                       find(wide.steps->batch, tile_.batch, axes.batch);
    return found && left.empty() ? std::optional(axes) : std::nullopt;
  }

  Member lay_kernel(int group, const Access& wide) const {
    const GroupKernel& lowered = *survey_.groups[group].lowered;
    const Kernel& kernel = lowered.kernel;
    const int first = survey_.groups[group].members[0];
    if (const char* reason = placement_of(roots_.list[first].kind).why_alone) throw Refusal{reason};
    if (roots_.copies_base(first)) throw Refusal{"a copy may be skipped, by taking the buffer"};
    const std::optional<BlockAxes> axes = find_axes(lowered, wide);
    if (!axes) throw Refusal{"it has another domain"};
    const AxisSet reduced = kernel.reduced_axes();
    if (!lowered.totals.empty() || (reduced != 0 && reduced != set_of(axes->columns)))
      throw Refusal{"it reduces along other axes than the columns",
                    "Reduce along one axis of the product's result, as a softmax of scores does."};

    Member member{.stage = {group, *axes}, .needs_whole_rows = reduced != 0};
    for (const Instruction& in : kernel.code) {
      const std::optional<Dim> column = step_along(kernel, in.size, axes->columns);
      if (!column && axes->columns.size() > 1) throw Refusal{"it takes the columns apart"};
      if (!in.is_access()) continue;
      Access& access = member.accesses.emplace_back(lowered.buffers[in.buffer], in.is_sink());
      const std::optional<Dim> batch = step_along(kernel, in.size, axes->batch);
      const std::optional<Dim> row = step_along(kernel, in.size, axes->rows);
      Dim offset = in.size;
      for (const Axis& axis : kernel.axes) offset = substitute(offset, axis.index, 0);
      if (batch && row && column && is_invariant(offset))
        access.steps = {offset, *batch, *row, *column};
    }
    return member;
  }

  Survey& survey_;
  const Roots& roots_ = survey_.roots;
  int seed_;
  Tile tile_;
  std::vector<Member> members_;
};

// A product of two activations goes first. A layer before it would take it for its own last stage.
bool is_preferred(const Matmul& op) {
  return op.a.rank() > 2 || as<Input>(under_views(op.b)) == nullptr;
}

}  // namespace

std::vector<Tile> form_tiles(const Roots& roots, const std::vector<Group>& groups,
                             const CompileOptions& options, std::vector<int>& order,
                             std::vector<Groups::Refused>& refused) {
  if (std::ranges::count(roots.list, Computation::product, &Root::kind) == 0) return {};
  Survey survey{roots, groups, options};
  for (const int group : order) {
    for (const int member : groups[group].members) survey.group_of[member] = group;
  }
  for (const Update& update : roots.updates) {
    const std::vector<int> versions = roots.versions_of(update);
    survey.updated.insert(versions.begin(), versions.end());
    survey.earlier.insert(versions.begin() + 1, versions.end());
  }
  std::map<int, Tile> tiles;  // By seed.
  for (const bool preferred : {true, false}) {
    for (const int seed : order) {
      const Matmul* const op = survey.product_of(seed);
      if (op == nullptr || survey.taken[seed] || is_preferred(*op) != preferred) continue;
      if (Tile tile = Search(survey, seed).run(refused); !tile.stages.empty())
        tiles[seed] = std::move(tile);
    }
  }
  if (tiles.empty()) return {};

  // Each tile is put in order as one group, in the place of its seed.
  std::vector<size_t> place_of(groups.size());
  std::vector<Group> merged(groups.size());
  for (size_t place = 0; place < order.size(); ++place) {
    place_of[order[place]] = place;
    if (!survey.taken[order[place]]) merged[order[place]].members = groups[order[place]].members;
  }
  for (auto& [seed, tile] : tiles) {
    std::ranges::sort(tile.stages, {}, [&](const Tile::Stage& x) { return place_of[x.group]; });
    for (const Tile::Stage& stage : tile.stages)
      std::ranges::copy(groups[stage.group].members, std::back_inserter(merged[seed].members));
    std::ranges::sort(merged[seed].members);
  }
  std::vector<Tile> ordered;
  order.clear();
  for (const int id : running_order(roots, merged)) {
    if (!tiles.contains(id)) {
      order.push_back(id);
      continue;
    }
    for (const Tile::Stage& stage : ordered.emplace_back(std::move(tiles[id])).stages)
      order.push_back(stage.group);
  }
  return ordered;
}

}  // namespace frit
