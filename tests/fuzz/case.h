#pragma once

// One test: a program, how to compile it, and the calls to make. Its text is a .frit file, in which
// comments hold all but the program:
//
//     # compile: fuse=false unfused=softmax vjp=x0
//     # call: seed=7 a=33 b=1 strided_inputs special

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace frit::fuzz {

struct Call {
  /// Decides the elements and strides of each tensor, together with the tensor's name.
  uint64_t seed = 0;
  std::map<std::string, int64_t> sizes;
  /// `coarse` or `special` elements, `bad_indices`, `strided_inputs`, `strided_outputs`,
  /// `permuted_inputs`, `aliased_inputs`, `keep_layout` and `in_place`.
  std::set<std::string> flags;

  bool has(const std::string& flag) const { return flags.contains(flag); }
  std::string str() const;
};

struct Case {
  /// One to a line. An integer input `i` holds indices if there is a size named `below_i`.
  std::vector<std::string> statements;
  bool fuse = true;
  std::vector<std::string> unfused;
  /// If there are any, the program is compiled by `compile_vjp` for these inputs.
  std::vector<std::string> sources;
  std::vector<Call> calls;

  static Case read(const std::string& text);
  std::string str() const;
};

}  // namespace frit::fuzz
