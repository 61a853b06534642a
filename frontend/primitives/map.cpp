#include <numbers>

#include "frontend/primitives/operands.h"

namespace frit {
namespace {

size_t operand_count(ScalarOp op) {
  if (op == ScalarOp::select) return 3;
  const bool unary = op <= ScalarOp::abs || (op >= ScalarOp::sqrt && op <= ScalarOp::trunc) ||
                     op == ScalarOp::bit_not;
  return unary ? 1 : 2;
}

bool accepts(ScalarOp op, DType dtype) {
  if (op == ScalarOp::cast || op >= ScalarOp::eq) return true;
  if (op <= ScalarOp::maximum) return dtype != boolean;
  if (op <= ScalarOp::trunc) return is_floating(dtype);
  return op <= ScalarOp::shift_right ? is_integer(dtype) : !is_floating(dtype);
}

std::vector<Role> roles_of(ScalarOp op) {
  using enum ScalarOp;
  if (op == select) return {Role::mask, Role::masked_term, Role::term};
  if (op == mul || op == bit_and) return {Role::factor, Role::factor};
  if (op == div) return {Role::factor, Role::other};
  const bool adds = op == cast || op == neg || op == add || op == sub;
  return std::vector(operand_count(op), adds ? Role::term : Role::other);
}

}  // namespace

const Map* as_map(const Value& v, ScalarOp op) {
  const auto* found = as<Map>(v);
  return found != nullptr && found->op == op ? found : nullptr;
}

bool Map::divides_integers() const {
  return is_integer(dtype) && (op == ScalarOp::trunc_div || op == ScalarOp::fmod);
}

Traits Map::traits() const {
  return {is_expensive(op) ? Cost::expensive : Cost::cheap, roles_of(op), {}, Traits::no_operand};
}

Type Map::type(Module& module) const {
  if (operands.size() != operand_count(op)) {
    fail("{} takes {} operands, got {}", name_of(op), operand_count(op), operands.size());
  }
  const DType common = operands.back().dtype();
  Shape shape;
  for (size_t i = 0; i < operands.size(); ++i) {
    const DType wanted = op == ScalarOp::select && i == 0 ? boolean : common;
    if (operands[i].dtype() != wanted) {
      fail("expected {} as operand {}, got {}", name_of(wanted), i + 1, operands[i].type().str());
    }
    shape = module.broadcast(shape, operands[i].shape());
  }
  if (!accepts(op, common)) fail("the dtype {} is not supported", name_of(common));
  const DType result = is_comparison(op) ? boolean : common;
  if (op != ScalarOp::cast && dtype != result) {
    fail("{} gives {}, not {}", name_of(op), name_of(result), name_of(dtype));
  }
  return {dtype, shape};
}

Gradients Map::gradient(Value dy, Value y) const {
  const Value& x = operands.front();
  const Value& other = operands.back();
  // Half types take these few steps in f32, and round once.
  const Value g = widen(dy);
  const Value a = widen(x);
  const Value b = widen(other);
  switch (op) {
    case ScalarOp::cast: return {{x, dy}};
    case ScalarOp::neg: return {{x, -dy}};
    case ScalarOp::abs: return {{x, dy * (cast(x > 0, dtype) - cast(x < 0, dtype))}};
    case ScalarOp::add: return {{x, dy}, {other, dy}};
    case ScalarOp::sub: return {{x, dy}, {other, -dy}};
    case ScalarOp::mul: return {{x, g * b}, {other, g * a}};
    case ScalarOp::div: return {{x, g / b}, {other, -g * (a / b / b)}};
    case ScalarOp::fmod: return {{x, dy}, {other, -g * trunc(a / b)}};
    case ScalarOp::minimum:
    case ScalarOp::maximum: {
      const Value share = where(eq(x, other), g * 0.5, g);
      const Value x_loses = op == ScalarOp::minimum ? x > other : x < other;
      const Value other_loses = op == ScalarOp::minimum ? x < other : x > other;
      return {{x, where(x_loses, 0, share)}, {other, where(other_loses, 0, share)}};
    }
    case ScalarOp::pow:
      return {{x, where(eq(b, 0), 0, g * (b * map(op, {a, b - 1})))},
              {other, g * where(eq(a, 0) & (b >= 0), 0, widen(y) * log(a))}};
    case ScalarOp::copysign: return {{x, g * where(eq(a, 0), 0, widen(y) / a)}};
    case ScalarOp::sqrt: return {{x, g / (2 * widen(y))}};
    case ScalarOp::exp: return {{x, dy * y}};
    case ScalarOp::expm1: return {{x, g * (widen(y) + 1)}};
    case ScalarOp::log: return {{x, dy / x}};
    case ScalarOp::log1p: return {{x, g / (a + 1)}};
    case ScalarOp::sin: return {{x, g * cos(a)}};
    case ScalarOp::cos: return {{x, g * -sin(a)}};
    case ScalarOp::tanh: return {{x, g * (1 - widen(y) * widen(y))}};
    case ScalarOp::erf: return {{x, g * (2 * std::numbers::inv_sqrtpi * exp(-(a * a)))}};
    case ScalarOp::select: return {{operands[1], where(x, dy, 0)}, {other, where(x, 0, dy)}};
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::round:
    case ScalarOp::trunc:
    case ScalarOp::trunc_div:
    case ScalarOp::shift_left:
    case ScalarOp::shift_right:
    case ScalarOp::bit_not:
    case ScalarOp::bit_and:
    case ScalarOp::bit_or:
    case ScalarOp::bit_xor:
    case ScalarOp::eq:
    case ScalarOp::ne:
    case ScalarOp::lt:
    case ScalarOp::le: return {};
  }
  broken("unknown scalar op");
}

}  // namespace frit
