#include "runtime/cache/kernels.h"

#include <llvm/ADT/StringRef.h>

#include <cstdlib>

#include "frit/cache.h"
#include "runtime/cache/build_id.h"
#include "runtime/cache/store.h"
#include "support/fail.h"

namespace frit {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t default_cap = uint64_t{256} << 20;

// A set-user-ID program must not load code from where its caller says.
std::string_view setting(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

// Empty if the user has no home.
fs::path folder() {
  if (const fs::path chosen = setting("FRIT_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path base = setting("XDG_CACHE_HOME"); base.is_absolute())
    return base / "frit/kernels";
  const fs::path home = setting("HOME");
  return home.is_absolute() ? home / ".cache/frit/kernels" : fs::path();
}

uint64_t cap() {
  const std::string_view text = setting("FRIT_CACHE_SIZE");
  if (text.empty()) return default_cap;
  llvm::StringRef rest = text;
  uint64_t number = 0;
  const bool has_number = !rest.consumeInteger(10, number);
  const std::string unit = rest.upper();
  int shift = 0;
  for (const std::string prefix : {"", "K", "M", "G"}) {
    const bool matches =
        unit == prefix || unit == prefix + "B" || (shift > 0 && unit == prefix + "IB");
    if (has_number && matches && number <= UINT64_MAX >> shift) return number << shift;
    shift += 10;
  }
  fail(
      "FRIT_CACHE_SIZE={} is not a size: use a whole number of bytes, K, M or G, as in 500M, or 0 "
      "for no cache",
      text);
}

struct Entry {
  cache::Store store;
  std::string key;
};

// Nothing if the cache is off.
std::optional<Entry> entry_for(const std::function<std::vector<std::string>()>& recipe) {
  const uint64_t most_bytes = cap();
  const fs::path where = folder();
  const std::string build = build_id_at(&default_cap);
  if (most_bytes == 0 || where.empty() || build.empty()) return {};
  const std::vector<std::string> ingredients = recipe();
  std::vector<std::string_view> parts(ingredients.begin(), ingredients.end());
  parts.emplace_back(build);
  return Entry{{where, most_bytes}, cache::digest(parts)};
}

}  // namespace

std::string cache::find_or_compile(const std::function<std::vector<std::string>()>& recipe,
                                   const std::function<std::string()>& compile,
                                   std::atomic<int64_t>& compiles) {
  const std::optional<Entry> entry = entry_for(recipe);
  if (std::optional<std::string> found = entry ? entry->store.read(entry->key) : std::nullopt)
    return std::move(*found);
  std::string code = compile();
  ++compiles;
  if (entry) entry->store.write(entry->key, code);
  return code;
}

std::optional<std::string> read_cache(const std::vector<std::string>& recipe) {
  const std::optional<Entry> entry = entry_for([&] { return recipe; });
  return entry ? entry->store.read(entry->key) : std::nullopt;
}

void write_cache(const std::vector<std::string>& recipe, std::string_view contents) {
  if (const auto entry = entry_for([&] { return recipe; }))
    entry->store.write(entry->key, contents);
}

void clear_cache() {
  if (const fs::path where = folder(); !where.empty()) cache::Store(where, 0).clear();
}

}  // namespace frit
