#include "fusion/kernel/kernel.h"

#include <algorithm>
#include <numeric>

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

bool Kernel::is_gathered(const Instruction& access, AxisSet among) const {
  return std::ranges::any_of(access.inputs, [&](int at) {
    return code[at].opcode == Opcode::bind && (code[at].axes & among) == among;
  });
}

std::vector<int> Kernel::find_all(const Test& test) const {
  std::vector<int> all(code.size());
  std::iota(all.begin(), all.end(), 0);
  return find_all(std::move(all), test);
}

std::vector<int> Kernel::find_all(std::vector<int> among, const Test& test) const {
  std::erase_if(among, [&](int at) { return !test(code[at]); });
  return among;
}

std::vector<int> Kernel::needed_for(const std::vector<int>& goals,
                                    const std::function<bool(int at)>& is_at_hand) const {
  std::vector<int> body;
  std::vector<bool> read(code.size());
  for (int at = static_cast<int>(code.size()) - 1; at >= 0; --at) {
    if (!std::ranges::binary_search(goals, at) &&
        (!read[at] || !varies_in_row(code[at]) || (is_at_hand && is_at_hand(at))))
      continue;
    body.push_back(at);
    for (const int input : code[at].inputs) read[input] = true;
  }
  std::ranges::reverse(body);
  return body;
}

Schedule schedule(const Kernel& kernel) {
  Schedule result;
  const auto append = [](std::vector<std::vector<int>>& lists, size_t which, int at) {
    lists.resize(std::max(lists.size(), which + 1));
    lists[which].push_back(at);
  };
  for (int at = 0; at < kernel.code.size(); ++at) {
    const Instruction& in = kernel.code[at];
    if (in.is_reduction()) {
      append(result.goals, in.stage - 1, at);
    } else if (!kernel.varies_in_row(in)) {
      append(result.rows, in.stage, at);
    } else if (in.is_sink()) {
      append(result.goals, in.stage, at);
    }
  }
  result.rows.resize(result.goals.size() + 1);
  for (const std::vector<int>& goals : result.goals)
    result.passes.push_back(kernel.needed_for(goals));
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
