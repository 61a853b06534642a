#include "fusion/group/inliner.h"

#include <algorithm>
#include <utility>

#include "fusion/kernel/folding.h"
#include "support/overloaded.h"

namespace frit {
namespace {

// A root was cut for being worth keeping, so one kernel may compute it at only a few positions.
constexpr int most_evaluations = 2;
// Each root is shallow, but a chain of them need not be. An index doubles in length with each
// division that it is nested in.
constexpr int most_depth = 640;
constexpr int most_nested_divisions = 4;

int nested_divisions(Dim size) {
  int most = 0;
  for (const Term& term : terms_of(size)) {
    for (const Atom* atom : term.factors) {
      if (atom->is_leaf()) continue;
      const bool divides = atom->kind == Atom::Kind::floordiv || atom->kind == Atom::Kind::mod;
      most = std::max(most, nested_divisions(atom->a) + static_cast<int>(divides));
    }
  }
  return most;
}

}  // namespace

size_t Inliner::KeyHash::operator()(const Key& key) const {
  size_t hash = mix_hash(key.node, key.predicate);
  for (const Dim coordinate : key.position) hash = mix_hash(hash, Terms::hash_of(coordinate));
  return hash;
}

Inliner::Inliner(const Roots& roots, std::span<const int> members, std::vector<Axis> axes)
    : roots_(roots),
      members_(members),
      builder_(Kernel{.axes = std::move(axes)}),
      indexer_(Module::of(roots.graph).facts(), scope_of(builder_.kernel().axes)) {}

void Inliner::define(const Value& v, Position position, int instruction) {
  defined_[id_of(v)] = {std::move(position), instruction};
}

int Inliner::value(const Value& v, const Position& position, int predicate) {
  Key key{id_of(v), position, none};
  for (const int known_under : {none, predicate}) {
    key.predicate = known_under;
    if (const auto found = memo_.find(key); found != memo_.end()) return found->second;
  }
  ++depth_;
  const int result = roots_.buffer_of[id_of(v)] == none ? compute(v, position, predicate)
                                                        : from_root(v, position, predicate);
  --depth_;
  memo_.emplace(std::move(key), result);
  return result;
}

int Inliner::aligned(const Value& v, const Shape& domain, const Position& position, int predicate) {
  return value(v, indexer_.unbroadcast(position, domain, v.shape()), predicate);
}

int Inliner::from_root(const Value& v, const Position& position, int predicate) {
  const int home = roots_.buffer_of[id_of(v)];
  const Buffer& buffer = roots_.buffers[home];
  const auto writer =
      std::ranges::find(members_, home, [&](int member) { return roots_.list[member].buffer; });
  if (writer == members_.end()) {
    Instruction load = access(Opcode::load, home, v.shape(), position);
    load.predicate = predicate;
    return builder_.add(std::move(load));
  }

  const Root& root = roots_.list[*writer];
  if (root.kind == Root::store && (root.whole || identical(root.source, v))) {
    if (++evaluations_[id_of(v)] > most_evaluations)
      throw Refusal{buffer.name + " would be computed several times over"};
    const auto too_nested = [](Dim at) { return nested_divisions(at) > most_nested_divisions; };
    if (depth_ > most_depth || std::ranges::any_of(position, too_nested))
      throw Refusal{buffer.name + " would be nested too deeply"};
    return compute(v, position, predicate);
  }
  const auto known = defined_.find(id_of(v));
  if (known == defined_.end())
    throw Refusal{buffer.name + " is complete only when the whole kernel has run"};
  const auto& [own, instruction] = known->second;
  if (!std::ranges::equal(own, position,
                          [&](Dim a, Dim b) { return a == b || indexer_.simplify(a - b) == 0; })) {
    throw Refusal{fmt::format("{} is read at {}, in the row that computes {}", buffer.name,
                              to_string(position), to_string(own)),
                  "A reduction fuses with what uses its result for the same rows."};
  }
  return instruction;
}

int Inliner::compute(const Value& v, const Position& position, int predicate) {
  using enum Computation;
  return visit_primitive(
      node_of(v),
      Overloaded{
          [&](const Constant& op) { return builder_.constant(op.value, op.dtype); },
          [&](const Iota&) { return builder_.index(position[0]); },
          [&](const FromSize& op) { return builder_.index(op.size); },
          [&](const ToSize& op) { return builder_.index(op.symbol); },
          [&](const Map& op) { return map(v, op, position, predicate); },
          [&](const Concat& op) { return concat(op, position, predicate); },
          [&](const Take& op) {
            const Place place = indexed(v, op.indices, op.mask, v.shape(), position, predicate);
            const int taken = value(op.x, place.position, place.predicate);
            if (place.predicate == none) return taken;
            return builder_.map(ScalarOp::select,
                                {place.predicate, taken, builder_.constant(int64_t{0}, v.dtype())});
          },
          [&](const OfClass<view> auto& op) {
            return value(op.x, indexer_.through(v, position), predicate);
          },
          [](const OfClass<input, reduction, scan, ordering, scatter, product> auto& /*op*/)
              -> int { broken("a node that ends a kernel is not inlined"); },
      });
}

int Inliner::map(const Value& v, const Map& op, const Position& position, int predicate) {
  std::vector<int> operands;
  operands.reserve(op.operands.size());
  for (const Value& operand : op.operands)
    operands.push_back(aligned(operand, v.shape(), position, predicate));
  if (op.op == ScalarOp::cast) return builder_.cast(operands[0], op.dtype);
  if (op.divides_integers()) {
    const int nonzero = builder_.add({.opcode = Opcode::check_divisor,
                                      .dtype = boolean,
                                      .operands = {operands[1]},
                                      .predicate = predicate,
                                      .fault = fault(v, Opcode::check_divisor)});
    operands[1] = builder_.map(ScalarOp::select,
                               {nonzero, operands[1], builder_.constant(int64_t{1}, op.dtype)});
  }
  return builder_.map(op.op, std::move(operands));
}

int Inliner::concat(const Concat& op, const Position& position, int predicate) {
  const Dim along = position[op.axis];
  // Whether the position is before a piece's end, and the piece.
  std::vector<std::pair<int, int>> choices;
  Dim end = 0;
  for (const Value& piece : op.values) {
    const bool last = &piece == &op.values.back();
    const Dim start = std::exchange(end, end + piece.size(op.axis));
    if (!(last && choices.empty()) && indexer_.proves(at_least(along, end))) continue;
    const Dim room = end - 1 - along;
    const int before_end =
        last || indexer_.proves(at_least(room, 0)) ? none : builder_.test(indexer_.simplify(room));
    const int after_start =
        choices.empty() ? none : builder_.map(ScalarOp::bit_not, {choices.back().first});
    Position inside = position;
    inside[op.axis] = along - start;
    choices.emplace_back(
        before_end,
        value(piece, inside, builder_.both(predicate, builder_.both(after_start, before_end))));
    if (before_end == none) break;
  }
  int result = choices.back().second;
  for (size_t i = choices.size() - 1; i-- > 0;) {
    result = builder_.map(ScalarOp::select, {choices[i].first, choices[i].second, result});
  }
  return result;
}

Inliner::Place Inliner::indexed(const Value& user, std::span<const Value> indices,
                                const Value& mask, const Shape& domain, const Position& position,
                                int predicate) {
  const Shape& target = node_of(user).operands[0].shape();
  const auto* fixed = as<Constant>(mask);
  const bool always = fixed != nullptr && to_double(fixed->value) != 0;
  const int wanted =
      always ? predicate : builder_.both(predicate, aligned(mask, domain, position, predicate));

  Place place{{}, wanted};
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const int index = aligned(indices[axis], domain, position, predicate);
    std::optional<Dim> coordinate = as_size(builder_.kernel(), index);
    if (!coordinate || !indexer_.proves(at_least(*coordinate, 0)) ||
        !indexer_.proves(below(*coordinate, target[axis]))) {
      const int check = builder_.add({.opcode = Opcode::check_index,
                                      .dtype = boolean,
                                      .operands = {index},
                                      .predicate = wanted,
                                      .size = target[axis],
                                      .fault = fault(user, Opcode::check_index)});
      place.predicate = place.predicate == wanted ? check : builder_.both(place.predicate, check);
      if (!coordinate) {
        const auto [entry, fresh] =
            bound_.emplace(check, index_symbol(fmt::format("j{}", bound_.size())));
        coordinate = entry->second;
        if (fresh) {
          builder_.add(
              {.opcode = Opcode::bind, .dtype = i64, .operands = {index}, .size = *coordinate});
          indexer_.scope().ranges.push_back({as_atom(*coordinate), target[axis]});
        }
      }
    }
    place.position.push_back(*coordinate);
  }
  return place;
}

int Inliner::fault(const Value& v, Opcode check) {
  std::vector<std::string>& messages = builder_.kernel().faults;
  const auto [entry, fresh] =
      faults_.emplace(std::pair(node_of(v).origin->prefix(), check), messages.size());
  if (fresh) messages.push_back(entry->first.first);
  return entry->second;
}

int Inliner::add_parameter(Parameter parameter, int buffer) {
  builder_.kernel().buffers.push_back(std::move(parameter));
  buffers_.push_back(buffer);
  return static_cast<int>(buffers_.size()) - 1;
}

Instruction Inliner::access(Opcode opcode, int buffer, const Shape& shape,
                            const Position& position) {
  const Buffer& target = roots_.buffers[buffer];
  int parameter = static_cast<int>(std::ranges::find(buffers_, buffer) - buffers_.begin());
  if (parameter == buffers_.size()) {
    parameter = add_parameter({target.name, target.type.dtype, target.type.shape,
                               opcode != Opcode::load, target.role != Buffer::Role::temporary},
                              buffer);
  }
  return {.opcode = opcode,
          .dtype = target.type.dtype,
          .size = indexer_.simplify(flatten(position, shape)),
          .buffer = parameter,
          .coordinates = shape == target.type.shape
                             ? position
                             : indexer_.regroup(position, shape, target.type.shape)};
}

}  // namespace frit
