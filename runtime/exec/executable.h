#pragma once

// What a Program or a Vjp holds: the stored graph, and a compilation for each pattern of
// broadcasts that a recent call has had. Each of those has a plan for each recent arrangement.

#include <list>
#include <map>
#include <set>

#include "fusion/pipeline.h"
#include "runtime/exec/arranged_call.h"
#include "runtime/exec/kernel_table.h"
#include "runtime/exec/signature.h"

namespace frit {

class Contents;

using KernelSet = std::set<std::shared_ptr<SharedKernel>>;

struct ArrangedPlan {
  Rearranged rearranged;
  Runnable runnable{};
  KernelSet kernels{};
  /// When it was last used. The Executable's `mutex_` guards this.
  int64_t used = 0;
};

struct Specialization {
  Compilation compilation;
  Guard guesses;
  Runnable forward, backward;
  /// These check what `backward` is given against the sizes of a forward call.
  std::optional<Signature> saved, cotangents;
  KernelSet kernels;

  /// It is changed under both of the Executable's locks, and read under either.
  mutable std::map<Arrangement, std::shared_ptr<ArrangedPlan>> arranged{};
};
/// Valid only while its Executable lives.
using SpecializationPtr = std::shared_ptr<const Specialization>;

/// Fails if an output is no tensor.
Outputs::Names output_names_of(const Graph& graph);

class Executable {
 public:
  /// Beside the usual one. There can be exponentially many, so the least recently used is dropped.
  static constexpr size_t most_specializations = 64;
  /// Likewise, for each specialization.
  static constexpr size_t most_arrangements = 32;

  /// Executables that are given one `table` share their kernels' code. The caller holds a
  /// DelayFork.
  Executable(const Graph& graph, std::optional<std::vector<std::string>> sources,
             const CompileOptions& options,
             std::shared_ptr<KernelTable> table = std::make_shared<KernelTable>());
  static Executable& of(const CompiledGraph& compiled);

  /// A forward call, with what a backward call needs to know of it.
  struct Forward {
    SpecializationPtr specialization;
    std::vector<int64_t> symbols;
    /// The program's outputs, and then any values that were saved.
    std::vector<Tensor> tensors;
    /// In place of those that are arrays; empty if none is.
    std::vector<HostValuePtr> arrays;
    /// Of the inputs, which their gradients follow.
    std::map<int, MemoryOrder> orders;
  };
  Forward forward(std::span<const Tensor> inputs, const RunOptions& options,
                  const Observer* observer = nullptr);
  /// `saved` are the tensors among the values that the compilation's `saved` names.
  Outputs backward(const Forward& forward, std::span<const Tensor> saved,
                   std::span<const Tensor> cotangents, const RunOptions& options);

  /// The compilation that a call with these inputs uses.
  SpecializationPtr specialization_for(std::span<const Tensor> inputs);
  const Outputs::Names& output_names() const { return output_names_; }
  Stats stats();
  std::string report();
  /// `folder` is empty or ends in a slash.
  void dump(const std::string& folder, Contents& contents);

 private:
  /// A pattern, and its compilation.
  using Recent = std::pair<std::string, SpecializationPtr>;

  SpecializationPtr specialization_for(std::span<const Tensor> inputs, int64_t* registers);
  SpecializationPtr specialization_for(const std::string& pattern);
  /// Null if no call can have the pattern.
  SpecializationPtr specialize(const std::string& pattern);
  /// Runs `work` as the one thread that may work on the graphs.
  void with_graphs(const std::function<void()>& work);
  Runnable make_runnable(const Plan& plan, KernelSet& kernels);
  std::shared_ptr<const ArrangedPlan> plan_for(const Specialization& owner,
                                               const Arrangement& arrangement);
  /// Keeps the count of compiles of those that nothing has any more. The caller holds `mutex_`.
  void forget(const std::set<const SharedKernel*>& dropped);
  SpecializationPtr recall(const std::string& pattern);
  /// Gives the one that had to go, if any.
  SpecializationPtr remember(const std::string& pattern, SpecializationPtr specialization);
  /// By pattern. The caller holds `mutex_`, as for `kernels`.
  std::map<std::string, SpecializationPtr> specializations() const;
  std::set<const SharedKernel*> kernels() const;
  /// `registers` begin with the signature's symbols.
  void note_peak(int64_t bytes, const int64_t* registers);

  Backend& backend_;
  std::shared_ptr<SizeArena> arena_ = std::make_shared<SizeArena>();
  Signature signature_;
  CompileRequest request_;
  Graph prepared_;
  Outputs::Names output_names_, gradient_names_;
  std::vector<int> sources_;  ///< For each gradient, its input.
  /// For each optional cotangent, whether it can reach a source.
  std::vector<bool> reaches_;
  std::shared_ptr<KernelTable> table_;
  std::atomic<int64_t> peak_bytes_ = 0;
  /// For the usual pattern, in which no unknown size is broadcast. Read without the lock.
  SpecializationPtr usual_;

  /// For work on the graphs, which cache what is asked of them. Only a new pattern waits for it.
  Mutex graph_mutex_;
  /// For the members below, and never held for long.
  Mutex mutex_;
  std::list<Recent> recent_;  ///< The one used last comes first.
  std::vector<int64_t> peak_sizes_;
  int64_t specialized_ = 0;
  int64_t arranged_calls_ = 0;
  /// Those of the kernels that were dropped.
  int64_t past_compiles_ = 0;
};

}  // namespace frit
