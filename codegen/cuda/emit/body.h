#pragma once

// Turns instructions into statements for one vector. Instruction 7 is `v7`; `e` counts the elements
// of a vector, and `k` the steps that a thread has in hand.

#include "codegen/cuda/emit/unit.h"

namespace frit::cuda {

/// The conditions under which each kind of effect happens. An empty one always holds.
struct Guards {
  std::string loads, checks, stores;
  /// Whether they have a bit for each element.
  bool by_element = false;
};

class Body {
 public:
  explicit Body(Unit& unit);

  /// Values of `code` can be read afterwards in this scope only if they are `lasting` or held.
  /// While `summing`, a scan only adds up its operand.
  void emit(const std::vector<int>& code, const Guards& guards, bool lasting, bool summing = false);

  /// Declares room for the value of `at` in each step, to be filled by a later `emit`.
  void hold(int at);
  void release(int at) { held_[at] = false; }
  /// Gives `at` a value. If it varies along the vector, `expression` is that of element `e`.
  void define(int at, const std::string& expression);

  /// Gives `at` a value that is already in a variable.
  void name(int at, const std::string& variable) {
    names_[at] = variable;
    unrounded_[at].clear();
  }

  /// Of element `e`, if it varies along the vector.
  const std::string& value(int at) const { return names_[at]; }
  /// Whether the effect of `at` applies to element `e`; empty if always.
  std::string applies(int at, const std::string& guard) const;
  std::string applies(int at) const { return applies(at, guards_.stores); }
  /// The element that an access reads or writes.
  std::string place(int at);

  /// Stores `element` for each `e`, where the access `at` says. It ignores that one's predicate.
  void store(int at, const std::string& element, const Guards& guards);

  /// `EACH(e, 4) `, or nothing if a vector is one element.
  std::string each() const;
  /// `[e]`, or nothing.
  std::string lane() const { return nest_.width > 1 ? "[e]" : ""; }

 private:
  bool varies(int at) const;
  bool moves_vector(int at) const;
  std::string size(Dim size);
  std::string offset(int at);
  std::optional<std::string> index_test(const Instruction& in);
  std::string expression(int at);
  const std::string& stored_by(const Instruction& store) const;
  void statement(int at, bool declared);
  void flush(std::vector<int>& pending, const std::vector<int>& code, bool lasting);

  // In access.cpp.
  struct Wanted {
    std::string condition;
    bool by_element;
  };
  Wanted wanted(int at, const Guards& guards, const std::string& guard, int predicate);
  bool is_skewed(int at) const;
  void load_vector(int at);
  void store_vector(int at, const std::string& element, const Wanted& wanted);
  void store_element(int at);

  Unit& unit_;
  const Nest& nest_;
  const std::vector<Instruction>& code_;
  Writer& out_;
  std::vector<std::string> names_;
  // What each value is before it is rounded to a half type, which a store does anyway.
  std::vector<std::string> unrounded_;
  std::vector<bool> held_;
  Guards guards_;
  bool in_element_ = false;
};

}  // namespace frit::cuda
