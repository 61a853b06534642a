#include "fusion/plan/plan_tile.h"

#include <algorithm>
#include <set>

#include "fusion/kernel/in_place.h"
#include "fusion/kernel/masks.h"
#include "fusion/kernel/sweep.h"
#include "fusion/kernel/verify.h"
#include "fusion/plan/plan_sweeps.h"

namespace frit {
namespace {

struct TilePlanner {
  const Tile& tile;
  std::span<const Step> whole;
  Plan& plan;
  bool is_on_gpu;
  std::string name;
  step::Tile result{.batch = plan.sizes.add(tile.batch),
                    .rows = plan.sizes.add(tile.rows),
                    .columns = plan.sizes.add(tile.columns),
                    .replaces = whole.size(),
                    .has_whole_rows = tile.has_whole_rows,
                    .name = name};
  // By stage: what skipping columns rests on.
  std::vector<Limits> limits = std::vector<Limits>(whole.size());
  // Where the mask has the range of a row of the Domain.
  Dim range_offset = 0;

  step::Tile sweeps() {
    if (tile.has_whole_rows) add_mask();
    for (const int buffer : tile.inner) add_room(buffer);
    plan_sweeps(tile, whole, range_offset, plan, result);
    if (result.sweeps.empty()) result.mask.reset();
    return std::move(result);
  }

  step::Tile blocks() {
    tile.has_whole_rows ? add_mask() : find_hosts();
    for (size_t at = 0; at < whole.size(); ++at) {
      if (const auto* product = std::get_if<step::Multiply>(&whole[at])) {
        add_room(product->result.buffer);
        result.stages.emplace_back(step::Tile::Dot{*product, tile.stages[at].along});
      } else {
        add_body(at);
      }
    }
    return std::move(result);
  }

  bool is_inner(int buffer) const {
    return std::ranges::count(tile.inner, buffer) > 0 && !result.hosts.contains(buffer);
  }
  const step::Launch* launch_at(size_t at) const { return std::get_if<step::Launch>(&whole[at]); }
  const Kernel& kernel_at(size_t at) const { return *plan.kernels[launch_at(at)->kernel].kernel; }

  void add_room(int buffer) {
    if (is_inner(buffer) && result.inner.emplace(buffer, result.rooms.size()).second)
      result.rooms.push_back(plan.slots[buffer].buffer.type.dtype);
  }

  bool is_used_after(int buffer, size_t at) const {
    return std::ranges::any_of(whole.subspan(at + 1), [&](const Step& later) {
      return std::ranges::count(buffers_used_by(later), buffer) > 0;
    });
  }

  // An epilogue's result takes in the product that it reads.
  void find_hosts() {
    for (size_t at = 0; at < whole.size(); ++at) {
      if (launch_at(at) == nullptr) continue;
      Kernel kernel = kernel_at(at);
      const std::vector<int>& buffers = launch_at(at)->buffers;
      for (int written = 0; written < buffers.size(); ++written) {
        for (int read = 0; read < buffers.size(); ++read) {
          if (is_inner(buffers[read]) && std::ranges::count(tile.inner, buffers[written]) == 0 &&
              !is_used_after(buffers[read], at) && allow_in_place(kernel, {read, written}))
            result.hosts[buffers[read]] = buffers[written];
        }
      }
    }
  }

  // The sizes that the kernel lists already are a block's, and not the plan's.
  step::Launch add_kernel(Kernel kernel, std::vector<int> buffers, size_t at,
                          const std::string& suffix) {
    const size_t own = kernel.sizes.size();
    finish_signature(kernel, buffers);
    kernel.name += suffix;
    kernel.stem += suffix;
    verify(kernel);
    step::Launch launch{static_cast<int>(plan.kernels.size()),
                        plan.registers_for({kernel.sizes.begin() + own, kernel.sizes.end()}),
                        std::move(buffers)};
    plan.kernels.push_back(
        {std::make_shared<const Kernel>(std::move(kernel)), tile.stages[at].group, {}, true});
    return launch;
  }

  void add_body(size_t at) {
    std::vector<int> buffers = launch_at(at)->buffers;
    const BlockAxes& axes = tile.stages[at].axes;
    Kernel kernel = kernel_at(at);
    if (!limits[at].empty()) {
      kernel = with_limits_checked(kernel, axes, limits[at]);
      int& within = result.mask.value().within;
      if (within == none) within = plan.add_temporary(kernel.buffers.back());
      buffers.push_back(within);
    }
    std::vector<bool> inner;
    std::ranges::transform(buffers, std::back_inserter(inner), [&](int x) { return is_inner(x); });
    kernel = on_block(kernel, axes, inner, !tile.has_whole_rows || result.mask);
    for (int read = 0; read < buffers.size(); ++read) {
      const auto host = result.hosts.find(buffers[read]);
      const auto written =
          host == result.hosts.end() ? buffers.end() : std::ranges::find(buffers, host->second);
      if (written != buffers.end() && kernel.buffers[written - buffers.begin()].written)
        kernel.buffers[read].in_place = kernel.buffers[written - buffers.begin()].in_place = true;
    }
    for (int written = 0; written < buffers.size(); ++written) {
      if (!inner[written] || !kernel.buffers[written].written) continue;
      for (int read = 0; read < buffers.size(); ++read) {
        if (inner[read] && !kernel.buffers[read].written && !is_used_after(buffers[read], at) &&
            may_pair(kernel, {read, written}) && allow_in_place(kernel, {read, written}))
          result.inner[buffers[written]] = result.inner.at(buffers[read]);
      }
      add_room(buffers[written]);
    }
    result.stages.emplace_back(add_kernel(std::move(kernel), buffers, at, "_block"));
  }

  // Why the points that a mask in one of the stages drops must be computed all the same.
  const char* obstacle(size_t stage, const Dropped& mask, std::vector<Limits>& needed) const {
    std::map<int, std::optional<Known>> held;
    bool has_summed_rows = false;
    for (size_t at = 0; at < whole.size(); ++at) {
      if (const auto* product = std::get_if<step::Multiply>(&whole[at])) {
        if (tile.stages[at].along[2] == Along::depth) {
          if (!is_inner(product->result.buffer)) return "a wide value is stored";
          continue;
        }
        const bool is_left = tile.stages[at].along[1] == Along::depth;
        if (held[(is_left ? product->a : product->b).buffer] != Known{0})
          return "what is masked is not 0 where it is multiplied";
        has_summed_rows |= tile.stages[at].along[2] == Along::rows;
        continue;
      }
      const std::vector<int>& buffers = launch_at(at)->buffers;
      Constants known;
      for (const int buffer : buffers) known.push_back(held[buffer]);
      if (!ignores(kernel_at(at), tile.stages[at].axes,
                   at == stage ? std::optional(mask) : std::nullopt, known, needed[at]))
        return "what is masked still counts in a reduction, or has an index to check";
      if (is_on_gpu && !needed[at].empty()) return "the mask is finite";
      // A block whose check fails starts again.
      if (has_summed_rows && !needed[at].empty()) return "the mask is finite, and is checked late";
      for (const Instruction& in : kernel_at(at).code) {
        if (!in.is_sink() || in.per_row) continue;
        if (!is_inner(buffers[in.buffer])) return "a wide value is stored";
        held[buffers[in.buffer]] = known[in.buffer];
      }
    }
    return nullptr;
  }

  void add_mask() {
    std::set<int> written;
    for (size_t at = 0; at < whole.size() && !result.mask; ++at) {
      if (launch_at(at) == nullptr) {
        written.insert(std::get<step::Multiply>(whole[at]).result.buffer);
        continue;
      }
      std::vector<bool> late;
      for (const int buffer : launch_at(at)->buffers) {
        if (kernel_at(at).buffers[late.size()].written) written.insert(buffer);
        late.push_back(written.contains(buffer));
      }
      std::vector<Dropped> masks = masks_in(kernel_at(at), tile.stages[at].axes, late);
      std::erase_if(masks, [&](const Dropped& mask) {
        std::vector<Limits> needed = limits;
        const char* const reason = obstacle(at, mask, needed);
        if (reason != nullptr) result.unmasked = reason;
        if (reason == nullptr) limits = std::move(needed);
        return reason != nullptr;
      });
      if (!masks.empty()) add_probe(at, masks);
    }
  }

  void add_probe(size_t at, const std::vector<Dropped>& masks) {
    const BlockAxes& axes = tile.stages[at].axes;
    auto [kernel, steps, row_step] = probe_of(kernel_at(at), axes, masks);
    std::vector<int> buffers = launch_at(at)->buffers;
    const int buffer = buffers.emplace_back(plan.add_temporary(kernel.buffers.back()));
    Shape extents;
    for (const int axis : axes.batch) extents.push_back(kernel_at(at).axes[axis].extent);
    const Domain domain;
    for (size_t axis = 0; axis < steps.size(); ++axis)
      range_offset = range_offset + steps[axis] * kernel_at(at).axes[axes.batch[axis]].index;
    range_offset =
        on_domain(kernel_at(at), axes, range_offset, domain.item, 0, 0) + row_step * domain.row;
    result.mask = {add_kernel(std::move(kernel), std::move(buffers), at, "_probe"), buffer,
                   plan.registers_for(extents), plan.registers_for(steps),
                   plan.sizes.add(row_step)};
  }
};

}  // namespace

step::Tile plan_tile(const Tile& tile, std::span<const Step> whole, Device device, std::string name,
                     Plan& plan) {
  TilePlanner planner{tile, whole, plan, device != Device::cpu(), std::move(name)};
  return planner.is_on_gpu ? planner.sweeps() : planner.blocks();
}

}  // namespace frit
