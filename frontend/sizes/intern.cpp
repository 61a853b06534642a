#include "frontend/sizes/intern.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "support/mutex.h"

namespace frit {
namespace {

thread_local SizeArena* current_arena = nullptr;
std::atomic<uint64_t> arenas_made = 0;

template <class Value>
struct Entry : Value {
  /// The arenas that have it, and the entries that it is a part of.
  mutable size_t holders = 0;
  mutable bool permanent = false;
  /// An arena that is known to have it, which spares looking.
  mutable uint64_t latest_arena = 0;
};

Terms with_makeup(std::vector<Term> list) {
  Terms terms{std::move(list), 0, {}};
  for (const Term& term : terms.list) {
    terms.hash = mix_hash(terms.hash, term.coefficient);
    for (const Atom* factor : term.factors) {
      const auto [weight, nesting, has_index] = factor->alone.makeup;
      terms.hash = mix_hash(terms.hash, factor->hash);
      terms.makeup = {std::min(terms.makeup.weight + weight, 1 << 28),
                      std::max(terms.makeup.nesting, nesting), terms.makeup.has_index || has_index};
    }
  }
  return terms;
}

struct Hash {
  size_t operator()(const auto& value) const noexcept { return value.hash; }
};

struct Equal {
  bool operator()(const Atom& x, const Atom& y) const {
    return x.kind == y.kind && x.name == y.name && x.a == y.a && x.b == y.b;
  }
  bool operator()(const Terms& x, const Terms& y) const { return x.list == y.list; }
};

template <class Value>
using Entries = std::unordered_set<Entry<Value>, Hash, Equal>;

}  // namespace

class InternTable {
 public:
  static InternTable& instance() {
    static auto* const table = new InternTable;
    return *table;
  }

  template <class Value>
  const Value* add(Value value) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, fresh] = entries(value).insert({std::move(value)});
    if (fresh) {
      for_each_part(*entry, [](const auto& part) { ++part.holders; });
      if constexpr (std::same_as<Value, Atom>) entry->alone.list = {{1, {&*entry}}};
    }
    SizeArena* const arena = current_arena;
    entry->permanent |= arena == nullptr;
    if (!entry->permanent && entry->latest_arena != arena->id_) {
      if (held_by(*arena, *entry).insert(&*entry).second) ++entry->holders;
      entry->latest_arena = arena->id_;
    }
    return &*entry;
  }

  void release_all(const SizeArena& arena) {
    const std::scoped_lock lock(mutex_);
    for (const Atom* atom : arena.atoms_) release(static_cast<const Entry<Atom>&>(*atom));
    for (const Terms* list : arena.lists_) release(static_cast<const Entry<Terms>&>(*list));
  }

 private:
  Entries<Atom>& entries(const Atom& /*kind*/) { return atoms_; }
  Entries<Terms>& entries(const Terms& /*kind*/) { return lists_; }
  static std::unordered_set<const Atom*>& held_by(SizeArena& arena, const Atom& /*kind*/) {
    return arena.atoms_;
  }
  static std::unordered_set<const Terms*>& held_by(SizeArena& arena, const Terms& /*kind*/) {
    return arena.lists_;
  }

  template <class Visit>
  static void for_each_part(const Atom& atom, const Visit& visit) {
    for (const Dim argument : {atom.a, atom.b}) {
      if (const Atom* lone = as_atom(Terms::plus(Terms::of(argument), 0))) {
        visit(static_cast<const Entry<Atom>&>(*lone));
      } else if (!argument.constant()) {
        visit(static_cast<const Entry<Terms>&>(*Terms::of(argument)));
      }
    }
  }

  template <class Visit>
  static void for_each_part(const Terms& terms, const Visit& visit) {
    for (const Term& term : terms.list) {
      for (const Atom* factor : term.factors) visit(static_cast<const Entry<Atom>&>(*factor));
    }
  }

  template <class Value>
  void release(const Entry<Value>& entry) {
    if (--entry.holders > 0 || entry.permanent) return;
    const auto node = entries(entry).extract(entry);
    for_each_part(node.value(), [this](const auto& part) { this->release(part); });
  }

  Mutex mutex_;
  Entries<Atom> atoms_;
  Entries<Terms> lists_;
};

const Atom* intern(Atom atom) {
  atom.hash = mix_hash(static_cast<size_t>(atom.kind), std::hash<std::string>()(atom.name));
  atom.hash = mix_hash(mix_hash(atom.hash, Terms::hash_of(atom.a)), Terms::hash_of(atom.b));
  const Makeup a = makeup_of(atom.a);
  const Makeup b = makeup_of(atom.b);
  atom.alone.hash = mix_hash(mix_hash(0, 1), atom.hash);
  atom.alone.makeup = {atom.is_leaf() ? 1 : 1 + a.weight + b.weight,
                       std::max(a.nesting, b.nesting) + int{atom.kind == Atom::Kind::quotient},
                       atom.kind == Atom::Kind::index || a.has_index || b.has_index};
  return InternTable::instance().add(std::move(atom));
}

const Terms* intern(std::vector<Term> list) {
  if (list.size() == 1 && list[0].coefficient == 1 && list[0].factors.size() == 1)
    return &list[0].factors[0]->alone;
  return InternTable::instance().add(with_makeup(std::move(list)));
}

SizeArena::SizeArena() : id_(++arenas_made) {}
SizeArena::~SizeArena() { InternTable::instance().release_all(*this); }

SizeArena::Use::Use(SizeArena& arena) : outer_(std::exchange(current_arena, &arena)) {}
SizeArena::Use::~Use() { current_arena = outer_; }

}  // namespace frit
