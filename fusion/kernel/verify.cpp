#include "fusion/kernel/verify.h"

#include "support/fail.h"

namespace frit {

void verify(const Kernel& kernel) {
  for (int at = 0; at < kernel.code.size(); ++at) {
    const Instruction& in = kernel.code[at];
    const auto expect = [&](bool holds, std::string_view invariant) {
      if (!holds) broken(fmt::format("{}, but not at %{} of\n{}", invariant, at, kernel.str()));
    };
    for (const int input : in.inputs)
      expect(input < at && !kernel.code[input].is_sink(), "values precede their uses");
    expect(in.predicate == none || kernel.code[in.predicate].dtype == boolean,
           "a predicate is bool");
    if (in.is_access()) {
      const Parameter& buffer = kernel.buffers[in.buffer];
      expect(buffer.dtype == in.dtype && buffer.written == in.is_sink(),
             "an access suits its buffer");
    }
    if (in.is_sink()) {
      expect(kernel.code[in.operands[0]].dtype == in.dtype,
             "a stored value has its buffer's dtype");
      expect(!in.per_row || !kernel.varies_in_row(kernel.code[in.operands[0]]),
             "a row stores one value");
    }
    if (in.is_accumulator()) {
      expect(kernel.reduced_axes() != 0 && !is_half(in.dtype),
             "an accumulator has reduced axes and full precision");
    }
  }
}

}  // namespace frit
