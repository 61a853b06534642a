#include "runtime/cache/store.h"

#include <fcntl.h>
#include <llvm-c/blake3.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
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

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(const fs::path& path, int flags)
      : File(open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600)) {}
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  int descriptor() const { return descriptor_; }

  /// Nothing unless it is an ordinary file that only this user can change.
  std::optional<uint64_t> trusted_size() const {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) return {};
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return {};
    return status.st_size;
  }

  bool read(std::span<char> bytes) const { return transfer(::read, bytes); }
  bool write(std::span<const char> bytes) const { return transfer(::write, bytes); }

 private:
  template <class Call, class Byte>
  bool transfer(Call call, std::span<Byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t done = call(descriptor_, bytes.data(), bytes.size());
      if (done < 0 && errno == EINTR) continue;
      if (done <= 0) return false;
      bytes = bytes.subspan(done);
    }
    return true;
  }

  int descriptor_;
};

void create_private_folders(const fs::path& folder) {
  if (mkdir(folder.c_str(), 0700) == 0 || errno != ENOENT || !folder.has_relative_path()) return;
  create_private_folders(folder.parent_path());
  mkdir(folder.c_str(), 0700);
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
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  for (const std::string_view part : parts) {
    const uint64_t length = part.size();
    llvm_blake3_hasher_update(&hasher, &length, sizeof length);
    llvm_blake3_hasher_update(&hasher, part.data(), part.size());
  }
  std::array<uint8_t, LLVM_BLAKE3_OUT_LEN> bytes{};
  llvm_blake3_hasher_finalize(&hasher, bytes.data(), bytes.size());
  std::string text;
  for (const uint8_t byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

Store::Store(fs::path folder, uint64_t most_bytes)
    : folder_(std::move(folder)), most_blocks_(most_bytes / block_bytes) {}

std::optional<std::string> Store::read(const std::string& key) const {
  const File file(folder_ / (key + std::string(suffix)), O_RDONLY);
  const uint64_t size = file.trusted_size().value_or(0);
  if (size < key_length || blocks_in(size) > most_blocks_) return {};
  std::string seal(key_length, '\0');
  std::string contents(size - key_length, '\0');
  if (!file.read(seal) || !file.read(contents) || seal != seal_of(key, contents)) return {};
  futimens(file.descriptor(), nullptr);
  return contents;
}

void Store::write(const std::string& key, std::string_view contents) const {
  const std::string entry = seal_of(key, contents).append(contents);
  if (!may_write(entry.size()) || !make_room(blocks_in(entry.size()))) return;
  const std::string path = folder_ / (key + std::string(suffix));
  std::string temporary = folder_ / fmt::format("{}{}{}", key, temporary_suffix, unique_part);
  const File file(mkostemp(temporary.data(), O_CLOEXEC));
  if (file.descriptor() < 0) return;
  if (!file.write(entry) || rename(temporary.c_str(), path.c_str()) != 0) unlink(temporary.c_str());
}

bool Store::make_room(uint64_t blocks) const {
  if (blocks > most_blocks_) return false;
  create_private_folders(folder_);
  const File tally(folder_ / tally_name, O_WRONLY | O_APPEND | O_CREAT);
  if (tally.descriptor() < 0) return false;
  uint64_t used = tally.trusted_size().value_or(0);
  // A tally of 0 may be a new one in a full folder.
  if (used == 0 || used + blocks > most_blocks_) {
    used = evict_down_to((most_blocks_ - blocks) / 4 * 3);
    if (!may_write(used) || ftruncate(tally.descriptor(), static_cast<off_t>(used)) != 0)
      return false;
  }
  return may_write(used + blocks) && tally.write(std::string(blocks, '\0'));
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
