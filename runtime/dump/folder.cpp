#include "runtime/dump/folder.h"

#include <fcntl.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/MemoryBuffer.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <sstream>

#include "runtime/cache/store.h"
#include "support/fail.h"

namespace frit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view manifest_name = ".frit-dump";
constexpr std::string_view scratch_name = ".frit-dump-partial";
constexpr std::string_view manifest_title =
    "frit wrote these files. The next dump replaces those that are unchanged.\n";

// The hashes that each file may have: the old one and the new, while a dump is under way.
using Manifest = std::map<std::string, std::set<std::string>>;

[[noreturn]] void cannot(std::string_view verb, const fs::path& path,
                         std::error_code why = {errno, std::generic_category()}) {
  fail("cannot {} {}: {}", verb, path.string(), why.message());
}

std::string hash_of(std::string_view text) { return cache::digest(std::array{text}); }

std::string contents_of(const fs::path& path) {
  const auto file = llvm::MemoryBuffer::getFileAsStream(path.string());
  if (!file) cannot("read", path, file.getError());
  return (*file)->getBuffer().str();
}

fs::file_status status_of(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::symlink_status(path, error);
  if (!fs::status_known(status)) cannot("read", path, error);
  return status;
}

bool stays_inside(const fs::path& name) {
  return name.is_relative() && name.has_filename() && std::ranges::count(name, "..") == 0;
}

class Writer {
 public:
  Writer(const fs::path& folder, Dump dump) : folder_(folder), dump_(std::move(dump)) {}

  void write(StaleFiles stale) {
    read_manifest();
    for (const auto& [name, text] : dump_.files) check_way_to(name);
    for (const auto& [name, beginning] : dump_.beginnings) {
      const bool continues = stale == StaleFiles::kept && fs::exists(status_of(folder_ / name));
      dump_.files[name].insert(0, continues ? contents_of(folder_ / name) : beginning);
    }
    // A file is listed before it exists and until it is gone, so none is ever disowned.
    Manifest finished = stale == StaleFiles::kept ? manifest_ : Manifest();
    for (const auto& [name, text] : dump_.files) {
      finished[name] = {hash_of(text)};
      manifest_[name].insert(*finished[name].begin());
    }
    write_manifest(manifest_);
    for (const auto& [name, hashes] : manifest_) {
      if (!finished.contains(name)) remove_stale(name);
    }
    for (const auto& [name, text] : dump_.files) replace(name, text);
    write_manifest(finished);
  }

 private:
  [[noreturn]] void refuse(const fs::path& name, std::string_view why) const {
    fail("cannot dump to {}: {} is in the way, and {}; move it, or dump to another folder",
         folder_.string(), (folder_ / name).string(), why);
  }

  void read_manifest() {
    const fs::file_status status = status_of(folder_ / manifest_name);
    if (!fs::exists(status)) return;
    const std::string text =
        fs::is_regular_file(status) ? contents_of(folder_ / manifest_name) : "";
    if (!text.starts_with(manifest_title)) refuse(manifest_name, "no dump wrote it");
    std::istringstream lines(text.substr(manifest_title.size()));
    for (std::string hash, name; lines >> hash && std::getline(lines >> std::ws, name);) {
      if (stays_inside(name)) manifest_[name].insert(hash);
    }
  }

  void write_manifest(const Manifest& manifest) const {
    std::string text(manifest_title);
    for (const auto& [name, hashes] : manifest) {
      for (const std::string& hash : hashes) text += fmt::format("{}  {}\n", hash, name);
    }
    replace(manifest_name, text);
  }

  // The first of the folders above `name` that is a link or a file instead; empty if none is.
  fs::path obstacle_above(const fs::path& name) const {
    fs::path above;
    for (const fs::path& part : name.parent_path()) {
      const fs::file_status status = status_of(folder_ / (above /= part));
      if (fs::exists(status) && !fs::is_directory(status)) return above;
    }
    return {};
  }

  // Why what is at `name` is the user's; empty if it is frit's, or if nothing is there.
  std::string_view claim_on(const std::string& name) const {
    const fs::path path = folder_ / name;
    const fs::file_status status = status_of(path);
    if (!fs::exists(status)) return {};
    for (const std::string& source : dump_.sources) {
      std::error_code missing;
      if (fs::equivalent(source, path, missing)) return "it is the program being dumped";
    }
    const auto listed = manifest_.find(name);
    if (listed == manifest_.end() || !fs::is_regular_file(status)) return "no dump wrote it";
    return listed->second.contains(hash_of(contents_of(path)))
               ? ""
               : "it has been edited since it was dumped";
  }

  void check_way_to(const std::string& name) const {
    ensure(stays_inside(name), "a dump's files lie in its folder");
    if (const fs::path above = obstacle_above(name); !above.empty())
      refuse(above, "it is not a plain folder");
    if (const std::string_view claim = claim_on(name); !claim.empty()) refuse(name, claim);
  }

  void remove_stale(const fs::path& name) const {
    if (!obstacle_above(name).empty() || !claim_on(name).empty()) return;
    std::error_code error;
    fs::remove(folder_ / name, error);
    if (error) cannot("delete", folder_ / name, error);
    // Only an empty folder goes.
    for (fs::path above = name.parent_path(); !above.empty(); above = above.parent_path())
      rmdir((folder_ / above).c_str());
  }

  // By renaming, so that no file is ever half written, and a hard link keeps the old contents.
  void replace(const fs::path& name, std::string_view text) const {
    const fs::path path = folder_ / name;
    const fs::path scratch = folder_ / scratch_name;
    unlink(scratch.c_str());
    std::ofstream file(scratch, std::ios::binary);
    file << text;
    file.close();
    std::error_code error;
    if (!file) error = {errno, std::generic_category()};
    if (!error) fs::create_directories(path.parent_path(), error);
    if (!error) fs::rename(scratch, path, error);
    if (!error) return;
    unlink(scratch.c_str());
    cannot("write", path, error);
  }

  const fs::path& folder_;
  Dump dump_;
  Manifest manifest_;
};

}  // namespace

void write_dump(const fs::path& folder, Dump dump, StaleFiles stale) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) cannot("create the folder", folder, error);
  const int lock = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock < 0) cannot("read", folder);
  const auto unlocking = llvm::make_scope_exit([&] {
    // Closing alone would leave it locked in a child that was forked meanwhile.
    flock(lock, LOCK_UN);
    close(lock);
  });
  // Where the file system has no locks, there is none.
  while (flock(lock, LOCK_EX) != 0 && errno == EINTR) continue;
  Writer(folder, std::move(dump)).write(stale);
}

}  // namespace frit
