#include "runtime/cuda/faults.h"

#include <atomic>
#include <map>

#include "frit/error.h"

namespace frit::cuda {
namespace {

bool is_set(int& flag) { return std::atomic_ref(flag).load(std::memory_order_acquire) != 0; }

}  // namespace

const Kernel* reporter_for(const Kernel& kernel) {
  using Checks = std::map<int, Opcode>;
  Checks checks;
  for (const Instruction& in : kernel.code) {
    if (in.fault != none) checks.emplace(in.fault, in.opcode);
  }
  static Mutex mutex;
  static auto& reporters = *new std::map<std::pair<std::vector<std::string>, Checks>, Kernel>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = reporters.try_emplace({kernel.faults, checks});
  Kernel& reporter = entry->second;
  if (is_new) {
    reporter.faults = kernel.faults;
    for (const auto& [fault, opcode] : checks)
      reporter.code.push_back({.opcode = opcode, .dtype = boolean, .fault = fault});
  }
  return &reporter;
}

void Faults::start() {
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, 2 * sizeof(Record), CU_MEMHOSTALLOC_DEVICEMAP),
        "pin host memory");
  records_ = new (memory) Record[2]{{}, {.fatal = 1}};
  check(driver().cuMemHostGetDevicePointer(&address_, memory, 0), "map host memory");
}

bool Faults::any() const { return is_set(records_[0].ready) || is_set(records_[1].ready); }

void Faults::raise() {
  const std::scoped_lock lock(mutex_);
  Record& record = records_[is_set(records_[1].ready) ? 1 : 0];
  if (!is_set(record.ready)) return;
  // The rest of the failed call may fail too, so it must end before the record is cleared.
  const CUresult ended = driver().cuCtxSynchronize();
  if (record.fatal == 0) check(ended, "finish its work");
  const std::string message =
      fault_message(*reinterpret_cast<const Kernel*>(record.kernel),
                    static_cast<int>(record.number), record.value, record.size);
  std::atomic_ref(record.ready).store(0);
  std::atomic_ref(record.claimed).store(0);
  throw Error(message);
}

}  // namespace frit::cuda
