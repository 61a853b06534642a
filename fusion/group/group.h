#pragma once

// Merges roots into kernels: greedily by bytes saved, while the union fits the kernel form and the
// kernels stay acyclic.

#include <array>
#include <optional>

#include "fusion/group/lower.h"
#include "fusion/kernel/block.h"

namespace frit {

struct Group {
  std::vector<int> members;  ///< Roots, sorted.
  /// Absent for what is not a kernel.
  std::optional<GroupKernel> lowered;
};

/// What an axis of a product is to its tile kernel.
enum class Along : uint8_t { rows, columns, depth };

/// Products and kernels that can take turns on one block of a domain [batch, rows, columns] at a
/// time. A value as large as that domain is *wide*. Those that only the stages use exist for just
/// one block.
struct Tile {
  struct Stage {
    int group;
    BlockAxes axes{};              ///< Of a kernel.
    std::array<Along, 3> along{};  ///< Of a product: m, n and k.
    Shape batch{};                 ///< Of a product.
    Dim depth{};
  };

  Dim batch, rows, columns;
  /// Neighbours in the order of running.
  std::vector<Stage> stages{};
  /// The buffers that exist for just one block.
  std::vector<int> inner{};
  /// Whether some stage needs all the columns of a row at once.
  bool has_whole_rows = false;
};

struct Groups {
  struct Refused {
    int first, second;  ///< Groups.
    Refusal why;
  };

  Roots roots;
  /// In an order in which they can run.
  std::vector<Group> list;
  /// Each pair of groups that share a buffer and were not merged.
  std::vector<Refused> refused;
  std::vector<Tile> tiles;
  /// Each product, with each group that shares a wide value and could not join its tile kernel, or
  /// with itself if it can start none.
  std::vector<Refused> untiled;
};

Groups group(const Graph& graph, const CompileOptions& options,
             const std::vector<Update>& updates = {});

}  // namespace frit
