#pragma once

// A dump's `index.html`. It is the script and style in page/, followed by the data of each dump
// that has added to it, as JSON. The script makes nothing but text of that data.

#include <llvm/Support/JSON.h>

#include <unordered_map>

#include "frit/dump.h"
#include "fusion/pipeline.h"
#include "runtime/backend.h"

namespace frit {

struct Line {
  std::string file;
  int number = 0;  ///< From 1, or 0 if the place has none.

  /// Of "file:line:column" or "file:line".
  static Line at(const std::string& place);
};

class Page {
 public:
  static std::string beginning();

  void add_compilation(const std::string& folder, std::span<const StageRecord> stages,
                       std::span<const Condition> assumed);
  /// One of the latest compilation's. `homes` has the folder with each kernel's files.
  void add_plan(const std::string& folder, const Planned& planned,
                std::span<const std::string> homes, const std::unordered_map<Dim, int64_t>& sizes);
  std::string part(const Files& files, const PageExtras& extras) &&;

 private:
  int64_t number_of(const OriginPtr& origin);
  llvm::json::Array groups_of(const Planned& planned, std::span<const std::string> homes);
  void describe_origins(llvm::json::Object& data) const;

  llvm::json::Array compilations_, plans_;
  std::vector<OriginPtr> origins_;
  std::unordered_map<const Origin*, int64_t> numbers_;
};

}  // namespace frit
