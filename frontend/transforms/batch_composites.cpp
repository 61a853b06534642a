// A composite under vmap stays one node, since its gradient is not that of its decomposition. Each
// of its rules is the op's own, applied to one example in a scratch graph, and then batched.

#include "frontend/autodiff/backpropagation.h"
#include "frontend/ir/op.h"
#include "frontend/transforms/batching.h"

namespace frit {
namespace {

struct Mapped {
  static constexpr auto signature = "mapped(op, arguments, which, counts)";
  static constexpr auto summary =
      "A composite op under vmaps of these counts; for each, which tensors have its axis.";
  std::string op;
  std::vector<Argument> arguments;
  std::vector<std::vector<int>> which;
  Shape counts;  // The outermost first.

  // The op on one example of the outermost vmap.
  struct Scratch {
    Scratch(const Mapped& mapped, Module& outer)
        : outer(outer),
          count(mapped.count()),
          graph(outer.empty_copy()),
          scope(*graph, outer.builder().cause().origin),
          arguments(mapped.arguments) {
      const auto found = all_ops().find(mapped.op);
      if (found == all_ops().end() || found->second.kind != OpDef::Kind::composite ||
          found->second.parameters.size() != arguments.size() || mapped.op == "custom_gradient")
        fail("there is no composite op {} of {} arguments to map", mapped.op, arguments.size());
      def = &found->second;
      for (Argument& argument : arguments) {
        for_each_leaf(argument, [&](Argument& leaf) {
          if (const auto* x = leaf.get<Value>())
            leaf.held = input(*x, std::ranges::count(mapped.which[0], std::ssize(operands)) > 0);
        });
      }
      if (std::ranges::count(flags, true) == 0) fail("no tensor is mapped");
      if (mapped.counts.size() == 1) return;
      def = &reflect::definition<Mapped>;
      arguments = reflect::arguments_of(Mapped{mapped.op,
                                               arguments,
                                               {mapped.which.begin() + 1, mapped.which.end()},
                                               {mapped.counts.begin() + 1, mapped.counts.end()}});
    }

    Value input(const Value& x, bool is_mapped) {
      Type type = x.type();
      if (is_mapped) {
        outer.require(equal(x.size(0), count), "{} does not have {} examples", x, count);
        type.shape.erase(type.shape.begin());
      }
      operands.push_back(x);
      flags.push_back(is_mapped);
      return graph->add_bound_input(fmt::format("x{}", operands.size()), type);
    }

    Value result() { return *graph->builder().apply(*def, arguments).get<Value>(); }

    Values batched(const Values& outputs) {
      for (const Value& y : outputs)
        graph->add_output(fmt::format("y{}", graph->outputs().size()), y);
      const Mapping mapping = find_mapping(*graph, flags).value();
      Values all = add_batched(*graph, mapping, count, operands, outer, known);
      for (size_t i = 0; i < all.size(); ++i)
        all[i] = Batched{all[i], mapping.has(outputs[i])}.for_each(count);
      return all;
    }

    Module& outer;
    Dim count;
    size_t known = outer.sizes().requirements().size();
    std::shared_ptr<Module> graph;
    OnBehalfOf scope;
    std::vector<Argument> arguments;
    const OpDef* def = nullptr;
    Values operands;
    std::vector<bool> flags;
  };

  Dim count() const {
    if (counts.empty() || counts.size() != which.size())
      fail("needs a count for each list of tensors");
    return counts[0];
  }

  Type type(Module& module) const {
    Scratch scratch(*this, module);
    const Type one = scratch.result().type();
    scratch.batched({});
    return with_batch(count(), one);
  }

  Value decompose(Module& module) const {
    Scratch scratch(*this, module);
    return scratch.batched({scratch.result()})[0];
  }

  // An operand that the examples share gets a term for each, which are then summed.
  Gradients gradient(Value dy, Value y) const {
    Scratch scratch(*this, module_of(y));
    const auto instance = scratch.def->make(*scratch.def, *scratch.graph, scratch.arguments);
    const Value one_dy = scratch.input(dy, true);
    const Value one_y = scratch.input(y, true);
    Gradients all;
    Values terms;
    for (const auto& [operand, term] : scratch.def->gradient(instance.get(), one_dy, one_y)) {
      if (!term.defined() || !is_floating(operand.dtype())) continue;
      all.push_back({scratch.operands.at(id_of(operand)), {}});
      terms.push_back(fit(term, operand));
    }
    terms = scratch.batched(terms);
    for (size_t i = 0; i < all.size(); ++i) all[i].gradient = terms[i];
    return all;
  }
};

}  // namespace

std::shared_ptr<Module> one_example_of(const Node& node, Module& module) {
  const auto* op = as<Mapped>(node);
  if (op == nullptr) return nullptr;
  const OnBehalfOf scope(module, node.origin);
  Mapped::Scratch scratch(*op, module);
  scratch.graph->add_output("y", scratch.result());
  return scratch.graph;
}

Value batch_composite(const Node& node, std::span<const Batched> operands, Dim count, Module& to) {
  Mapped op =
      as<Mapped>(node) != nullptr ? *as<Mapped>(node) : Mapped{node.def->name, node.arguments};
  op.counts.insert(op.counts.begin(), count);
  op.which.emplace(op.which.begin());
  int port = 0;
  for (Argument& argument : op.arguments) {
    for_each_leaf(argument, [&](Argument& leaf) {
      if (!leaf.is<Value>()) return;
      if (operands[port].is_mapped) op.which[0].push_back(port);
      leaf.held = operands[port++].value;
    });
  }
  return build(to, op);
}

}  // namespace frit
