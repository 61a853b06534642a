#include "frontend/transforms/linear_rules.h"

#include <algorithm>
#include <map>

#include "frontend/control/regions.h"
#include "frontend/ir/node_set.h"
#include "frontend/transforms/batching.h"
#include "frontend/transforms/custom_gradient.h"

namespace frit {
namespace {

// How a value depends on the cotangent.
struct Form {
  enum Kind : uint8_t { zero, independent, linear, other };
  Kind kind = independent;
  std::string why{};  // For `other`.

  bool depends() const { return kind >= linear; }
};
using Forms = std::vector<Form>;

Form spoiled(const Node& node, std::string_view how) {
  return {Form::other, fmt::format("{}{}", node.origin->prefix(), how)};
}

Form not_linear(const Node& node) { return spoiled(node, "this is not linear in it"); }

// Of a sum of the two, or a choice between them.
Form joined(const Form& a, const Form& b, const Node& node) {
  if (std::min(a.kind, b.kind) == Form::independent && std::max(a.kind, b.kind) == Form::linear)
    return spoiled(node, "this joins it with what is neither zero nor computed from it");
  return a.kind >= b.kind ? a : b;
}

Form of_primitive(const Node& node, const Forms& operands) {
  if (const auto* op = as<Constant>(node))
    return {to_double(op->value) == 0 ? Form::zero : Form::independent};
  const Traits traits = traits_of(node);
  const bool depends = std::ranges::any_of(operands, &Form::depends);
  Form otherwise = depends ? not_linear(node) : Form();
  if (traits.combiner.value_or(Combiner::sum) != Combiner::sum) return otherwise;
  if (depends && !is_floating(node.type.dtype)) return otherwise;
  std::optional<Form> sum;
  Form product;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Form& x = operands[i];
    if (traits.roles[i] == Role::term || traits.roles[i] == Role::masked_term) {
      sum = joined(sum.value_or(x), x, node);
    } else if (x.depends() && (traits.roles[i] != Role::factor || product.depends())) {
      return otherwise;
    } else if (traits.roles[i] == Role::factor && product.kind != Form::zero) {
      if (x.kind != Form::independent) product = x;
    }
  }
  return sum.value_or(product);
}

Form of_array_op(const Node& node, const Forms& operands) {
  if (!is_floating(node.type.dtype)) return {};
  Form all{Form::zero};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (is_floating(node.operands[i].dtype())) all = joined(all, operands[i], node);
  }
  return all;
}

class Analysis {
 public:
  // `given` has forms by node. Only the `wanted` nodes are looked at.
  Analysis(Module& module, const std::map<int, Form>& given, const NodeSet& wanted)
      : module_(module), forms_(wanted.size()) {
    for (int id = 0; id < std::ssize(wanted); ++id) {
      const auto found = given.find(id);
      if (wanted[id]) forms_[id] = found != given.end() ? found->second : of_node(id);
    }
  }

  const Form& operator[](const Value& x) const { return forms_[id_of(x)]; }

 private:
  using Ports = std::map<std::string, Form>;

  static Ports outputs_of(Module& graph, const Forms& inputs) {
    std::map<int, Form> given;
    for (size_t i = 0; i < inputs.size(); ++i) given[id_of(graph.inputs()[i].value)] = inputs[i];
    const Analysis inside(graph, given, graph.live());
    Ports outputs;
    for (const auto& [name, value] : graph.outputs()) outputs[name] = inside[value];
    return outputs;
  }

  template <class Range>
  Forms forms_of(const Range& values) const {
    Forms all;
    for (const Value& x : values) all.push_back((*this)[x]);
    return all;
  }

  Form of_node(int id) {
    const Node& node = module_.node(id);
    if (const auto* op = as<Result>(node)) return of_port(op->of, op->name);
    if (const auto* op = as<Collected>(node)) return of_port(op->of, op->name);
    if (const auto* op = as<Loop>(node)) return of_loop(*op, node, ports_[id]);
    if (const auto* op = as<Branch>(node)) return of_branch(*op, node, ports_[id]);
    Forms operands = forms_of(node.operands);
    if (const auto* op = as<CustomGradient>(node)) {
      // Its terms may share their hole with the rule that is being looked at.
      const bool depends = std::ranges::any_of(forms_of(op->operands), &Form::depends);
      return depends ? spoiled(node, "this gives it to another rule") : (*this)[op->value];
    }
    const auto worst = std::ranges::max_element(operands, {}, &Form::kind);
    if (worst != operands.end() && worst->kind == Form::other) return *worst;
    if (node.def->on_host) return of_array_op(node, operands);
    return node.def->kind == OpDef::Kind::primitive ? of_primitive(node, operands)
                                                    : of_composite(node, operands);
  }

  Form of_composite(const Node& node, const Forms& operands) const {
    const auto is_independent = [](const Form& x) { return x.kind == Form::independent; };
    if (!operands.empty() && std::ranges::all_of(operands, is_independent)) return {};
    // These are transposed as something other than what they compute.
    if ((node.def->name == "stop_gradient" || node.def->name == "straight_through") &&
        std::ranges::any_of(operands, &Form::depends))
      return spoiled(node, "this hides it from differentiation");
    std::shared_ptr<Module> parts = one_example_of(node, module_);
    if (parts == nullptr) {
      parts = module_.empty_copy();
      const OnBehalfOf scope(*parts, node.origin);
      Values inputs;
      for (const Value& x : node.operands)
        inputs.push_back(parts->add_bound_input(fmt::format("x{}", inputs.size()), x.type()));
      const Node& copy = node_of(parts->builder().copy(node, inputs));
      parts->add_output("y", *copy.def->expand(copy.op.get(), *parts).get<Value>());
    }
    return outputs_of(*parts, operands).begin()->second;
  }

  // A control op's own form is `other` if the cotangent decides its way.
  Form of_port(const Value& control, const std::string& name) const {
    return (*this)[control].depends() ? (*this)[control] : ports_.at(id_of(control)).at(name);
  }

  Form of_loop(const Loop& op, const Node& node, Ports& ports) const {
    Module& body = Module::of(op.body);
    Forms inputs = forms_of(op.operands);
    for (bool settled = false; !std::exchange(settled, true);) {
      ports = outputs_of(body, inputs);
      for (size_t i = 0; i < inputs.size(); ++i) {
        const auto next = ports.find(body.inputs()[i].name);
        if (next == ports.end()) continue;
        next->second = joined(inputs[i], next->second, node);
        settled &= next->second.kind == inputs[i].kind;
        inputs[i] = next->second;
      }
    }
    if (op.running &&
        ((*this)[*op.running].depends() || ports[std::string(running_port)].depends()))
      return spoiled(node, "it decides when this loop ends");
    return {};
  }

  Form of_branch(const Branch& op, const Node& node, Ports& ports) const {
    if ((*this)[op.predicate].depends()) return spoiled(node, "it decides which branch runs");
    for (const RegionUse& use : regions_of(node)) {
      for (const auto& [name, form] : outputs_of(use.region, forms_of(use.operands))) {
        Form& both = ports.try_emplace(name, form).first->second;
        both = joined(both, form, node);
      }
    }
    return {};
  }

  Module& module_;
  Forms forms_;
  std::map<int, Ports> ports_;  // By control op.
};

}  // namespace

std::vector<std::optional<std::string>> why_not_linear(const Values& terms,
                                                       const Value& cotangent) {
  Module& module = module_of(cotangent);
  NodeSet wanted(module.size());
  for (const Value& term : terms) wanted[id_of(term)] = true;
  const Analysis forms(module, {{id_of(cotangent), {Form::linear}}}, ancestors(module, wanted));
  std::vector<std::optional<std::string>> reasons(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    const Form& form = forms[terms[i]];
    if (form.kind == Form::other) reasons[i] = form.why;
    if (form.kind == Form::independent) reasons[i] = "a gradient is not computed from it";
  }
  return reasons;
}

}  // namespace frit
