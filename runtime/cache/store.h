#pragma once

// A folder of byte strings by key, which any number of threads and processes share without locks.
//
// An entry is written under a temporary name and then renamed. It begins with a hash of its key and
// contents, so one that was cut short, altered or renamed reads as missing. So does one that
// another user could have written, since the contents are run as code. Trouble with the disk is no
// error.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace frit::cache {

/// A key: the BLAKE3 hash of a list of strings, as 64 hexadecimal digits.
std::string digest(std::span<const std::string_view> parts);

class Store {
 public:
  /// Entries are counted in whole blocks of 4 KiB.
  Store(std::filesystem::path folder, uint64_t most_bytes);

  std::optional<std::string> read(const std::string& key) const;
  /// Beyond the cap, the entries that were used longest ago make room.
  void write(const std::string& key, std::string_view contents) const;
  /// Leaves the files that are not the store's. One that cannot be deleted is an Error.
  void clear() const;

 private:
  bool make_room(uint64_t blocks) const;
  uint64_t evict_down_to(uint64_t blocks) const;

  std::filesystem::path folder_;
  uint64_t most_blocks_;
};

}  // namespace frit::cache
