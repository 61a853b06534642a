#pragma once

#include <filesystem>

#include "frit/program.h"

namespace frit::cli {

/// Writes each output to `folder/NAME.npy`, making the folder if need be. No file there changes
/// until every output is written in full. It replaces only an unchanged output of an earlier run,
/// and none of `paths_read` under any name.
void write_outputs(const Outputs& outputs, const std::filesystem::path& folder,
                   const std::vector<std::string>& paths_read);

}  // namespace frit::cli
