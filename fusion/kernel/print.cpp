// The text of a kernel, for dumps and as its fingerprint.

#include <fmt/ranges.h>

#include <algorithm>

#include "fusion/kernel/reductions.h"
#include "support/fail.h"

namespace frit {
namespace {

class Printer {
 public:
  Printer(const Kernel& kernel, bool anonymous) : kernel_(kernel), anonymous_(anonymous) {}

  std::string header() const {
    std::string text;
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const Parameter& buffer = kernel_.buffers[i];
      text +=
          fmt::format("  {} {}: {}{}{}{}", buffer.written ? "writes" : "reads", buffer_name(i),
                      name_of(buffer.dtype), spell(buffer.shape),
                      buffer.external ? ", any strides" : "", buffer.in_place ? ", in place" : "");
      if (buffer.line_step) text += ", by lines of step " + spell(*buffer.line_step);
      if (buffer.range_offset) text += ", the columns needed, at " + spell(*buffer.range_offset);
      text += "\n";
    }
    const AxisSet reduced = kernel_.reduced_axes();
    for (size_t i = 0; i < kernel_.axes.size(); ++i) {
      const Axis& axis = kernel_.axes[i];
      const char* role = axis.reduced                        ? "reduced"
                         : reduced != 0 && reduced >> i == 0 ? "inner"
                                                             : "outer";
      text += fmt::format("  {} {} < {}\n", role, axis.index.str(), spell(axis.extent));
    }
    if (kernel_.parts != 0) text += fmt::format("  parts {}\n", spell(kernel_.parts));
    return text;
  }

  std::string line(int at) const {
    const Instruction& in = kernel_.code[at];
    std::string text = in.is_sink() ? "    " : fmt::format("    %{}: {} = ", at, name_of(in.dtype));
    text += operation(in);
    if (in.predicate != none) text += fmt::format(" if %{}", in.predicate);
    return text + "\n";
  }

 private:
  std::string buffer_name(size_t i) const {
    return anonymous_ ? fmt::format("b{}", i) : kernel_.buffers[i].name;
  }

  std::string spell(Dim size) const {
    if (!anonymous_) return size.str();
    return map_leaves(size,
                      [&](const Atom* leaf) {
                        const auto found = std::ranges::find(kernel_.sizes, leaf, as_atom);
                        if (found == kernel_.sizes.end()) return to_dim(leaf);
                        return Dim::symbol(fmt::format("size{}", found - kernel_.sizes.begin()));
                      })
        .str();
  }

  std::string spell(const Shape& shape) const {
    std::vector<std::string> parts;
    for (const Dim size : shape) parts.push_back(spell(size));
    return fmt::format("[{}]", fmt::join(parts, ", "));
  }

  std::string place(const Instruction& in) const {
    const std::string flat = fmt::format("[@ {}]", spell(in.size));
    if (in.coordinates.empty()) return buffer_name(in.buffer) + flat;
    return buffer_name(in.buffer) + spell(in.coordinates) + (anonymous_ ? flat : "");
  }

  std::string operation(const Instruction& in) const {
    const std::string operands = fmt::format("%{}", fmt::join(in.operands, ", %"));
    switch (in.opcode) {
      case Opcode::constant: return to_string(in.number);
      case Opcode::index: return spell(in.size);
      case Opcode::test: return spell(in.size) + " >= 0";
      case Opcode::map: return fmt::format("{}({})", name_of(in.op), operands);
      case Opcode::load: return place(in);
      case Opcode::check_index:
        return fmt::format("check#{} 0 <= {} < {}", in.fault, operands, spell(in.size));
      case Opcode::check_divisor: return fmt::format("check#{} {} != 0", in.fault, operands);
      case Opcode::bind: return fmt::format("{} as {}", operands, in.size.str());
      case Opcode::reduce: return fmt::format("reduce {}({})", in.reduction->name, operands);
      case Opcode::scan: return fmt::format("scan {}({})", name_of(*in.combiner), operands);
      case Opcode::store:
        return fmt::format("{} {}= {}{}", place(in), in.combiner ? name_of(*in.combiner) : "",
                           operands, in.collides ? ", colliding" : "");
      case Opcode::total:
        return fmt::format("{} = total {}({})", place(in), name_of(*in.combiner), operands);
    }
    broken("unknown opcode");
  }

  const Kernel& kernel_;
  bool anonymous_;
};

std::string print(const Kernel& kernel, bool anonymous) {
  const Printer printer(kernel, anonymous);
  const Schedule order = schedule(kernel);
  std::string text = printer.header();
  const auto block = [&](const std::string& title, const std::vector<int>& body) {
    if (!body.empty()) text += "  " + title + ":\n";
    for (const int at : body) text += printer.line(at);
  };
  for (size_t stage = 0; stage < order.rows.size(); ++stage) {
    block(kernel.reduced_axes() != 0 ? "each row" : "each point", order.rows[stage]);
    if (stage < order.passes.size()) block(fmt::format("pass {}", stage + 1), order.passes[stage]);
  }
  return text;
}

}  // namespace

std::string Kernel::str() const { return "kernel " + name + "\n" + print(*this, false); }
std::string Kernel::fingerprint() const {
  return std::to_string(sizes.size()) + print(*this, true);
}

}  // namespace frit
