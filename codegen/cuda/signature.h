#pragma once

// For the few kernels that are written out, rather than emitted from the kernel form. They take
// their buffers, and then their sizes as those of a launch.

#include <fmt/core.h>

#include "codegen/cuda/prelude/prelude.h"
#include "codegen/cuda/source.h"
#include "support/rounding.h"

namespace frit::cuda {

/// Builds a kernel's parameters and the arguments for them side by side.
class Signature {
 public:
  static constexpr int most_threads = 1024;

  /// `helpers` are what the body may call, beside the prelude.
  explicit Signature(std::vector<Definition> helpers = {}) : definitions_(std::move(helpers)) {
    definitions_.insert(definitions_.begin(), {{"Index"}, "typedef i64 Index;"});
  }

  void buffer(const std::string& declaration) {
    add(declaration, {Argument::Kind::buffer, static_cast<int>(arguments_.size())});
  }

  Dim size(const std::string& name, Argument::Kind kind = Argument::Kind::size) {
    add((kind == Argument::Kind::size ? "Index " : "Divisor ") + name,
        {.kind = kind, .size = symbols_.emplace_back(Dim::symbol(name))});
    return symbols_.back();
  }

  Source finish(const std::string& function, Dim threads, int block, std::string_view body) {
    const std::string code =
        fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {}({}) {{{}}}\n",
                    most_threads, function, parameters_, body);
    const SizeList blocks(symbols_, std::array{divide_up(threads, block)});
    return {.function = function,
            .text = with_prelude(code, definitions_, {}),
            .arguments = arguments_,
            .sizes = {symbols_, sizes_of(arguments_)},
            .wide = true,
            .most_threads = most_threads,
            .grid = [=](const Arguments& x) { return Grid{{block, 1, 1}, blocks.evaluate(x)[0]}; }};
  }

 private:
  void add(const std::string& declaration, const Argument& argument) {
    parameters_ += (parameters_.empty() ? "" : ", ") + declaration;
    arguments_.push_back(argument);
  }

  std::vector<Definition> definitions_;
  std::vector<Argument> arguments_;
  std::vector<Dim> symbols_;
  std::string parameters_;
};

}  // namespace frit::cuda
