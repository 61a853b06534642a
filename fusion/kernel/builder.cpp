#include "fusion/kernel/builder.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "fusion/kernel/reductions.h"
#include "support/interruption.h"

namespace frit {
namespace {

int64_t bits_of(Number number) {
  return std::visit([](auto x) { return std::bit_cast<int64_t>(x); }, number);
}

bool alike(const Instruction& a, const Instruction& b) {
  const auto fields = [](const Instruction& in) {
    return std::tie(in.opcode, in.dtype, in.operands, in.predicate, in.op, in.combiner,
                    in.reduction, in.size, in.buffer, in.coordinates, in.fault);
  };
  return fields(a) == fields(b) && bits_of(a.number) == bits_of(b.number);
}

Kernel copy(const Kernel& kernel, Kernel frame, const std::function<void(Instruction&)>& change,
            const std::function<Scalar(Scalar)>& visit) {
  const int count = static_cast<int>(kernel.code.size());
  std::vector<bool> live(count);
  for (int at = count - 1; at >= 0; --at) {
    if (!live[at] && !kernel.code[at].is_sink()) continue;
    live[at] = true;
    for (const int input : kernel.code[at].inputs) live[input] = true;
  }

  KernelBuilder builder(std::move(frame));
  builder.append(kernel, [&](Instruction in, int at) {
    if (!live[at]) return none;
    if (change) change(in);
    const int copy = builder.add(std::move(in));
    return visit && !kernel.code[at].is_sink() ? visit({&builder, copy}).at : copy;
  });
  return std::move(builder.kernel());
}

}  // namespace

KernelBuilder::KernelBuilder(Kernel frame) : kernel_(std::move(frame)) { kernel_.code.clear(); }

int KernelBuilder::add(Instruction in) {
  stop_if_abandoned();
  const auto is_true = [&](int at) {
    return (*this)[at].opcode == Opcode::constant && bits_of((*this)[at].number) != 0;
  };
  if (in.predicate != none && is_true(in.predicate)) in.predicate = none;
  if (in.is_reduction() && in.reduction == nullptr)
    in.reduction = &reduction_named(name_of(*in.combiner));

  size_t hash = mix_hash(static_cast<size_t>(in.opcode), static_cast<size_t>(in.op));
  hash = mix_hash(mix_hash(hash, bits_of(in.number)), mix_hash(in.buffer, Terms::hash_of(in.size)));
  for (const int operand : in.operands) hash = mix_hash(hash, operand);
  for (auto [twin, end] = positions_.equal_range(hash); twin != end && !in.is_sink(); ++twin) {
    if (alike((*this)[twin->second], in)) return twin->second;
  }

  const int at = static_cast<int>(kernel_.code.size());
  in.inputs = in.operands;
  in.axes = 0;
  in.stage = 0;
  if (in.predicate != none) in.inputs.push_back(in.predicate);
  if (in.opcode == Opcode::bind) binds_[as_atom(in.size)] = at;
  map_sizes(in, [&](Dim size) {
    for_each_atom(size, [&](const Atom* atom) {
      if (atom->kind != Atom::Kind::index) return;
      const auto axis =
          std::ranges::find(kernel_.axes, atom, [](const Axis& a) { return as_atom(a.index); });
      if (axis != kernel_.axes.end()) {
        in.axes |= AxisSet{1} << (axis - kernel_.axes.begin());
      } else if (std::ranges::count(in.inputs, binds_.at(atom)) == 0) {
        in.inputs.push_back(binds_.at(atom));
      }
    });
    return size;
  });
  for (const int input : in.inputs) {
    in.axes |= (*this)[input].axes;
    in.stage = std::max(in.stage, (*this)[input].stage);
  }
  if (in.is_reduction()) {
    in.axes = kernel_.kept_axes();
    in.stage = (*this)[in.operands[0]].stage + 1;
  } else if (in.is_sink() || in.opcode == Opcode::scan) {
    in.axes = in.per_row ? kernel_.kept_axes() : kernel_.all_axes();
  }
  positions_.emplace(hash, at);
  kernel_.code.push_back(std::move(in));
  return at;
}

int KernelBuilder::constant(Number number, DType dtype) {
  return add({.opcode = Opcode::constant, .dtype = dtype, .number = convert(number, dtype)});
}

int KernelBuilder::index(Dim size) {
  if (size.constant()) return constant(*size.constant(), i64);
  return add({.opcode = Opcode::index, .dtype = i64, .size = size});
}

int KernelBuilder::test(Dim size) {
  if (size.constant()) return constant(int64_t{*size.constant() >= 0}, boolean);
  return add({.opcode = Opcode::test, .dtype = boolean, .size = size});
}

int KernelBuilder::map(ScalarOp op, std::vector<int> operands) {
  const DType dtype = is_comparison(op) ? boolean : (*this)[operands.back()].dtype;
  return add({.opcode = Opcode::map, .dtype = dtype, .operands = std::move(operands), .op = op});
}

int KernelBuilder::cast(int value, DType dtype) {
  if ((*this)[value].dtype == dtype) return value;
  return add({.opcode = Opcode::map, .dtype = dtype, .operands = {value}, .op = ScalarOp::cast});
}

int KernelBuilder::both(int a, int b) {
  if (a == none || b == none || a == b) return std::max(a, b);
  return map(ScalarOp::bit_and, {a, b});
}

void KernelBuilder::append(const Kernel& source,
                           const std::function<int(Instruction, int at)>& add_one) {
  std::vector<int> copies;
  for (Instruction in : source.code) {
    for (int& operand : in.operands) operand = copies[operand];
    if (in.predicate != none) in.predicate = copies[in.predicate];
    copies.push_back(add_one(std::move(in), static_cast<int>(copies.size())));
  }
}

Kernel rebuild(const Kernel& kernel, const std::function<Scalar(Scalar)>& visit) {
  return copy(kernel, kernel, {}, visit);
}

Kernel with_axes(const Kernel& kernel, std::vector<Axis> axes,
                 const std::function<void(Instruction&)>& change) {
  Kernel frame = kernel;
  frame.axes = std::move(axes);
  return copy(kernel, std::move(frame), change, {});
}

void map_sizes(Instruction& in, const std::function<Dim(Dim)>& change) {
  if (in.opcode == Opcode::bind) return;
  in.size = change(in.size);
  for (Dim& coordinate : in.coordinates) coordinate = change(coordinate);
}

Scope scope_of(const std::vector<Axis>& axes) {
  Scope scope;
  for (const Axis& axis : axes) scope.ranges.push_back({as_atom(axis.index), axis.extent});
  return scope;
}

}  // namespace frit
