#include "runtime/dump/page.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/MemoryBuffer.h>

#include <algorithm>

#include "frontend/sizes/nominal.h"
#include "fusion/plan/describe.h"
#include "fusion/plan/peak.h"
#include "page_template.h"

namespace frit {
namespace {

using llvm::json::Array;
using llvm::json::Object;

// A source file may hold anything, so the page has only this many lines around each that it needs.
constexpr int context_lines = 3;

std::string text(const std::string& any) {
  return llvm::json::isUTF8(any) ? any : llvm::json::fixUTF8(any);
}

const char* kind_of(const Root& root) {
  if (root.is_kernel()) return "kernel";
  if (root.kind == Computation::ordering) return "sort";
  return root.kind == Computation::product ? "matmul" : "host";
}

// What is known against running two groups as one.
class Reasons {
 public:
  explicit Reasons(const Groups& groups) {
    for (const auto& [first, second, why] : groups.refused) by_pair_[{first, second}] = &why;
    for (const auto& [seed, other, why] : groups.untiled) by_pair_[std::minmax(seed, other)] = &why;
  }

  // What keeps a product from any tile kernel says more than that it is a product.
  const Refusal* between(int first, int second) const {
    for (const auto& pair : {std::pair(first, first), {second, second}, {first, second}}) {
      if (const auto found = by_pair_.find(pair); found != by_pair_.end()) return found->second;
    }
    return nullptr;
  }

 private:
  std::map<std::pair<int, int>, const Refusal*> by_pair_;
};

Array buffers_of(const Plan& plan, const std::set<int>& buffers) {
  Array all;
  for (const int id : buffers) {
    const Buffer& buffer = plan.slots[id].buffer;
    // An input that is declared in the midst of a line is not that line's result.
    const bool is_named =
        buffer.value.defined() &&
        (as<Input>(buffer.value) == nullptr || node_of(buffer.value).origin->location.empty());
    all.push_back(Object{{"name", text(buffer.name)},
                         {"type", text(buffer.type.str())},
                         {"called", is_named ? text(node_of(buffer.value).origin->name) : ""}});
  }
  return all;
}

int group_of(const Plan& plan, const Step& any) {
  if (const auto* launch = std::get_if<step::Launch>(&any))
    return plan.kernels[launch->kernel].group;
  if (const auto* sort = std::get_if<step::Sort>(&any)) return sort->group;
  const auto* product = std::get_if<step::Multiply>(&any);
  return product != nullptr ? product->group : none;
}

Object memory_of(const Planned& planned, const std::unordered_map<Dim, int64_t>& sizes) {
  const auto& [groups, plan] = planned;
  std::map<std::string, int64_t> used;
  const auto value_of = [&](const Atom* symbol) {
    const auto found = sizes.find(to_dim(symbol));
    return used[symbol->name] =
               found != sizes.end() ? found->second : static_cast<int64_t>(nominal(to_dim(symbol)));
  };
  const std::vector<Dim> held = held_bytes(plan);
  Array points;
  for (size_t at = 0; at < held.size(); ++at) {
    int group = group_of(plan, plan.steps[at]);
    if (const auto* host = std::get_if<step::Host>(&plan.steps[at])) {
      const auto runs_it = [&](const Group& x) {
        return x.members == groups.roots.buffers[host->result].writers;
      };
      if (!host->regions().empty())
        group = static_cast<int>(std::ranges::find_if(groups.list, runs_it) - groups.list.begin());
    }
    if (group == none) continue;
    double bytes = 0;
    try {
      bytes = static_cast<double>(evaluate(held[at], value_of));
    } catch (const Error&) {
      bytes = nominal(held[at]);
    }
    points.push_back(Object{{"group", group}, {"bytes", bytes}});
  }
  Array given;
  for (const auto& [name, size] : used) given.push_back(text(fmt::format("{} = {}", name, size)));
  return Object{{"points", std::move(points)},
                {"sizes", std::move(given)},
                {"called", !sizes.empty()},
                {"formula", text(peak_bytes(plan).str())}};
}

Array checks_of(const Module& module) {
  Array checks;
  const size_t first = module.is_region() ? module.sizes().enclosure()->requirements : 0;
  for (const Requirement& each : std::span(module.sizes().requirements()).subspan(first))
    checks.push_back(Array{text(each.condition.str()), text(each.message.str())});
  return checks;
}

Object row_of(const Timing::Row& row) {
  const auto& [name, variant, seconds, bytes, operations, place] = row.step;
  return Object{{"name", text(name)}, {"variant", text(variant)}, {"seconds", seconds},
                {"bytes", bytes},     {"operations", operations}, {"copy", row.copy_seconds}};
}

Object timing_of(const Timing& timing) {
  Array steps;
  for (const Timing::Row& row : timing.steps) steps.push_back(row_of(row));
  return Object{{"title", text(timing.title)},
                {"call", row_of(timing.call)},
                {"steps", std::move(steps)},
                {"peak", timing.peak_operations}};
}

// The lines of some files that the page shows.
class Excerpts {
 public:
  void add(const Line& line, const std::shared_ptr<const std::string>& source) {
    if (source == nullptr || line.number == 0) return;
    File& file = files_[line.file];
    if (file.source == nullptr) file.source = source;
    for (int64_t at = -context_lines; at <= context_lines; ++at)
      file.wanted.insert(line.number + at);
  }

  // For a file that the program's own debug information names.
  void add_from_disk(const Line& line) {
    std::shared_ptr<const std::string> source = files_[line.file].source;
    if (source == nullptr) {
      const auto file = llvm::MemoryBuffer::getFile(line.file);
      source = std::make_shared<const std::string>(file ? (*file)->getBuffer().str() : "");
    }
    add(line, source);
  }

  Object by_file() const {
    Object all;
    for (const auto& [name, file] : files_) {
      if (file.source == nullptr) continue;
      Object lines;
      int64_t number = 0;
      for (const llvm::StringRef line : llvm::split(*file.source, '\n')) {
        if (file.wanted.contains(++number))
          lines[std::to_string(number)] = text(line.rtrim().str());
      }
      all[text(name)] = std::move(lines);
    }
    return all;
  }

 private:
  struct File {
    std::shared_ptr<const std::string> source;
    std::set<int64_t> wanted;
  };
  std::map<std::string, File> files_;
};

}  // namespace

Line Line::at(const std::string& place) {
  Line line{place};
  for (int part = 0; part < 2; ++part) {
    const auto [before, last] = llvm::StringRef(line.file).rsplit(':');
    int number = 0;
    if (last.getAsInteger(10, number) || number <= 0) break;
    line = {before.str(), number};
  }
  return line;
}

std::string Page::beginning() { return page_template; }

int64_t Page::number_of(const OriginPtr& origin) {
  const auto [entry, is_new] = numbers_.emplace(origin.get(), origins_.size());
  if (is_new) origins_.push_back(origin);
  return entry->second;
}

void Page::add_compilation(const std::string& folder, std::span<const StageRecord> stages,
                           std::span<const Condition> assumed) {
  Array times;
  for (const StageRecord& stage : stages) times.push_back(Array{text(stage.name), stage.seconds});
  Array conditions;
  for (const Condition& condition : assumed) conditions.push_back(text(condition.str()));
  compilations_.push_back(Object{
      {"folder", text(folder)}, {"stages", std::move(times)}, {"assumed", std::move(conditions)}});
}

Array Page::groups_of(const Planned& planned, std::span<const std::string> homes) {
  const auto& [groups, plan] = planned;
  const std::vector<Summary> summaries = summarize(groups, plan);
  const Reasons reasons(groups);
  std::vector<Array> kernels(groups.list.size());
  for (size_t at = 0; at < homes.size(); ++at)
    kernels[plan.kernels[at].group].push_back(
        Array{text(plan.kernels[at].kernel->name), text(homes[at])});
  std::vector<std::string> tiles(groups.list.size());
  auto formed = groups.tiles.begin();
  for (const Step& any : plan.steps) {
    const auto* tile = std::get_if<step::Tile>(&any);
    if (tile == nullptr) continue;
    for (const Tile::Stage& stage : formed++->stages)
      tiles[stage.group] = tile->unswept.empty() ? tile->name : "";
  }

  Array all;
  std::map<int, std::vector<int>> writers;  // By buffer.
  for (int id = 0; id < groups.list.size(); ++id) {
    Array origins;
    for (const Share& share : plan.labels[id].shares)
      origins.push_back(Array{number_of(share.origin), share.weight});
    std::map<int, std::set<int>> sources;  // The buffers, by the group that wrote them.
    for (const int buffer : summaries[id].reads) {
      for (const int writer : writers[buffer]) sources[writer].insert(buffer);
    }
    for (const int buffer : summaries[id].writes) writers[buffer].push_back(id);
    Array edges;
    for (const auto& [from, buffers] : sources) {
      const bool is_tiled = !tiles[id].empty() && tiles[id] == tiles[from];
      const Refusal* why = is_tiled ? nullptr : reasons.between(from, id);
      edges.push_back(Object{{"from", from},
                             {"buffers", buffers_of(plan, buffers)},
                             {"tiled", is_tiled},
                             {"reason", why != nullptr ? text(why->reason) : ""},
                             {"advice", why != nullptr ? text(why->advice) : ""}});
    }
    all.push_back(Object{{"name", text(plan.labels[id].name)},
                         {"kind", kind_of(groups.roots.list[groups.list[id].members[0]])},
                         {"tile", text(tiles[id])},
                         {"origins", std::move(origins)},
                         {"kernels", std::move(kernels[id])},
                         {"reads", buffers_of(plan, summaries[id].reads)},
                         {"writes", buffers_of(plan, summaries[id].writes)},
                         {"edges", std::move(edges)}});
  }
  return all;
}

void Page::add_plan(const std::string& folder, const Planned& planned,
                    std::span<const std::string> homes,
                    const std::unordered_map<Dim, int64_t>& sizes) {
  plans_.push_back(Object{{"folder", text(folder)},
                          {"compilation", static_cast<int64_t>(compilations_.size()) - 1},
                          {"groups", groups_of(planned, homes)},
                          {"memory", memory_of(planned, sizes)},
                          {"checks", checks_of(Module::of(planned.groups.roots.graph))}});
}

void Page::describe_origins(Object& data) const {
  std::set<Callers> unplaced;
  for (const OriginPtr& origin : origins_) {
    if (origin->callers[0] != 0) unplaced.insert(origin->callers);
  }
  std::map<Callers, std::string> places = places_of(unplaced);
  Excerpts excerpts;
  Array all;
  for (const OriginPtr& origin : origins_) {
    const bool is_found = places.contains(origin->callers);
    const Line line = Line::at(is_found ? places[origin->callers] : origin->location);
    is_found ? excerpts.add_from_disk(line) : excerpts.add(line, origin->source);
    all.push_back(Object{{"file", text(line.file)},
                         {"line", line.number},
                         {"op", text(origin->op)},
                         {"name", text(origin->name)},
                         {"backward", origin->forward != nullptr}});
  }
  data["origins"] = std::move(all);
  data["sources"] = excerpts.by_file();
}

std::string Page::part(const Files& files, const PageExtras& extras) && {
  Object texts;
  for (const auto& [path, contents] : files) texts[text(path)] = text(contents);
  Array timings;
  for (const Timing& timing : extras.timings) timings.push_back(timing_of(timing));
  Array left;
  for (const auto& [op, reason, count, locations] : extras.left) {
    Array origins;
    for (const Location& at : locations)
      origins.push_back(
          number_of(std::make_shared<Origin>(Origin{at.place, op, at.name, at.source})));
    left.push_back(Object{{"op", text(op)},
                          {"reason", text(reason)},
                          {"count", count},
                          {"origins", std::move(origins)}});
  }
  Array notes;
  for (const std::string& note : extras.notes) notes.push_back(text(note));
  Object data{{"files", std::move(texts)},  {"compilations", std::move(compilations_)},
              {"plans", std::move(plans_)}, {"timings", std::move(timings)},
              {"left", std::move(left)},    {"notes", std::move(notes)}};
  describe_origins(data);

  std::string json;
  llvm::raw_string_ostream(json) << llvm::json::Value(std::move(data));
  // Only a "<" could end the element.
  std::string part = R"(<script type="application/json">)";
  for (const char& c : json) part += c == '<' ? "\\u003c" : std::string_view(&c, 1);
  return part + "</script>\n";
}

}  // namespace frit
