#include "support/debug/callers.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Program.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <vector>

namespace frit {

// The linker's names for the two ends of this library's code.
extern const char library_start[] asm("__ehdr_start");
extern const char library_end[] asm("__etext");

namespace {

using Offsets = std::map<uintptr_t, uintptr_t>;  // In a binary, and in this process.

std::string output_of(const std::vector<std::string>& command) {
  const auto program = llvm::sys::findProgramByName(command[0]);
  llvm::SmallString<128> path;
  if (!program || llvm::sys::fs::createTemporaryFile("frit", "txt", path)) return "";
  const llvm::FileRemover remover(path);
  const std::vector<llvm::StringRef> words(command.begin(), command.end());
  llvm::sys::ExecuteAndWait(*program, words, {}, {"", path.str(), ""});
  const auto file = llvm::MemoryBuffer::getFile(path);
  return file ? (*file)->getBuffer().str() : "";
}

// Each address gets a line of its own, and then its places, from the innermost inlined call.
void look_up(const std::string& binary, const Offsets& offsets,
             std::map<uintptr_t, std::string>& places) {
  std::vector<std::string> command = {"addr2line", "--addresses", "--inlines", "--exe", binary};
  for (const auto& [offset, address] : offsets) command.push_back(fmt::format("{:#x}", offset));
  const std::string output = output_of(command);
  uintptr_t offset = 0;
  for (const llvm::StringRef line : llvm::split(output, '\n')) {
    if (line.starts_with("0x") && !line.getAsInteger(0, offset)) continue;
    const llvm::StringRef place = line.split(" (discriminator").first;
    if (offsets.contains(offset) && place.starts_with("/") && llvm::isDigit(place.back()) &&
        !place.contains("include/frit/"))
      places.emplace(offsets.at(offset), place);
  }
}

}  // namespace

Callers current_callers() {
  Callers found{};
  const auto visit = [](_Unwind_Context* frame, void* given) {
    Callers& callers = *static_cast<Callers*>(given);
    // A return address may begin the next line.
    const uintptr_t address = _Unwind_GetIP(frame) - 1;
    if (address < reinterpret_cast<uintptr_t>(library_start) ||
        address >= reinterpret_cast<uintptr_t>(library_end))
      *std::ranges::find(callers, 0) = address;
    return callers.back() == 0 ? _URC_NO_REASON : _URC_NORMAL_STOP;
  };
  _Unwind_Backtrace(visit, &found);
  return found;
}

std::map<Callers, std::string> places_of(const std::set<Callers>& all) {
  std::map<std::string, Offsets> by_binary;
  for (const Callers& callers : all) {
    for (const uintptr_t address : callers) {
      Dl_info info{};
      void* extra = nullptr;
      if (dladdr1(reinterpret_cast<void*>(address), &info, &extra, RTLD_DL_LINKMAP) == 0) continue;
      const auto& loaded = *static_cast<link_map*>(extra);
      const bool is_program = *loaded.l_name == 0;
      by_binary[is_program ? fmt::format("/proc/{}/exe", getpid()) : loaded.l_name].emplace(
          address - loaded.l_addr, address);
    }
  }
  std::map<uintptr_t, std::string> by_address;
  for (const auto& [binary, offsets] : by_binary) look_up(binary, offsets, by_address);
  std::map<Callers, std::string> places;
  for (const Callers& callers : all) {
    for (const uintptr_t address : callers) {
      if (by_address.contains(address)) places.emplace(callers, by_address[address]);
    }
  }
  return places;
}

}  // namespace frit
