#pragma once

// What a dump says about compilations: its files, and the page that shows them.

#include <functional>
#include <set>

#include "fusion/pipeline.h"
#include "runtime/dump/folder.h"
#include "runtime/dump/page.h"

namespace frit {

class Contents {
 public:
  /// A program, as far as all its compilations agree.
  struct Subject {
    /// Equal for kernels that have one code.
    std::function<std::shared_ptr<KernelVariants>(const std::shared_ptr<const Kernel>&)> code_of;
    /// Those of its largest call so far, if any.
    std::unordered_map<Dim, int64_t> sizes;
  };
  /// Code that is still to be compiled, and the folder for its files.
  using Listing = std::pair<std::string, std::shared_ptr<KernelVariants>>;

  /// Each `folder` is empty or ends in a slash. `assumed` is what a compilation's pattern says.
  void add(const std::string& folder, const Compilation& compilation,
           std::span<const Condition> assumed, const Subject& subject);
  void add(const std::string& folder, const Rearranged& rearranged, bool backward,
           const Subject& subject);
  void add_file(const std::string& path, std::string text) { dump_.files[path] = std::move(text); }
  /// Notes the files that its ops were read from.
  void add_sources(const Graph& graph);

  const std::vector<Listing>& listings() const { return listings_; }
  Dump finish(const PageExtras& extras) &&;

 private:
  void add_plan(const std::string& folder, const Planned& planned, const Subject& subject);

  Dump dump_;
  Page page_;
  std::vector<Listing> listings_;
  std::map<const KernelVariants*, std::string> listed_;
};

}  // namespace frit
