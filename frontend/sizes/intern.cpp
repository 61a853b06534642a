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

using List = std::span<const Term>;

size_t hash_of(List list) {
  size_t hash = 0;
  for (const Term& term : list) {
    hash = mix_hash(hash, term.coefficient);
    for (const Atom* factor : term.factors) hash = mix_hash(hash, factor->hash);
  }
  return hash;
}

struct Hash {
  using is_transparent = void;
  size_t operator()(const Atom& atom) const noexcept { return atom.hash; }
  size_t operator()(const Terms& terms) const noexcept { return terms.hash; }
  size_t operator()(List list) const noexcept { return hash_of(list); }
};

struct Equal {
  using is_transparent = void;
  bool operator()(const Atom& x, const Atom& y) const {
    return x.kind == y.kind && x.name == y.name && x.a == y.a && x.b == y.b;
  }
  bool operator()(const Terms& x, const Terms& y) const { return x.list == y.list; }
  bool operator()(List x, const Terms& y) const { return std::ranges::equal(x, y.list); }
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
    if (fresh) for_each_part(*entry, [](const auto& part) { ++part.holders; });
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

  size_t size() {
    const std::scoped_lock lock(mutex_);
    return atoms_.size() + lists_.size();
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
  void for_each_part(const Atom& atom, const Visit& visit) {
    for (const Dim argument : {atom.a, atom.b}) {
      if (const List list = terms_of(argument); !list.empty()) visit(*lists_.find(list));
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
  return InternTable::instance().add(std::move(atom));
}

const Terms* intern(std::vector<Term> list) {
  const size_t hash = hash_of(list);
  return InternTable::instance().add(Terms{std::move(list), hash});
}

size_t interned_count() { return InternTable::instance().size(); }

SizeArena::SizeArena() : id_(++arenas_made) {}
SizeArena::~SizeArena() { InternTable::instance().release_all(*this); }

SizeArena::Use::Use(SizeArena& arena) : outer_(std::exchange(current_arena, &arena)) {}
SizeArena::Use::~Use() { current_arena = outer_; }

}  // namespace frit
