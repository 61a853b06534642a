// The primitives that nothing flows back through.

#include "frontend/primitives/primitives.h"

namespace frit {

Type Iota::type(Module& module) const {
  module.require(at_least(size, 0), "the size {} is negative", size);
  return {i64, {size}};
}

Type ToSize::type() const {
  if (x.type() != Type{i64, {}}) fail("expected i64[], got {}", x.type().str());
  return x.type();
}

}  // namespace frit
