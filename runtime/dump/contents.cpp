#include "runtime/dump/contents.h"

#include <fmt/ranges.h>
#include <llvm/ADT/MapVector.h>

#include <map>
#include <unordered_set>

#include "frontend/ir/node_set.h"
#include "frontend/text/printer.h"
#include "fusion/plan/describe.h"

namespace frit {
namespace {

// Each line of the user's source, in the order of first use, with the values that came from it.
std::string describe_lines(const Module& module) {
  llvm::MapVector<std::string, std::vector<int>, std::map<std::string, unsigned>> by_origin;
  const std::vector<bool> live = module.live();
  for (int id = 0; id < module.size(); ++id) {
    const Node& node = module.node(id);
    if (live[id] && !node.operands.empty() && !node.origin->location.empty())
      by_origin[node.origin->prefix()].push_back(id);
  }
  std::string text;
  for (const auto& [origin, ids] : by_origin)
    text += fmt::format("{}v{}\n", origin, fmt::join(ids, " v"));
  return text;
}

std::string describe(const StageRecord& stage) {
  return fmt::format("{:>9.3f} ms  {}\n", stage.seconds * 1e3, stage.name);
}

// A backward program is given its sizes, but in the text form only an input can declare one.
Graph with_sizes_declared(const Planned& planned) {
  const Graph& graph = planned.groups.roots.graph;
  const Module& source = Module::of(graph);
  const std::shared_ptr<Module> copy = source.empty_copy();
  // Every node is copied first, so that each keeps its id.
  std::vector<Value> copies(source.size());
  copy_nodes(source, NodeSet(source.size(), true), *copy, copies, Recheck::if_changed);
  for (const auto& [name, value] : source.outputs()) copy->add_output(name, copies[id_of(value)]);
  std::unordered_set<Dim> declared;
  for (const Port& port : graph.inputs())
    declared.insert(port.type.shape.begin(), port.type.shape.end());
  for (const Dim symbol : std::span(planned.plan.symbols).first(planned.plan.given)) {
    const Dim size = copy->facts().simplify(symbol);
    if (!size.constant() && !declared.contains(size))
      copy->add_bound_input("_size_" + symbol.str(), {boolean, {0, size}});
  }
  return copy->graph();
}

}  // namespace

void Contents::add_plan(const std::string& folder, const Planned& planned, const Subject& subject) {
  const auto& [groups, plan] = planned;
  Files& files = dump_.files;
  files[folder + "groups.txt"] = describe_groups(groups, plan);
  files[folder + "groups.dot"] = draw_groups(groups, plan);
  files[folder + "plan.txt"] = describe_plan(plan);
  files[folder + "buffers.txt"] = describe_buffers(plan);
  if (std::string tiles = describe_tiles(groups, plan); !tiles.empty())
    files[folder + "tiles.txt"] = std::move(tiles);
  if (std::string lines = describe_lines(Module::of(groups.roots.graph)); !lines.empty())
    files[folder + "lines.txt"] = std::move(lines);
  std::vector<std::string> homes;
  for (const Plan::KernelInfo& info : plan.kernels) {
    const std::shared_ptr<KernelVariants> code = subject.code_of(info.kernel);
    const auto [entry, is_new] =
        listed_.emplace(code.get(), folder + "kernels/" + info.kernel->name + "/");
    const std::string& home = homes.emplace_back(entry->second);
    if (is_new) {
      files[home + "form.txt"] = describe_kernel(info, Module::of(groups.roots.graph).facts());
      listings_.emplace_back(home, code);
    } else {
      files[folder + "kernels/alike.txt"] += fmt::format("{} is {}\n", info.kernel->name, home);
    }
  }
  page_.add_plan(folder, planned, homes, subject.sizes);
  for (size_t i = 0; i < plan.regions.size(); ++i)
    add_plan(fmt::format("{}region{}/", folder, i), *plan.regions[i], subject);
}

void Contents::add(const std::string& folder, const Compilation& compilation,
                   std::span<const Condition> assumed, const Subject& subject) {
  Files& files = dump_.files;
  std::string& stages = files[folder + "stages.txt"];
  for (const Condition& condition : assumed)
    stages += fmt::format("assuming {}\n", condition.str());
  for (size_t i = 0; i < compilation.stages.size(); ++i) {
    const StageRecord& stage = compilation.stages[i];
    stages += describe(stage);
    if (stage.graph)
      files[fmt::format("{}{}-{}.frit", folder, i, stage.name)] = print_with_node_ids(*stage.graph);
  }
  files[folder + "rewrites.txt"] = compilation.rewrites.str();
  if (!compilation.streaming.empty()) files[folder + "streaming.txt"] = compilation.streaming;
  page_.add_compilation(folder, compilation.stages, assumed);
  add_plan(compilation.backward ? folder + "forward/" : folder, compilation.forward, subject);
  if (!compilation.backward) return;
  add_plan(folder + "backward/", *compilation.backward, subject);
  files[folder + "forward/graph.frit"] =
      print_with_node_ids(compilation.forward.groups.roots.graph);
  files[folder + "backward/graph.frit"] =
      print_with_node_ids(with_sizes_declared(*compilation.backward));
}

void Contents::add(const std::string& folder, const Rearranged& rearranged, bool backward,
                   const Subject& subject) {
  const Graph& graph = rearranged.planned.groups.roots.graph;
  const std::vector<Port> inputs = graph.inputs();
  const std::vector<Port> outputs = graph.outputs();
  Files& files = dump_.files;
  std::string& text = files[folder + "arrangement.txt"] = backward ? "backward pass\n" : "";
  const auto list = [&](const Port& port, std::string_view what, const std::vector<int>& axes) {
    if (!axes.empty()) text += fmt::format("{} {} {}\n", port.name, what, fmt::join(axes, ", "));
  };
  for (const auto& [port, order] : rearranged.inputs) {
    list(inputs[port], "has its axes in the order", order.axes);
    list(inputs[port], "repeats along axes", order.repeated);
  }
  for (size_t port = 0; port < outputs.size(); ++port)
    list(outputs[port], "gets its axes in the order", rearranged.outputs[port]);
  for (const auto& [input, output, kind, is_dense] : rearranged.planned.groups.roots.updates) {
    text += fmt::format("{} {} {}\n", outputs[output].name,
                        kind == Update::Kind::wanted ? "may take" : "updates", inputs[input].name);
  }
  for (const StageRecord& stage : rearranged.stages)
    files[folder + "stages.txt"] += describe(stage);
  files[folder + "graph.frit"] = print_with_node_ids(with_sizes_declared(rearranged.planned));
  page_.add_compilation(folder, rearranged.stages, {});
  add_plan(folder, rearranged.planned, subject);
}

void Contents::add_sources(const Graph& graph) {
  const Module& module = Module::of(graph);
  for (int id = 0; id < module.size(); ++id) {
    const std::string& location = module.node(id).origin->location;
    if (!location.empty()) dump_.sources.insert(Line::at(location).file);
  }
}

Dump Contents::finish(const PageExtras& extras) && {
  dump_.files["index.html"] = std::move(page_).part(dump_.files, extras);
  dump_.beginnings["index.html"] = Page::beginning();
  return std::move(dump_);
}

}  // namespace frit
