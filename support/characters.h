#pragma once

// The characters of UTF-8 text, and which of them a name may hold. Saved programs depend on that
// set, so it may grow but never shrink.

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <span>
#include <string_view>

namespace frit {

struct Character {
  char32_t code;
  size_t bytes;
};

/// Nothing if `text` is empty, or does not begin with well-formed UTF-8.
inline std::optional<Character> first_character(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t bytes = std::countl_one(lead);
  if (bytes == 0) return Character{lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return std::nullopt;
  char32_t code = lead & (0x7f >> bytes);
  for (const unsigned char byte : text.substr(1, bytes - 1)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<char32_t, 3> lowest = {0x80, 0x800, 0x10000};
  if (code < lowest[bytes - 2] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
    return std::nullopt;
  return Character{code, bytes};
}

struct CodeRange {
  char32_t first, last;
};

inline bool is_among(char32_t code, std::span<const CodeRange> ranges) {
  return std::ranges::any_of(ranges,
                             [&](CodeRange r) { return r.first <= code && code <= r.last; });
}

/// Beyond ASCII, all but the blocks of spaces, punctuation and signs, which get into programs by
/// pasting. Unlike a table of letters, this does not depend on a locale or a version of Unicode.
inline bool is_name_character(char32_t code) {
  static constexpr auto ascii =
      std::to_array<CodeRange>({{'a', 'z'}, {'0', '9'}, {'A', 'Z'}, {'_', '_'}});
  static constexpr auto others =
      std::to_array<CodeRange>({{0x80, 0xb4},
                                {0xb6, 0xbf},
                                {0xd7, 0xd7},
                                {0xf7, 0xf7},  // Latin-1's signs, but for micro.
                                {0x1680, 0x1680},
                                {0x2000, 0x206f},
                                {0x2190, 0x2bff},
                                {0x2e00, 0x2e7f},
                                {0x3000, 0x3004},
                                {0x3008, 0x3020},
                                {0xfe10, 0xfe1f},
                                {0xfe30, 0xfe6f},
                                {0xfeff, 0xff0f},
                                {0xff1a, 0xff20},
                                {0xff3b, 0xff40},
                                {0xff5b, 0xff65},
                                {0xffe0, 0xffff}});
  return code < 0x80 ? is_among(code, ascii) : !is_among(code, others);
}

/// How many bytes at the start of `text` are characters that a name may hold.
inline size_t name_length(std::string_view text) {
  size_t length = 0;
  while (const auto next = first_character(text.substr(length))) {
    if (!is_name_character(next->code)) break;
    length += next->bytes;
  }
  return length;
}

}  // namespace frit
