// Any text is refused with a place, or gives a graph whose listing reads back as itself. Whatever
// else is thrown ends the process, which libFuzzer reports.

#include "frit/graph.h"
#include "support/fail.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  frit::Graph graph;
  try {
    graph = frit::parse({data, size}, "fuzzed");
  } catch (const frit::Error& error) {
    frit::ensure(std::string_view(error.what()).starts_with("fuzzed:"), error.what());
    return 0;
  }
  const std::string listing = graph.str();
  const std::string again = frit::parse(listing).str();
  frit::ensure(again == listing, listing + "reads back as\n" + again);
  return 0;
}
