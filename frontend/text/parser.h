#pragma once

// Reads statements into a graph. docs/text-format.md is the definition of the format.

#include "frontend/text/expression.h"

namespace frit::text {

inline constexpr int format_version = 1;

/// A graph being read, and the names that its text has defined so far.
struct Reading {
  Graph graph;
  Names names;
};

/// Reads to the end of the lexer's text, which holds no version line.
void read_statements(Lexer& lexer, Reading& reading);

enum class Block : uint8_t { function, region };

/// Reads the statements of a block, up to its `return`, its closing brace or the end of the text.
/// `module` takes its outputs.
void read_block(Lexer& lexer, Module& module, Names& names, Block block, Depth depth);

/// Why a statement may not define `name`, if it may not.
std::optional<std::string> why_taken(const Names& names, const std::string& name);

/// What a `require` without a message of its own fails with.
Message default_message(const Condition& condition);

}  // namespace frit::text
