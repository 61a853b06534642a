#include "runtime/exec/print.h"

#include <fmt/core.h>

#include <cstdio>

#include "runtime/copy.h"

namespace frit {
namespace {

std::string spell_element(const Tensor& scalar) {
  if (scalar.dtype() == i64) return std::to_string(scalar.elements<int64_t>()[0]);
  const double x = scalar.values()[0];
  if (scalar.dtype() == boolean) return x != 0 ? "true" : "false";
  return is_floating(scalar.dtype()) && scalar.dtype() != f64
             ? fmt::format("{}", static_cast<float>(x))
             : fmt::format("{}", x);
}

// `left` counts down the elements that may still be shown.
std::string spell(const Tensor& whole, int axis, int64_t offset, int& left) {
  constexpr int64_t edge = 3;
  if (axis == whole.rank()) return --left, spell_element(view_of(whole, {}, {}, offset));
  const int64_t size = whole.shape()[axis];
  const bool abridges = size > 2 * edge && whole.numel() > 64;
  std::string text;
  for (int64_t at = 0; at < size; ++at) {
    if (at > 0) text += ", ";
    if (left <= 0) return "[" + text + "...]";
    const bool skips = abridges && at == edge;
    text += skips ? "..." : spell(whole, axis + 1, offset + at * whole.strides()[axis], left);
    if (skips) at = size - edge - 1;
  }
  return "[" + text + "]";
}

}  // namespace

void print_tensor(std::string_view label, const Tensor& tensor) {
  int left = 256;
  const std::string line =
      fmt::format("{}{}{} = {}\n", label, label.empty() ? "" : ": ", tensor.str(),
                  tensor.numel() == 0 ? "[]" : spell(tensor, 0, 0, left));
  std::fwrite(line.data(), 1, line.size(), stdout);
  std::fflush(stdout);
}

}  // namespace frit
