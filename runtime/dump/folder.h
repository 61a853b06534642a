#pragma once

// Puts a dump into a folder that may hold anything else.
//
// The folder's `.frit-dump` lists the files that dumps wrote there, each with a hash. A file is
// frit's only while it has that hash, and is reached without following a link. All else is the
// user's, and is never changed.

#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace frit {

struct Dump {
  /// By relative path.
  std::map<std::string, std::string> files;
  /// By path, how some of those begin. Where stale files are kept, they continue the earlier file.
  std::map<std::string, std::string> beginnings;
  /// The files that its programs were read from. They are the user's, whoever wrote them.
  std::set<std::string> sources;
};

/// What becomes of the files of earlier dumps that this one does not have.
enum class StaleFiles : uint8_t { removed, kept };

/// Creates the folders that it needs. If something of the user's is in the way, it fails before it
/// changes anything. It may be cut short at any point, and the next one cleans up. Dumps into one
/// folder take turns.
void write_dump(const std::filesystem::path& folder, Dump dump,
                StaleFiles stale = StaleFiles::removed);

}  // namespace frit
