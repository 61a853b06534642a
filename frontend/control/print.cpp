// Printing while a program runs.

#include "frontend/control/host_ops.h"
#include "frontend/ir/op.h"

namespace frit {
namespace {

struct DebugPrint {
  static constexpr auto signature = "debug_print(x, label=\"\")";
  static constexpr auto summary = "x, which is written to the standard output as the program runs.";
  Value x;
  std::string label;

  Value expand(Module& module) const {
    add_host_op(module, Print{x, label, {module.sizes().fresh_symbol()}});
    return x;
  }
};

}  // namespace

Type Print::type() const {
  if (binds.size() != 1) fail("expected one new symbol, got {}", to_string(binds));
  return {boolean, binds};
}

Value debug_print(Value x, const std::string& label) { return build(DebugPrint{x, label}); }

}  // namespace frit
