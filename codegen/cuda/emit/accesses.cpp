// The loads and stores of a Body that are more than one expression: vectors and scatters.

#include "codegen/cuda/emit/body.h"
#include "codegen/cuda/emit/scalar.h"
#include "support/fail.h"

namespace frit::cuda {
namespace {

std::string atomic_merge(Combiner combiner, DType dtype, const std::string& place,
                         const std::string& value) {
  const bool extreme = combiner == Combiner::min || combiner == Combiner::max;
  if (dtype == boolean) {
    const bool any = scalar_op_of(combiner, dtype) == ScalarOp::bit_or;
    return fmt::format("{{ if ({0} == {1}) *(volatile u8*)&{2} = {1}; }}", value, any, place);
  }
  if (combiner == Combiner::sum && size_of(dtype) >= 4)
    return fmt::format("atomicAdd({}&{}, {});", dtype == i64 ? "(u64*)" : "", place, value);
  if (extreme && (dtype == i32 || dtype == i64))
    return fmt::format("atomic{}(&{}, {});", combiner == Combiner::min ? "Min" : "Max", place,
                       value);
  const size_t bytes = size_of(dtype);
  const char* function = bytes == 1   ? "update_byte"
                         : bytes == 2 ? "update<u16>"
                         : bytes == 4 ? "update<unsigned>"
                                      : "update<u64>";
  return fmt::format("{}(&{}, [&]({} old) {{ return {}; }});", function, place, memory_type(dtype),
                     encode(dtype, merged(combiner, dtype, decode(dtype, "old"), value)));
}

}  // namespace

Body::Wanted Body::wanted(int at, const Guards& guards, const std::string& guard, int predicate) {
  if (predicate != none && varies(predicate)) {
    out_.line("unsigned wanted{} = 0;", at);
    out_.line("{}wanted{} |= ({}) << e;", each(), at,
              both(guards.by_element ? guard + " >> e & 1" : guard, names_[predicate]));
    return {fmt::format("wanted{}", at), true};
  }
  if (guards.by_element)
    return {predicate != none ? fmt::format("{} ? {} : 0", names_[predicate], guard) : guard, true};
  const std::string condition = both(guard, predicate != none ? names_[predicate] : "");
  return {condition.empty() ? "true" : condition, false};
}

void Body::load_vector(int at) {
  const Instruction& in = code_[at];
  const auto [condition, by_element] = wanted(at, guards_, guards_.loads, in.predicate);
  const std::string call =
      is_skewed(at)
          ? fmt::format("load_skewed<{}>({}, {}, {}, {})", nest_.width, unit_.buffer(in.buffer),
                        size(product(nest_.kernel.buffers[in.buffer].shape)), offset(at), condition)
          : fmt::format("load_{}<{}>(&{}, {})", by_element ? "some" : "if", nest_.width, place(at),
                        condition);
  const std::string name = fmt::format("v{}{}", at, held_[at] ? "[k]" : "");
  out_.line("{}{} = {};", held_[at] ? "" : "auto ", name, call);
  names_[at] = decode(in.dtype, name + "[e]");
}

void Body::store_vector(int at, const std::string& element, const Wanted& wanted) {
  const Instruction& in = code_[at];
  const bool half = is_half(in.dtype);
  out_.line("Pack<{}, {}> v{};", memory_type(half ? f32 : in.dtype), nest_.width, at);
  out_.line("{}v{}[e] = {};", each(), at, element);
  const std::string vector =
      half ? fmt::format("pack_{}(v{})", name_of(in.dtype), at) : fmt::format("v{}", at);
  if (is_skewed(at)) {
    out_.line("store_skewed({}, {}, {}, {});", unit_.buffer(in.buffer), offset(at), vector,
              wanted.condition);
  } else {
    out_.line("store_{}(&{}, {}, {});", wanted.by_element ? "some" : "if", place(at), vector,
              wanted.condition);
  }
}

void Body::store(int at, const std::string& element, const Guards& guards) {
  if (moves_vector(at)) return store_vector(at, element, wanted(at, guards, guards.stores, none));
  in_element_ = nest_.width > 1;
  out_.line("{}if ({}{}) {} = {};", each(), guards.stores, guards.by_element ? " >> e & 1" : "",
            place(at), encode(code_[at].dtype, element));
  in_element_ = false;
}

void Body::store_element(int at) {
  const Instruction& in = code_[at];
  const std::string target = place(at);
  std::string stored = stored_by(in);
  if (in.combiner && in.collides)
    return out_.line_if(applies(at), atomic_merge(*in.combiner, in.dtype, target, stored));
  if (in.combiner) stored = merged(*in.combiner, in.dtype, decode(in.dtype, target), stored);
  // Volatile stores to one place are not a data race.
  const std::string access =
      in.collides ? fmt::format("*(volatile {}*)&", memory_type(in.dtype)) : "";
  out_.line_if(applies(at), fmt::format("{}{} = {};", access, target, encode(in.dtype, stored)));
}

}  // namespace frit::cuda
