#pragma once

// A compiled program: a flat list of steps over integer size registers and buffers.

#include <map>
#include <memory>
#include <variant>

#include "frontend/sizes/size_program.h"
#include "fusion/group/group.h"
#include "fusion/plan/host_steps.h"
#include "fusion/plan/naming.h"
#include "fusion/rewrite/driver.h"

namespace frit {

namespace step {

/// Runs part of the size program.
struct Evaluate {
  int from, to;
};

struct Check {
  Condition::Relation relation;
  Register a, b;
  Message message;
};

/// Waits for a 0-d i64 buffer, and makes it the value of a computed symbol.
struct ReadSize {
  int buffer;
  Register symbol;
  std::string error_prefix;
};

struct Allocate {
  int buffer;
  /// A buffer that the next launch reads for the last time, and can overwrite as it goes. Its
  /// memory is used if nothing else holds it.
  int donor = none;
};

/// Precedes the allocation of `to` and the launch that copies `from` there. If nothing else holds
/// `from`, takes its memory and skips those two steps.
struct Adopt {
  int from, to;
  /// Set if that launch merges so many parts, and so is a copy only when there is one.
  std::optional<Register> parts{};
  bool possible = false;  ///< Whether that launch is the last use of `from`.
};

struct Free {
  int buffer;
};

/// The next step is the first that writes to an input.
struct BeginUpdates {};

/// Copies an output over the input that it updates.
struct CopyBack {
  int output, input;
};

struct Launch {
  int kernel;
  std::vector<Register> sizes;
  std::vector<int> buffers;
};

struct Multiply {
  /// As `StridedView`: the offset, and then a stride for each axis of the matmul's tensor.
  using Affine = std::vector<Register>;
  struct Operand {
    int buffer;
    std::vector<Register> shape;
    Affine dense;
    std::optional<std::vector<Affine>> by_axis;
    /// If it is a `NestedView`, each level's extent and stride, for the rows and for the columns.
    /// The last two of `dense` are then those of a copy.
    std::optional<std::array<std::vector<std::array<Register, 2>>, 2>> levels{};
  };
  Operand a, b, result;
  bool accumulates = false;  ///< Whether the product is added to what the result holds.
  int group = none;
};

/// Finds the first `count` positions of each sorted row.
struct Sort {
  int keys, positions;
  Register rows, length, count;
  bool descending;
  int group;
};

/// Precedes the steps of a tile kernel's stages. Where blocks pay at a call's sizes, it does their
/// work in their place, and allocates none of the `inner` buffers.
struct Tile {
  struct Dot {
    Multiply whole;
    std::array<Along, 3> along;
  };
  /// The kernel of a `Launch` takes a `Block` before the sizes that are listed.
  using Stage = std::variant<Dot, Launch>;
  /// The probe finds which columns each row needs. See `probe_of`.
  struct Mask {
    Launch probe;
    int buffer;
    /// The batch as axes, and the probe's step along each of them and along the rows.
    std::vector<Register> extents, steps;
    Register row_step;
    /// The buffer of `with_limits_checked`, if any stage has one.
    int within = none;
  };

  /// An operand or result of a product that is not wide. Its lines run along the depth.
  struct Matrix {
    Multiply::Operand operand;
    bool is_turned;  ///< Whether they are its columns.

    /// A list that ends with the operand's two axes, with the depth last.
    template <class List>
    List by_lines(List list) const {
      if (is_turned) std::swap(list.end()[-2], list.back());
      return list;
    }
  };
  /// Its kernel takes the strides of each matrix, by lines, before the sizes that are listed.
  struct Sweep {
    Launch launch;
    std::vector<std::optional<Matrix>> matrices{};  ///< By parameter.
  };

  Register batch, rows, columns;
  /// How many launches and products it stands for.
  size_t replaces;
  /// A GPU has these in place of stages, or else the reason for none.
  std::vector<Sweep> sweeps;
  std::string unswept;
  /// The buffers in which one sweep leaves values for the next.
  std::vector<int> shared;
  std::vector<Stage> stages;
  /// By buffer: its *room* in a thread's scratch memory, which has one block.
  std::map<int, int> inner;
  std::vector<DType> rooms;
  /// The inner buffers that lie in a result instead, which a kernel then writes over them. A
  /// product hides the time to fetch that memory, as the kernel could not.
  std::map<int, int> hosts;
  bool has_whole_rows;
  std::optional<Mask> mask;
  /// Why there is none.
  std::string unmasked;
  std::string name, place;
};

}  // namespace step

using Step = std::variant<step::Evaluate, step::Check, step::ReadSize, step::Allocate, step::Adopt,
                          step::Free, step::BeginUpdates, step::CopyBack, step::Launch,
                          step::Multiply, step::Sort, step::Tile, step::Host, step::Return>;

struct Planned;

struct Plan {
  struct Slot {
    Buffer buffer;
    std::vector<Register> shape;
    /// The input whose memory it is, if any.
    int home = none;
  };
  struct KernelInfo {
    std::shared_ptr<const Kernel> kernel;
    int group;
    RewriteReport rewrites;
    /// Whether a `step::Tile` launches it, in place of some other.
    bool in_tile = false;
  };

  /// What a group is called, and what it does.
  struct Label {
    std::string name;
    std::vector<Share> shares;
  };

  /// A region's symbol that is the size of one of its inputs.
  struct EntrySize {
    Register symbol;
    int input, axis;
  };

  /// Register i holds `symbols[i]`. The first `given` of them are set before the first step.
  std::vector<Dim> symbols;
  size_t given = 0;
  SizeProgram sizes;
  /// The inputs come first, and then the outputs.
  std::vector<Slot> slots;
  size_t inputs = 0, outputs = 0;
  std::vector<KernelInfo> kernels;
  std::vector<Label> labels;  ///< By group.
  std::vector<Step> steps;
  std::vector<std::shared_ptr<const Planned>> regions;
  std::vector<EntrySize> on_entry;
  /// For each update that is not in place, by its output's buffer, the reason.
  std::map<int, std::string> not_in_place;

  /// Adds them to the size program.
  std::vector<Register> registers_for(const Shape& shape);
  /// A slot that the step which uses it allocates and frees.
  int add_temporary(const Parameter& like);
};

/// A graph's plan, with what a dump shows of it.
struct Planned {
  Groups groups;
  Plan plan;
};

struct PlanOptions {
  /// The symbols that the caller binds.
  std::vector<Dim> given;
  /// How many of the graph's requirements the caller checks, as far as `given` decides them.
  size_t checked = 0;
  /// The back end's `parts`.
  std::function<Dim(Dim rows, Dim columns)> parts;
  const CompileOptions* compile;
  std::shared_ptr<StepNames> names = std::make_shared<StepNames>();
};

/// The buffers that a step reads or writes, apart from those that it hands over.
std::vector<int> buffers_used_by(const Step& any);

/// Drops the parameters that a kernel does not use, with the `buffers` behind them, and lists the
/// sizes that a launch must give.
void finish_signature(Kernel& kernel, std::vector<int>& buffers);

/// The steps that do work. It cannot run until `assign_buffers` has added those for memory.
Plan plan_steps(const Groups& groups, const PlanOptions& options);

}  // namespace frit
