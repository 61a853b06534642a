#pragma once

// What tests run on: the devices and the reference.

#include <functional>
#include <string>
#include <vector>

#include "frit/frit.h"
#include "tests/helpers/tensors.h"

namespace frit::test {

/// The devices that tests run on. FRIT_TEST_DEVICE=cpu or cuda keeps one kind.
const std::vector<Device>& devices();
/// Whether FRIT_TEST_EXHAUSTIVE=1 asks for the long form of the tests.
bool exhaustive();

/// The message of the Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// The reference interpreter's results, with each op rounded to its dtype.
std::vector<Tensor> reference_outputs(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace frit::test
