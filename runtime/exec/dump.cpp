#include "frit/dump.h"

#include <algorithm>

#include "frit/embedding.h"
#include "runtime/cpu/threads.h"
#include "runtime/dump/contents.h"
#include "runtime/exec/executable.h"
#include "runtime/exec/side_by_side.h"

namespace frit {
namespace {

// Compiling every variant is most of a dump's time. It can be stopped between batches.
void add_code(Contents& contents) {
  const auto threads = static_cast<size_t>(cpu::likely_thread_count());
  for (std::span rest = contents.listings(); !rest.empty();) {
    std::vector<Files> found(std::min(rest.size(), 4 * threads));
    side_by_side(found.size(), threads, [&](size_t at) { found[at] = rest[at].second->dump(); });
    for (size_t at = 0; at < found.size(); ++at) {
      for (auto& [name, text] : found[at])
        contents.add_file(rest[at].first + name, std::move(text));
    }
    rest = rest.subspan(found.size());
    Watcher::ask();
  }
}

}  // namespace

void CompiledGraph::dump(const std::filesystem::path& folder) const {
  dump_all(folder, {{"", *this}});
}

void dump_all(const std::filesystem::path& folder,
              const std::map<std::string, CompiledGraph>& by_subfolder, bool adds,
              const PageExtras& extras) {
  // By number, where they have one.
  std::vector<std::pair<std::string, CompiledGraph>> all(by_subfolder.begin(), by_subfolder.end());
  std::ranges::stable_sort(all, {}, [](const auto& entry) { return entry.first.size(); });
  Contents contents;
  for (const auto& entry : all) {
    const std::filesystem::path subfolder = std::filesystem::path(entry.first).lexically_normal();
    if (subfolder.is_absolute() || std::ranges::count(subfolder, "..") > 0)
      fail("cannot dump to {}: {} is not a subfolder of it", folder.string(), entry.first);
    const std::string prefix = subfolder.empty() || subfolder == "." ? "" : subfolder / "";
    Watcher::ask_during([&] { Executable::of(entry.second).dump(prefix, contents); });
  }
  add_code(contents);
  write_dump(folder, std::move(contents).finish(extras),
             adds ? StaleFiles::kept : StaleFiles::removed);
}

}  // namespace frit
