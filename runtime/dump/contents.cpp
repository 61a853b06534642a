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

void add_program(Files& files, const std::string& prefix, const Planned& planned,
                 const DumpVariants& variants) {
  files[prefix + "groups.txt"] = describe_groups(planned.groups, planned.plan);
  files[prefix + "groups.dot"] = draw_groups(planned.groups, planned.plan);
  files[prefix + "plan.txt"] = describe_plan(planned.plan);
  files[prefix + "buffers.txt"] = describe_buffers(planned.plan);
  if (std::string tiles = describe_tiles(planned.groups, planned.plan); !tiles.empty())
    files[prefix + "tiles.txt"] = std::move(tiles);
  if (std::string lines = describe_lines(Module::of(planned.groups.roots.graph)); !lines.empty())
    files[prefix + "lines.txt"] = std::move(lines);
  for (size_t i = 0; i < planned.plan.regions.size(); ++i) {
    add_program(files, fmt::format("{}region{}/", prefix, i), *planned.plan.regions[i], variants);
  }
  for (const Plan::KernelInfo& info : planned.plan.kernels) {
    const std::string folder = prefix + "kernels/" + info.kernel->name + "/";
    files[folder + "form.txt"] =
        describe_kernel(info, Module::of(planned.groups.roots.graph).facts());
    for (auto& [name, text] : variants(info.kernel)) files[folder + name] = std::move(text);
  }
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

Files dump_files(const Compilation& compilation, std::span<const Condition> assumed,
                 const DumpVariants& variants) {
  Files files;
  std::string& stages = files["stages.txt"];
  for (const Condition& condition : assumed)
    stages += fmt::format("assuming {}\n", condition.str());
  for (size_t i = 0; i < compilation.stages.size(); ++i) {
    const StageRecord& stage = compilation.stages[i];
    stages += describe(stage);
    if (stage.graph)
      files[fmt::format("{}-{}.frit", i, stage.name)] = print_with_node_ids(*stage.graph);
  }
  files["rewrites.txt"] = compilation.rewrites.str();
  if (!compilation.streaming.empty()) files["streaming.txt"] = compilation.streaming;
  add_program(files, compilation.backward ? "forward/" : "", compilation.forward, variants);
  if (!compilation.backward) return files;
  add_program(files, "backward/", *compilation.backward, variants);
  files["forward/graph.frit"] = print_with_node_ids(compilation.forward.groups.roots.graph);
  files["backward/graph.frit"] = print_with_node_ids(with_sizes_declared(*compilation.backward));
  return files;
}

Files dump_files(const Rearranged& rearranged, bool backward, const DumpVariants& variants) {
  const Graph& graph = rearranged.planned.groups.roots.graph;
  const std::vector<Port> inputs = graph.inputs();
  const std::vector<Port> outputs = graph.outputs();
  Files files;
  std::string& text = files["arrangement.txt"] = backward ? "backward pass\n" : "";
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
  for (const StageRecord& stage : rearranged.stages) files["stages.txt"] += describe(stage);
  files["graph.frit"] = print_with_node_ids(with_sizes_declared(rearranged.planned));
  add_program(files, "", rearranged.planned, variants);
  return files;
}

std::set<std::string> source_files(const Graph& graph) {
  const Module& module = Module::of(graph);
  std::set<std::string> files;
  for (int id = 0; id < module.size(); ++id) {
    const std::string& location = module.node(id).origin->location;
    files.insert(location.substr(0, location.rfind(':', location.rfind(':') - 1)));
  }
  files.erase("");
  return files;
}

}  // namespace frit
