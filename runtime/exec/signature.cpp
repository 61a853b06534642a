#include "runtime/exec/signature.h"

#include <fmt/ranges.h>
#include <llvm/ADT/SmallVector.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace frit {
namespace {

std::vector<Dim> symbols_beyond(Dim size, const std::unordered_set<Dim>& bound) {
  std::vector<Dim> others;
  note_symbols(size, others);
  std::erase_if(others, [&](Dim symbol) { return bound.contains(symbol); });
  return others;
}

}  // namespace

bool is_hollow(const Tensor::Sizes& shape) {
  if (std::ranges::find(shape, 0) == shape.end()) return false;
  double rest = 1;
  for (const int64_t size : shape) rest *= static_cast<double>(std::max<int64_t>(size, 1));
  return rest >= 1 << 28;
}

void enforce(const step::Check& check, std::span<const Dim> symbols, const int64_t* registers) {
  if (Condition::holds(check.relation, registers[check.a], registers[check.b])) return;
  throw Error(check.message.str([&](Dim size) {
    if (!symbols_beyond(size, {symbols.begin(), symbols.end()}).empty()) return size.str();
    return std::to_string(evaluate(size, [&](const Atom* symbol) {
      return registers[std::ranges::find(symbols, to_dim(symbol)) - symbols.begin()];
    }));
  }));
}

Signature::Signature(std::vector<Port> ports, std::string role, std::vector<Dim> known)
    : ports_(std::move(ports)), role_(std::move(role)), symbols_(std::move(known)) {
  std::vector<Place> open;
  for (int port = 0; port < ports_.size(); ++port) {
    const auto& [name, type] = ports_[port];
    if (type.nesting != 0)
      fail("{} {}: a call passes only tensors, not {}", role_, name, type.str());
    for (int axis = 0; axis < type.shape.size(); ++axis)
      open.push_back({port, axis, type.shape[axis]});
  }

  // Plain symbols first, so that a wrong size is blamed on the expression that uses them.
  std::unordered_set<Dim> bound(symbols_.begin(), symbols_.end());
  const auto binds = [&](Place place, bool plain) {
    const std::vector<Dim> unbound = symbols_beyond(place.declared, bound);
    if (unbound.size() != 1 || (plain && place.declared != unbound[0])) return false;
    const std::optional<Dim> slope = slope_in(place.declared, unbound[0]);
    if (!slope || *slope == 0 || !slope->constant()) return false;
    solves_.push_back({place, static_cast<int>(symbols_.size()), *slope->constant()});
    symbols_.push_back(unbound[0]);
    bound.insert(unbound[0]);
    return true;
  };
  std::erase_if(open, [&](Place place) { return binds(place, true); });
  while (std::erase_if(open, [&](Place place) { return binds(place, false); }) > 0) continue;

  program_ = SizeProgram(symbols_);
  for (Solve& solve : solves_) {
    solve.rest = program_.add(solve.place.declared - solve.slope * symbols_[solve.symbol]);
    solve.ready = program_.end();
  }
  for (const Place place : open) {
    const std::vector<Dim> unbound = symbols_beyond(place.declared, bound);
    if (!unbound.empty()) {
      fail("{} {}: no call could tell {} from the size {}; give some input that size by itself",
           role_, ports_[place.port].name, unbound[0].str(), place.declared.str());
    }
    expects_.push_back({place, program_.add(place.declared)});
  }
}

void Signature::add_requirements(const Module& module) {
  for (const Requirement& requirement : module.sizes().requirements()) {
    const auto& [relation, a, b] = requirement.condition;
    if (module.facts().epoch(a) > 0 || module.facts().epoch(b) > 0) continue;
    checks_.push_back({relation, program_.add(a), program_.add(b), requirement.message});
  }
  pairs_ = module.sizes().broadcast_pairs();
  for (const auto& [a, b] : pairs_) pair_registers_.emplace_back(program_.add(a), program_.add(b));
}

void Signature::check_tensors(std::span<const Tensor> tensors, Device device) const {
  if (tensors.size() != ports_.size()) {
    fail("the program takes {} {}{} ({}), got {}", ports_.size(), role_,
         ports_.size() == 1 ? "" : "s",
         fmt::join(ports_ | std::views::transform(&Port::name), ", "), tensors.size());
  }
  for (size_t i = 0; i < ports_.size(); ++i) {
    const auto& [name, type] = ports_[i];
    const Tensor& tensor = tensors[i];
    if (!tensor.defined() || tensor.dtype() != type.dtype || tensor.rank() != type.shape.size()) {
      const char* why = !tensor.defined()              ? ""
                        : tensor.dtype() != type.dtype ? ": the dtypes differ"
                                                       : ": the ranks differ";
      fail("{} {}: expected {}, got {}{}", role_, name, type.str(), tensor.str(), why);
    }
    if (tensor.device() != device && (tensor.rank() > 0 || tensor.device() != Device::cpu())) {
      fail("{} {} is on {}, but the program runs on {}: copy it with to()", role_, name,
           tensor.device().str(), device.str());
    }
  }
}

void Signature::refuse(Place place, std::span<const Tensor> tensors, const std::string& why) const {
  const auto& [name, type] = ports_[place.port];
  fail("{} {}: expected {}, got {}: {}", role_, name, type.str(), tensors[place.port].str(), why);
}

void Signature::bind(std::span<const Tensor> tensors, Device device, int64_t* registers) const {
  check_tensors(tensors, device);
  const auto actual = [&](Place place) { return tensors[place.port].shape()[place.axis]; };
  int done = 0;
  for (const Solve& solve : solves_) {
    program_.run(registers, std::exchange(done, solve.ready), solve.ready);
    const int64_t scaled = checked_add(actual(solve.place), checked_mul(registers[solve.rest], -1));
    const int64_t value = registers[solve.symbol] =
        solve.slope == 1 ? scaled : scaled / solve.slope;
    if (value < 0 || value * solve.slope != scaled) {
      refuse(solve.place, tensors,
             fmt::format("no {} makes {} equal {}", symbols_[solve.symbol].str(),
                         solve.place.declared.str(), actual(solve.place)));
    }
  }
  program_.run(registers, done, program_.end());

  for (const auto& [place, size] : expects_) {
    if (actual(place) == registers[size]) continue;
    std::string why = fmt::format("axis {} must be {}", place.axis, registers[size]);
    for (const Solve& solve : solves_) {
      if (!mentions(place.declared, symbols_[solve.symbol])) continue;
      why += fmt::format(", as {} has {} = {}", ports_[solve.place.port].name,
                         symbols_[solve.symbol].str(), registers[solve.symbol]);
    }
    refuse(place, tensors, why);
  }
  for (const step::Check& check : checks_) enforce(check, symbols_, registers);
}

std::string Signature::pattern(std::span<const Tensor> tensors, const int64_t* registers) const {
  std::string result;
  for (size_t i = 0; i < pair_registers_.size(); ++i) {
    const int64_t a = registers[pair_registers_[i].first];
    const int64_t b = registers[pair_registers_[i].second];
    if (a == b) continue;
    result.resize(pairs_.size(), '=');
    result[i] = a == 1 ? 'a' : b == 1 ? 'b' : '-';
  }
  if (std::ranges::any_of(tensors, is_hollow, &Tensor::shape)) {
    result.resize(pairs_.size(), '=');
    for (size_t i = 0; i < symbols_.size(); ++i) result += registers[i] == 0 ? '0' : '+';
  }
  return result;
}

std::vector<Condition> Signature::conditions(std::string_view pattern) const {
  if (pattern.ends_with(unguessed)) pattern.remove_suffix(1);
  std::vector<Condition> result;
  for (size_t i = 0; i < pairs_.size(); ++i) {
    const char which = pattern.empty() ? '=' : pattern[i];
    // Only a region's pair can fail to broadcast here, and that matters only if it is entered.
    if (which == '-') continue;
    result.push_back(which == '=' ? equal(pairs_[i].a, pairs_[i].b)
                                  : equal(which == 'a' ? pairs_[i].a : pairs_[i].b, 1));
  }
  for (size_t i = pairs_.size(); i < pattern.size(); ++i) {
    if (pattern[i] == '0') result.push_back(equal(symbols_[i - pairs_.size()], 0));
  }
  return result;
}

Guard::Guard(std::span<const Dim> symbols, std::span<const Condition> conditions)
    : symbols_(symbols.size()), program_(symbols) {
  for (const auto& [relation, a, b] : conditions)
    checks_.push_back({relation, program_.add(a), program_.add(b), {}});
}

bool Guard::passes(const int64_t* symbols) const {
  if (checks_.empty()) return true;
  llvm::SmallVector<int64_t, 64> registers(symbols, symbols + symbols_);
  registers.resize_for_overwrite(program_.registers());
  program_.run(registers.data());
  return std::ranges::all_of(checks_, [&](const step::Check& check) {
    return Condition::holds(check.relation, registers[check.a], registers[check.b]);
  });
}

}  // namespace frit
