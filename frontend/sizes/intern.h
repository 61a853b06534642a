#pragma once

// The one copy of each atom and each list of terms, and how long it lives.
//
// A Dim is a plain value that a user may keep anywhere, so what is interned normally lives as long
// as the process. But most sizes are made by the compiler, as indices and steps in proofs, and are
// seen only by one program. Those are made in that program's arena, and go with it.

#include <memory>
#include <unordered_set>

#include "frontend/sizes/polynomial.h"

namespace frit {

/// These compute the hash and the makeup. They may be called from many threads at once.
const Atom* intern(Atom atom);
const Terms* intern(std::vector<Term> list);

class SizeArena {
 public:
  SizeArena();
  ~SizeArena();
  SizeArena(const SizeArena&) = delete;
  SizeArena& operator=(const SizeArena&) = delete;

  /// While one lives, the sizes that this thread makes are valid only as long as the arena is. They
  /// must not be left in a user's graph or in a static variable. Threads may share an arena.
  class Use {
   public:
    explicit Use(SizeArena& arena);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    SizeArena* outer_;
  };

 private:
  friend class InternTable;
  uint64_t id_;
  std::unordered_set<const Atom*> atoms_;
  std::unordered_set<const Terms*> lists_;
};

}  // namespace frit
