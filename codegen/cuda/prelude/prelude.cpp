#include "codegen/cuda/prelude/prelude.h"

#include <algorithm>
#include <cctype>
#include <ranges>
#include <string_view>
#include <unordered_set>

namespace frit::cuda {
namespace {

void collect_words(std::string_view code, std::unordered_set<std::string_view>& words) {
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  while (!code.empty()) {
    size_t length = std::ranges::find_if_not(code, is_letter) - code.begin();
    if (length > 0) words.insert(code.substr(0, length));
    if (code.starts_with("//")) length = std::min(code.find('\n'), code.size());
    if (code.starts_with('"')) length = std::min(code.find('"', 1), code.size() - 1) + 1;
    code.remove_prefix(std::max<size_t>(length, 1));
  }
}

std::span<const Definition> basic_definitions() {
  static const std::vector<Definition> definitions = {
      {{"i8"}, "typedef signed char i8;"},
      {{"u8"}, "typedef unsigned char u8;"},
      {{"u16"}, "typedef unsigned short u16;"},
      {{"i64"}, "typedef long long i64;"},
      {{"u64"}, "typedef unsigned long long u64;"},
      {{"FN"}, "#define FN __device__ __forceinline__"},
      {{"EACH"}, R"(#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i))"},
      {{"INFINITE"}, "#define INFINITE __int_as_float(0x7f800000)"},
      {{"NOT_A_NUMBER"}, "#define NOT_A_NUMBER __int_as_float(0x7fc00000)"},
  };
  return definitions;
}

}  // namespace

std::string with_prelude(const std::string& code, std::span<const Definition> settings,
                         std::span<const Definition> own) {
  std::unordered_set<std::string_view> words;
  collect_words(code, words);
  const auto is_used = [&](const std::string& name) { return words.contains(name); };
  std::string needed;
  // From the last to the first, so that each is met after all that may mention it.
  for (const auto list : {own, tile_definitions(), team_definitions(), memory_definitions(),
                          arithmetic_definitions(), settings, basic_definitions()}) {
    for (const Definition& definition : std::views::reverse(list)) {
      if (std::ranges::none_of(definition.names, is_used)) continue;
      collect_words(definition.text, words);
      needed.insert(0, definition.text + "\n");
    }
  }
  return needed + "\n" + code;
}

}  // namespace frit::cuda
