#include "cli/files/outputs.h"

#include <cstdlib>
#include <fstream>

#include "cli/fail.h"
#include "frit/files.h"

namespace frit::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const fs::path& path,
                               std::error_code why = {errno, std::generic_category()}) {
  fail("cannot write {}: {}", path.string(), why.message());
}

// A hidden folder inside the destination, so that its files get there by renaming.
class Staging {
 public:
  explicit Staging(const fs::path& folder) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) cannot_write(folder, error);
    std::string name = folder / ".frit-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) cannot_write(folder);
    path_ = name;
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

void check_way_to(const fs::path& path, const std::vector<std::string>& paths_read) {
  std::error_code error;
  const fs::file_status status = fs::symlink_status(path, error);
  if (!fs::exists(status)) return;
  const auto refuse = [&](std::string_view why) {
    fail("cannot write {}: {}; move it, or give --out another folder", path.string(), why);
  };
  for (const std::string& read : paths_read) {
    if (fs::equivalent(read, path, error))
      refuse(fmt::format("this command reads it, as {}", read));
  }
  if (!fs::is_regular_file(status) || !is_sealed_npy(path))
    refuse("frit did not write the file that is there, or it has been changed since");
}

}  // namespace

void write_outputs(const Outputs& outputs, const fs::path& folder,
                   const std::vector<std::string>& paths_read) {
  const Staging staging(folder);
  std::error_code error;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = outputs.name(i) + ".npy";
    if (fs::is_directory(folder / name, error)) {
      cannot_write(folder / name, std::make_error_code(std::errc::is_a_directory));
    }
    std::ofstream file(staging.path() / name, std::ios::binary);
    if (!file) cannot_write(folder / name);
    write_npy(file, outputs[i]);
    file.close();
    if (!file) cannot_write(folder / name);
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    check_way_to(folder / (outputs.name(i) + ".npy"), paths_read);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = outputs.name(i) + ".npy";
    fs::rename(staging.path() / name, folder / name, error);
    if (error) cannot_write(folder / name, error);
  }
}

}  // namespace frit::cli
