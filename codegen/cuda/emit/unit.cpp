#include "codegen/cuda/emit/unit.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "codegen/cuda/emit/scalar.h"
#include "fusion/kernel/monomials.h"
#include "support/fail.h"
#include "support/rounding.h"

namespace frit::cuda {
namespace {

// Names come from users, and must not end a comment or continue one.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c > '~' || c == '\\'; }, '?');
  return text;
}

std::string identifier(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c > '~' || !std::isalnum(c); }, '_');
  return text;
}

std::string bracketed(const std::string& text) {
  return text.find_first_of(" -") == std::string::npos ? text : "(" + text + ")";
}

bool may_come_by_value(const Kernel& kernel, int buffer) {
  const Parameter& parameter = kernel.buffers[buffer];
  return parameter.external && parameter.shape.empty() && !parameter.written &&
         !parameter.in_place && std::ranges::all_of(kernel.code, [&](const Instruction& in) {
           return !in.is_access() || in.buffer != buffer || in.size == 0;
         });
}

}  // namespace

Unit::Unit(const Nest& nest, const Strategy& strategy) : nest(nest), strategy(strategy) {
  for (int number = 0; number < nest.kernel.buffers.size(); ++number) {
    const Parameter& parameter = nest.kernel.buffers[number];
    if (may_come_by_value(nest.kernel, number)) {
      const std::string type = memory_type(parameter.dtype);
      const std::string address =
          add(fmt::format("const {}* __restrict__", type), buffer(number) + "_at",
              parameter.name + ", if the GPU has it", {Argument::Kind::buffer, number});
      const std::string value =
          add(type, buffer(number) + "_value", parameter.name + ", if the host has it",
              {Argument::Kind::scalar, number});
      out.line("const {0} {1}[] = {{{2} ? *{2} : {3}}};", type, buffer(number), address, value);
      continue;
    }
    add(fmt::format("{}{}*{}", parameter.written ? "" : "const ", memory_type(parameter.dtype),
                    parameter.in_place ? "" : " __restrict__"),
        buffer(number), parameter.name + ": " + Type{parameter.dtype, parameter.shape}.str(),
        {Argument::Kind::buffer, number});
  }
}

std::string Unit::add(const std::string& type, const std::string& name, const std::string& comment,
                      const Argument& argument) {
  if (std::ranges::count(declarations_, name, &Declaration::name) == 0) {
    declarations_.push_back({type, name, comment});
    arguments_.push_back(argument);
  }
  return name;
}

std::string Unit::buffer(int number) const {
  return fmt::format("{}{}", nest.kernel.buffers[number].written ? "out" : "in", number);
}

std::string Unit::size_argument(Argument::Kind kind, Dim size) {
  int number = 0;
  for (const Argument& argument : arguments_) {
    if (argument.kind != kind) continue;
    if (argument.size == size) break;
    ++number;
  }
  const bool divides = kind == Argument::Kind::divisor;
  return add(divides ? "Divisor" : "Index", fmt::format("{}{}", divides ? "d" : "n", number),
             size.str(), {.kind = kind, .size = size});
}

std::string Unit::divisor(Dim size) { return size_argument(Argument::Kind::divisor, size); }

std::string Unit::argument(Argument::Kind kind) {
  using enum Argument::Kind;
  switch (kind) {
    case chunks: return add("Divisor", "chunks", "blocks along a row", {kind});
    case blocks: return add("Index", "blocks", "blocks of work", {kind});
    case span: return add("Index", "span", "steps in a chunk", {kind});
    case splits: return add("Index", "splits", "chunks in a split row", {kind});
    case phase: return add("Index", "phase", "which launch of a split row, or -1", {kind});
    case fault: return add("Fault*", "fault", "where a failed check reports", {kind});
    case kernel: return add("i64", "kernel", "whose check it was", {kind});
    case Argument::Kind::buffer:
    case Argument::Kind::scalar:
    case Argument::Kind::size:
    case Argument::Kind::divisor:
    case Argument::Kind::partials: break;
  }
  broken("this kind of argument has a function of its own");
}

std::string Unit::partials(int at, const std::string& type, int bytes) {
  return add(type + "*", fmt::format("partials{}", at), "one for each chunk of a split row",
             {Argument::Kind::partials, bytes});
}

std::string Unit::size(Dim size, const Spelling& spell) {
  std::string text;
  for (auto [coefficient, variables] : monomials_of(size)) {
    const bool negative = coefficient.constant() && *coefficient.constant() < 0;
    if (negative) coefficient = -coefficient;
    std::vector<std::string> factors;
    factors.reserve(variables.size() + 1);
    for (const Atom* variable : variables) factors.push_back(atom(*variable, spell));
    if (!coefficient.constant()) {
      factors.push_back(size_argument(Argument::Kind::size, coefficient));
    } else if (coefficient != 1 || factors.empty()) {
      factors.push_back(coefficient.str());
    }
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    text += fmt::format("{}", fmt::join(factors, " * "));
  }
  return text.empty() ? "0" : text;
}

std::string Unit::quotient(const std::string& a, bool nonnegative, Dim b, const Spelling& spell) {
  if (nonnegative && b.constant() && *b.constant() > 0) {
    return fmt::format("Index({}({}) / {})",
                       strategy.memory == Memory::general ? "u64" : "unsigned", a, b.str());
  }
  if (b.constant() || !is_invariant(b) || !plainly_nonnegative(b))
    return fmt::format("floor_div({}, {})", a, size(b, spell));
  return fmt::format("divide{}({}, {})", nonnegative ? "" : "_signed", a, divisor(b));
}

std::string Unit::atom(const Atom& atom, const Spelling& spell) {
  if (atom.kind == Atom::Kind::index) return spell(to_dim(&atom));
  const std::string a = size(atom.a, spell);
  const auto b = [&] { return bracketed(size(atom.b, spell)); };
  const auto divided = [&] { return quotient(a, plainly_nonnegative(atom.a), atom.b, spell); };
  switch (atom.kind) {
    case Atom::Kind::floordiv: return divided();
    case Atom::Kind::mod: return fmt::format("({} - {} * {})", a, divided(), b());
    case Atom::Kind::min: return fmt::format("min(Index({}), Index({}))", a, b());
    case Atom::Kind::max: return fmt::format("max(Index({}), Index({}))", a, b());
    case Atom::Kind::broadcast: return fmt::format("({0} == 1 ? {1} : {0})", a, b());
    case Atom::Kind::symbol:
    case Atom::Kind::index:
    case Atom::Kind::quotient: break;
  }
  broken("an invariant size is an argument");
}

void Unit::split_number(std::string number, const std::vector<std::string>& names,
                        const std::vector<Dim>& radices) {
  for (size_t digit = names.size(); digit-- > 1;) {
    const std::string above = "above_" + names[digit];
    // A count is never negative, whatever its form.
    const std::string rest = radices[digit].constant()
                                 ? quotient(number, true, radices[digit], &Dim::str)
                                 : fmt::format("divide({}, {})", number, divisor(radices[digit]));
    const std::string radix =
        radices[digit].constant() ? radices[digit].str() : divisor(radices[digit]) + ".value";
    out.line("const Index {} = {}, {} = {} - {} * {};", above, rest, names[digit], number, above,
             radix);
    number = above;
  }
  if (!names.empty()) out.line("const Index {} = {};", names[0], number);
}

std::string Unit::define(const std::string& name, const std::string& text) {
  if (std::ranges::count(definitions_, std::vector{name}, &Definition::names) == 0)
    definitions_.push_back({{name}, text});
  return name;
}

std::string Unit::combiner(Combiner combiner, DType dtype) {
  const std::string name = fmt::format("{}_{}", name_of(combiner), name_of(dtype));
  return define(
      name, fmt::format(R"(
struct {} {{
  typedef {} State;
  static FN State identity() {{ return {}; }}
  static FN State merge(State a, State b) {{ return {}; }}
}};)",
                        name, register_type(dtype), literal(identity_of(combiner, dtype), dtype),
                        merged(combiner, dtype, "a", "b")));
}

void Unit::reserve_scratch(int slots, int bytes) {
  scratch_slots_ = std::max(scratch_slots_, slots);
  scratch_words_ = std::max(scratch_words_, divide_up(bytes, 4));
}

Source Unit::finish() {
  const std::string function =
      fmt::format("frit_{}_{}", identifier(nest.kernel.stem), strategy.name());
  // Without a least number of blocks, the assembler may spill to make room for one more.
  std::string code = fmt::format("extern \"C\" __global__ void __launch_bounds__({}, 1) {}(\n",
                                 strategy.most_threads, function);
  for (const auto& [type, name, comment] : declarations_) {
    const char* end = name == declarations_.back().name ? ") {" : ",";
    code += fmt::format("    {:<36}  // {}\n", fmt::format("{} {}{}", type, name, end),
                        printable(comment));
  }
  code += out.text() + "}\n";

  const bool wide = strategy.memory == Memory::general;
  const std::vector<Definition> settings = {
      {{"Index"}, wide ? "typedef i64 Index;" : "typedef int Index;"},
      {{"ACROSS"}, fmt::format("#define ACROSS {}", nest.has_columns() ? "int(blockDim.x)" : "1")},
      {{"THREAD"},
       strategy.kind == Strategy::Kind::sweep ? "#define THREAD int(threadIdx.x)"
       : nest.has_columns() || strategy.kind == Strategy::Kind::transpose
           ? "#define THREAD int((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + "
             "threadIdx.x)"
           : "#define THREAD int(threadIdx.z * blockDim.y + threadIdx.y)"},
      {{"THREADS"}, fmt::format("#define THREADS {}", strategy.most_threads)},
      {{"LANE"}, "#define LANE (THREAD & 31)"},
      {{"WARP"}, "#define WARP (THREAD >> 5)"},
      {{"scratch"},
       fmt::format("__shared__ unsigned scratch[{}][{}];", scratch_words_, scratch_slots_)}};
  return {.function = function,
          .text = fmt::format("// {}, variant {}. Compile with --fmad=false.\n\n{}",
                              printable(nest.kernel.stem), strategy.name(),
                              with_prelude(code, settings, definitions_)),
          .arguments = arguments_,
          .sizes = {nest.kernel, sizes_of(arguments_)},
          .wide = wide,
          .most_threads = strategy.most_threads};
}

}  // namespace frit::cuda
