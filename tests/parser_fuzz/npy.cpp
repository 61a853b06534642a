// Any file is refused, or gives a tensor that is the same once written and read again. Whatever
// else is thrown ends the process, which libFuzzer reports.

#include <sys/mman.h>
#include <unistd.h>

#include <sstream>

#include "frit/files.h"
#include "support/fail.h"

namespace {

frit::Tensor read_bytes(std::string_view bytes) {
  static const int file = memfd_create("fuzzed", 0);
  frit::ensure(
      ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == bytes.size(),
      "a file in memory can be written");
  return frit::read_npy(fmt::format("/proc/self/fd/{}", file));
}

std::string written(const frit::Tensor& tensor) {
  std::ostringstream bytes;
  frit::write_npy(bytes, tensor);
  return bytes.str();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  frit::Tensor tensor;
  try {
    tensor = read_bytes({data, size});
  } catch (const frit::Error&) {
    return 0;
  }
  const std::string once = written(tensor);
  frit::ensure(written(read_bytes(once)) == once, "a written file reads back as itself");
  return 0;
}
