// Prints the worst error of each inline math function, for the table in docs/numerics.md.
//
//     math_sweep [STRIDE [PROCESSOR]]
//
// The default stride of 1 tries every f32, and takes about a quarter of an hour.

#include <fmt/core.h>

#include <charconv>
#include <cstdio>

#include "support/fail.h"
#include "tests/codegen/cpu/ulp.h"

namespace frit::cpu::harness {
namespace {

constexpr double promised_ulp = 4;

uint32_t parse_stride(std::string_view text) {
  uint32_t stride = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), stride);
  if (end != text.end() || stride == 0) fail("the stride '{}' is not a positive integer", text);
  return stride;
}

bool sweep(const Target& target, uint32_t stride) {
  if (!target.runs_on_host()) fail("code for {} cannot run on this machine", target.name);
  const int batches = static_cast<int>(std::max(4096 / stride, 1U));
  bool holds = true;
  const auto report = [&](ScalarOp op, DType dtype, Worst worst) {
    fmt::print("{} {:5} {:.2f} ULP at {}{}\n", name_of(dtype), name_of(op), worst.ulp, worst.x,
               op == ScalarOp::pow ? fmt::format(", {}", worst.y) : "");
    std::fflush(stdout);
    holds = holds && worst.ulp <= promised_ulp;
  };
  for (const ScalarOp op : unary_math) report(op, f32, sweep_f32(target, op, stride));
  report(ScalarOp::pow, f32, sample_pow<float>(target, 8 * batches));
  for (const ScalarOp op : unary_math) report(op, f64, sample_f64(target, op, batches));
  report(ScalarOp::pow, f64, sample_pow<double>(target, batches));
  return holds;
}

}  // namespace
}  // namespace frit::cpu::harness

int main(int argc, char** argv) {
  using namespace frit::cpu;
  try {
    const Target target = argc > 2 ? Target::named(argv[2]) : Target::host();
    return harness::sweep(target, argc > 1 ? harness::parse_stride(argv[1]) : 1) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "math_sweep: %s\n", error.what());
    return 2;
  }
}
