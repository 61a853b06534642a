#include "codegen/cuda/emit/accumulator.h"

#include "codegen/cuda/emit/scalar.h"

namespace frit::cuda {
namespace {

bool is_streamed(const Unit& unit) { return unit.variant.schedule == Variant::Schedule::streamed; }

std::string op_of(Unit& unit, const Instruction& in) {
  if (in.opcode == Opcode::sum_exp) return fmt::format("ExpSum<{}>", register_type(in.dtype));
  if (in.is_moment()) return fmt::format("Moments<{}>", register_type(in.dtype));
  return unit.combiner(in.combiner.value_or(Combiner::sum), in.dtype);
}

}  // namespace

Accumulator::Accumulator(Unit& unit, Body& body, int at)
    : unit_(unit),
      body_(body),
      out_(unit.out),
      in_(unit.nest.kernel.code[at]),
      at_(at),
      by_column_(unit.nest.has_columns() && unit.nest.width > 1),
      element_op_(op_of(unit, in_)),
      op_(by_column_ ? fmt::format("Each<{}, {}>", element_op_, unit.nest.width) : element_op_),
      lane_(by_column_ ? "[e]" : "") {
  unit.reserve_scratch(unit.variant.most_threads / 32 * unit.nest.most_across(), state_bytes());
}

bool Accumulator::is_online() const { return in_.opcode == Opcode::sum_exp || in_.is_moment(); }

int Accumulator::state_bytes() const {
  const int fields = in_.is_moment() ? 4 : in_.opcode == Opcode::sum_exp ? 2 : 1;
  return fields * static_cast<int>(size_of(in_.dtype)) * (by_column_ ? unit_.nest.width : 1);
}

void Accumulator::declare() { out_.line("auto a{} = {}::identity();", at_, op_); }

void Accumulator::begin_block() {
  const int width = unit_.nest.width;
  const int vectors = unit_.variant.vectors;
  if (!is_online()) return out_.line("auto block{} = {}::identity();", at_, op_);
  out_.line(
      "{} block{}{};", register_type(in_.dtype), at_,
      by_column_ ? fmt::format("[{}][{}]", width, vectors) : fmt::format("[{}]", width * vectors));
  if (in_.is_moment()) out_.line("unsigned filled{} = 0;", at_);
}

void Accumulator::add() {
  const std::string& value = body_.value(in_.operands[0]);
  if (is_online()) {
    const int width = by_column_ ? 1 : unit_.nest.width;
    const std::string slot = width > 1 ? fmt::format("k * {} + e", width) : "k";
    if (in_.opcode == Opcode::sum_exp) {
      return out_.line("block{}{}[{}] = {} ? {} : -INFINITE;", at_, lane_, slot, body_.applies(at_),
                       value);
    }
    out_.line("block{}{}[{}] = {};", at_, lane_, slot, value);
    out_.line("filled{} |= unsigned({}) << ({});", at_, body_.applies(at_), slot);
    return;
  }
  const std::string state = fmt::format("{}{}{}", is_streamed(unit_) ? "block" : "a", at_, lane_);
  out_.line_if(body_.applies(at_),
               fmt::format("{0} = {1}::merge({0}, {2});", state, element_op_, value));
}

void Accumulator::end_block() {
  if (!is_online()) return out_.line("a{0} = {1}::merge(a{0}, block{0});", at_, op_);
  out_.line("{3}a{0}{2} = {1}::merge(a{0}{2}, {1}::of(block{0}{2}{4}));", at_, element_op_, lane_,
            by_column_ ? body_.each() : "", in_.is_moment() ? fmt::format(", filled{}", at_) : "");
}

void Accumulator::scan() {
  const int width = unit_.nest.width;
  const std::string live = unit_.nest.has_partial_vectors() ? "live >> e & 1" : "live";
  const std::string own = fmt::format("own{}{}", at_, body_.lane());
  out_.line("{} own{};",
            width > 1 ? fmt::format("Pack<{}, {}, false>", register_type(in_.dtype), width)
                      : register_type(in_.dtype),
            at_);
  out_.line("{}{} = {} ? {} : 0;", body_.each(), own, live, body_.value(in_.operands[0]));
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
  std::string result = fmt::format("a{}{}", at_, lane_);
  if (is_online()) {
    const Kernel& kernel = unit_.nest.kernel;
    result =
        fmt::format("{}::result({}, {}, {})", element_op_, result, body_.value(in_.operands[1]),
                    unit_.size(kernel.extent(kernel.reduced_axes())));
  }
  if (in_.is_moment()) result += in_.opcode == Opcode::sum_squares ? ".squares" : ".deviations";
  body_.define(at_, result);
}

Total::Total(Unit& unit, Body& body, int at)
    : unit_(unit), body_(body), in_(unit.nest.kernel.code[at]), at_(at), op_(op_of(unit, in_)) {}

void Total::declare() {
  const int width = unit_.nest.width;
  unit_.out.line("{} a{}[{}]{};", register_type(in_.dtype), at_, unit_.variant.vectors,
                 width > 1 ? fmt::format("[{}]", width) : "");
  unit_.out.line("EACH(k, {}) {}a{}[k]{} = {}::identity();", unit_.variant.vectors, body_.each(),
                 at_, body_.lane(), op_);
}

void Total::store(const Guards& guards) {
  const std::string state = fmt::format("a{}[k]{}", at_, body_.lane());
  unit_.reserve_scratch(unit_.variant.most_threads, static_cast<int>(size_of(in_.dtype)));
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
