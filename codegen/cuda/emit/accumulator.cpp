#include "codegen/cuda/emit/accumulator.h"

#include <algorithm>
#include <span>

#include "codegen/cuda/emit/scalar.h"
#include "fusion/kernel/reductions.h"

namespace frit::cuda {
namespace {

bool is_streamed(const Unit& unit) { return unit.strategy.kind == Strategy::Kind::streamed; }

std::string op_of(Unit& unit, const Instruction& in) {
  return unit.combiner(in.combiner.value_or(Combiner::sum), in.dtype);
}

}  // namespace

std::vector<int> sharing_a_state(const Kernel& kernel, int at) {
  std::vector<int> members;
  for (int other = 0; other < kernel.code.size(); ++other) {
    const std::span<const int> partners = kernel.code[other].partners();
    if (partners.empty() || kernel.code[other].operands[0] != kernel.code[at].operands[0]) continue;
    members.insert(members.end(), partners.begin(), partners.end());
    members.push_back(other);
  }
  std::ranges::sort(members);
  members.erase(std::ranges::unique(members).begin(), members.end());
  return std::ranges::binary_search(members, at) ? members : std::vector{at};
}

Accumulator::Accumulator(Unit& unit, Body& body, int at)
    : unit_(unit),
      body_(body),
      out_(unit.out),
      in_(unit.nest.kernel.code[at]),
      at_(at),
      members_(sharing_a_state(unit.nest.kernel, at)),
      by_column_(unit.nest.has_columns() && unit.nest.width > 1),
      lane_(by_column_ ? "[e]" : "") {
  for (const int member : members_) {
    const Instruction& in = unit.nest.kernel.code[member];
    for (size_t i = 0; i + in.partners().size() < in.operands.size(); ++i)
      operands_.emplace(in.operands[i], member);
  }
  element_op_ = is_joint() ? joint_op() : op_of(unit, in_);
  op_ = by_column_ ? fmt::format("Each<{}, {}>", element_op_, unit.nest.width) : element_op_;
  unit.reserve_scratch(unit.strategy.most_threads / 32 * unit.nest.most_across(), state_bytes());
}

// An `Op` with a `step`, which takes the elements whose bits are set into a state. They are reduced
// about the new state's partners, so only the old state has to be moved.
std::string Accumulator::joint_op() {
  const Kernel& kernel = unit_.nest.kernel;
  // A function's body, and the names that it has given to expressions.
  struct Function {
    std::string text;
    std::map<std::string, std::string> names;
  } merge, step;
  const auto spell = [&](Function& into, int member, const Formula& formula, const char* part) {
    const auto leaf = [&](Formula::Kind kind, int at) {
      const char* state = kind == Formula::Kind::part ? part : "s";
      if (kind == Formula::Kind::operand) return fmt::format("x{}[i]", at);
      if (at != none) return fmt::format("{}.v{}", state, at);
      counts_ = true;
      return fmt::format("{}({}.count)", register_type(kernel.code[member].dtype), state);
    };
    const auto map = [&](ScalarOp op, DType dtype, std::span<const std::string> x) {
      const std::string text =
          op == ScalarOp::exp ? "exp_term(" + x[0] + ")" : cuda::apply(op, dtype, dtype, x);
      // What differs between elements stays in their loop.
      if (text.find("[i]") != std::string::npos) return "(" + text + ")";
      const auto [named, is_new] = into.names.emplace(text, fmt::format("t{}", into.names.size()));
      if (is_new) into.text += fmt::format("    const auto {} = {};\n", named->second, text);
      return named->second;
    };
    return Speller<std::string>{leaf, literal, map}(kernel, member, formula);
  };
  std::string fields, initial, elements;
  for (const int member : members_) {
    const Reduction& row = *kernel.code[member].reduction;
    const DType dtype = kernel.code[member].dtype;
    const std::string value = fmt::format("s.v{}", member);
    const auto assign = [&](const std::string& a, const std::string& b) {
      return fmt::format("{} = {};", value, merged(row.combiner, dtype, a, b));
    };
    fields += fmt::format("    {} v{};  // {}\n", register_type(dtype), member, row.name);
    initial += (initial.empty() ? "" : ", ") + literal(identity_of(row.combiner, dtype), dtype);
    const std::string first = spell(merge, member, row.moved, "a");
    merge.text += "    " + assign(first, spell(merge, member, row.moved, "b")) + "\n";
    const std::string moved = spell(step, member, row.moved, "a");
    step.text += fmt::format(R"(    EACH(i, N) {{
      const auto term = {};
      if (live >> i & 1) {}
    }}
    {}
)",
                             spell(step, member, row.term, "a"), assign(value, "term"),
                             assign(moved, value));
  }
  for (const auto& [at, reader] : operands_)
    elements += fmt::format(", const {} (&x{})[N]", register_type(kernel.code[at].dtype), at);
  if (counts_) {
    fields += "    Index count;\n";
    merge.text.insert(0, "    s.count = a.count + b.count;\n");
    step.text.insert(0, "    s.count = a.count + __popc(live);\n");
  }
  const std::string name = fmt::format("joint{}", members_.front());
  return unit_.define(name, fmt::format(R"(
struct {} {{
  struct State {{
{}  }};
  static FN State identity() {{ return {{{}}}; }}
  static FN State merge(State a, State b) {{
    State s;
{}    return s;
  }}
  template <int N> static FN State step(State a, unsigned live{}) {{
    State s = identity();
{}    return s;
  }}
}};)",
                                        name, fields, initial, merge.text, elements, step.text));
}

// With room for any padding.
int Accumulator::state_bytes() const {
  size_t widest = !counts_ ? 1 : unit_.strategy.memory == Memory::general ? 8 : 4;
  for (const int at : members_)
    widest = std::max(widest, size_of(unit_.nest.kernel.code[at].dtype));
  return static_cast<int>(widest * (members_.size() + counts_)) *
         (by_column_ ? unit_.nest.width : 1);
}

void Accumulator::declare() { out_.line("auto a{} = {}::identity();", at_, op_); }

void Accumulator::begin_block() {
  const int width = unit_.nest.width;
  const int vectors = unit_.strategy.vectors;
  if (!is_joint()) return out_.line("auto block{} = {}::identity();", at_, op_);
  for (const auto& [at, reader] : operands_) {
    out_.line("{} block{}_{}{};", register_type(unit_.nest.kernel.code[at].dtype), at_, at,
              by_column_ ? fmt::format("[{}][{}]", width, vectors)
                         : fmt::format("[{}]", width * vectors));
  }
  out_.line("unsigned filled{} = 0;", at_);
}

void Accumulator::add() {
  if (!is_joint()) {
    const std::string state = fmt::format("{}{}{}", is_streamed(unit_) ? "block" : "a", at_, lane_);
    return out_.line_if(body_.applies(at_), fmt::format("{0} = {1}::merge({0}, {2});", state,
                                                        element_op_, body_.value(in_.operands[0])));
  }
  const int width = by_column_ ? 1 : unit_.nest.width;
  const std::string slot = width > 1 ? fmt::format("k * {} + e", width) : "k";
  for (const auto& [at, reader] : operands_) {
    if (reader == at_)
      out_.line("block{}_{}{}[{}] = {};", members_.front(), at, lane_, slot, body_.value(at));
  }
  if (at_ == members_.front())
    out_.line("filled{} |= unsigned({}) << ({});", at_, body_.applies(at_), slot);
}

void Accumulator::end_block() {
  if (!is_joint()) return out_.line("a{0} = {1}::merge(a{0}, block{0});", at_, op_);
  std::string blocks;
  for (const auto& [at, reader] : operands_)
    blocks += fmt::format(", block{}_{}{}", at_, at, lane_);
  out_.line("{3}a{0}{2} = {1}::step(a{0}{2}, filled{0}{4});", at_, element_op_, lane_,
            by_column_ ? body_.each() : "", blocks);
}

void Accumulator::scan() {
  const int width = unit_.nest.width;
  const std::string live = unit_.nest.has_partial_vectors() ? "live >> e & 1" : "live";
  const std::string own = fmt::format("own{}{}", at_, body_.lane());
  out_.line("{} own{};",
            width > 1 ? fmt::format("Pack<{}, {}, false>", register_type(in_.dtype), width)
                      : register_type(in_.dtype),
            at_);
  out_.line("{}{} = {} ? {} : {}::identity();", body_.each(), own, live,
            body_.value(in_.operands[0]), element_op_);
  std::string sum = fmt::format("own{}", at_);
  if (width > 1 && !by_column_) {
    out_.line("EACH(e, {0}) {1}[e + 1] = {2}::merge({1}[e], {1}[e + 1]);", width - 1, sum, op_);
    sum += fmt::format("[{}]", width - 1);
  }
  out_.line("auto before{0} = scan_team<{1}>({2}, a{0});", at_, op_, sum);
  body_.define(at_, fmt::format("{}::merge(before{}{}, {})", element_op_, at_, lane_, own));
}

void Accumulator::merge_team() { out_.line("a{0} = merge_team<{1}>(a{0});", at_, op_); }

// Neighbouring threads take neighbouring partials.
std::string Accumulator::partial(const std::string& chunk) {
  const std::string partials = unit_.partials(at_, op_ + "::State", state_bytes());
  if (unit_.nest.has_columns())
    return fmt::format("{}[{} * {} + row]", partials, chunk, unit_.size(unit_.nest.rows()));
  return fmt::format("{}[row * {} + {}]", partials, unit_.argument(Argument::Kind::splits), chunk);
}

void Accumulator::merge_partial() {
  out_.line("a{0} = {1}::merge(a{0}, {2});", at_, op_, partial("other"));
}

void Accumulator::store_partial() {
  out_.line("if (has_row && member == 0) {} = a{};", partial("chunk"), at_);
}

void Accumulator::finish() {
  for (const int member : members_)
    body_.define(member,
                 fmt::format("a{}{}{}", at_, lane_, is_joint() ? fmt::format(".v{}", member) : ""));
}

Total::Total(Unit& unit, Body& body, int at)
    : unit_(unit), body_(body), in_(unit.nest.kernel.code[at]), at_(at), op_(op_of(unit, in_)) {}

void Total::declare() {
  const int width = unit_.nest.width;
  unit_.out.line("{} a{}[{}]{};", register_type(in_.dtype), at_, unit_.strategy.vectors,
                 width > 1 ? fmt::format("[{}]", width) : "");
  unit_.out.line("EACH(k, {}) {}a{}[k]{} = {}::identity();", unit_.strategy.vectors, body_.each(),
                 at_, body_.lane(), op_);
}

void Total::store(const Guards& guards) {
  const std::string state = fmt::format("a{}[k]{}", at_, body_.lane());
  unit_.reserve_scratch(unit_.strategy.most_threads, static_cast<int>(size_of(in_.dtype)));
  unit_.out.line("{0}{1} = merge_block<{2}>({1});", body_.each(), state, op_);
  body_.store(at_, state, guards);
}

bool Total::is_elementwise() const {
  const Nest& nest = unit_.nest;
  return !is_streamed(unit_) || nest.memory != Memory::aligned || nest.width == 1 ||
         !nest.is_contiguous(in_) || in_.dtype == boolean;
}

// A streamed total stays in its part, where each column is only ever touched by one thread.
void Total::add() {
  std::string value = body_.value(in_.operands[0]);
  if (in_.predicate != none)
    value = fmt::format("{} ? {} : {}::identity()", body_.value(in_.predicate), value, op_);
  const std::string live = unit_.nest.has_partial_vectors() ? "live >> e & 1" : "live";
  Writer& out = unit_.out;
  if (!is_streamed(unit_)) {
    out.line("if ({0}) a{1}[k]{2} = {3}::merge(a{1}[k]{2}, {4});", live, at_, body_.lane(), op_,
             value);
  } else if (is_elementwise()) {
    out.line("if ({0}) {1} = {2}::merge(first_row == group ? {2}::identity() : {1}, {3});", live,
             body_.place(at_), op_, value);
  } else {
    out.line("auto a{} = load_if<{}>(&{}, live && first_row != group);", at_, unit_.nest.width,
             body_.place(at_));
    body_.store(at_,
                fmt::format("{0}::merge(first_row == group ? {0}::identity() : a{1}[e], {2})", op_,
                            at_, value),
                {.stores = "live"});
  }
}

}  // namespace frit::cuda
