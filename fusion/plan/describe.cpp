#include "fusion/plan/describe.h"

#include <fmt/ranges.h>

#include <functional>
#include <set>

#include "fusion/kernel/bounds.h"
#include "fusion/plan/peak.h"
#include "support/overloaded.h"

namespace frit {

std::vector<Summary> summarize(const Groups& groups, const Plan& plan) {
  std::vector<Summary> summaries;
  for (const Group& group : groups.list) {
    const std::string& name = plan.labels[summaries.size()].name;
    Summary& summary = summaries.emplace_back();
    for (const int member : group.members) {
      const Value& source = groups.roots.list[member].source;
      summary.roots.push_back(fmt::format("{}: {} from {}", groups.roots.name(member),
                                          source.type().str(), node_of(source).origin->work()));
    }
    if (group.lowered) continue;
    const Root& root = groups.roots.list[group.members[0]];
    summary.title = name;
    summary.reads.insert(root.reads.begin(), root.reads.end());
    if (root.buffer != none) summary.writes.insert(root.buffer);
  }
  for (const Step& any : plan.steps) {
    const auto* launch = std::get_if<step::Launch>(&any);
    if (launch == nullptr) continue;
    const auto& [kernel, group, rewrites, in_tile] = plan.kernels[launch->kernel];
    Summary& summary = summaries[group];
    summary.title += (summary.title.empty() ? "" : " + ") + kernel->name;
    for (size_t i = 0; i < launch->buffers.size(); ++i) {
      if (launch->buffers[i] >= groups.roots.buffers.size()) continue;
      (kernel->buffers[i].written ? summary.writes : summary.reads).insert(launch->buffers[i]);
    }
  }
  for (Summary& summary : summaries) {
    if (summary.title.empty()) summary.title = "a copy that is not made";
  }
  return summaries;
}

namespace {

std::string regions_run_by(const step::Host& step) {
  const std::vector<int> regions = step.regions();
  return regions.empty() ? "" : fmt::format(", in region{}", fmt::join(regions, " or region"));
}

template <class Buffers, class Number = std::identity>
std::string names_of(const Plan& plan, const Buffers& buffers, Number number = {}) {
  std::vector<std::string> names;
  names.reserve(buffers.size());
  for (const auto& buffer : buffers)
    names.push_back(plan.slots[std::invoke(number, buffer)].buffer.name);
  return names.empty() ? "nothing" : fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace

std::string describe_groups(const Groups& groups, const Plan& plan) {
  const std::vector<Summary> summaries = summarize(groups, plan);
  std::string text;
  for (const Summary& summary : summaries) {
    text += fmt::format("{}\n  reads {}\n  writes {}\n  root {}\n", summary.title,
                        names_of(plan, summary.reads), names_of(plan, summary.writes),
                        fmt::join(summary.roots, "\n  root "));
  }
  text += groups.refused.empty() ? "\nNo merge was refused.\n" : "\nRefused merges:\n";
  for (const auto& [first, second, why] : groups.refused) {
    text += fmt::format("  {} with {}: {}\n", summaries[first].title, summaries[second].title,
                        why.reason);
  }
  return text;
}

std::string draw_groups(const Groups& groups, const Plan& plan) {
  const std::vector<Summary> summaries = summarize(groups, plan);
  std::string text =
      "digraph groups {\n  node [fontname=monospace];\n  edge [fontname=monospace, fontsize=10];\n";
  std::set<int> buffers;
  for (size_t i = 0; i < summaries.size(); ++i) {
    const Summary& summary = summaries[i];
    text += fmt::format("  g{} [shape=box, label=\"{}\\n{}\\l\"];\n", i, summary.title,
                        fmt::join(summary.roots, "\\l"));
    for (const int buffer : summary.reads)
      text += fmt::format("  b{} -> g{};\n", *buffers.insert(buffer).first, i);
    for (const int buffer : summary.writes)
      text += fmt::format("  g{} -> b{};\n", i, *buffers.insert(buffer).first);
  }
  for (const int id : buffers) {
    const Buffer& buffer = plan.slots[id].buffer;
    text += fmt::format("  b{} [shape={}, label=\"{}: {}\"];\n", id,
                        buffer.role == Buffer::Role::temporary ? "plaintext" : "oval", buffer.name,
                        buffer.type.str());
  }
  for (const auto& [first, second, why] : groups.refused) {
    text += fmt::format(
        "  g{} -> g{} [style=dashed, color=red, fontcolor=red, dir=none, constraint=false, "
        "label=\"{}\"];\n",
        first, second, why.reason);
  }
  return text + "}\n";
}

std::string describe_plan(const Plan& plan) {
  const auto name = [&](int buffer) { return plan.slots[buffer].buffer.name; };
  std::string text =
      fmt::format("given {}\n", to_string(std::span(plan.symbols).first(plan.given)));
  const auto handed = [&](const auto& values) { return names_of(plan, values, &Handover::buffer); };
  const auto line = Overloaded{
      [&](const step::Evaluate& s) {
        return fmt::format("evaluate {} size instructions", s.to - s.from);
      },
      [&](const step::Check& s) { return "check, or fail with: " + s.message.str(); },
      [&](const step::ReadSize& s) {
        return fmt::format("read {} from {}", plan.symbols[s.symbol].str(), name(s.buffer));
      },
      [&](const step::Allocate& s) {
        if (const int home = plan.slots[s.buffer].home; home != none)
          return fmt::format("place {} in {}", name(s.buffer), name(home));
        return fmt::format(
            "allocate {}: {}{}", name(s.buffer), plan.slots[s.buffer].buffer.type.str(),
            s.donor != none ? ", over " + name(s.donor) + " if nothing else holds it" : "");
      },
      [&](const step::Adopt& s) {
        if (!s.possible) return fmt::format("cannot take {} for {}", name(s.from), name(s.to));
        return fmt::format("if {}, skip two steps and take {} for {}",
                           s.parts ? "there is one part" : "nothing else holds it", name(s.from),
                           name(s.to));
      },
      [&](const step::Host& s) {
        return fmt::format("{} {}: {} from {}{}",
                           node_of(plan.slots[s.result].buffer.value).def->name, name(s.result),
                           s.type.str(), handed(s.operands), regions_run_by(s));
      },
      [&](const step::Return& s) { return "return " + handed(s.values); },
      [&](const step::Free& s) { return "free " + name(s.buffer); },
      [](const step::BeginUpdates&) { return std::string("begin to write to the inputs"); },
      [&](const step::CopyBack& s) {
        return fmt::format("copy {} over {}", name(s.output), name(s.input));
      },
      [&](const step::Launch& s) {
        return fmt::format("launch {}({})", plan.kernels[s.kernel].kernel->name,
                           names_of(plan, s.buffers));
      },
      [&](const step::Multiply& s) {
        return fmt::format("matmul {} = {} * {}, for {}", name(s.result.buffer), name(s.a.buffer),
                           name(s.b.buffer), plan.labels[s.group].name);
      },
      [&](const step::Sort& s) {
        return fmt::format("sort {} by {}, for {}", name(s.positions), name(s.keys),
                           plan.labels[s.group].name);
      },
      [&](const step::Tile& s) {
        if (!s.unswept.empty()) return fmt::format("no sweep for {}: {}", s.name, s.unswept);
        return fmt::format("if it pays, run the next {} launches and matmuls in blocks, as {}",
                           s.replaces, s.name);
      },
  };
  for (const Step& any : plan.steps) text += std::visit(line, any) + "\n";
  return text + fmt::format("\nAt its peak it holds {} bytes.\n", peak_bytes(plan).str());
}

std::string describe_tiles(const Groups& groups, const Plan& plan) {
  static constexpr std::array axes = {"rows", "columns", "depth"};
  const auto name = [&](int buffer) { return plan.slots[buffer].buffer.name; };
  const auto stage =
      Overloaded{[&](const step::Launch& s) {
                   return fmt::format("  body {}({})\n", plan.kernels[s.kernel].kernel->name,
                                      names_of(plan, s.buffers));
                 },
                 [&](const step::Tile::Dot& s) {
                   const auto axis = [&](int which) {
                     return axes.at(static_cast<size_t>(s.along.at(which)));
                   };
                   return fmt::format("  dot {0}[{3}, {4}] {6} {1}[{3}, {5}] * {2}[{5}, {4}]\n",
                                      name(s.whole.result.buffer), name(s.whole.a.buffer),
                                      name(s.whole.b.buffer), axis(0), axis(1), axis(2),
                                      s.along[2] == Along::rows ? "+=" : "=");
                 }};
  std::string text;
  auto formed = groups.tiles.begin();
  for (const Step& any : plan.steps) {
    const auto* tile = std::get_if<step::Tile>(&any);
    if (tile == nullptr) continue;
    text += fmt::format("tile kernel: batch {}, rows {}, columns {}{}\n", formed->batch.str(),
                        formed->rows.str(), formed->columns.str(),
                        tile->has_whole_rows ? ", in whole rows" : "");
    for (const step::Tile::Stage& each : tile->stages) text += std::visit(stage, each);
    for (const step::Tile::Sweep& each : tile->sweeps) {
      text += fmt::format("  sweep {}({})\n", plan.kernels[each.launch.kernel].kernel->name,
                          names_of(plan, each.launch.buffers));
    }
    const std::string inner = names_of(plan, formed++->inner);
    text += tile->unswept.empty() ? fmt::format("  held only in blocks: {}\n", inner)
                                  : fmt::format("  its stages run apart: {}\n", tile->unswept);
    if (tile->mask) {
      text += fmt::format("  {} finds the columns to skip\n",
                          plan.kernels[tile->mask->probe.kernel].kernel->name);
    } else if (!tile->unmasked.empty()) {
      text += fmt::format("  no column is skipped: {}\n", tile->unmasked);
    }
  }
  if (!text.empty() && !groups.untiled.empty()) text += "\n";
  for (const auto& [seed, other, why] : groups.untiled) {
    const std::string& product = plan.labels[seed].name;
    text += seed == other ? fmt::format("{} starts no tile kernel: {}\n", product, why.reason)
                          : fmt::format("{} is not in a tile kernel with {}: {}\n",
                                        plan.labels[other].name, product, why.reason);
  }
  return text;
}

std::string describe_buffers(const Plan& plan) {
  const auto name = [&](int buffer) { return plan.slots[buffer].buffer.name; };
  std::map<int, std::string> memory;
  for (const Step& any : plan.steps) {
    if (const auto* s = std::get_if<step::Adopt>(&any); s != nullptr && s->possible)
      memory[s->to] = fmt::format("takes {} in place of a copy, where it can", name(s->from));
    const auto* s = std::get_if<step::Allocate>(&any);
    if (s == nullptr) continue;
    const int home = plan.slots[s->buffer].home;
    memory.emplace(s->buffer, home != none ? "in place, in the input " + name(home)
                              : s->donor != none
                                  ? "over " + name(s->donor) + ", if nothing else holds that"
                                  : "new");
  }
  std::string text;
  for (const auto& [buffer, how] : memory) {
    text += fmt::format("{}: {}: {}\n", name(buffer), plan.slots[buffer].buffer.type.str(), how);
    if (const auto found = plan.not_in_place.find(buffer); found != plan.not_in_place.end())
      text += fmt::format("  It is not computed in place, since {}.\n", found->second);
  }
  return text;
}

std::string describe_kernel(const Plan::KernelInfo& info, const Facts& facts) {
  const Kernel& kernel = *info.kernel;
  if (info.in_tile) return kernel.str();
  std::string text = kernel.str() + "\nbounds\n";
  for (const auto& [at, gap] : prove_bounds(kernel, facts)) {
    const Instruction& in = kernel.code[at];
    text += fmt::format(
        "  {} {}{}: {}\n", in.is_sink() ? "store" : "load", kernel.buffers[in.buffer].name,
        to_string(in.coordinates),
        gap.empty() ? "proved" : "not proved: neither ranges nor isl could show " + gap);
  }
  return text + "\nrewrites " + info.rewrites.str();
}

}  // namespace frit
