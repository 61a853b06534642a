#include "runtime/cache/store.h"

#include <fcntl.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/FileSystem.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "support/fail.h"
#include "support/rounding.h"

namespace frit::cache {
namespace {

namespace fs = std::filesystem;

constexpr size_t key_length = size_t{2} * LLVM_BLAKE3_OUT_LEN;
constexpr uint64_t block_bytes = 4096;
constexpr std::string_view suffix = ".kernel";
constexpr std::string_view temporary_suffix = ".kernel.partial-";
constexpr std::string_view unique_part = "XXXXXX";
// Its length is the number of blocks in use. Appending is atomic, so every process can keep count,
// and the folder is listed only when it seems full. That also corrects the count.
constexpr std::string_view tally_name = "kernel-blocks";

uint64_t blocks_in(uint64_t bytes) { return divide_up(bytes, block_bytes); }

std::string seal_of(std::string_view key, std::string_view contents) {
  return digest(std::array{key, contents});
}

// Neither a link nor a pipe that lies in a file's place is entered.
int open_file(const fs::path& path, int flags) {
  return open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

// 0 unless it is an ordinary file that only this user can change.
uint64_t trusted_size(int file) {
  struct stat status{};
  const bool trusted = fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
                       status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return trusted ? status.st_size : 0;
}

// An ordinary file takes less than all of it only if the disk is full.
bool append(int file, std::string_view bytes) {
  return write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
}

// Writing past `ulimit -f` ends the process.
bool may_write(uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

// Temporary files are among them, so those that a killed writer left are evicted in their turn.
std::vector<fs::path> entries_in(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> paths;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.find_first_not_of("0123456789abcdef") != key_length) continue;
    const std::string ending = name.substr(key_length);
    if (ending == suffix || (ending.starts_with(temporary_suffix) &&
                             ending.size() == temporary_suffix.size() + unique_part.size()))
      paths.push_back(file->path());
  }
  return paths;
}

}  // namespace

std::string digest(std::span<const std::string_view> parts) {
  llvm::BLAKE3 hasher;
  for (const std::string_view part : parts) {
    hasher.update(std::bit_cast<std::array<uint8_t, 8>>(uint64_t{part.size()}));
    hasher.update(part);
  }
  return llvm::toHex(hasher.final(), /*LowerCase=*/true);
}

Store::Store(fs::path folder, uint64_t most_bytes)
    : folder_(std::move(folder)), most_blocks_(most_bytes / block_bytes) {}

std::optional<std::string> Store::read(const std::string& key) const {
  const int file = open_file(folder_ / (key + std::string(suffix)), O_RDONLY);
  if (file < 0) return {};
  const auto closing = llvm::make_scope_exit([&] { close(file); });
  const uint64_t size = trusted_size(file);
  if (size < key_length || blocks_in(size) > most_blocks_) return {};
  std::string entry(size, '\0');
  if (::read(file, entry.data(), size) != size) return {};
  std::string contents = entry.substr(key_length);
  if (!entry.starts_with(seal_of(key, contents))) return {};
  futimens(file, nullptr);
  return contents;
}

void Store::write(const std::string& key, std::string_view contents) const {
  const std::string entry = seal_of(key, contents).append(contents);
  if (!may_write(entry.size()) || !make_room(blocks_in(entry.size()))) return;
  const std::string path = folder_ / (key + std::string(suffix));
  std::string temporary = folder_ / fmt::format("{}{}{}", key, temporary_suffix, unique_part);
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return;
  if (!append(file, entry) || rename(temporary.c_str(), path.c_str()) != 0)
    unlink(temporary.c_str());
  close(file);
}

bool Store::make_room(uint64_t blocks) const {
  if (blocks > most_blocks_ ||
      llvm::sys::fs::create_directories(folder_.string(), true, llvm::sys::fs::owner_all))
    return false;
  const int tally = open_file(folder_ / tally_name, O_WRONLY | O_APPEND | O_CREAT);
  if (tally < 0) return false;
  const auto closing = llvm::make_scope_exit([&] { close(tally); });
  uint64_t used = trusted_size(tally);
  // A tally of 0 may be a new one in a full folder.
  if (used == 0 || used + blocks > most_blocks_) {
    used = evict_down_to((most_blocks_ - blocks) / 4 * 3);
    if (!may_write(used) || ftruncate(tally, static_cast<off_t>(used)) != 0) return false;
  }
  return may_write(used + blocks) && append(tally, std::string(blocks, '\0'));
}

// Gives the blocks that are left.
uint64_t Store::evict_down_to(uint64_t blocks) const {
  struct Entry {
    fs::file_time_type used;
    uint64_t blocks;
    fs::path path;
  };
  std::vector<Entry> entries;
  uint64_t total = 0;
  std::error_code error;
  for (fs::path& path : entries_in(folder_, error)) {
    const uint64_t bytes = fs::file_size(path, error);
    if (error) continue;
    const fs::file_time_type used = fs::last_write_time(path, error);
    // Even an empty file counts, or killed writers could leave any number of them.
    entries.push_back({used, std::max<uint64_t>(blocks_in(bytes), 1), std::move(path)});
    total += entries.back().blocks;
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (auto entry = entries.begin(); entry != entries.end() && total > blocks; ++entry) {
    fs::remove(entry->path, error);
    if (!error) total -= entry->blocks;
  }
  return total;
}

void Store::clear() const {
  std::error_code error;
  std::vector<fs::path> paths = entries_in(folder_, error);
  if (error == std::errc::no_such_file_or_directory) return;
  if (error) fail("cannot list the cache {}: {}", folder_.string(), error.message());
  paths.push_back(folder_ / tally_name);
  for (const fs::path& path : paths) {
    fs::remove(path, error);
    if (error) fail("cannot delete {}: {}", path.string(), error.message());
  }
}

}  // namespace frit::cache
