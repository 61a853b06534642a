#pragma once

// Binds a program's symbols from the tensors of a call, and checks the call.

#include <span>

#include "frit/tensor.h"
#include "frontend/ir/module.h"
#include "frontend/sizes/size_program.h"
#include "fusion/plan/plan.h"

namespace frit {

class Signature {
 public:
  /// `role` is what errors call a tensor. The `known` symbols come with the call. Each other one
  /// must stand alone, or times a constant, in some size whose other symbols are bound.
  Signature(std::vector<Port> ports, std::string role, std::vector<Dim> known = {});

  /// Register i holds `symbols()[i]`.
  const std::vector<Dim>& symbols() const { return symbols_; }
  int registers() const { return program_.registers(); }

  /// Makes each call check the requirements that the symbols decide, and settle the broadcast
  /// pairs.
  void add_requirements(const Module& module);

  /// The caller has set the registers of the known symbols.
  void bind(std::span<const Tensor> tensors, Device device, int64_t* registers) const;

  /// One character for each broadcast pair, and then, if a tensor is hollow, one for each symbol.
  /// Usually empty, which says that each pair is equal.
  std::string pattern(std::span<const Tensor> tensors, const int64_t* registers) const;
  /// What a pattern says about the sizes.
  std::vector<Condition> conditions(std::string_view pattern) const;
  /// Ends the pattern of a call that fails a guess, which needs a compilation that makes none.
  static constexpr char unguessed = '!';

 private:
  struct Place {
    int port, axis;
    Dim declared;
  };
  /// `symbol = (size at place - rest) / slope`, once the program has run up to `ready`.
  struct Solve {
    Place place;
    int symbol;
    int64_t slope;
    int rest = 0, ready = 0;
  };
  struct Expect {
    Place place;
    int size;
  };

  void check_tensors(std::span<const Tensor> tensors, Device device) const;
  [[noreturn]] void refuse(Place place, std::span<const Tensor> tensors,
                           const std::string& why) const;

  std::vector<Port> ports_;
  std::string role_;
  std::vector<Dim> symbols_;
  SizeProgram program_;
  std::vector<Solve> solves_;
  std::vector<Expect> expects_;
  std::vector<step::Check> checks_;
  std::vector<BroadcastPair> pairs_;
  std::vector<std::pair<int, int>> pair_registers_;
};

/// Tests some conditions on the symbols of a Signature.
class Guard {
 public:
  Guard() = default;
  Guard(std::span<const Dim> symbols, std::span<const Condition> conditions);
  bool passes(const int64_t* symbols) const;

 private:
  size_t symbols_ = 0;
  SizeProgram program_;
  std::vector<step::Check> checks_;
};

/// Whether it has no elements, though its other axes have very many. A value for each empty row,
/// such as its mean, would then cost more than compiling again with the knowledge of what is 0.
bool is_hollow(const Tensor::Sizes& shape);

/// Throws the check's message unless it holds. The first registers are those of `symbols`, whose
/// values are filled in. A size with any other symbol keeps its name.
void enforce(const step::Check& check, std::span<const Dim> symbols, const int64_t* registers);

}  // namespace frit
