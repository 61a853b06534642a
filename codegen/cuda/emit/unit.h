#pragma once

// A source under construction: its arguments, its definitions and the body of its one kernel.

#include <functional>

#include "codegen/cuda/emit/writer.h"
#include "codegen/cuda/prelude/prelude.h"
#include "codegen/cuda/source.h"

namespace frit::cuda {

class Unit {
 public:
  Unit(const Nest& nest, const Strategy& strategy);

  const Nest& nest;
  const Strategy strategy;
  Writer out;

  /// Each of these gives an argument's name, and adds the argument if it is new.
  std::string buffer(int number) const;
  std::string divisor(Dim size);
  std::string argument(Argument::Kind kind);
  std::string partials(int at, const std::string& type, int bytes);

  /// An Index expression, in which whatever mentions no index has become an argument.
  using Spelling = std::function<std::string(Dim index)>;
  std::string size(Dim size, const Spelling& spell = &Dim::str);

  /// Declares each of `names` as a digit of `number`, most significant first, with these radices.
  void split_number(std::string number, const std::vector<std::string>& names,
                    const std::vector<Dim>& radices);

  /// The `Op` that merges values in this way.
  std::string combiner(Combiner combiner, DType dtype);
  /// Adds a definition, unless there is one of that name, and gives the name.
  std::string define(const std::string& name, const std::string& text);
  /// Makes room in shared memory for `slots` values of this size.
  void reserve_scratch(int slots, int bytes);

  Source finish();

 private:
  std::string add(const std::string& type, const std::string& name, const std::string& comment,
                  const Argument& argument);
  std::string size_argument(Argument::Kind kind, Dim size);
  std::string atom(const Atom& atom, const Spelling& spell);
  std::string quotient(const std::string& a, bool nonnegative, Dim b, const Spelling& spell);

  struct Declaration {
    std::string type, name, comment;
  };
  std::vector<Declaration> declarations_;
  std::vector<Argument> arguments_;
  std::vector<Definition> definitions_;
  int scratch_slots_ = 0;
  int scratch_words_ = 0;
};

}  // namespace frit::cuda
