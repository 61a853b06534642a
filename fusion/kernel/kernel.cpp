#include "fusion/kernel/kernel.h"

#include <algorithm>

#include "support/fail.h"

namespace frit {

AxisSet Kernel::reduced_axes() const {
  AxisSet set = 0;
  for (size_t i = 0; i < axes.size(); ++i) set |= AxisSet{axes[i].reduced} << i;
  return set;
}

Dim Kernel::extent(AxisSet among) const {
  Dim result = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    if ((among >> i & 1) != 0) result = result * axes[i].extent;
  }
  return result;
}

bool Kernel::has(Opcode opcode) const {
  return std::ranges::find(code, opcode, &Instruction::opcode) != code.end();
}

int Kernel::bind_of(Dim index) const {
  const auto found = std::ranges::find_if(
      code, [&](const Instruction& in) { return in.opcode == Opcode::bind && in.size == index; });
  return found != code.end() ? static_cast<int>(found - code.begin()) : none;
}

Schedule schedule(const Kernel& kernel) {
  const AxisSet reduced = kernel.reduced_axes();
  const auto varies = [&](int at) { return (kernel.code[at].axes & reduced) != 0; };
  const auto pass_of = [&](int at) {
    const Instruction& in = kernel.code[at];
    if (in.is_reduction()) return in.stage - 1;
    return in.is_sink() && varies(at) ? in.stage : none;
  };
  const int count = static_cast<int>(kernel.code.size());
  int passes = 0;
  for (int at = 0; at < count; ++at) passes = std::max(passes, pass_of(at) + 1);

  Schedule result;
  result.rows.resize(passes + 1);
  for (int at = 0; at < count; ++at) {
    if (!varies(at) && !kernel.code[at].is_reduction())
      result.rows[kernel.code[at].stage].push_back(at);
  }
  for (int pass = 0; pass < passes; ++pass) {
    std::vector<int>& body = result.passes.emplace_back();
    std::vector<bool> needed(count);
    for (int at = count - 1; at >= 0; --at) {
      if (pass_of(at) != pass && !(needed[at] && varies(at))) continue;
      body.push_back(at);
      for (const int input : kernel.code[at].inputs) needed[input] = true;
    }
    std::ranges::reverse(body);
  }
  return result;
}

std::string fault_message(const Kernel& kernel, int fault, int64_t value, int64_t size) {
  const auto check = std::ranges::find(kernel.code, fault, &Instruction::fault);
  ensure(check != kernel.code.end(), "a fault number belongs to a check");
  if (check->opcode == Opcode::check_divisor)
    return kernel.faults[fault] + "integer division by zero";
  return fmt::format("{}index {} is out of range for size {}", kernel.faults[fault], value, size);
}

}  // namespace frit
