#include "tests/fuzz/check.h"

#include <algorithm>
#include <future>

#include "frontend/primitives/primitives.h"
#include "fusion/kernel/bounds.h"
#include "runtime/exec/executable.h"
#include "runtime/exec/overlap.h"
#include "runtime/reference/compare.h"
#include "runtime/reference/spread.h"
#include "tests/fuzz/calls.h"
#include "tests/fuzz/guards.h"
#include "tests/helpers/tensors.h"

namespace frit::fuzz {
namespace {

using reference::Estimate;
using reference::SizeValues;
using Tensors = std::vector<Tensor>;

// What the reference makes of a call.
struct Expected {
  std::vector<Estimate> outputs;
  std::string error;
  /// Whether rounding could change a computed size, and with it everything else.
  bool undecided = false;
};

// Whether the reference can run several times over, well within a program's time limit.
bool are_small(const Tensors& inputs) {
  return std::ranges::all_of(inputs, [](const Tensor& input) { return input.numel() <= 20000; });
}

// Binds `sizes` from the inputs, unless it holds the sizes of a forward pass.
Expected expect(const Graph& graph, const Tensors& inputs, SizeValues& sizes) {
  Expected result;
  try {
    if (sizes.values().empty()) sizes = SizeValues(graph, inputs);
    const Graph lowered = reference::lower_for(graph, sizes);
    const Module& module = Module::of(lowered);
    const std::vector<Estimate> nodes = reference::estimate_with_spread(
        module, inputs, sizes, {.keeps_all = true, .measures = are_small(inputs)});
    for (int id = 0; id < module.size(); ++id) {
      if (const auto* op = as<ToSize>(module.node(id)))
        result.undecided |= nodes[id_of(op->x)].error.real(0) > 0;
    }
    for (const NamedValue& output : module.outputs())
      result.outputs.push_back(nodes[id_of(output.value)]);
  } catch (const Error& error) {
    result.error = error.what();
  }
  return result;
}

class Checker {
 public:
  Checker(const Case& test, text::Reading program, Device device, Tally& tally)
      : test_(test),
        program_(std::move(program)),
        graph_(program_.graph),
        options_{.device = device,
                 .fuse = test.fuse,
                 .unfused_ops = test.unfused,
                 .keep_layout = std::ranges::any_of(
                     test.calls, [](const Call& call) { return call.has("keep_layout"); })},
        tally_(tally) {}

  void run() {
    for (const Call& call : test_.calls) {
      call_ = &call;
      tally_.add("calls");
      // A new thread has new scratch memory, which is then guarded at the size that it needs.
      std::async(std::launch::async, [&] { check_call(); }).get();
    }
    const Stats stats = vjp_ ? vjp_->stats() : compiled_ ? compiled_->stats() : Stats{};
    tally_.add("programs that ran", succeeded_ ? 1 : 0);
    tally_.add("programs that ran as a vjp pair", succeeded_ && vjp_ ? 1 : 0);
    tally_.add("kernel variants compiled", stats.kernel_compiles);
    tally_.add("specializations", stats.specializations);
  }

 private:
  [[noreturn]] void fail_as(const std::string& kind, const std::string& detail) const {
    throw Failure{kind, detail + ", at " + call_->str()};
  }

  void check_call() {
    const Tensors inputs = make_inputs(program_, *call_);
    SizeValues sizes;
    const Expected forward = expect(graph_, inputs, sizes);
    if (forward.undecided) return tally_.add("calls skipped, as rounding decides a size");
    if (forward.error.empty() && call_ == &test_.calls.front())
      check_with_constants(inputs, forward);
    if (test_.sources.empty()) {
      const auto run = [&](const RunOptions& how) {
        if (!compiled_) compiled_ = compile(graph_, options_);
        return call_->has("in_place") ? run_in_place(inputs, forward, how)
                                      : compiled_->run(placed(inputs), how);
      };
      if (judge("", forward, run)) inspect(Executable::of(*compiled_), inputs);
      return;
    }

    Tensors all = inputs;
    for (const Estimate& output : forward.outputs) {
      const reference::Array& y = output.value;
      if (is_floating(y.dtype()))
        all.push_back(make_tensor(*call_, fmt::format("dy{}", all.size()), y.dtype(), y.shape()));
    }
    if (!joint_) joint_ = differentiate(graph_, test_.sources, false);
    Expected backward = forward.error.empty() ? expect(*joint_, all, sizes) : forward;
    Saved saved;
    const auto run_forward = [&](const RunOptions& how) {
      if (!vjp_) vjp_ = compile_vjp(graph_, test_.sources, options_);
      Vjp::Forward result = vjp_->forward(placed(inputs), how);
      saved = result.saved;
      return result.outputs;
    };
    const auto run_backward = [&](const RunOptions& how) {
      return vjp_->backward(saved, placed({all.begin() + inputs.size(), all.end()}), how);
    };
    if (!backward.error.empty()) {
      // Either half may be the one to raise it.
      judge("vjp ", backward, [&](const RunOptions& how) {
        const Outputs outputs = run_forward(how);
        return forward.error.empty() ? run_backward(how) : outputs;
      });
      return;
    }
    backward.outputs.erase(backward.outputs.begin(),
                           backward.outputs.begin() + forward.outputs.size());
    judge("forward ", forward, run_forward);
    judge("backward ", backward, run_backward);
    if (!planned_) planned_.emplace(graph_, test_.sources, options_);
    inspect(*planned_, inputs);
  }

  // The reference shares the reasoning about symbols with the compiler, and constants need none.
  void check_with_constants(const Tensors& inputs, const Expected& symbolic) {
    if (call_->sizes.empty() || !are_small(inputs)) return;
    std::vector<Estimate> plain;
    try {
      plain = reference::estimate(read_program(test_, call_->sizes).graph, inputs);
    } catch (const Error& error) {
      // A few things are refused only where they are sure to be empty, such as -1 beside a 0.
      const std::string_view text = error.what();
      return tally_.add(fmt::format("constants refused by{}", text.substr(text.find(' '))));
    }
    for (size_t i = 0; i < plain.size(); ++i) {
      const reference::Array& value = plain[i].value;
      Estimate wanted = symbolic.outputs[i];
      for (int64_t at = 0; at < value.count() && value.shape() == wanted.value.shape(); ++at)
        wanted.error.set(at, wanted.error.real(at) + plain[i].error.real(at));
      const reference::Comparison result = compare(value.tensor(value.dtype()), wanted);
      if (!result.agrees) fail_as("constant sizes give another result", result.summary);
    }
    tally_.add("calls repeated with constant sizes");
  }

  Tensors placed(Tensors tensors) const {
    Dice dice = dice_for(*call_, "inputs");
    std::map<std::pair<void*, std::string>, Tensor> copies;
    for (Tensor& tensor : tensors) {
      Tensor& copy = copies[{tensor.data(), tensor.str()}];
      tensor = copy = copy.defined() ? copy : guarded_copy(tensor, options_.device, dice);
    }
    return tensors;
  }

  // Some outputs update an input of their type, and some inputs are donated. No other may change.
  Outputs run_in_place(const Tensors& inputs, const Expected& expected, RunOptions how) {
    Dice dice = dice_for({}, "updates");
    const Tensors given = placed(inputs);
    std::set<void*> written;
    for (size_t port = 0; port < expected.outputs.size(); ++port) {
      const reference::Array& y = expected.outputs[port].value;
      const auto fits = [&](const Tensor& x) {
        return x.dtype() == y.dtype() && x.shape() == y.shape() && !may_overlap_itself(x) &&
               !written.contains(x.data());
      };
      const auto found = std::ranges::find_if(given, fits);
      how.outputs[port] = dice.chance(60) && found != given.end() ? *found : Tensor();
      if (how.outputs[port].defined()) written.insert(found->data());
    }
    for (int at = 0; at < given.size(); ++at) {
      if (dice.chance(60)) how.donated.push_back(at);
    }
    bool began = false;
    how.began_updating = &began;
    const auto expect_unchanged = [&] {
      for (size_t at = 0; at < given.size(); ++at) {
        if ((began && written.contains(given[at].data())) ||
            test::is_close(given[at].to(Device::cpu()), inputs[at]))
          continue;
        fail_as("an input changes", graph_.inputs()[at].name);
      }
    };
    Outputs outputs;
    try {
      outputs = compiled_->run(given, how);
      synchronize(options_.device);
    } catch (const Error&) {
      drain_faults();
      if (!began) expect_unchanged();
      throw;
    }
    for (size_t port = 0; port < how.outputs.size(); ++port) {
      if (how.outputs[port].defined() && how.outputs[port].data() != outputs[port].data())
        fail_as("an output is not in its buffer", outputs.name(port));
    }
    for (const int at : how.donated) {
      const auto has_it = [&](const Tensor& y) { return y.data() == given[at].data(); };
      if (std::ranges::any_of(outputs, has_it)) written.insert(given[at].data());
    }
    expect_unchanged();
    tally_.add("inputs updated or taken", began ? std::ssize(written) : 0);
    return outputs;
  }

  // A bad index or divisor need only be noticed in an element that is used, as an output's all are.
  bool may_go_unnoticed(const std::string& error) const {
    if (error.find("out of range") == std::string::npos &&
        error.find("division by zero") == std::string::npos) {
      return false;
    }
    const std::string& statement = test_.statements.at(std::stoi(error.substr(5)) - 1);
    const std::string ending = "= " + statement.substr(0, statement.find(' '));
    return std::ranges::none_of(test_.statements, [&](const std::string& other) {
      return other.starts_with("output") && other.ends_with(ending);
    });
  }

  // Gives whether there were values to compare.
  bool judge(const std::string& half, const Expected& expected,
             const std::function<Outputs(const RunOptions&)>& run) {
    Dice dice = dice_for(*call_, half + "outputs");
    std::vector<StepTime> steps;
    RunOptions how{.profile = dice.chance(50) ? &steps : nullptr};
    const bool strided = call_->has("strided_outputs");
    for (const Estimate& output : expected.outputs) {
      const reference::Array& y = output.value;
      how.outputs.push_back(
          !strided && dice.chance(30)
              ? Tensor()
              : guarded_output(y.dtype(), y.shape(), strided, options_.device, dice));
    }
    Outputs outputs;
    try {
      const GuardedPool pool(dice.engine());
      outputs = run(how);
      synchronize(options_.device);
    } catch (const Error& error) {
      if (expected.error.empty()) fail_as(half + "call fails", error.what());
      drain_faults();
      tally_.add("calls that fail as in the reference");
      return false;
    }
    if (!expected.error.empty()) {
      if (!may_go_unnoticed(expected.error)) fail_as(half + "call should fail", expected.error);
      tally_.add("calls with a bad index or divisor that no output used");
      return false;
    }
    for (size_t i = 0; i < expected.outputs.size(); ++i) {
      const Tensor got = read_output(outputs[i]);
      if (!got.defined()) fail_as(half + "call writes between elements", outputs.name(i));
      const reference::Comparison result = compare(got, expected.outputs[i]);
      if (!result.agrees) fail_as(half + "values differ", outputs.name(i) + ": " + result.summary);
      if (got.numel() > 0) tally_.add(result.conclusive ? outputs_judged : outputs_not_judged);
      tally_.add("elements compared", got.numel() - result.undecided);
      tally_.add("elements too ill-conditioned to compare", result.undecided);
    }
    for (const StepTime& step : steps) {
      if (!step.variant.empty()) tally_.add("launches seen of " + step.variant);
    }
    return succeeded_ = true;
  }

  // After a failed call, work that is still queued on the device may fail too.
  void drain_faults() {
    try {
      synchronize(options_.device);
    } catch (const Error&) {
      tally_.add("calls that raise a second error later");
    }
  }

  void inspect(Executable& executable, const Tensors& inputs) {
    const Compilation& compilation = executable.specialization_for(placed(inputs))->compilation;
    if (!inspected_.insert(&compilation).second) return;
    expect_converged(compilation.rewrites);
    inspect(compilation.forward);
    if (compilation.backward) inspect(*compilation.backward);
  }

  void inspect(const Planned& planned) {
    tally_.add("regions", std::ssize(planned.plan.regions));
    for (const auto& region : planned.plan.regions) inspect(*region);
    for (const Plan::KernelInfo& info : planned.plan.kernels) {
      expect_converged(info.rewrites);
      const Facts& facts = Module::of(planned.groups.roots.graph).facts();
      for (const BoundsProof& proof : prove_bounds(*info.kernel, facts)) {
        tally_.add("accesses");
        tally_.add("accesses proved in bounds", proof.gap.empty() ? 1 : 0);
      }
    }
  }

  void expect_converged(const RewriteReport& report) const {
    if (report.end != RewriteReport::End::converged) fail_as("rules do not converge", report.str());
  }

  const Case& test_;
  text::Reading program_;
  const Graph& graph_;
  CompileOptions options_;
  Tally& tally_;
  const Call* call_ = nullptr;
  std::optional<Program> compiled_;
  std::optional<Vjp> vjp_;
  std::optional<Graph> joint_;
  std::optional<Executable> planned_;  // The plans of `vjp_`, which it does not show.
  std::set<const Compilation*> inspected_;
  bool succeeded_ = false;
};

}  // namespace

void Tally::add(std::string_view name, int64_t amount) {
  name = name.substr(0, sizeof(Count::name) - 1);
  for (Count& count : counts_) {
    if (count.name[0] == '\0') std::ranges::copy(name, count.name.begin());
    if (name != count.name.data()) continue;
    count.value += amount;
    return;
  }
}

int64_t Tally::operator[](std::string_view name) const {
  const auto found =
      std::ranges::find_if(counts_, [&](const Count& count) { return name == count.name.data(); });
  return found != counts_.end() ? found->value : 0;
}

std::string Tally::str() const {
  std::map<std::string, int64_t> sorted;
  for (const Count& count : counts_) sorted[count.name.data()] = count.value;
  sorted.erase("");
  std::string text;
  for (const auto& [name, value] : sorted) text += fmt::format("{:>10} {}\n", value, name);
  return text;
}

std::optional<Failure> check(const Case& test, Device device, Tally& tally) {
  try {
    Checker(test, read_program(test), device, tally).run();
  } catch (const Failure& failure) {
    return failure;
  } catch (const Error&) {
    tally.add("programs refused");
  }
  return {};
}

}  // namespace frit::fuzz
