#include "frontend/sizes/size_program.h"

#include "support/fail.h"

namespace frit {

SizeProgram::SizeProgram(std::span<const Dim> given) {
  for (const Dim size : given) known_.emplace(size, registers_++);
}

int SizeProgram::append(Step step) {
  code_.push_back(step);
  return registers_++;
}

int SizeProgram::add(Dim size) {
  const auto found = known_.find(size);
  if (found != known_.end()) return found->second;
  for_each_quotient(
      size, [&](const Atom* atom) { return known_.contains(to_dim(atom)); },
      [&](const Atom* atom) { known_.emplace(to_dim(atom), compile(to_dim(atom))); });
  if (known_.contains(size)) return known_[size];
  const int result = compile(size);
  known_.emplace(size, result);
  return result;
}

int SizeProgram::compile(Dim size) {
  if (size.constant()) return append({.kind = Step::Kind::constant, .number = *size.constant()});
  if (const Atom* atom = as_atom(size)) {
    if (atom->kind <= Atom::Kind::index) broken("the size " + atom->name + " has no value");
    return append(
        {.kind = Step::Kind::atom, .atom = atom->kind, .a = add(atom->a), .b = add(atom->b)});
  }
  Term last = terms_of(size).back();
  const Dim rest = size - to_dim(last);
  if (rest != 0 || last.coefficient != 1) {
    return append({.kind = Step::Kind::multiply_add,
                   .a = add(to_dim(Term{1, last.factors})),
                   .b = add(rest),
                   .number = last.coefficient});
  }
  const Dim factor = to_dim(last.factors.back());
  last.factors.pop_back();
  return append({.kind = Step::Kind::multiply, .a = add(to_dim(last)), .b = add(factor)});
}

void SizeProgram::run(int64_t* registers, int from, int to) const {
  int64_t* results = registers + registers_ - end();
  for (int at = from; at < to; ++at) {
    const Step& step = code_[at];
    switch (step.kind) {
      case Step::Kind::constant: results[at] = step.number; break;
      case Step::Kind::multiply:
        results[at] = checked_mul(registers[step.a], registers[step.b]);
        break;
      case Step::Kind::multiply_add:
        results[at] = checked_add(checked_mul(registers[step.a], step.number), registers[step.b]);
        break;
      case Step::Kind::atom:
        results[at] = combine(step.atom, registers[step.a], registers[step.b]);
        break;
    }
  }
}

}  // namespace frit
