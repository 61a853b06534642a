#include "tests/helpers/programs.h"

#include <cstdlib>

#include "runtime/reference/reference.h"
#include "support/fail.h"
#include "tests/standin/client.h"

namespace frit::test {
namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

const std::vector<Device>& devices() {
  static const std::vector<Device> chosen = [] {
    standin::stand_in_for_missing_gpu();
    std::vector<Device> list = {Device::cpu(), Device::cuda()};
    std::erase_if(
        list, [](Device device) { return !device.str().starts_with(setting("FRIT_TEST_DEVICE")); });
    if (list.empty()) fail("FRIT_TEST_DEVICE={} names no device", setting("FRIT_TEST_DEVICE"));
    return list;
  }();
  return chosen;
}

bool exhaustive() { return setting("FRIT_TEST_EXHAUSTIVE") == "1"; }

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::vector<Tensor> reference_outputs(const Graph& graph, const std::vector<Tensor>& inputs) {
  const Outputs outputs = reference::run(graph, inputs, {.round_each_op = true});
  return {outputs.begin(), outputs.end()};
}

}  // namespace frit::test
