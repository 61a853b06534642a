#include "runtime/exec/arranged_call.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "runtime/copy.h"
#include "runtime/exec/overlap.h"

namespace frit {
namespace {

// By falling stride. An axis that has one element, or repeats one, says nothing, and so stays with
// the axis before it.
MemoryOrder order_of(const Tensor& tensor) {
  if (tensor.is_contiguous()) return {};
  const Tensor::Sizes& strides = tensor.strides();
  MemoryOrder order;
  Tensor::Sizes keys(tensor.rank());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (strides[axis] == 0) order.repeated.push_back(axis);
    const bool moves = tensor.shape()[axis] > 1 && strides[axis] != 0;
    keys[axis] = moves ? std::abs(strides[axis]) : axis > 0 ? keys[axis - 1] : INT64_MAX;
  }
  if (std::ranges::is_sorted(keys, std::greater())) return order;
  order.axes.resize(tensor.rank());
  std::iota(order.axes.begin(), order.axes.end(), 0);
  std::ranges::stable_sort(order.axes, std::greater(), [&](int axis) { return keys[axis]; });
  return order;
}

// Axis i of the result is axis `order.axes[i]` of the tensor.
Tensor in_order(const Tensor& tensor, const MemoryOrder& order) {
  Tensor::Sizes distinct = tensor.shape();
  for (const int axis : order.repeated) distinct[axis] = 1;
  Tensor::Sizes shape = distinct;
  Tensor::Sizes strides = tensor.strides();
  for (size_t axis = 0; axis < order.axes.size(); ++axis) {
    shape[axis] = distinct[order.axes[axis]];
    strides[axis] = tensor.strides()[order.axes[axis]];
  }
  return view_of(tensor, std::move(shape), std::move(strides));
}

bool has_no_gaps(const Tensor& tensor) {
  return tensor.is_contiguous() || in_order(tensor, {order_of(tensor).axes}).is_contiguous();
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape() || a.device() != b.device()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return true;
}

// The caller's buffers that are inputs. Any that could not be written are left for Call to refuse.
std::vector<Update> updates_among(CallInputs inputs, const RunOptions& options, Device device) {
  std::vector<Update> updates;
  if (options.outputs.empty()) return updates;
  llvm::SmallVector<std::pair<const void*, int>, 16> by_address;
  for (int at = 0; at < inputs.size(); ++at) by_address.emplace_back(inputs[at]->data(), at);
  std::ranges::sort(by_address);
  for (int port = 0; port < options.outputs.size(); ++port) {
    const Tensor& given = options.outputs[port];
    if (!given.defined() || given.numel() == 0 || given.device() != device) continue;
    const auto there = std::ranges::equal_range(by_address, given.data(), std::less(),
                                                &std::pair<const void*, int>::first);
    const auto* const same = std::ranges::find_if(
        there, [&](const auto& entry) { return is_same_view(*inputs[entry.second], given); });
    if (same != there.end() && !may_overlap_itself(given))
      updates.push_back({same->second, port, Update::Kind::required, has_no_gaps(given)});
  }
  return updates;
}

void add_updates(Arrangement& arrangement, CallInputs inputs, const RunOptions& options,
                 const CompileOptions& compiled, const Plan& plan) {
  arrangement.updates = updates_among(inputs, options, compiled.device);
  if (arrangement.updates.empty() && options.donated.empty()) return;
  const std::vector<bool> shared = overlapping(inputs);
  std::vector<bool> taken(inputs.size());
  std::vector<const Tensor*> written;
  for (Update& update : arrangement.updates) {
    if (shared[update.input]) update.kind = Update::Kind::copied;
    taken[update.input] = true;
    written.push_back(inputs[update.input]);
  }
  if (const auto [later, earlier] = first_overlap(written, 0); later < written.size()) {
    const auto name = [&](size_t at) {
      return plan.slots[plan.inputs + arrangement.updates[at].output].buffer.name;
    };
    fail("output {}: its buffer overlaps output {}", name(later), name(earlier));
  }
  for (const int at : options.donated) {
    if (at < 0 || at >= inputs.size())
      fail("cannot donate input {}: the program has {}", at, inputs.size());
    const Tensor& input = *inputs[at];
    const bool suits = compiled.keep_layout ? has_no_gaps(input) : input.is_contiguous();
    if (!suits || shared[at] || taken[at] || input.device() != compiled.device) continue;
    taken[at] = true;
    arrangement.donated.push_back(at);
  }
}

RunOptions as_planned(RunOptions options, const Rearranged& rearranged) {
  for (const Update& update : rearranged.planned.groups.roots.updates) {
    if (update.output < options.outputs.size()) options.outputs[update.output] = {};
  }
  for (size_t port = 0; port < options.outputs.size(); ++port) {
    Tensor& given = options.outputs[port];
    if (given.defined()) given = in_order(given, {rearranged.outputs[port]});
  }
  return options;
}

}  // namespace

Arrangement arrangement_of(CallInputs inputs, const RunOptions& options,
                           const CompileRequest& request, const Plan& usual, bool backward) {
  Arrangement arrangement{.backward = backward};
  for (int at = 0; at < inputs.size(); ++at) {
    if (inputs[at] == nullptr || inputs[at]->is_contiguous()) continue;
    if (MemoryOrder order = order_of(*inputs[at]); order != MemoryOrder())
      arrangement.inputs[at] = std::move(order);
  }
  // What a forward pass saves may be an input, which must then stay as it is.
  if (!request.differentiated || (backward && !options.donated.empty()))
    add_updates(arrangement, inputs, options, request.options, usual);
  for (int port = 0; port < options.outputs.size(); ++port) {
    const Tensor& given = options.outputs[port];
    if (!given.defined()) continue;
    const bool fits = given.rank() == usual.slots[usual.inputs + port].buffer.type.shape.size();
    arrangement.outputs[port] = fits ? order_of(given).axes : AxisOrder();
  }
  return arrangement;
}

ArrangedCall::ArrangedCall(const Runnable& runnable, const Rearranged* rearranged,
                           const RunOptions& options, const Observer* observer)
    : rearranged_(rearranged),
      options_(rearranged != nullptr ? std::optional(as_planned(options, *rearranged))
                                     : std::nullopt),
      context(options_ ? *options_ : options),
      call(runnable, context, observer) {}

void ArrangedCall::run(CallInputs inputs) {
  for (int at = 0; at < inputs.size(); ++at) {
    if (inputs[at] != nullptr) call.lend(at, *inputs[at]);
  }
  if (rearranged_ == nullptr) return call.run();
  views_.reserve(rearranged_->inputs.size());
  for (const auto& [at, order] : rearranged_->inputs)
    call.lend(at, views_.emplace_back(in_order(*inputs[at], order)));
  call.run();
  for (size_t port = 0; port < call.outputs.size(); ++port) {
    if (const AxisOrder& order = rearranged_->outputs[port]; !order.empty())
      call.outputs[port] = in_order(call.outputs[port], {inverse_of(order)});
  }
}

}  // namespace frit
