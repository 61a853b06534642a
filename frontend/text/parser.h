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

enum class Block : uint8_t { graph, function, region };

/// Reads statements, up to a function's `return`, a closing brace or the end of the text.
/// `around.module` takes the outputs.
void read_block(const Surroundings& around, Block block);

/// Reads to the end of the lexer's text, which holds no version line.
inline void read_statements(Lexer& lexer, Reading& reading) {
  read_block({lexer, Module::of(reading.graph), reading.names}, Block::graph);
}

/// What a `require` without a message of its own fails with.
Message default_message(const Condition& condition);

}  // namespace frit::text
