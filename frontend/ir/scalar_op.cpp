#include "frontend/ir/scalar_op.h"

#include <array>

#include "support/fail.h"

namespace frit {

std::string_view name_of(ScalarOp op) {
  static constexpr auto names = std::to_array<std::string_view>({
      // clang-format off
      "cast", "neg", "abs", "add", "sub", "mul", "fmod", "minimum", "maximum",
      "true_divide", "pow", "copysign", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos",
      "tanh", "erf", "floor", "ceil", "round", "trunc",
      "trunc_divide", "bitwise_left_shift", "bitwise_right_shift",
      "bitwise_not", "bitwise_and", "bitwise_or", "bitwise_xor",
      "eq", "ne", "lt", "le", "where",
      // clang-format on
  });
  static_assert(names.size() == static_cast<size_t>(ScalarOp::select) + 1);
  return names.at(static_cast<size_t>(op));
}

std::string_view name_of(Combiner combiner) {
  static constexpr auto names = std::to_array<std::string_view>({"sum", "prod", "min", "max"});
  return names.at(static_cast<size_t>(combiner));
}

ScalarOp scalar_op_of(Combiner combiner, DType dtype) {
  switch (combiner) {
    case Combiner::sum: return dtype == boolean ? ScalarOp::bit_or : ScalarOp::add;
    case Combiner::prod: return dtype == boolean ? ScalarOp::bit_and : ScalarOp::mul;
    case Combiner::min: return dtype == boolean ? ScalarOp::bit_and : ScalarOp::minimum;
    case Combiner::max: return dtype == boolean ? ScalarOp::bit_or : ScalarOp::maximum;
  }
  broken("unknown combiner");
}

Number identity_of(Combiner combiner, DType dtype) {
  switch (combiner) {
    case Combiner::sum: return convert(int64_t{0}, dtype);
    case Combiner::prod: return convert(int64_t{1}, dtype);
    case Combiner::min: return highest(dtype);
    case Combiner::max: return lowest(dtype);
  }
  broken("unknown combiner");
}

bool is_expensive(ScalarOp op) {
  return op == ScalarOp::fmod || op == ScalarOp::pow || op == ScalarOp::trunc_div ||
         (op >= ScalarOp::sqrt && op <= ScalarOp::erf);
}

}  // namespace frit
