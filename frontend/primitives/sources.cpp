// The primitives that nothing flows back through.

#include "frontend/primitives/primitives.h"

namespace frit {

Type Input::type() const { return {dtype, shape, nesting}; }
Gradients Input::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

void Constant::normalize() { value = convert(value, dtype); }
Type Constant::type() const { return {dtype, {}}; }
Gradients Constant::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

Type Iota::type(Module& module) const {
  module.require(at_least(size, 0), "the size {} is negative", size);
  return {i64, {size}};
}
Gradients Iota::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

Type FromSize::type() const { return {i64, {}}; }
Gradients FromSize::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

Type ToSize::type() const {
  if (x.type() != Type{i64, {}}) fail("expected i64[], got {}", x.type().str());
  return x.type();
}
Gradients ToSize::gradient(Value /*dy*/, Value /*y*/) const { return {}; }

}  // namespace frit
