#pragma once

// The characters of UTF-8 text, and which of them a name may hold. Saved programs depend on that
// set, so it may grow but never shrink.

#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/UnicodeCharRanges.h>

#include <optional>
#include <string_view>

namespace frit {

struct Character {
  char32_t code;
  size_t bytes;
};

/// Nothing if `text` is empty, or does not begin with well-formed UTF-8.
inline std::optional<Character> first_character(std::string_view text) {
  const auto* const start = reinterpret_cast<const llvm::UTF8*>(text.data());
  const llvm::UTF8* next = start;
  llvm::UTF32 code = 0;
  if (llvm::convertUTF8Sequence(&next, start + text.size(), &code, llvm::strictConversion) !=
      llvm::conversionOK)
    return std::nullopt;
  return Character{code, static_cast<size_t>(next - start)};
}

/// Beyond ASCII, all but the blocks of spaces, punctuation and signs, which get into programs by
/// pasting. Unlike a table of letters, this does not depend on a locale or a version of Unicode.
/// Of Latin-1's signs, micro is a letter.
inline bool is_name_character(char32_t code) {
  static constexpr llvm::sys::UnicodeCharRange excluded[] = {
      {0, '0' - 1},     {'9' + 1, 'A' - 1}, {'Z' + 1, '_' - 1}, {'_' + 1, 'a' - 1},
      {'z' + 1, 0xb4},  {0xb6, 0xbf},       {0xd7, 0xd7},       {0xf7, 0xf7},
      {0x1680, 0x1680}, {0x2000, 0x206f},   {0x2190, 0x2bff},   {0x2e00, 0x2e7f},
      {0x3000, 0x3004}, {0x3008, 0x3020},   {0xfe10, 0xfe1f},   {0xfe30, 0xfe6f},
      {0xfeff, 0xff0f}, {0xff1a, 0xff20},   {0xff3b, 0xff40},   {0xff5b, 0xff65},
      {0xffe0, 0xffff}};
  return !llvm::sys::UnicodeCharSet(excluded).contains(code);
}

/// Spaces within a line, with those that an editor or a web page leaves behind unseen.
inline bool is_blank(char32_t code) {
  static constexpr llvm::sys::UnicodeCharRange blanks[] = {
      {'\t', '\t'},     {'\f', '\r'},     {' ', ' '},       {0xa0, 0xa0},    {0x2000, 0x200b},
      {0x202f, 0x202f}, {0x205f, 0x2060}, {0x3000, 0x3000}, {0xfeff, 0xfeff}};
  return llvm::sys::UnicodeCharSet(blanks).contains(code);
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
