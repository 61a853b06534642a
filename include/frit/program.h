#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frit/graph.h"
#include "frit/tensor.h"

namespace frit {

class Executable;

#pragma GCC visibility push(default)

struct RewriteLimits {
  int sweeps = 10;
  /// The most rewrites in all, for each node that the graph or kernel starts with.
  int rewrites_per_node = 100;
};

struct CompileOptions {
  Device device{};
  /// What to generate code for; empty means the device itself. On CUDA, an architecture such as
  /// "sm_90", with which compiling and dumping need no GPU. On the CPU, an LLVM CPU name such as
  /// "haswell".
  std::string arch{};
  /// Off, each op that computes something gets a kernel of its own.
  bool fuse = true;
  /// Ops, by name, whose forward and backward work stays out of their neighbours' kernels.
  std::vector<std::string> unfused_ops{};
  RewriteLimits rewrite_limits{};
  /// The programs that have this share the machine code of kernels that differ only in names.
  bool share_kernels = false;
  /// For `compile_vjp`: after the cotangents, `backward` takes a bool[] for each, to say whether it
  /// counts. One that does not adds nothing, whereas zeros turn an infinite slope into NaN.
  bool optional_cotangents = false;
  /// An output's axes lie in memory in the order of the inputs that it is computed from, as in
  /// PyTorch and NumPy. Otherwise it is row-major, which may cost a transpose.
  bool keep_layout = false;
};

/// One step of a profiled call.
struct StepTime {
  std::string name;     ///< As in the dump.
  std::string variant;  ///< A kernel's; or "matmul"; or "tile" and the size of a block.
  double seconds = 0;
  int64_t bytes = 0;      ///< The size of the buffers that it reads and writes.
  double operations = 0;  ///< Its arithmetic, with any rows that it skips.
  std::string place{};    ///< Where the op that does most of its work was written.
};

struct RunOptions {
  Stream stream = nullptr;
  /// Buffers to write the outputs to, in order. An undefined or missing one is allocated. They may
  /// be strided, and must not overlap each other, themselves or the inputs. But for a Program, one
  /// may be the very same tensor as an input, which is then updated in place.
  std::vector<Tensor> outputs{};
  /// Read between steps; once true, the call ends with an Error.
  const std::atomic<bool>* cancel = nullptr;
  /// The most iterations that any one run of a while_loop may make; one more is an Error.
  int64_t max_iterations = INT64_MAX;
  /// If set, each step is waited for and timed, and appended here.
  std::vector<StepTime>* profile = nullptr;
  /// If set, it is given each kernel and matmul to run, so that it can show them to a profiler.
  std::function<void(const std::string& name, const std::function<void()>& step)> around_step{};

  // These matter only on CUDA.

  /// Gives the same bits in every run, at some cost where a scatter's indices collide.
  bool deterministic = false;
  /// Lets products of f32 matrices round their operands to TF32, and so use the tensor cores.
  bool allow_tf32 = false;
  /// Makes a bad index or a division by zero a device-side assertion. Whoever next waits for the
  /// GPU then fails, and the process cannot use it again.
  bool fatal_faults = false;

  // These matter only for a Program, but that `Vjp::backward` can be donated saved tensors.

  /// The positions of inputs that the caller has no further use for. An output of the same dtype
  /// and shape may take the memory of one.
  std::vector<int> donated{};
  /// If set, it becomes true before the call first writes to an input. So a call that has failed
  /// can be made again if it is still false.
  bool* began_updating = nullptr;
};

/// The results of a call, by position or by name.
class Outputs {
 public:
  /// One for each tensor. They are shared, so that a call copies no string.
  using Names = std::shared_ptr<const std::vector<std::string>>;

  Outputs() = default;
  Outputs(Names names, std::vector<Tensor> tensors)
      : names_(std::move(names)), tensors_(std::move(tensors)) {}

  const Tensor& operator[](size_t position) const;
  const Tensor& operator[](std::string_view name) const;
  const std::string& name(size_t position) const;
  size_t size() const { return tensors_.size(); }
  auto begin() const { return tensors_.begin(); }
  auto end() const { return tensors_.end(); }
  /// Gives the tensors away, which spares copying their shapes.
  std::vector<Tensor> tensors() && { return std::move(tensors_); }

 private:
  Names names_;
  std::vector<Tensor> tensors_;
};

struct Stats {
  int64_t graph_compiles = 0;
  /// Further compiles: for calls in which a size of 1 broadcasts against another unknown size, for
  /// other orders of axes in memory, and for updates in place.
  int64_t specializations = 0;
  /// Kernel variants turned into machine code so far.
  int64_t kernel_compiles = 0;
  /// Kernels in the plan.
  int64_t kernels = 0;
  /// The most memory that one call's tensors have held at once: outputs, but no step's scratch.
  int64_t peak_bytes = 0;
};

/// What a Program and a Vjp have in common. Each runs at every size, from any number of threads at
/// once. Copies refer to the same code.
class CompiledGraph {
 public:
  /// Writes every stage, group and kernel variant under `folder`, and `index.html` to show them.
  /// frit/dump.h has more ways.
  void dump(const std::filesystem::path& folder) const;
  Stats stats() const;
  /// What compiling found that may not be meant, one line each: a gradient that is always zero, or
  /// a rewrite limit that was reached.
  std::string report() const;

 protected:
  explicit CompiledGraph(const char* kind) : kind_(kind) {}

  friend class Executable;
  const char* kind_;
  std::shared_ptr<Executable> executable_;
};

class Program : public CompiledGraph {
 public:
  Program() : CompiledGraph("Program") {}

  /// Takes the inputs in the order of their declaration. After a failed call the outputs hold no
  /// defined values, and the program is still usable.
  Outputs run(const std::vector<Tensor>& inputs, const RunOptions& options = {}) const;

 private:
  friend Program compile(const Graph& graph, const CompileOptions& options);
};

/// Later changes to `graph` do not affect the program.
Program compile(const Graph& graph, const CompileOptions& options = {});

/// What a forward pass keeps for its backward pass. It may share memory with that call's inputs
/// and outputs, which must not change or be freed while it is in use.
class Saved {
 public:
  /// The position of the call's input or output that a tensor is. Both are -1 for any other.
  struct Source {
    int input = -1, output = -1;
  };

  /// A framework that watches, moves or recomputes saved tensors may take these away, and put equal
  /// ones back before `backward`, which checks their types.
  std::vector<Tensor> tensors;
  std::vector<Source> sources;  ///< One for each tensor.

  /// Whether it also keeps arrays of tensors, which may refer to any input or output of the call.
  bool has_arrays() const;
  /// The memory that it holds beyond those inputs and outputs.
  int64_t bytes() const;

 private:
  friend class Vjp;
  struct State;
  std::shared_ptr<const State> state_;
};

/// A forward and a backward program.
class Vjp : public CompiledGraph {
 public:
  struct Forward {
    Outputs outputs;
    Saved saved;
  };

  Vjp() : CompiledGraph("Vjp") {}

  Forward forward(const std::vector<Tensor>& inputs, const RunOptions& options = {}) const;
  /// Takes one cotangent for each floating output. Gives the gradients, named as their inputs.
  Outputs backward(const Saved& saved, const std::vector<Tensor>& cotangents,
                   const RunOptions& options = {}) const;

 private:
  friend Vjp compile_vjp(const Graph& graph, const std::vector<std::string>& sources,
                         const CompileOptions& options);
};

/// Differentiates all floating outputs with respect to the inputs named in `sources`.
Vjp compile_vjp(const Graph& graph, const std::vector<std::string>& sources,
                const CompileOptions& options = {});

/// Runs `body(begin, end)` over disjoint ranges that cover [0, count), and returns when all have.
using ParallelFor =
    std::function<void(int64_t count, const std::function<void(int64_t, int64_t)>& body)>;

/// Replaces what runs CPU kernels in parallel. An empty function restores OpenMP.
void set_parallel_for(ParallelFor parallel_for);

#pragma GCC visibility pop

}  // namespace frit
