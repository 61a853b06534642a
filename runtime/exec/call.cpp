#include "runtime/exec/call.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "frit/embedding.h"
#include "runtime/copy.h"
#include "runtime/exec/overlap.h"
#include "runtime/exec/signature.h"

namespace frit {
namespace {

void check_fits(const Tensor& given, const Buffer& output, const Tensor::Sizes& shape) {
  if (given.dtype() == output.type.dtype && given.shape() == shape) return;
  fail("output {}: the result is {}, but the buffer for it is {}", output.name,
       to_string(output.type.dtype, shape), given.str());
}

}  // namespace

void CallContext::check_cancelled() const {
  if (options.cancel != nullptr && options.cancel->load()) fail("the call was cancelled");
  Watcher::ask();
}

void CallContext::read(void* to, const void* from, size_t bytes, Backend& backend,
                       std::string_view place) const {
  if (backend.is_capturing(options.stream)) {
    fail(
        "{}the host must read a size or a condition from the GPU, so this program cannot be "
        "captured in a CUDA graph",
        place);
  }
  backend.download(to, from, bytes, options.stream);
}

void CallContext::count(int64_t bytes) {
  held_ += bytes;
  peak_ = std::max(peak_,
                   held_ - (released_ != nullptr ? released_->load(std::memory_order_relaxed) : 0));
}

void CallContext::entrust(HostValue& value, int64_t bytes) {
  if (released_ == nullptr) released_ = std::make_shared<std::atomic<int64_t>>();
  value.counted_bytes = bytes;
  value.released = released_;
}

HostValuePtr CallContext::allocate(DType dtype, Tensor::Sizes shape, Device device) {
  auto value =
      std::make_shared<HostValue>(Tensor::empty(dtype, std::move(shape), device, options.stream));
  entrust(*value, bytes_of(value->tensor));
  count(value->counted_bytes);
  return value;
}

Call::Call(const Runnable& runnable, CallContext& context, const Observer* observer)
    : runnable_(runnable),
      plan_(*runnable.plan),
      context_(context),
      options_(context.options),
      observer_(observer),
      slots_(plan_.slots.size()) {
  registers_.resize_for_overwrite(plan_.sizes.registers());
}

void Call::lend(int input, const Tensor& tensor) {
  Slot& slot = slots_[input];
  slot.argument = {tensor.data(), tensor.strides().data(),
                   tensor.device() != runnable_.device && tensor.defined()};
  slot.bytes = bytes_of(tensor);
  slot.dense = tensor.is_contiguous();
  slot.tensor = &tensor;
}

void Call::give(int input, HostValuePtr value) {
  lend(input, value->tensor);
  slots_[input].value = std::move(value);
}

void Call::run() {
  known_symbols_ = plan_.given;
  check_given_outputs();
  const auto take = [this]<class Kind>(const Kind& step) {
    // These take time, or end the body of a loop.
    if constexpr (std::same_as<Kind, step::Launch> || std::same_as<Kind, step::Multiply> ||
                  std::same_as<Kind, step::Sort> || std::same_as<Kind, step::Tile> ||
                  std::same_as<Kind, step::Host> || std::same_as<Kind, step::Return>) {
      if (!is_updating_) context_.check_cancelled();
    }
    perform(step);
  };
  for (next_step_ = 0; next_step_ < plan_.steps.size();)
    std::visit(take, plan_.steps[next_step_++]);
}

Tensor::Sizes Call::values_of(const std::vector<Register>& sizes) const {
  Tensor::Sizes values(sizes.size());
  std::ranges::transform(sizes, values.begin(), [&](Register size) { return registers_[size]; });
  return values;
}

Tensor Call::tensor_of(int buffer) const {
  const Slot& slot = slots_[buffer];
  if (slot.tensor != nullptr) return *slot.tensor;
  const auto& [declared, shape, home] = plan_.slots[buffer];
  return Tensor::borrow(slot.argument.data, declared.type.dtype, values_of(shape), {},
                        runnable_.device, slot.memory);
}

void Call::move_to_device(int buffer) {
  const Slot& slot = slots_[buffer];
  if (!slot.argument.on_host) return;
  HostValuePtr copy = context_.allocate(slot.tensor->dtype(), {}, runnable_.device);
  runnable_.backend->upload(copy->tensor.data(), slot.argument.data, slot.bytes, options_.stream);
  give(buffer, std::move(copy));
}

void Call::perform(const step::Evaluate& step) {
  plan_.sizes.run(registers_.data(), step.from, step.to);
}

void Call::perform(const step::Check& step) {
  enforce(step, std::span(plan_.symbols).first(known_symbols_), registers_.data());
}

void Call::perform(const step::ReadSize& step) {
  int64_t& size = registers_[step.symbol];
  const BufferArgument& buffer = slots_[step.buffer].argument;
  if (buffer.on_host) {
    std::memcpy(&size, buffer.data, sizeof size);
  } else {
    context_.read(&size, buffer.data, sizeof size, *runnable_.backend, step.error_prefix);
  }
  if (size < 0) fail("{}the size or index {} is negative", step.error_prefix, size);
  ++known_symbols_;
}

void Call::perform(const step::Allocate& step) {
  if (step.donor != none && take_memory(step.donor, step.buffer)) return;
  const auto& [buffer, shape, home] = plan_.slots[step.buffer];
  if (home != none) {
    const Tensor& input = *slots_[home].tensor;
    outputs.resize(plan_.outputs);
    if (buffer.role == Buffer::Role::output) outputs[buffer.port] = input;
    if (buffer.type == plan_.slots[home].buffer.type) return lend(step.buffer, input);
    return give(step.buffer, std::make_shared<HostValue>(view_of(input, values_of(shape))));
  }
  if (buffer.role == Buffer::Role::output) return place_output(step.buffer);
  auto bytes = static_cast<int64_t>(size_of(buffer.type.dtype));
  for (const Register size : shape) bytes = checked_mul(bytes, registers_[size]);
  Slot& slot = slots_[step.buffer];
  slot.memory = ForeignMemory::allocate(runnable_.device, buffer.type.dtype, bytes);
  if (slot.memory == nullptr) slot.memory = runnable_.backend->allocate(bytes, options_.stream);
  slot.argument.data = slot.memory.get();
  context_.count(slot.bytes = bytes);
}

void Call::perform(const step::Adopt& step) {
  const bool copies = !step.parts || registers_[*step.parts] == 1;
  if (step.possible && copies && take_memory(step.from, step.to)) next_step_ += 2;
}

bool Call::take_memory(int giver, int taker) {
  Slot& from = slots_[giver];
  const auto& [buffer, shape, home] = plan_.slots[taker];
  const bool alone = from.value != nullptr
                         ? from.value.use_count() == 1 && from.tensor->owner().use_count() == 1
                         : from.memory.use_count() == 1;
  if (!alone || !from.dense || from.argument.on_host ||
      reinterpret_cast<uintptr_t>(from.argument.data) % 64 != 0 || given_for(buffer) != nullptr)
    return false;
  std::shared_ptr<void> memory =
      from.value != nullptr ? from.tensor->owner() : std::exchange(from.memory, nullptr);
  if (from.value != nullptr)
    context_.count(from.bytes - std::exchange(from.value->counted_bytes, 0));
  if (buffer.role == Buffer::Role::output) {
    outputs.resize(plan_.outputs);
    lend(taker,
         outputs[buffer.port] = Tensor::borrow(from.argument.data, buffer.type.dtype,
                                               values_of(shape), {}, runnable_.device, memory));
  } else {
    slots_[taker] = {
        {from.argument.data, nullptr}, from.bytes, true, nullptr, std::move(memory), {}};
  }
  return true;
}

const Tensor* Call::given_for(const Buffer& buffer) const {
  const bool given = buffer.role == Buffer::Role::output && buffer.port < options_.outputs.size() &&
                     options_.outputs[buffer.port].defined();
  return given ? &options_.outputs[buffer.port] : nullptr;
}

void Call::perform(const step::Free& step) {
  Slot& slot = slots_[step.buffer];
  if (slot.memory != nullptr) context_.count(-slot.bytes);
  slot = {};
}

void Call::perform(const step::BeginUpdates& /*step*/) {
  context_.check_cancelled();
  is_updating_ = true;
  if (options_.began_updating != nullptr) *options_.began_updating = true;
}

void Call::perform(const step::CopyBack& step) {
  const Buffer& buffer = plan_.slots[step.output].buffer;
  const Tensor& input = *slots_[step.input].tensor;
  Tensor& output = outputs[buffer.port];
  check_fits(input, buffer, output.shape());
  copy_strided(input, output, options_.stream);
  output = input;
}

void Call::place_output(int id) {
  const auto& [buffer, sizes, home] = plan_.slots[id];
  outputs.resize(plan_.outputs);
  Tensor& tensor = outputs[buffer.port];
  Tensor::Sizes shape = values_of(sizes);
  if (const Tensor* given = given_for(buffer)) {
    check_fits(tensor = *given, buffer, shape);
  } else {
    tensor = Tensor::empty(buffer.type.dtype, std::move(shape), runnable_.device, options_.stream);
    context_.count(bytes_of(tensor));
  }
  lend(id, tensor);
}

void Call::check_given_outputs() const {
  const bool has_output_buffers = plan_.inputs < plan_.slots.size() &&
                                  plan_.slots[plan_.inputs].buffer.role == Buffer::Role::output;
  if (options_.outputs.empty() || !has_output_buffers) return;
  llvm::SmallVector<const Tensor*, 16> tensors;
  for (size_t input = 0; input < plan_.inputs; ++input) tensors.push_back(slots_[input].tensor);
  for (const Tensor& given : options_.outputs) tensors.push_back(&given);
  const auto [later, earlier] = first_overlap(tensors, plan_.inputs);
  for (size_t id = plan_.inputs; id < tensors.size(); ++id) {
    const Tensor& given = *tensors[id];
    const std::string& name = plan_.slots[id].buffer.name;
    if (!given.defined()) continue;
    if (given.device() != runnable_.device) {
      fail("output {}: its buffer is on {}, but the program runs on {}", name, given.device().str(),
           runnable_.device.str());
    }
    if (may_overlap_itself(given))
      fail("output {}: its buffer's strides make elements overlap", name);
    if (id != later) continue;
    fail("output {}: its buffer overlaps {} {}", name, earlier < plan_.inputs ? "input" : "output",
         plan_.slots[earlier].buffer.name);
  }
}

void Call::observe(std::string_view writer, int buffer) const {
  if (observer_ != nullptr)
    (*observer_)(std::string(writer), plan_.slots[buffer].buffer, tensor_of(buffer));
}

void Call::perform(const step::Launch& step) {
  llvm::SmallVector<int64_t, 64> sizes;
  llvm::SmallVector<BufferArgument, 64> buffers;
  bool dense = true;
  for (const Register size : step.sizes) sizes.push_back(registers_[size]);
  for (const int buffer : step.buffers) {
    buffers.push_back(slots_[buffer].argument);
    dense &= slots_[buffer].dense;
  }
  const std::shared_ptr<const Kernel>& kernel = plan_.kernels[step.kernel].kernel;
  timed(step, step.buffers, [&](std::string* variant) {
    runnable_.kernels[step.kernel]->launch({kernel, sizes, buffers, dense, options_.stream, variant,
                                            options_.deterministic, options_.fatal_faults,
                                            [this] { compile_ahead(); }});
  });
  for (size_t i = 0; i < step.buffers.size() && observer_ != nullptr; ++i) {
    if (kernel->buffers[i].written) observe(kernel->name, step.buffers[i]);
  }
}

void Call::perform(const step::Tile& step) {
  const std::optional<cpu::Grid> grid = grid_of(step);
  if (!grid && !can_sweep(step)) return;
  const auto replaced = std::span(plan_.steps).first(end_of(step, next_step_)).subspan(next_step_);
  std::vector<int> buffers;
  for (const Step& any : replaced) {
    const auto* allocate = std::get_if<step::Allocate>(&any);
    if (allocate != nullptr && !step.inner.contains(allocate->buffer) &&
        !step.hosts.contains(allocate->buffer))
      perform(step::Allocate{allocate->buffer});
    if (options_.profile != nullptr)
      std::ranges::copy(buffers_used_by(any), std::back_inserter(buffers));
  }
  for (const auto& [guest, host] : step.hosts)
    slots_[guest] = {.argument = {slots_[host].argument.data, nullptr}};
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  timed(step, buffers, [&](std::string* variant) {
    if (!grid) return run_sweeps(step, variant);
    if (variant != nullptr) *variant = fmt::format("tile {}x{}", grid->rows, grid->columns);
    run_blocks(step, *grid);
  });
  for (const Step& any : replaced) {
    if (const auto* free = std::get_if<step::Free>(&any)) perform(*free);
  }
  next_step_ += replaced.size();
}

void Call::perform(const step::Sort& step) {
  move_to_device(step.keys);
  const Tensor result = tensor_of(step.positions);
  timed(step, std::array{step.keys, step.positions}, [&](std::string* /*variant*/) {
    if (result.numel() == 0) return;
    Stream stream = options_.stream;
    const Tensor keys = tensor_of(step.keys).contiguous(stream);
    const Tensor dense = result.is_contiguous()
                             ? result
                             : Tensor::empty(i64, result.shape(), result.device(), stream);
    runnable_.backend->sort(
        {keys.dtype(), registers_[step.rows], registers_[step.length], registers_[step.count],
         step.descending, keys.data(), static_cast<int64_t*>(dense.data())},
        stream);
    if (!result.is_contiguous()) copy_strided(result, dense, stream);
  });
  observe(plan_.labels[step.group].name, step.positions);
}

void Call::perform(const step::Multiply& step) {
  const std::array buffers = {step.a.buffer, step.b.buffer, step.result.buffer};
  for (const int buffer : buffers) move_to_device(buffer);
  timed(step, buffers, [&](std::string* /*variant*/) { multiply(step); });
  observe(plan_.labels[step.group].name, step.result.buffer);
}

}  // namespace frit
