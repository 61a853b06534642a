#pragma once

// What the launchers of all devices share. It makes no choice: those are in the table.

#include <fmt/core.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "codegen/variant_table.h"
#include "runtime/backend.h"
#include "support/mutex.h"

namespace frit {

/// `Code` is what a variant emits, and `Loaded` is that once the device can run it.
template <class Code, class Loaded>
class Launcher : public KernelVariants {
 public:
  explicit Launcher(VariantTable<Code> table)
      : table_(std::move(table)), slots_(table_.rows().size()) {}

  int find(const Arguments& arguments) final { return table_.find(arguments); }
  bool is_ready(int variant) const final { return slots_[variant].ready.load() != nullptr; }
  void compile(int variant, Stream stream) final { loaded(variant, stream); }

  void launch(const Launch& launch) override {
    const int variant = find(launch.arguments());
    if (variant == none) return;
    if (launch.variant != nullptr) *launch.variant = table_.rows()[variant].name;
    if (!is_ready(variant) && launch.before_compiling) launch.before_compiling();
    run(loaded(variant, launch.stream), launch);
  }

  Files dump() final {
    Files files;
    std::string summary =
        fmt::format("For {}. A launch takes the first variant that applies.\n", target_name());
    for (const Variant<Code>& row : table_.rows()) {
      summary += fmt::format("{}: {}\n", row.name, row.precondition.str());
      for (const auto& [suffix, text] : list(row.emit(), summary)) files[row.name + suffix] = text;
    }
    files["variants.txt"] = summary;
    return files;
  }

 private:
  virtual std::unique_ptr<Loaded> load(Code code, Stream stream) = 0;
  virtual void run(const Loaded& loaded, const Launch& launch) = 0;
  virtual std::string target_name() = 0;
  /// A variant's files by suffix. It may add lines to the summary.
  virtual Files list(const Code& code, std::string& summary) = 0;

  const Loaded& loaded(int variant, Stream stream) {
    Slot& slot = slots_[variant];
    if (const Loaded* ready = slot.ready.load(std::memory_order_acquire)) return *ready;
    const std::scoped_lock lock(slot.mutex);
    if (slot.code == nullptr) slot.code = load(table_.rows()[variant].emit(), stream);
    slot.ready.store(slot.code.get(), std::memory_order_release);
    return *slot.code;
  }

  // Each has its own lock, so that compiling one variant does not hold up launches of another.
  struct Slot {
    std::atomic<const Loaded*> ready;
    std::unique_ptr<Loaded> code;
    Mutex mutex;
  };
  VariantTable<Code> table_;
  std::vector<Slot> slots_;
};

}  // namespace frit
