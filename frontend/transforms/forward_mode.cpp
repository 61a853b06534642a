// A gradient is linear in its cotangent, and its transpose is the forward-mode derivative. Taking
// the gradient by that cotangent transposes it, so no op needs a second rule. The first gradient's
// own work is then unused, and is dropped.

#include "frit/transforms.h"
#include "frontend/autodiff/backpropagation.h"
#include "frontend/ops/unlisted.h"
#include "frontend/primitives/operands.h"
#include "frontend/transforms/custom_gradient.h"

namespace frit {
namespace {

// Undefined where nothing flows.
Values pull_back(Module& module, const Values& results, const Values& sources,
                 const Values& cotangents) {
  Backpropagation flow(module, sources);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined()) flow.add(results[i], {cotangents[i], Presence::always()});
  }
  flow.run();
  Values found;
  for (const Value& source : sources) found.push_back(flow.total(source).value);
  return found;
}

}  // namespace

Values jvp(const Values& results, const Values& sources, const Values& tangents) {
  if (sources.size() != tangents.size())
    fail("jvp: {} sources need as many tangents, got {}", sources.size(), tangents.size());
  if (results.empty()) return {};
  Module& module = module_of(results[0]).builder().innermost();
  const OriginPtr origin = module.builder().origin_for("jvp");
  const OnBehalfOf scope(module, origin);
  const auto here = [&](const Value& x) { return module.builder().import(x); };
  Values given, ys, probes;
  try {
    for (size_t i = 0; i < sources.size(); ++i) {
      if (&module_of(sources[i]) != &module)
        fail("the source {} must be made where the derivative is taken", sources[i]);
      require_shape("tangent", tangents[i], floating(sources[i]).shape, sources[i]);
      given.push_back(cast(here(tangents[i]), sources[i].dtype()));
    }
    for (const Value& y : results) {
      ys.push_back(here(y));
      probes.push_back(watch(filled(module, 0.0, floating(y)), -module.size() - 1));
    }
  } catch (const Error& error) {
    throw Error(origin->prefix() + error.what());
  }
  Values found;
  {
    const ForTransposing purpose;
    found = pull_back(module, ys, sources, probes);
  }
  found = pull_back(module, found, probes, given);
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined()) found[i] = filled(module, 0.0, ys[i].type());
  }
  return found;
}

}  // namespace frit
