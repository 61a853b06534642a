#pragma once

// What a writer probably meant. Each of these gives the end of an error message, from its "; " on,
// or nothing if it has no good guess.

#include <string>
#include <string_view>
#include <vector>

namespace frit::text {

/// The candidate that differs from `name` by case, underscores or a slip of the keys.
std::string hint_among(std::string_view name, const std::vector<std::string_view>& candidates);

// These also know how NumPy and PyTorch spell things.
std::string hint_for_op(std::string_view name);
std::string hint_for_dtype(std::string_view name);

/// For a character that the text form has no use for.
std::string hint_for_character(char32_t code);

}  // namespace frit::text
