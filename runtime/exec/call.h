#pragma once

// The state of one plan while it runs. Its products are in matmul.cpp, its tile kernels in
// tiles.cpp and sweeps.cpp, its loops, branches and arrays in host_steps.cpp, and its other steps
// in call.cpp. profile.cpp times them.

#include <llvm/ADT/SmallVector.h>

#include "runtime/cpu/product/grid.h"
#include "runtime/exec/matrix_view.h"
#include "runtime/exec/runnable.h"

namespace frit {

/// What a call shares with the regions that it runs.
class CallContext {
 public:
  explicit CallContext(const RunOptions& options) : options(options) {}

  const RunOptions& options;

  void check_cancelled() const;
  /// Waits for a size or a condition. `place` begins the message if that is not allowed.
  void read(void* to, const void* from, size_t bytes, Backend& backend,
            std::string_view place) const;
  void count(int64_t bytes);
  int64_t peak_bytes() const { return peak_; }
  /// Makes `value` answer for bytes that have been counted.
  void entrust(HostValue& value, int64_t bytes);
  /// A new tensor, which is counted.
  HostValuePtr allocate(DType dtype, Tensor::Sizes shape, Device device);

 private:
  int64_t held_ = 0;
  int64_t peak_ = 0;
  std::shared_ptr<std::atomic<int64_t>> released_;
};

/// It can be run again, once its inputs have been given again.
class Call {
 public:
  Call(const Runnable& runnable, CallContext& context, const Observer* observer = nullptr);

  const Plan& plan() const { return plan_; }
  int64_t* registers() { return registers_.data(); }
  /// The tensor outlives the call.
  void lend(int input, const Tensor& tensor);
  void give(int input, HostValuePtr value);
  void run();

  /// By output; each is in one of the two.
  std::vector<Tensor> outputs;
  std::vector<HostValuePtr> returned;

 private:
  // A temporary is only memory. Making a Tensor for it would cost a small call more than its
  // kernel.
  struct Slot {
    BufferArgument argument{};
    int64_t bytes = 0;
    bool dense = true;
    const Tensor* tensor = nullptr;
    std::shared_ptr<void> memory;
    HostValuePtr value;
  };

  Tensor::Sizes values_of(const std::vector<Register>& sizes) const;
  Tensor tensor_of(int buffer) const;
  /// Kernels, loops and branches can take a scalar from the host's memory. Other steps call this.
  void move_to_device(int buffer);
  HostValuePtr hand_over(const Handover& handover);
  /// Gives one buffer the memory of another, if that is this call's alone. The giver stays
  /// readable.
  bool take_memory(int giver, int taker);
  /// The caller's tensor for an output, or null.
  const Tensor* given_for(const Buffer& buffer) const;
  void place_output(int id);
  void check_given_outputs() const;
  /// Compiles side by side the variants of this launch and the later ones whose sizes are known.
  void compile_ahead();
  /// The variant that a launch is sure to need, if it is not compiled. With a grid, that is for the
  /// first block.
  std::optional<std::pair<KernelVariants*, int>> missing_variant(const step::Launch& launch,
                                                                 const cpu::Grid* grid) const;
  /// What a launch would give its kernel for a buffer, if that is sure to be row-major.
  std::optional<BufferArgument> foresee(int buffer) const;
  /// Runs `work` on where to put its variant's name, which is null unless the call is profiled.
  template <class Kind, class Work>
  void timed(const Kind& step, std::span<const int> buffers, const Work& work) {
    if (options_.profile == nullptr && !options_.around_step) return work(nullptr);
    watch(blank_time(step), buffers, work);
  }
  void watch(StepTime time, std::span<const int> buffers,
             const std::function<void(std::string* variant)>& work);
  StepTime blank_time(const step::Launch& step) const;
  StepTime blank_time(const step::Multiply& step) const;
  StepTime blank_time(const step::Sort& step) const;
  StepTime blank_time(const step::Tile& step) const;
  /// Shows the observer, if there is one, a buffer that `writer` has just written.
  void observe(std::string_view writer, int buffer) const;
  /// A product's operand, in its buffer or in a row-major copy of that.
  MatrixView located(const step::Multiply::Operand& operand) const;
  /// A product's operand, in place if its strides allow that, and otherwise as a copy.
  MatrixView readable(const step::Multiply::Operand& operand) const;
  void multiply(const step::Multiply& step);
  /// How a tile kernel's domain is cut up at these sizes, if blocks pay.
  std::optional<cpu::Grid> cut(const step::Tile& step) const;
  /// The same, unless the call's tensors rule blocks out.
  std::optional<cpu::Grid> grid_of(const step::Tile& step) const;
  /// The step after the last of a tile kernel's stages, given the one after its own.
  size_t end_of(const step::Tile& step, size_t first) const;
  void run_blocks(const step::Tile& step, const cpu::Grid& grid);
  Tensor::Sizes largest_strides(const step::Tile::Matrix& matrix) const;
  /// A variant that can take a sweep however its matrices come to lie, or `none`.
  int variant_of(const step::Tile::Sweep& sweep) const;
  bool can_sweep(const step::Tile& step) const;
  /// With its depth last. One that `is_read` is a padded copy, unless its lines are aligned.
  Tensor lines_of(const step::Tile::Matrix& matrix, bool is_read);
  /// Gives the name of the variant.
  std::string run(const step::Tile::Sweep& sweep);
  void run_sweeps(const step::Tile& step, std::string* variant);

  void perform(const step::Evaluate& step);
  void perform(const step::Check& step);
  void perform(const step::ReadSize& step);
  void perform(const step::Allocate& step);
  void perform(const step::Adopt& step);
  void perform(const step::Free& step);
  void perform(const step::BeginUpdates& step);
  void perform(const step::CopyBack& step);
  void perform(const step::Launch& step);
  void perform(const step::Multiply& step);
  void perform(const step::Sort& step);
  void perform(const step::Tile& step);
  void perform(const step::Host& step);
  void perform(const step::Return& step);

  const Runnable& runnable_;
  const Plan& plan_;
  CallContext& context_;
  const RunOptions& options_;
  const Observer* observer_;
  llvm::SmallVector<int64_t, 64> registers_;
  llvm::SmallVector<Slot, 8> slots_;
  size_t known_symbols_ = 0;
  size_t next_step_ = 0;
  size_t looked_ahead_to_ = 0;
  /// It then goes on to its end, so that no signal leaves some inputs updated and others not.
  bool is_updating_ = false;
};

}  // namespace frit
