#include "codegen/cpu/emit/frame.h"

#include <algorithm>
#include <cmath>

#include "support/rounding.h"

namespace frit::cpu {
namespace {

// These give an operand's own NaN, or the processor's, whose low bits are 0.
bool passes_nan_on(ScalarOp op) {
  using enum ScalarOp;
  constexpr std::array ops = {neg, abs, add, sub, mul, div, sqrt, exp, select, cast};
  return std::ranges::find(ops, op) != ops.end();
}

std::vector<bool> plain_values(const Kernel& kernel) {
  std::vector<bool> plain;
  for (const Instruction& in : kernel.code) {
    const bool from_plain =
        in.opcode == Opcode::map && passes_nan_on(in.op) &&
        std::ranges::all_of(in.operands, [&](int at) -> bool { return plain[at]; });
    const bool is_bf16 =
        in.dtype == bf16 && (in.opcode == Opcode::load ||
                             (in.is(ScalarOp::cast) && kernel.code[in.operands[0]].dtype != bf16));
    const bool is_number = in.opcode == Opcode::constant && !std::isnan(to_double(in.number));
    plain.push_back(!is_floating(in.dtype) || from_plain || is_bf16 || is_number);
  }
  return plain;
}

}  // namespace

Frame::Frame(Builder& builder, const Loops& loops)
    : b(builder),
      loops(loops),
      kernel(loops.kernel),
      lanes(builder.target().lanes()),
      plain_(plain_values(kernel)) {}

Reg Frame::control(Control which) {
  static constexpr std::array names = {
      "tile_rows", "tiles_per_band", "length",      "segments",      "segment_length",
      "phase",     "workspace",      "kept_offset", "kept_count",    "cached",
      "staged",    "peels",          "lines_ahead", "prefetch_shift"};
  const int position = static_cast<int>(which);
  Reg& known = integers_[position];
  if (!known) known = b.argument(position, names.at(position));
  return known;
}

Pointer Frame::workspace(DType dtype) {
  return b.pointer_argument(static_cast<int>(Control::workspace), dtype, "workspace");
}

Pointer Frame::buffer(int parameter) {
  Pointer& known = buffers_[parameter];
  const Parameter& declared = kernel.buffers[parameter];
  if (known.value == nullptr)
    known = b.pointer_argument(first_buffer_argument + parameter, declared.dtype, declared.name);
  return known;
}

void Frame::redirect(int parameter, Pointer base) { buffers_[parameter] = base; }

Reg Frame::size(Dim size) {
  if (size.constant()) return b.integer(*size.constant());
  const auto index = std::ranges::find(sizes_, size) - sizes_.begin();
  if (index == sizes_.size()) sizes_.push_back(size);
  const auto position = static_cast<int>(first_buffer_argument + kernel.buffers.size() + index);
  Reg& known = integers_[position];
  if (!known) known = b.argument(position, size.str());
  return known;
}

Pointer Frame::reserve(DType dtype, int64_t count) {
  const Pointer start = b.scratch(b.integer(reserved_), dtype);
  // The spare line keeps arrays of 4096 bytes from sharing cache sets.
  reserved_ += round_up(count * static_cast<int64_t>(size_of(dtype)), 64) + 64;
  return start;
}

}  // namespace frit::cpu
