#include "frontend/text/hints.h"

#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <utility>

#include "frontend/ir/registry.h"
#include "support/fail.h"

namespace frit::text {
namespace {

// From how others spell a name to how frit does.
using Spelling = std::pair<std::string_view, std::string_view>;

std::string did_you_mean(std::string_view name) { return fmt::format("; did you mean {}?", name); }

std::string folded(std::string_view name) {
  std::string result = llvm::StringRef(name).lower();
  std::erase(result, '_');
  return result;
}

}  // namespace

std::string hint_among(std::string_view name, const std::vector<std::string_view>& candidates) {
  // Comparing takes the product of the lengths.
  constexpr size_t longest = 64;
  if (name.size() > longest) return "";
  const std::string plain = folded(name);
  std::string hint;
  size_t least = plain.size() / 3 + 1;
  for (const std::string_view candidate : candidates) {
    const size_t distance = llvm::StringRef(plain).edit_distance(folded(candidate));
    if (distance >= least) continue;
    least = distance;
    hint = did_you_mean(candidate);
  }
  return hint;
}

std::string hint_for_op(std::string_view name) {
  static constexpr Spelling spellings[] = {{"amax", "max"},
                                           {"amin", "min"},
                                           {"astype", "cast"},
                                           {"cat", "concat"},
                                           {"clip", "clamp"},
                                           {"concatenate", "concat"},
                                           {"detach", "stop_gradient"},
                                           {"divide", "div"},
                                           {"dot", "matmul"},
                                           {"expanddims", "unsqueeze"},
                                           {"grad", "gradients"},
                                           {"mm", "matmul"},
                                           {"multiply", "mul"},
                                           {"subtract", "sub"},
                                           {"swish", "silu"}};
  const auto* known = std::ranges::find(spellings, folded(name), &Spelling::first);
  if (known != std::end(spellings)) return did_you_mean(known->second);
  std::vector<std::string_view> names = {"cond", "gradients", "shape", "size", "while_loop"};
  for (const auto& entry : all_ops()) names.push_back(entry.first);
  return hint_among(name, names);
}

std::string hint_for_dtype(std::string_view name) {
  static constexpr Spelling starts[] = {{"bfloat", "bf"}, {"boolean", "bool"}, {"double", "f64"},
                                        {"float", "f"},   {"fp", "f"},         {"half", "f16"},
                                        {"int", "i"},     {"long", "i64"},     {"uint", "u"}};
  std::string plain = folded(name);
  const auto* known = std::ranges::find_if(
      starts, [&](const Spelling& each) { return plain.starts_with(each.first); });
  if (known != std::end(starts)) plain.replace(0, known->first.size(), known->second);
  return dtype_named(plain) ? did_you_mean(plain) : "";
}

std::string hint_for_character(char32_t code) {
  static constexpr std::pair<std::u32string_view, std::string_view> hints[] = {
      {U"?", "give an unknown size a name, as in f32[rows, cols]"},
      {U".", "there are no methods or modules: write sum(x) or shape(x)"},
      {U";", "give each statement a line of its own"},
      {U"!", "write ~x for not"},
      {U"\\", "a statement goes on to the next line while a bracket is open"},
      {U"'‘’“”", "a string goes in plain double quotes, as in \"mean\""},
      {U"−–—", "write -"},
      {U"×·", "write *"},
      {U"÷", "write /"},
      {U"≤", "write <="},
      {U"≥", "write >="},
      {U"≠", "write !="}};
  for (const auto& [characters, hint] : hints) {
    if (characters.find(code) != std::u32string_view::npos) return fmt::format("; {}", hint);
  }
  // ASCII in full width, as East Asian keyboards type it.
  const bool wide = code >= 0xff01 && code <= 0xff5e;
  return wide ? fmt::format("; write {}", static_cast<char>(code - 0xff01 + '!')) : "";
}

}  // namespace frit::text
