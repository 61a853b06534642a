#include "codegen/cuda/emit/body.h"

#include <algorithm>

#include "codegen/cuda/emit/accumulator.h"
#include "codegen/cuda/emit/scalar.h"
#include "codegen/cuda/emit/sweeps.h"
#include "codegen/cuda/index_bounds.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

std::string type_of(const Instruction& in) {
  return in.opcode == Opcode::bind ? "Index" : register_type(in.dtype);
}

bool contains(const std::vector<int>& list, int at) { return std::ranges::count(list, at) > 0; }

}  // namespace

Body::Body(Unit& unit)
    : unit_(unit),
      nest_(unit.nest),
      code_(nest_.kernel.code),
      out_(unit.out),
      names_(code_.size()),
      unrounded_(code_.size()),
      held_(code_.size()) {}

bool Body::varies(int at) const {
  return nest_.width > 1 && (code_[at].axes & nest_.last_axis()) != 0;
}

// A skewed access touches its neighbours' elements, which in place would race with their own.
bool Body::moves_vector(int at) const {
  return nest_.width > 1 && nest_.is_contiguous(code_[at]) &&
         !(is_skewed(at) && nest_.kernel.buffers[code_[at].buffer].in_place);
}

bool Body::is_skewed(int at) const {
  if (!nest_.has_partial_vectors() || at == nest_.lead) return false;
  const auto is_aligned_twin = [&](int access) {
    const Parameter& buffer = nest_.kernel.buffers[code_[access].buffer];
    return buffer.in_place && !buffer.external;
  };
  return nest_.lead == none || !is_aligned_twin(at) || !is_aligned_twin(nest_.lead);
}

std::string Body::each() const {
  return nest_.width > 1 ? fmt::format("EACH(e, {}) ", nest_.width) : "";
}

std::string Body::size(Dim size) {
  return unit_.size(size, [&](Dim index) {
    if (index == nest_.last().index && in_element_) return "(" + index.str() + " + e)";
    const int bind = nest_.kernel.bind_of(index);
    return bind != none ? names_[bind] : index.str();
  });
}

std::string Body::offset(int at) {
  const Instruction& in = code_[at];
  if (in.opcode != Opcode::total) return size(in.size);
  return size(index_symbol("group") * nest_.kernel.buffers[in.buffer].shape.back() + in.size);
}

std::string Body::place(int at) {
  return fmt::format("{}[{}]", unit_.buffer(code_[at].buffer), offset(at));
}

std::string Body::applies(int at, const std::string& guard) const {
  const int predicate = code_[at].predicate;
  return both(guards_.by_element && in_element_ ? guard + " >> e & 1" : guard,
              predicate != none ? names_[predicate] : "");
}

void Body::hold(int at) {
  const Instruction& in = code_[at];
  const int count = unit_.strategy.vectors;
  held_[at] = true;
  if (moves_vector(at)) {
    out_.line("Pack<{}, {}> v{}[{}];", memory_type(in.dtype), nest_.width, at, count);
  } else {
    out_.line("{} v{}[{}]{};", type_of(in), at, count,
              varies(at) ? fmt::format("[{}]", nest_.width) : "");
  }
}

void Body::define(int at, const std::string& expression) {
  names_[at] = fmt::format("v{}{}{}", at, held_[at] ? "[k]" : "", varies(at) ? "[e]" : "");
  if (!held_[at] && !varies(at)) {
    out_.line("const {} v{} = {};", type_of(code_[at]), at, expression);
    return;
  }
  if (!held_[at]) out_.line("{} v{}[{}];", type_of(code_[at]), at, nest_.width);
  out_.line("{}{} = {};", varies(at) ? each() : "", names_[at], expression);
}

// Whether an element's index equals a number, such as a label, takes one 64-bit test for a vector.
std::optional<std::string> Body::index_test(const Instruction& in) {
  if (in.op != ScalarOp::eq || !in_element_) return std::nullopt;
  for (const int side : {0, 1}) {
    const Instruction& index = code_[in.operands[side]];
    const int number = in.operands[1 - side];
    if (index.opcode == Opcode::index && index.size == nest_.last().index && !varies(number))
      return fmt::format("bit_of<{}>({}, {}) >> e & 1", nest_.width, index.size.str(),
                         names_[number]);
  }
  return std::nullopt;
}

std::string Body::expression(int at) {
  const Instruction& in = code_[at];
  std::vector<std::string> operands;
  operands.reserve(in.operands.size());
  for (const int operand : in.operands) operands.push_back(names_[operand]);
  const auto check = [&](const std::string& holds, const std::string& limit) {
    const std::string condition = applies(at, guards_.checks);
    return fmt::format("check({}, {}, {}, {}, {}, {}, {})", condition.empty() ? "true" : condition,
                       holds, unit_.argument(Argument::Kind::fault),
                       unit_.argument(Argument::Kind::kernel), in.fault, operands[0], limit);
  };
  const auto below = [&](Dim limit) {
    return fmt::format("u64({}) < u64({})", operands[0], size(limit));
  };
  switch (in.opcode) {
    case Opcode::constant: return literal(in.number, in.dtype);
    case Opcode::index: return size(in.size);
    case Opcode::test: return size(in.size) + " >= 0";
    case Opcode::map:
      if (const auto test = index_test(in)) return *test;
      if (is_summed_exp(nest_.kernel, at)) return fmt::format("exp_term({})", operands[0]);
      return cuda::apply(in.op, code_[in.operands.back()].dtype, in.dtype, operands);
    case Opcode::load: {
      const std::string condition = applies(at, guards_.loads);
      const std::string loaded = decode(in.dtype, place(at));
      return condition.empty() ? loaded : fmt::format("{} ? {} : 0", condition, loaded);
    }
    case Opcode::check_index: return check(below(in.size), size(in.size));
    case Opcode::check_divisor:
      return fmt::format("({}, {} != 0)", check(operands[0] + " != 0", "0"), operands[0]);
    case Opcode::bind: {
      // A bad index must not overflow the offsets that are computed, though never used, from it.
      const std::optional<Dim> limit = limit_of(nest_.kernel, in);
      return limit ? fmt::format("{} ? {} : 0", below(*limit), operands[0]) : operands[0];
    }
    case Opcode::reduce:
    case Opcode::scan:
    case Opcode::store:
    case Opcode::total: break;
  }
  broken("the instruction is not an expression");
}

// Inside the loop over elements, or for a value that is the same in all of them.
void Body::statement(int at, bool declared) {
  const Instruction& in = code_[at];
  if (in.opcode == Opcode::total) return Total(unit_, *this, at).add();
  if (in.accumulates_in_row()) return Accumulator(unit_, *this, at).add();
  if (in.opcode == Opcode::store) return store_element(at);
  const std::string text = expression(at);
  if (in.opcode == Opcode::constant) {
    names_[at] = text;
  } else if (declared || held_[at]) {
    names_[at] = fmt::format("v{}{}{}", at, held_[at] ? "[k]" : "", in_element_ ? "[e]" : "");
    out_.line("{} = {};", names_[at], text);
  } else {
    names_[at] = fmt::format("v{}", at);
    out_.line("const {} {} = {};", type_of(in), names_[at], text);
  }
  if (in.opcode == Opcode::map && needs_rounding(in.op, in.dtype))
    unrounded_[at] = std::exchange(names_[at], rounded(in.dtype, names_[at]));
}

const std::string& Body::stored_by(const Instruction& store) const {
  const int value = store.operands[0];
  return store.combiner || unrounded_[value].empty() ? names_[value] : unrounded_[value];
}

// One loop over elements for all of `pending`. Only values that are read outside it are arrays.
void Body::flush(std::vector<int>& pending, const std::vector<int>& code, bool lasting) {
  if (pending.empty()) return;
  std::vector<bool> escapes(code_.size(), lasting);
  for (const int reader : code) {
    if (contains(pending, reader)) continue;
    for (const int input : code_[reader].inputs) escapes[input] = true;
  }
  for (const int at : pending) {
    if (escapes[at] && !held_[at] && !code_[at].is_accumulator() && !code_[at].is_sink())
      out_.line("{} v{}[{}];", type_of(code_[at]), at, nest_.width);
  }
  out_.open("EACH(e, {})", nest_.width);
  in_element_ = true;
  for (const int at : pending) statement(at, escapes[at]);
  in_element_ = false;
  out_.close();
  pending.clear();
}

void Body::emit(const std::vector<int>& code, const Guards& guards, bool lasting, bool summing) {
  guards_ = guards;
  std::vector<int> pending;
  std::vector<int> stores;
  for (const int at : code) {
    const Instruction& in = code_[at];
    const bool whole = in.opcode == Opcode::total  ? !Total(unit_, *this, at).is_elementwise()
                       : in.opcode == Opcode::scan ? !summing
                                                   : moves_vector(at);
    if (whole && in.is_sink()) {
      stores.push_back(at);
    } else if (whole) {
      if (std::ranges::any_of(in.inputs, [&](int input) { return contains(pending, input); }))
        flush(pending, code, lasting);
      in.opcode == Opcode::scan ? Accumulator(unit_, *this, at).scan() : load_vector(at);
    } else if (varies(at) || (nest_.width > 1 && in.is_accumulator())) {
      pending.push_back(at);
    } else {
      statement(at, false);
    }
  }
  flush(pending, code, lasting);
  for (const int at : stores) {
    const Instruction& in = code_[at];
    if (in.is_accumulator()) {
      Total(unit_, *this, at).add();
    } else {
      store_vector(at, stored_by(in), wanted(at, guards, guards.stores, in.predicate));
    }
  }
}

}  // namespace frit::cuda
