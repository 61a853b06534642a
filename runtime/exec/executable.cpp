#include "runtime/exec/executable.h"

#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <thread>

#include "frit/embedding.h"
#include "frontend/control/regions.h"
#include "fusion/rewrite/rebuild.h"
#include "runtime/copy.h"
#include "runtime/dump/contents.h"
#include "runtime/exec/overlap.h"
#include "support/interruption.h"

namespace frit {
namespace {

bool any_counts(std::span<const Tensor> flags, const std::vector<bool>& reaches, Stream stream) {
  for (size_t i = 0; i < flags.size(); ++i) {
    if (reaches[i] && flags[i].to(Device::cpu(), stream).elements<bool>()[0]) return true;
  }
  return false;
}

void clear(const Tensor& tensor, Stream stream) {
  const Tensor zero =
      Tensor::from(std::vector{0.0}, tensor.dtype(), {}).to(tensor.device(), stream);
  copy_strided(tensor, view_of(zero, tensor.shape(), Tensor::Sizes(tensor.rank(), 0)), stream);
}

void check_options(const CompileOptions& options) {
  for (const std::string& name : options.unfused_ops) {
    if (!all_ops().contains(name))
      fail("cannot keep {} out of fusion: there is no op of that name", name);
  }
  const auto [sweeps, rewrites] = options.rewrite_limits;
  if (sweeps < 0 || rewrites < 0)
    fail("rewrite limits must not be negative, got {} sweeps and {} rewrites", sweeps, rewrites);
}

int64_t count_kernels(const Runnable& runnable) {
  if (runnable.plan == nullptr) return 0;
  int64_t count = std::ranges::count(runnable.plan->kernels, false, &Plan::KernelInfo::in_tile);
  for (const Runnable& region : runnable.regions) count += count_kernels(region);
  return count;
}

void check_output_count(const RunOptions& options, size_t outputs) {
  if (options.outputs.size() > outputs)
    fail("the program has {} outputs, but got {} buffers for them", outputs,
         options.outputs.size());
}

std::set<const SharedKernel*> addresses_of(const KernelSet& kernels) {
  std::set<const SharedKernel*> all;
  for (const auto& kernel : kernels) all.insert(kernel.get());
  return all;
}

std::set<const SharedKernel*> kernels_of(const Specialization& specialization) {
  std::set<const SharedKernel*> all = addresses_of(specialization.kernels);
  for (const auto& [arrangement, plan] : specialization.arranged)
    all.merge(addresses_of(plan->kernels));
  return all;
}

}  // namespace

Outputs::Names output_names_of(const Graph& graph) {
  auto names = std::make_shared<std::vector<std::string>>();
  for (const auto& [name, type] : graph.outputs()) {
    if (type.nesting != 0)
      fail("output {}: an output must be a tensor, not {}; use array_stack or array_concat", name,
           type.str());
    names->push_back(name);
  }
  return names;
}

Executable::Executable(const Graph& graph, std::optional<std::vector<std::string>> sources,
                       const CompileOptions& options, std::shared_ptr<KernelTable> table)
    : backend_(backend_for(options.device)),
      signature_(graph.inputs(), "input"),
      request_{{graph.inputs().size(), graph.outputs().size(),
                Module::of(graph).facts().computed().size()},
               sources.has_value(),
               options,
               signature_.symbols(),
               [this](Dim rows, Dim columns) { return backend_.parts(rows, columns); }},
      prepared_(sources ? differentiate(graph, *sources, options.optional_cotangents)
                        : rebuild(graph)),
      table_(std::move(table)) {
  check_options(options);
  backend_.check_target(options.arch);
  if (graph.outputs().empty()) fail("the program has no outputs");
  output_names_ = output_names_of(graph);
  if (sources) {
    for (const std::string& name : *sources)
      sources_.push_back(find_port(Module::of(graph).inputs(), name));
    if (options.optional_cotangents)
      reaches_ = varying_outputs(prepared_, request_.original.outputs, sources_);
    gradient_names_ = std::make_shared<const std::vector<std::string>>(std::move(*sources));
  }
  signature_.add_requirements(Module::of(prepared_));
  usual_ = specialize("");
}

Executable& Executable::of(const CompiledGraph& compiled) {
  if (compiled.executable_ == nullptr)
    fail("a {} is used before anything was compiled into it", compiled.kind_);
  return *compiled.executable_;
}

Runnable Executable::make_runnable(const Plan& plan, KernelSet& kernels) {
  Runnable runnable{&plan, &backend_, request_.options.device, {}};
  for (const Plan::KernelInfo& info : plan.kernels) {
    const auto shared =
        table_->find_or_prepare(backend_, info.kernel, request_.options.arch, arena_);
    kernels.insert(shared);
    runnable.kernels.push_back(shared.get());
  }
  for (const auto& region : plan.regions)
    runnable.regions.push_back(make_runnable(region->plan, kernels));
  return runnable;
}

SpecializationPtr Executable::specialize(const std::string& pattern) {
  const SizeArena::Use arena(*arena_);
  std::optional<Compilation> compilation =
      run_pipeline(request_, prepared_, signature_.conditions(pattern),
                   !pattern.ends_with(Signature::unguessed));
  if (!compilation) return nullptr;

  const auto made = std::make_shared<Specialization>(Specialization{std::move(*compilation)});
  made->guesses = Guard(signature_.symbols(), made->compilation.guesses);
  made->forward = make_runnable(made->compilation.forward.plan, made->kernels);
  if (const std::optional<Planned>& backward = made->compilation.backward) {
    made->backward = make_runnable(backward->plan, made->kernels);
    std::vector<Port> ports = prepared_.outputs();
    ports.resize(request_.original.outputs);
    std::erase_if(ports, [](const Port& port) { return !is_floating(port.type.dtype); });
    const std::vector<Port> inputs = prepared_.inputs();
    const auto flags = std::span(inputs).subspan(request_.original.inputs + ports.size());
    ports.insert(ports.end(), flags.begin(), flags.end());
    made->cotangents.emplace(std::move(ports), "cotangent", made->forward.plan->symbols);
    ports = backward->groups.roots.graph.inputs();
    ports.resize(made->compilation.saved.size());
    std::erase_if(ports, [](const Port& port) { return port.type.nesting != 0; });
    made->saved.emplace(std::move(ports), "saved tensor", made->forward.plan->symbols);
  }
  return made;
}

SpecializationPtr Executable::recall(const std::string& pattern) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(recent_, pattern, &Recent::first);
  if (found == recent_.end()) return nullptr;
  recent_.splice(recent_.begin(), recent_, found);
  return found->second;
}

SpecializationPtr Executable::remember(const std::string& pattern,
                                       SpecializationPtr specialization) {
  const std::scoped_lock lock(mutex_);
  recent_.emplace_front(pattern, std::move(specialization));
  ++specialized_;
  if (recent_.size() <= most_specializations) return nullptr;
  SpecializationPtr dropped = std::move(recent_.back().second);
  recent_.pop_back();
  forget(kernels_of(*dropped));
  return dropped;
}

void Executable::forget(const std::set<const SharedKernel*>& dropped) {
  const std::set<const SharedKernel*> kept = kernels();
  for (const SharedKernel* kernel : dropped)
    past_compiles_ += kept.contains(kernel) ? 0 : kernel->compiles();
}

std::map<std::string, SpecializationPtr> Executable::specializations() const {
  std::map<std::string, SpecializationPtr> all(recent_.begin(), recent_.end());
  if (usual_ != nullptr) all[""] = usual_;
  return all;
}

std::set<const SharedKernel*> Executable::kernels() const {
  std::set<const SharedKernel*> all;
  for (const auto& [pattern, specialization] : specializations())
    all.merge(kernels_of(*specialization));
  return all;
}

SpecializationPtr Executable::specialization_for(std::span<const Tensor> inputs,
                                                 int64_t* registers) {
  signature_.bind(inputs, request_.options.device, registers);
  const std::string pattern = signature_.pattern(inputs, registers);
  SpecializationPtr chosen = specialization_for(pattern);
  if (chosen->guesses.passes(registers)) return chosen;
  return specialization_for(pattern + Signature::unguessed);
}

SpecializationPtr Executable::specialization_for(const std::string& pattern) {
  // The usual one is never dropped, so threads need not contend for its count.
  if (pattern.empty() && usual_ != nullptr) return {SpecializationPtr(), usual_.get()};
  if (SpecializationPtr known = recall(pattern)) return known;
  SpecializationPtr made;
  with_graphs([&] {
    made = recall(pattern);
    if (made != nullptr) return;
    made = specialize(pattern);
    ensure(made != nullptr, "a call that passes every check has a possible pattern");
    remember(pattern, made);
  });
  return made;
}

void Executable::with_graphs(const std::function<void()>& work) {
  Watcher::ask_during([&] {
    // Another thread may hold it for a whole compile.
    std::unique_lock lock(graph_mutex_, std::defer_lock);
    while (!lock.try_lock()) {
      stop_if_abandoned();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    work();
  });
}

std::shared_ptr<const ArrangedPlan> Executable::plan_for(const Specialization& owner,
                                                         const Arrangement& arrangement) {
  std::shared_ptr<ArrangedPlan> plan;
  const auto is_known = [&] {
    const std::scoped_lock lock(mutex_);
    const auto found = owner.arranged.find(arrangement);
    if (found == owner.arranged.end()) return false;
    (plan = found->second)->used = ++arranged_calls_;
    return true;
  };
  if (is_known()) return plan;
  with_graphs([&] {
    if (is_known()) return;
    const SizeArena::Use arena(*arena_);
    plan = std::make_shared<ArrangedPlan>(
        ArrangedPlan{rearrange(request_, owner.compilation, arrangement)});
    plan->runnable = make_runnable(plan->rearranged.planned.plan, plan->kernels);
    std::shared_ptr<ArrangedPlan> dropped;
    const std::scoped_lock lock(mutex_);
    (owner.arranged[arrangement] = plan)->used = ++arranged_calls_;
    ++specialized_;
    if (owner.arranged.size() <= most_arrangements) return;
    const auto last_use = [](const auto& entry) { return entry.second->used; };
    dropped =
        owner.arranged.extract(std::ranges::min_element(owner.arranged, {}, last_use)).mapped();
    forget(addresses_of(dropped->kernels));
  });
  return plan;
}

SpecializationPtr Executable::specialization_for(std::span<const Tensor> inputs) {
  return specialization_for(inputs, std::vector<int64_t>(signature_.registers()).data());
}

void Executable::note_peak(int64_t bytes, const int64_t* registers) {
  if (bytes <= peak_bytes_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  if (bytes <= peak_bytes_) return;
  peak_bytes_ = bytes;
  peak_sizes_.assign(registers, registers + signature_.symbols().size());
}

Executable::Forward Executable::forward(std::span<const Tensor> inputs, const RunOptions& options,
                                        const Observer* observer) {
  check_output_count(options, request_.original.outputs);
  llvm::SmallVector<int64_t, 64> registers(signature_.registers());
  SpecializationPtr chosen = specialization_for(inputs, registers.data());
  backend_.raise_known_fault(options.stream);
  llvm::SmallVector<const Tensor*, 16> given;
  for (const Tensor& input : inputs) given.push_back(&input);
  Arrangement arrangement = arrangement_of(given, options, request_, *chosen->forward.plan);
  // An observer knows the usual plan's buffers.
  const bool is_usual =
      observer != nullptr || (arrangement.is_usual() && !chosen->compilation.needs_arranging);
  const auto plan = is_usual ? nullptr : plan_for(*chosen, arrangement);
  ArrangedCall arranged(plan ? plan->runnable : chosen->forward, plan ? &plan->rearranged : nullptr,
                        options, observer);
  Call& call = arranged.call;
  std::copy_n(registers.data(), signature_.symbols().size(), call.registers());
  arranged.run(given);
  note_peak(arranged.context.peak_bytes(), call.registers());
  const size_t symbols = request_.differentiated ? chosen->forward.plan->symbols.size() : 0;
  return {std::move(chosen),
          {call.registers(), call.registers() + symbols},
          std::move(call.outputs),
          std::move(call.returned),
          std::move(arrangement.inputs)};
}

Outputs Executable::backward(const Forward& forward, std::span<const Tensor> saved,
                             std::span<const Tensor> cotangents, const RunOptions& options) {
  check_output_count(options, gradient_names_->size());
  const Specialization& specialization = *forward.specialization;
  const auto check = [&](const Signature& signature, std::span<const Tensor> tensors) {
    llvm::SmallVector<int64_t, 64> registers(signature.registers());
    std::ranges::copy(forward.symbols, registers.data());
    signature.bind(tensors, request_.options.device, registers.data());
  };
  check(*specialization.cotangents, cotangents);
  check(*specialization.saved, saved);
  backend_.raise_known_fault(options.stream);
  // The caller's buffer for the first of some identical gradients is written, and the others
  // copied.
  const std::vector<int>& places = specialization.compilation.gradients;
  RunOptions distinct = options;
  distinct.outputs.clear();
  // Taking any other's memory would gain little, and cost a plan.
  std::erase_if(distinct.donated, [&](int at) {
    return !forward.arrays.empty() ||
           std::ranges::count(specialization.compilation.unscaled, at) == 0;
  });
  for (size_t i = 0; i < options.outputs.size(); ++i) {
    if (places[i] == distinct.outputs.size()) distinct.outputs.push_back(options.outputs[i]);
  }
  const std::vector<Partition::Saved>& ports = specialization.compilation.saved;
  llvm::SmallVector<const Tensor*, 16> inputs;
  auto tensor = saved.begin();
  for (const auto [is_input, port] : ports) {
    const bool is_array = !is_input && !forward.arrays.empty() && forward.arrays[port] != nullptr;
    inputs.push_back(is_array ? nullptr : &*tensor++);
  }
  for (const Tensor& cotangent : cotangents) inputs.push_back(&cotangent);
  Arrangement arrangement =
      arrangement_of(inputs, distinct, request_, *specialization.backward.plan, true);
  for (size_t i = 0; i < places.size() && request_.options.keep_layout && !forward.orders.empty();
       ++i) {
    if (const auto found = forward.orders.find(sources_[i]); found != forward.orders.end())
      arrangement.outputs.emplace(places[i], found->second.axes);
  }
  const auto plan = arrangement.is_usual() ? nullptr : plan_for(specialization, arrangement);
  ArrangedCall arranged(plan ? plan->runnable : specialization.backward,
                        plan ? &plan->rearranged : nullptr, distinct);
  Call& call = arranged.call;
  std::ranges::copy(forward.symbols, call.registers());
  for (int i = 0; i < ports.size(); ++i) {
    if (inputs[i] == nullptr) call.give(i, forward.arrays[ports[i].port]);
  }
  arranged.run(inputs);
  note_peak(arranged.context.peak_bytes(), call.registers());
  // The plan takes it for granted that some cotangent counts, which spares most of its gates.
  if (request_.options.optional_cotangents &&
      !any_counts(cotangents.last(reaches_.size()), reaches_, options.stream)) {
    for (const Tensor& gradient : call.outputs) clear(gradient, options.stream);
  }
  if (call.outputs.size() == places.size()) return {gradient_names_, std::move(call.outputs)};
  std::vector<Tensor> gradients;
  for (size_t i = 0; i < places.size(); ++i) {
    const Tensor& computed = call.outputs[places[i]];
    const bool given = i < options.outputs.size() && options.outputs[i].defined();
    const Tensor& gradient = gradients.emplace_back(given ? options.outputs[i] : computed);
    if (!given || std::ranges::find(places, places[i]) - places.begin() == i) continue;
    if (gradient.str() != computed.str() || gradient.device() != computed.device()) {
      fail("output {}: the result is {}, but the buffer for it is {} on {}", (*gradient_names_)[i],
           computed.str(), gradient.str(), gradient.device().str());
    }
    for (size_t other = 0; other < options.outputs.size(); ++other) {
      const Tensor& buffer = options.outputs[other];
      if (other == i || !buffer.defined() || !may_overlap(gradient, buffer)) continue;
      fail("output {}: its buffer overlaps output {}", (*gradient_names_)[i],
           (*gradient_names_)[other]);
    }
    copy_strided(gradient, computed, options.stream);
  }
  return {gradient_names_, std::move(gradients)};
}

Stats Executable::stats() {
  const std::scoped_lock lock(mutex_);
  Stats result{.graph_compiles = 1,
               .specializations = specialized_,
               .kernel_compiles = past_compiles_,
               .peak_bytes = peak_bytes_};
  for (const SharedKernel* kernel : kernels()) result.kernel_compiles += kernel->compiles();
  if (usual_ == nullptr && recent_.empty()) return result;
  const Specialization& first = *specializations().begin()->second;
  result.kernels = count_kernels(first.forward) + count_kernels(first.backward);
  return result;
}

std::string Executable::report() {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const std::string& note : Module::of(prepared_).notes()) text += note + "\n";
  for (const auto& [pattern, specialization] : specializations()) {
    const RewriteReport& rewrites = specialization->compilation.rewrites;
    if (rewrites.end != RewriteReport::End::converged) text += "simplifying " + rewrites.verdict();
  }
  return text;
}

void Executable::dump(const std::string& folder, Contents& contents) {
  contents.add_file(folder + "report.txt", report());
  // The table still has each kernel, since `all` holds them.
  Contents::Subject subject{[&](const std::shared_ptr<const Kernel>& kernel) {
    return table_->find_or_prepare(backend_, kernel, request_.options.arch, arena_);
  }};
  std::unique_lock listing(mutex_);
  const std::map<std::string, SpecializationPtr> all = specializations();
  for (size_t at = 0; at < peak_sizes_.size(); ++at)
    subject.sizes[signature_.symbols()[at]] = peak_sizes_[at];
  listing.unlock();
  const SizeArena::Use arena(*arena_);
  const std::scoped_lock lock(graph_mutex_);
  int number = 0;
  for (const auto& [pattern, specialization] : all) {
    const std::string prefix =
        pattern.empty() ? folder : fmt::format("{}specialization{}/", folder, ++number);
    contents.add(prefix, specialization->compilation, signature_.conditions(pattern), subject);
    int count = 0;
    for (const auto& [arrangement, plan] : specialization->arranged) {
      contents.add(fmt::format("{}arrangement{}/", prefix, ++count), plan->rearranged,
                   arrangement.backward, subject);
    }
  }
  if (usual_ == nullptr) contents.add_file(folder + "0-source.frit", prepared_.str());
  contents.add_sources(prepared_);
}

}  // namespace frit
