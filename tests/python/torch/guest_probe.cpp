// A Python module for test_guest.py. It shows the switches that the bindings give a call, which
// change nothing that the CPU could show.

#include "python/bindings/arrays.h"

NB_MODULE(guest_probe, module) {
  using namespace frit::python;
  module.def(
      "switches_for",
      [](nb::handle array, bool is_guest) {
        const dlpack::Exchange* exchange = ArrayType::of(array.type()).exchange;
        const frit::RunOptions options =
            Guest(borrow_array(array, exchange).device(), exchange, is_guest).options;
        return nb::make_tuple(options.deterministic, options.allow_tf32, options.fatal_faults);
      },
      nb::arg("array"), nb::arg("is_guest") = true);
}
