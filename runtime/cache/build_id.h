#pragma once

#include <string>

namespace frit {

/// The GNU build id of the loaded program or library that `address` lies in: the linker's hash of
/// its contents. Empty if it has none.
std::string build_id_at(const void* address);

}  // namespace frit
