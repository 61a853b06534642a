// Makes control ops out of functions.

#include <algorithm>

#include "frontend/control/regions.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

std::string state_name(size_t i) { return fmt::format("state{}", i); }

std::string collected_name(size_t i) { return fmt::format("each{}", i); }

// Errors of the construct itself. Those of the ops inside it come with their own names.
class Construct {
 public:
  Construct(Module& outer, std::string name)
      : module(outer.builder().innermost()),
        origin_(module.builder().origin_for(std::move(name))) {}

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    throw Error(origin_->prefix() + fmt::format(format, std::forward<Args>(args)...));
  }

  Value flag(const Value& x) const {
    if (x.dtype() != boolean || x.type().nesting != 0 || x.numel() != 1)
      refuse("the condition must be one bool, got {}", x.type().str());
    return x.rank() == 0 ? x : reshape(x, {});
  }

  void check_alike(const Values& a, const Values& b, std::string_view first,
                   std::string_view second) const {
    if (a.size() != b.size()) refuse("{} {} values, but {} {}", first, a.size(), second, b.size());
    for (size_t i = 0; i < a.size(); ++i) {
      const Type& x = a[i].type();
      const Type& y = b[i].type();
      if (x.dtype == y.dtype && x.shape.size() == y.shape.size() && x.nesting == y.nesting)
        continue;
      refuse("as value {}, {} {}, but {} {}: the {} must be the same", i, first, x.str(), second,
             y.str(),
             x.nesting != y.nesting ? "kind"
             : x.dtype != y.dtype   ? "dtype"
                                    : "rank");
    }
  }

  /// Adds the control op, and gives its results. One whose name is empty is taken from `fallback`.
  Values finish(const HostOp& op, const std::vector<std::string>& names, Values fallback,
                size_t collected = 0) const {
    const OnBehalfOf scope(module, origin_);
    const Value control = add_host_op(module, op);
    for (size_t i = 0; i < names.size(); ++i) {
      if (!names[i].empty()) fallback[i] = result_of(control, names[i]);
    }
    for (size_t i = 0; i < collected; ++i)
      fallback.push_back(add_host_op(module, Collected{{control}, collected_name(i), 0}));
    return fallback;
  }

  const OriginPtr& origin() const { return origin_; }

  Module& module;

 private:
  OriginPtr origin_;
};

// Marks the sizes of `type` that the body changes. Gives whether there were any.
bool loosen(Type& type, const Value& before, const Value& after) {
  bool changed = false;
  for (int axis = 0; axis < before.rank(); ++axis) {
    if (type.shape[axis] == varying || facts_of(before).same(before.size(axis), after.size(axis)))
      continue;
    type.shape[axis] = varying;
    changed = true;
  }
  return changed;
}

// Marks the sizes that are 0. Gives whether there were any.
bool loosen_empty(std::vector<Type>& types) {
  bool changed = false;
  for (Type& type : types) {
    changed |= std::ranges::count(type.shape, Dim(0)) > 0;
    std::ranges::replace(type.shape, Dim(0), Dim(varying));
  }
  return changed;
}

// The body is first traced with the initial sizes, and then again with a symbol for each that it
// changed, until it changes no more. If the loop `collects`, the body may give further values, and
// an array of each follows the last state.
Values trace_loop(const Construct& construct, Loop loop,
                  const std::function<Values(Dim, const Values&)>& body,
                  const std::function<Value(const Values&)>& condition, const Values& initial,
                  bool collects = false) {
  std::vector<Type> types;
  for (const Value& value : initial) types.push_back(value.type());
  while (true) {
    RegionBuilder builder(construct.module);
    Module& region = builder.module();
    const Dim step = loop.count ? region.sizes().fresh_symbol() : 0;
    if (loop.count) {
      region.sizes().bind_on_entry(step);
      loop.step = step.str();
    }
    Values state;
    for (size_t i = 0; i < initial.size(); ++i)
      state.push_back(builder.parameter(state_name(i), types[i], initial[i]));
    Values next;
    try {
      next = body(step, state);
    } catch (const Error&) {
      // What starts empty is meant to grow, and the body may have work for when it has.
      if (loosen_empty(types)) continue;
      throw;
    }
    const Values further(
        collects ? next.begin() + std::min(std::ssize(state), std::ssize(next)) : next.end(),
        next.end());
    next.resize(next.size() - further.size());
    construct.check_alike(initial, next, "the loop starts with", "its body gives");
    bool changed = false;
    for (size_t i = 0; i < state.size(); ++i) {
      next[i] = region.builder().import(next[i]);
      changed |= loosen(types[i], state[i], next[i]);
    }
    if (changed) continue;

    std::vector<std::string> names(state.size());
    for (size_t i = 0; i < state.size(); ++i) {
      if (!identical(state[i], next[i])) region.add_output(names[i] = state_name(i), next[i]);
    }
    for (size_t i = 0; i < further.size(); ++i)
      region.add_output(collected_name(i), region.builder().import(further[i]));
    if (condition) region.add_output(std::string(running_port), construct.flag(condition(next)));
    auto [graph, operands] = builder.close();
    loop.body = graph;
    loop.operands = std::move(operands);
    return construct.finish(loop, names, initial, further.size());
  }
}

// The type of `y`, were the loops of `region` that it comes from to leave their sizes as they
// start.
Type before_loops(const Module& region, const Value& y) {
  Type type = y.type();
  for (int id = region.size(); id-- > 0;) {
    const auto* result = as<Result>(region.node(id));
    const auto* loop = result != nullptr ? as<Loop>(result->of) : nullptr;
    if (loop == nullptr) continue;
    const Value& start = loop->operands[find_port(Module::of(loop->body).inputs(), result->name)];
    for (int axis = 0; axis < start.rank(); ++axis) {
      if (std::ranges::count(result->binds, result->shape[axis]) > 0)
        std::ranges::replace(type.shape, result->shape[axis], start.size(axis));
    }
  }
  return type;
}

// What is known of one result of a scan's first step, as seen from outside the loop.
struct FirstResult {
  Shape shape;
  Shape usual;  // For when there is no step, and a loop in the step would have decided a size.
};

// Only elements of one shape can be stacked, so the first one's serves for all, and for none.
Value stacked(Module& module, const Value& array, Dim length, const FirstResult& first) {
  const auto filled_in = [&](const Shape& sizes) {
    Type type{array.dtype(), {length}};
    for (int axis = 0; axis < array.rank(); ++axis)
      type.shape.push_back(array.size(axis) == varying ? sizes[axis] : array.size(axis));
    return type;
  };
  const auto join = [&](const Values& /*operands*/) -> Values {
    Module& here = module.builder().innermost();
    Type type = filled_in(first.shape);
    const Shape binds = bind_varying(here, type);
    return {add_host_op(here, JoinArray{{array}, 0, true, type.shape, binds})};
  };
  const Type usual = filled_in(first.usual);
  if (usual == filled_in(first.shape) || std::ranges::count(usual.shape, Dim(varying)) > 0)
    return join({})[0];
  const auto nothing = [&](const Values& /*operands*/) -> Values {
    return {zeros_of(module.builder().innermost(), usual)};
  };
  return cond(from_size(module, length) > 0, join, nothing, {})[0];
}

}  // namespace

Values while_loop(const std::function<Value(const Values&)>& condition, const Body& body,
                  const Values& initial, std::optional<int64_t> max_iterations) {
  if (initial.empty()) fail("while_loop: the state needs at least one value");
  if (!condition || !body) fail("while_loop: the condition and the body must be functions");
  const Construct construct(module_of(initial[0]), "while_loop");
  const Loop loop{.running = construct.flag(condition(initial)), .max_iterations = max_iterations};
  return trace_loop(
      construct, loop, [&](Dim /*step*/, const Values& state) { return body(state); }, condition,
      initial);
}

Values counted_loop(Dim count, const std::function<Values(Dim, const Values&)>& body,
                    const Values& initial) {
  return trace_loop(Construct(module_of(initial.at(0)), "while_loop"), {.count = count}, body, {},
                    initial);
}

Dim common_length(Module& module, const OriginPtr& origin, const Values& xs,
                  std::optional<Dim> length) {
  const OnBehalfOf scope(module, origin);
  try {
    for (const Value& x : xs) {
      if (x.rank() == 0 || x.type().nesting != 0) fail("{} has no axis to go along", x);
      length = length.value_or(x.size(0));
      module.require(equal(*length, x.size(0)), "the lengths differ: one is {}, but {} has {}",
                     *length, x, x.size(0));
    }
    if (!length) fail("needs a tensor to go along, or a length");
    module.require(at_least(*length, 0), "the length {} is negative", *length);
    return *length;
  } catch (const Error& error) {
    throw Error(origin->prefix() + error.what());
  }
}

Values scan_as(const std::string& name, Module& outer, const ScanStep& step, const Values& initial,
               const Values& xs, const ScanOptions& options) {
  const Construct construct(outer, name);
  if (!step) construct.refuse("the step must be a function");
  Module& module = construct.module;
  const Dim length = common_length(module, construct.origin(), xs, options.length);
  std::vector<FirstResult> firsts;
  const auto body = [&](Dim at, const Values& carry) {
    Values slices;
    for (const Value& x : xs) {
      const OnBehalfOf scope(module.builder().innermost(), construct.origin());
      slices.push_back(reshape(window(x, 0, options.reverse ? length - 1 - at : at, 1),
                               {x.shape().begin() + 1, x.shape().end()}));
    }
    Values next = step(carry, slices);
    // The first trace is the one that has the sizes of the initial carry.
    Module& region = module.builder().innermost();
    for (size_t i = carry.size() + firsts.size(); i < next.size(); ++i) {
      const Value y = region.builder().import(next[i]);
      firsts.push_back(
          {outside(region, y.type()).shape, outside(region, before_loops(region, y)).shape});
    }
    return next;
  };
  Values results = trace_loop(construct, {.count = length}, body, {}, initial, true);
  const OnBehalfOf scope(module, construct.origin());
  auto first = firsts.begin();
  for (Value& y : std::span(results).subspan(initial.size())) {
    if (y.type().nesting != 1) construct.refuse("only a tensor can be stacked, not an array");
    if (first->shape.size() != y.rank())
      construct.refuse("the rank of a result changes with the sizes of the carry");
    y = stacked(module, y, length, *first++);
    if (options.reverse) y = flip(y, 0);
  }
  return results;
}

Values scan(Graph& graph, const ScanStep& step, const Values& initial, const Values& xs,
            const ScanOptions& options) {
  return scan_as("scan", Module::of(graph), step, initial, xs, options);
}

// A loop of one iteration keeps its body apart from the copy that its gradient runs.
Values checkpoint(Graph& graph, const Body& body, const Values& operands) {
  const Construct construct(Module::of(graph), "checkpoint");
  if (!body) construct.refuse("the body must be a function");
  Values results = trace_loop(
      construct, {.count = 1, .recomputes = true},
      [&](Dim /*step*/, const Values& /*state*/) { return body(operands); }, {}, {}, true);
  const OnBehalfOf scope(construct.module, construct.origin());
  for (Value& y : results) {
    Type type = element_type(y.type());
    const Shape binds = bind_varying(construct.module, type);
    y = add_host_op(construct.module, GetElement{{y}, 0, type.shape, binds, false});
  }
  return results;
}

Values cond(Value predicate, const Body& then, const Body& otherwise, const Values& operands) {
  if (!then || !otherwise) fail("cond: both branches must be functions");
  const Construct construct(module_of(predicate), "cond");
  const Value flag = construct.flag(predicate);
  std::vector<std::string> names;
  const auto trace = [&](const Body& body) {
    RegionBuilder builder(construct.module);
    Values results = body(operands);
    names.clear();
    for (Value& result : results) {
      result = builder.module().builder().import(result);
      builder.module().add_output(names.emplace_back(fmt::format("result{}", names.size())),
                                  result);
    }
    return std::pair(builder.close(), results);
  };
  const auto [first, first_results] = trace(then);
  const auto [second, second_results] = trace(otherwise);
  construct.check_alike(first_results, second_results, "the first branch gives",
                        "the second gives");
  return construct.finish(
      Branch{flag, first.region, first.operands, second.region, second.operands}, names,
      Values(names.size()));
}

}  // namespace frit
