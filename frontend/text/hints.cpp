#include "frontend/text/hints.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "frontend/ir/registry.h"
#include "support/fail.h"

namespace frit::text {
namespace {

struct Spelling {
  std::string_view theirs, ours;
};

constexpr auto op_spellings = std::to_array<Spelling>({{"amax", "max"},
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
                                                       {"swish", "silu"}});

// Each is how a name starts.
constexpr auto dtype_spellings = std::to_array<Spelling>({{"bfloat", "bf"},
                                                          {"boolean", "bool"},
                                                          {"double", "f64"},
                                                          {"float", "f"},
                                                          {"fp", "f"},
                                                          {"half", "f16"},
                                                          {"int", "i"},
                                                          {"long", "i64"},
                                                          {"uint", "u"}});

std::string did_you_mean(std::string_view name) { return fmt::format("; did you mean {}?", name); }

std::string folded(std::string_view name) {
  std::string result;
  for (const char c : name) {
    if (c != '_') result += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return result;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + static_cast<size_t>(letter != b[i - 1]);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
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
    const size_t distance = edit_distance(plain, folded(candidate));
    if (distance >= least) continue;
    least = distance;
    hint = did_you_mean(candidate);
  }
  return hint;
}

std::string hint_for_op(std::string_view name) {
  const auto* known = std::ranges::find(op_spellings, folded(name), &Spelling::theirs);
  if (known != op_spellings.end()) return did_you_mean(known->ours);
  std::vector<std::string_view> names = {"cond", "gradients", "shape", "size", "while_loop"};
  for (const auto& entry : all_ops()) names.push_back(entry.first);
  return hint_among(name, names);
}

std::string hint_for_dtype(std::string_view name) {
  std::string plain = folded(name);
  const auto* known = std::ranges::find_if(
      dtype_spellings, [&](const Spelling& each) { return plain.starts_with(each.theirs); });
  if (known != dtype_spellings.end()) plain.replace(0, known->theirs.size(), known->ours);
  return dtype_named(plain) ? did_you_mean(plain) : "";
}

std::string hint_for_character(char32_t code) {
  switch (code) {
    case '?': return "; give an unknown size a name, as in f32[rows, cols]";
    case '.': return "; there are no methods or modules: write sum(x) or shape(x)";
    case ';': return "; give each statement a line of its own";
    case '!': return "; write ~x for not";
    case '\\': return "; a statement goes on to the next line while a bracket is open";
    case '\'':
    case U'‘':
    case U'’':
    case U'“':
    case U'”': return "; a string goes in plain double quotes, as in \"mean\"";
    case U'−':
    case U'–':
    case U'—': return "; write -";
    case U'×':
    case U'·': return "; write *";
    case U'÷': return "; write /";
    case U'≤': return "; write <=";
    case U'≥': return "; write >=";
    case U'≠': return "; write !=";
    default: break;
  }
  // ASCII in full width, as East Asian keyboards type it.
  const bool wide = code >= 0xff01 && code <= 0xff5e;
  return wide ? fmt::format("; write {}", static_cast<char>(code - 0xff01 + '!')) : "";
}

}  // namespace frit::text
