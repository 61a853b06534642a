// The public entry to differentiation.

#include <algorithm>

#include "frit/control.h"
#include "frontend/autodiff/backpropagation.h"
#include "frontend/ir/node_set.h"
#include "frontend/ops/unlisted.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

void check_floating(const Value& value, std::string_view role) {
  if (!is_floating(value.dtype()) || value.type().nesting != 0)
    fail("gradients: a {} must be a floating tensor, got {}", role, value);
}

// The way from some sources to some results, all of a graph around the open region, copied into
// that region. Gives the results and the sources there.
std::pair<Values, Values> copied_inward(Module& region, const Values& results,
                                        const Values& sources) {
  Module& outer = module_of(sources[0]);
  Values copies(outer.size());
  std::pair<Values, Values> inside;
  for (const Value& source : sources) {
    Value& copy = copies[id_of(source)];
    if (!copy.defined()) copy = watch(source, -region.size() - 1);
    inside.second.push_back(copy);
  }
  NodeSet wanted(outer.size());
  for (const Value& result : results) wanted[id_of(result)] = true;
  wanted = ancestors(outer, wanted);
  const auto here = [&](const Value& x) {
    return copies[id_of(x)].defined() ? copies[id_of(x)] : region.builder().import(x);
  };
  for (int id = 0; id < wanted.size(); ++id) {
    const Node& node = outer.node(id);
    const auto is_copied = [&](const Value& x) { return copies[id_of(x)].defined(); };
    if (!wanted[id] || copies[id].defined() || std::ranges::none_of(node.operands, is_copied))
      continue;
    if (!node.binds.empty() || node.def->on_host) {
      fail(
          "gradients: the way from {} to its result has a loop or a branch, so take this gradient "
          "inside the function that vmap or the control op runs",
          sources[0]);
    }
    Values operands;
    std::ranges::transform(node.operands, std::back_inserter(operands), here);
    copies[id] = region.builder().copy(node, operands, Recheck::always);
  }
  std::ranges::transform(results, std::back_inserter(inside.first), here);
  return inside;
}

}  // namespace

std::vector<Value> gradients_where(const std::vector<Value>& results,
                                   const std::vector<Value>& sources,
                                   const std::vector<Value>& cotangents,
                                   const std::vector<Value>& given) {
  if (results.size() != cotangents.size()) {
    fail("gradients: {} results need as many cotangents, got {}", results.size(),
         cotangents.size());
  }
  if (sources.empty()) return {};
  Module& module = module_of(sources[0]).builder().innermost();
  const auto is_outside = [&](const Value& x) {
    return &module_of(x) == &module_of(sources[0]) && &module_of(x) != &module;
  };
  if (std::ranges::all_of(sources, is_outside) && std::ranges::all_of(results, is_outside)) {
    const auto [inner_results, inner_sources] = copied_inward(module, results, sources);
    return gradients_where(inner_results, inner_sources, cotangents, given);
  }
  for (const Value& source : sources) {
    check_floating(source, "source");
    if (&module_of(source) == &module) continue;
    fail("gradients: the source {} {}", source,
         module.is_region() ? "must be made inside the loop or branch that differentiates by it"
                            : "belongs to another graph");
  }
  const OnBehalfOf scope(module, module.builder().origin_for("gradients"));
  std::vector<std::pair<Value, Value>> seeds;
  for (size_t i = 0; i < results.size(); ++i) {
    check_floating(results[i], "result");
    check_floating(cotangents[i], "cotangent");
    if (cotangents[i].rank() != results[i].rank())
      fail("gradients: the cotangent {} does not match its result {}", cotangents[i], results[i]);
    for (int axis = 0; axis < results[i].rank(); ++axis) {
      module.require(equal(cotangents[i].size(axis), results[i].size(axis)),
                     "the cotangent {} does not match its result {}", cotangents[i], results[i]);
    }
    seeds.emplace_back(module.builder().import(results[i]), module.builder().import(cotangents[i]));
  }
  Backpropagation flow(module, sources);
  const auto presence = [&](size_t i) {
    return given.empty() ? Presence::always() : Presence::when(given[i]);
  };
  Presence any;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (flow.varies(seeds[i].first)) any = any | presence(i);
  }
  flow.assume(any);
  for (size_t i = 0; i < seeds.size(); ++i)
    flow.add(seeds[i].first, {seeds[i].second, presence(i), given.empty()});
  flow.run();

  std::vector<Value> wanted;
  for (const Value& source : sources) {
    const Value& total = flow.total(source).value;
    wanted.push_back(total.defined() ? total : filled(module, 0.0, source.type()));
    if (total.defined()) continue;
    const auto* input = as<Input>(source);
    module.add_note(fmt::format(
        "the gradient of {} is zeros: no differentiable path leads from it to the result",
        input != nullptr ? input->name : source.type().str()));
  }
  return wanted;
}

std::vector<Value> gradients(const std::vector<Value>& results, const std::vector<Value>& sources,
                             const std::vector<Value>& cotangents) {
  return gradients_where(results, sources, cotangents, {});
}

std::vector<Value> gradients(Value loss, const std::vector<Value>& sources) {
  check_floating(loss, "loss");
  if (loss.numel() != 1)
    fail("gradients: the loss must have one element, got {}; sum it, or pass a cotangent", loss);
  return gradients({loss}, sources, {filled(module_of(loss), 1.0, loss.type())});
}

}  // namespace frit
