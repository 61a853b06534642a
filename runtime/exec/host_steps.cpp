// The steps that pass whole values around: loops, branches, and the work on arrays.

#include <algorithm>

#include "runtime/copy.h"
#include "runtime/exec/call.h"
#include "runtime/exec/print.h"
#include "support/fail.h"

namespace frit {
namespace {

// An array that may be changed: the value itself if no one else holds it.
HostValuePtr writable(HostValuePtr value) {
  if (value.use_count() > 1) value = std::make_shared<HostValue>(value->array);
  return value;
}

// Elements [start, start + length) of an axis. A piece of a stack has a length of 1, and no axis.
Tensor piece_of(const Tensor& whole, int axis, int64_t start, int64_t length, bool of_stack) {
  Tensor::Sizes shape = whole.shape();
  Tensor::Sizes strides = whole.strides();
  const int64_t offset = whole.numel() > 0 ? start * strides[axis] : 0;
  shape[axis] = length;
  if (of_stack) {
    shape.erase(shape.begin() + axis);
    strides.erase(strides.begin() + axis);
  }
  return view_of(whole, std::move(shape), std::move(strides), offset);
}

// Each kind of work gives the step's result. It may take its operands away.
struct HostWork {
  const step::Host& step;
  std::span<HostValuePtr> operands;
  const int64_t* registers;
  const Runnable& runnable;
  CallContext& context;
  Stream stream = context.options.stream;

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    throw Error(step.error_prefix + fmt::format(format, std::forward<Args>(args)...));
  }

  bool holds(const HostValue& flag) const {
    if (flag.tensor.device() == Device::cpu())
      return *static_cast<const uint8_t*>(flag.tensor.data()) != 0;
    uint8_t value = 0;
    context.read(&value, flag.tensor.data(), 1, *runnable.backend, step.error_prefix);
    return value != 0;
  }

  // Gives a region the sizes that it needs from outside, and finds its inputs among the operands.
  std::span<HostValuePtr> enter(Call& region, const host::Entry& entry) const {
    std::ranges::transform(entry.symbols, region.registers(),
                           [&](Register size) { return registers[size]; });
    return operands.subspan(entry.first_operand, region.plan().inputs);
  }

  // An input that is not kept is given away, so that the region may reuse its memory.
  static void run(Call& region, std::span<HostValuePtr> inputs, const std::vector<bool>& kept) {
    for (const auto& [symbol, input, axis] : region.plan().on_entry)
      region.registers()[symbol] = inputs[input]->tensor.shape()[axis];
    for (int i = 0; i < inputs.size(); ++i)
      region.give(i, !kept.empty() && kept[i] ? inputs[i] : std::move(inputs[i]));
    region.run();
  }

  HostValuePtr operator()(const host::Loop& loop) const {
    Call body(runnable.regions[loop.body.region], context);
    const std::span<HostValuePtr> state = enter(body, loop.body);
    auto results = std::make_shared<HostValue>();
    std::vector<bool> kept(state.size(), true);
    for (const int use : loop.uses) {
      results->fields.push_back(use == host::Loop::collected ? std::make_shared<HostValue>()
                                                             : nullptr);
      if (use >= 0) kept[use] = false;
    }

    bool running = loop.count || holds(*operands.back());
    for (int64_t trip = 0; loop.count ? trip < registers[*loop.count] : running; ++trip) {
      if (!loop.count && trip >= std::min(loop.max_iterations, context.options.max_iterations))
        refuse("still running after the limit of {} iterations", trip);
      if (loop.step) body.registers()[*loop.step] = trip;
      run(body, state, kept);
      for (size_t port = 0; port < loop.uses.size(); ++port) {
        HostValuePtr value = std::move(body.returned[port]);
        switch (const int use = loop.uses[port]) {
          case host::Loop::running: running = holds(*value); break;
          case host::Loop::collected: results->fields[port]->array.set(trip, value); break;
          default: state[use] = std::move(value);
        }
      }
    }
    for (size_t port = 0; port < loop.uses.size(); ++port) {
      if (loop.uses[port] >= 0) results->fields[port] = std::move(state[loop.uses[port]]);
    }
    return results;
  }

  HostValuePtr operator()(const host::Branch& branch) const {
    const bool first = holds(*operands[0]);
    const auto unused = first ? operands.subspan(branch.otherwise.first_operand)
                              : operands.first(branch.otherwise.first_operand);
    std::ranges::fill(unused, nullptr);
    const host::Entry& entry = first ? branch.then : branch.otherwise;
    Call taken(runnable.regions[entry.region], context);
    run(taken, enter(taken, entry), {});

    auto results = std::make_shared<HostValue>();
    const size_t first_outputs = runnable.regions[branch.then.region].plan->outputs;
    results->fields.resize(first_outputs + runnable.regions[branch.otherwise.region].plan->outputs);
    std::ranges::move(taken.returned, &results->fields.data()[first ? 0 : first_outputs]);
    return results;
  }

  HostValuePtr operator()(const host::Field& field) const {
    HostValuePtr found;
    for (const int which : field.among) {
      HostValuePtr& value = operands[0]->fields[which];
      if (value != nullptr) found = field.sole ? std::move(value) : value;
    }
    if (!field.as_array) return found;
    auto result = std::make_shared<HostValue>();
    result->array.set(0, std::move(found));
    return result;
  }

  // The array that is the first operand.
  const HostArray& array() const { return operands[0]->array; }

  HostValuePtr element_at(int64_t index) const {
    if (HostValuePtr element = array().get(index)) return element;
    refuse("element {} of an array of length {} was never written", index, array().length());
  }

  std::vector<const Tensor*> all_elements() const {
    std::vector<const Tensor*> elements(array().count());
    for (int64_t i = 0; i < array().count(); ++i) elements[i] = &element_at(i)->tensor;
    return elements;
  }

  // The result's shape, with -1 for the sizes that the step binds.
  Tensor::Sizes expected_shape() const {
    Tensor::Sizes shape(step.shape.size());
    std::ranges::transform(step.shape, shape.begin(), [&](const step::Host::Size& size) {
      return size.binds ? -1 : registers[size.size];
    });
    return shape;
  }

  // A tensor with no elements, which is there for its sizes.
  HostValuePtr carrier_of(Tensor::Sizes shape) const {
    return std::make_shared<HostValue>(
        Tensor::borrow(nullptr, boolean, std::move(shape), {}, runnable.device));
  }

  HostValuePtr sum_of(HostValuePtr a, HostValuePtr b) const {
    if (a->tensor.defined()) {
      if (a->tensor.shape() != b->tensor.shape())
        refuse("cannot add {} and {}", a->tensor.str(), b->tensor.str());
      HostValuePtr sum = context.allocate(a->tensor.dtype(), a->tensor.shape(), runnable.device);
      add_strided(sum->tensor, a->tensor, b->tensor, stream);
      return sum;
    }
    if (a->array.count() < b->array.count()) std::swap(a, b);
    a = writable(std::move(a));
    b->array.for_each([&](int64_t index, const HostValuePtr& term) {
      HostValuePtr before = a->array.get(index);
      a->array.set(index, before != nullptr ? sum_of(std::move(before), term) : term);
    });
    return a;
  }

  HostValuePtr operator()(host::Pack /*pack*/) const { return carrier_of(expected_shape()); }
  HostValuePtr operator()(host::Measure /*measure*/) const {
    return carrier_of({0, array().length()});
  }
  HostValuePtr operator()(host::Empty /*empty*/) const { return std::make_shared<HostValue>(); }
  HostValuePtr operator()(host::Add /*add*/) const {
    return sum_of(std::move(operands[0]), std::move(operands[1]));
  }

  HostValuePtr operator()(const host::Print& print) const {
    print_tensor(print.label, operands[0]->tensor.to(Device::cpu(), stream));
    return carrier_of({0});
  }

  HostValuePtr operator()(host::Set set) const {
    const int64_t index = registers[set.index];
    if (index == INT64_MAX) refuse("the index {} is too large", index);
    HostValuePtr result = writable(std::move(operands[0]));
    result->array.set(index, operands.size() > 1 ? std::move(operands[1]) : nullptr);
    return result;
  }

  HostValuePtr operator()(host::Get get) const {
    if (!get.or_zeros) return element_at(registers[get.index]);
    if (HostValuePtr element = array().get(registers[get.index])) return element;
    if (step.type.nesting > 0) return std::make_shared<HostValue>();
    HostValuePtr zeros = context.allocate(step.type.dtype, expected_shape(), runnable.device);
    runnable.backend->zero(zeros->tensor.data(), bytes_of(zeros->tensor), stream);
    return zeros;
  }

  HostValuePtr operator()(host::Has has) const {
    // On the host, where a branch can read it without a wait.
    HostValuePtr result = context.allocate(boolean, {}, Device::cpu());
    result->tensor.elements<bool>()[0] =
        has.index ? array().get(registers[*has.index]) != nullptr : array().count() > 0;
    return result;
  }

  HostValuePtr operator()(host::Sizes sizes) const {
    std::vector<int64_t> values;
    for (const Tensor* element : all_elements()) values.push_back(element->shape()[sizes.axis]);
    HostValuePtr result = context.allocate(i64, {std::ssize(values)}, runnable.device);
    const Tensor& to = result->tensor;
    if (!values.empty()) runnable.backend->upload(to.data(), values.data(), bytes_of(to), stream);
    return result;
  }

  HostValuePtr operator()(host::Join join) const {
    const auto [axis, stacks] = join;
    const std::vector<const Tensor*> elements = all_elements();
    Tensor::Sizes shape = elements.empty() ? expected_shape() : elements[0]->shape();
    if (std::ranges::count(shape, -1) > 0) refuse("the array is empty, so the result has no shape");
    if (stacks && !elements.empty()) shape.insert(shape.begin() + axis, 0);
    shape[axis] = 0;
    for (size_t i = 0; i < elements.size(); ++i) {
      Tensor::Sizes others = elements[i]->shape();
      const int64_t length = stacks ? 1 : std::exchange(others[axis], elements[0]->shape()[axis]);
      shape[axis] = checked_add(shape[axis], length);
      if (others == elements[0]->shape()) continue;
      refuse("element 0 is {}, but element {} is {}{}", elements[0]->str(), i, elements[i]->str(),
             stacks ? "" : fmt::format("; they may differ only in axis {}", axis));
    }

    HostValuePtr result = context.allocate(step.type.dtype, std::move(shape), runnable.device);
    int64_t start = 0;
    for (const Tensor* element : elements) {
      const int64_t length = stacks ? 1 : element->shape()[axis];
      copy_strided(piece_of(result->tensor, axis, start, length, stacks), *element, stream);
      start += length;
    }
    return result;
  }

  HostValuePtr operator()(host::Split split) const {
    const Tensor& whole = operands[0]->tensor;
    const int64_t extent = whole.shape()[split.axis];
    const bool unstacks = operands.size() == 1;
    Tensor sizes;
    std::span<const int64_t> lengths;
    if (!unstacks) {
      sizes = operands[1]->tensor.to(Device::cpu(), stream).contiguous();
      lengths = sizes.elements<int64_t>();
      int64_t total = 0;
      for (const int64_t length : lengths) {
        if (length < 0) refuse("the size {} is negative", length);
        total = checked_add(total, length);
      }
      if (total != extent) {
        refuse("the sizes add up to {}, but axis {} of {} has {}", total, split.axis, whole.str(),
               extent);
      }
    }
    auto result = std::make_shared<HostValue>();
    for (int64_t i = 0, start = 0; i < (unstacks ? extent : std::ssize(lengths)); ++i) {
      context.check_cancelled();
      const int64_t length = unstacks ? 1 : lengths[i];
      result->array.set(
          i, std::make_shared<HostValue>(piece_of(whole, split.axis, start, length, unstacks)));
      start += length;
    }
    return result;
  }
};

}  // namespace

HostValuePtr Call::hand_over(const Handover& handover) {
  Slot& slot = slots_[handover.buffer];
  if (slot.value == nullptr) {
    slot.value = std::make_shared<HostValue>(tensor_of(handover.buffer));
    if (std::exchange(slot.memory, nullptr) != nullptr) context_.entrust(*slot.value, slot.bytes);
    slot.tensor = &slot.value->tensor;
  }
  HostValuePtr value = handover.last ? std::exchange(slot, {}).value : slot.value;
  if (!handover.shape) return value;
  auto reshaped = std::make_shared<HostValue>(
      view_of(value->tensor.contiguous(options_.stream), values_of(*handover.shape)));
  if (value.use_count() == 1) context_.entrust(*reshaped, std::exchange(value->counted_bytes, 0));
  return reshaped;
}

void Call::perform(const step::Host& step) {
  const bool runs_regions = std::holds_alternative<host::Loop>(step.work) ||
                            std::holds_alternative<host::Branch>(step.work);
  llvm::SmallVector<HostValuePtr, 4> operands;
  for (const Handover& operand : step.operands) {
    if (!runs_regions || operand.shape) move_to_device(operand.buffer);
    operands.push_back(hand_over(operand));
  }
  const HostWork work{step, operands, registers(), runnable_, context_};
  HostValuePtr result = std::visit(work, step.work);
  for (size_t axis = 0; axis < step.shape.size(); ++axis) {
    const auto [size, binds] = step.shape[axis];
    if (binds) registers_[size] = result->tensor.shape()[axis];
    if (registers_[size] != result->tensor.shape()[axis])
      work.refuse("expected {} with {} in axis {}, got {}", step.type.str(), registers_[size], axis,
                  result->tensor.str());
  }
  known_symbols_ += step.bound;
  give(step.result, std::move(result));
  if (step.type.nesting == 0) observe("the host", step.result);
}

void Call::perform(const step::Return& step) {
  returned.resize(plan_.outputs);
  for (size_t i = 0; i < step.ports.size(); ++i) {
    move_to_device(step.values[i].buffer);
    returned[step.ports[i]] = hand_over(step.values[i]);
  }
}

}  // namespace frit
