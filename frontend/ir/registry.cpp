#include "frontend/ir/registry.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/fail.h"

namespace frit {
namespace {

std::map<std::string, OpDef, std::less<>>& table() {
  static auto& ops = *new std::map<std::string, OpDef, std::less<>>;
  return ops;
}

template <class T>
std::optional<T> read_whole(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

Argument read_default(std::string_view text) {
  if (text == "none") return {};
  if (text == "true" || text == "false") return {text == "true"};
  if (text == "[]") return {Argument::List()};
  if (text.starts_with('"')) return {std::string(text.substr(1, text.size() - 2))};
  if (const auto dtype = dtype_named(text)) return {*dtype};
  if (const auto integer = read_whole<int64_t>(text)) return {*integer};
  if (const auto real = read_whole<double>(text)) return {*real};
  broken(fmt::format("a signature has the unreadable default {}", text));
}

}  // namespace

const OpDef& register_op(OpDef op) {
  std::string_view rest = op.signature;
  op.name = rest.substr(0, rest.find('('));
  rest = rest.substr(op.name.size() + 1, rest.size() - op.name.size() - 2);
  while (!rest.empty()) {
    const std::string_view item = rest.substr(0, rest.find(", "));
    const size_t equals = item.find('=');
    auto& parameter = op.parameters.emplace_back();
    parameter.name = item.substr(0, equals);
    if (equals != std::string_view::npos)
      parameter.fallback = read_default(item.substr(equals + 1));
    rest.remove_prefix(std::min(rest.size(), item.size() + 2));
  }
  const auto [entry, fresh] = table().try_emplace(op.name, op);
  ensure(fresh || *entry->second.id == *op.id, fmt::format("two ops are named {}", op.name));
  return entry->second;
}

const std::map<std::string, OpDef, std::less<>>& all_ops() { return table(); }

std::vector<OpInfo> list_ops() {
  static constexpr std::array kinds = {"primitive", "composite", "shorthand"};
  std::vector<OpInfo> list;
  for (const auto& [name, op] : all_ops()) {
    list.push_back(
        {name, op.signature, op.summary, kinds.at(static_cast<size_t>(op.kind)), op.parameters});
  }
  return list;
}

std::vector<Argument> bind_arguments(const OpDef& op, std::vector<Argument> positional,
                                     std::span<const Keyword> keywords) {
  const size_t given = positional.size();
  if (given > op.parameters.size()) {
    fail("{} takes at most {} arguments, got {}", op.signature, op.parameters.size(), given);
  }
  for (const Keyword& keyword : keywords) {
    const auto found = std::ranges::find(op.parameters, keyword.name, &OpDef::Parameter::name);
    if (found == op.parameters.end()) fail("{} has no argument {}", op.signature, keyword.name);
    if (found - op.parameters.begin() < given ||
        std::ranges::count(keywords, keyword.name, &Keyword::name) > 1) {
      fail("{} got its argument {} twice", op.signature, keyword.name);
    }
  }
  for (const OpDef::Parameter& parameter : std::span(op.parameters).subspan(given)) {
    const auto found = std::ranges::find(keywords, parameter.name, &Keyword::name);
    if (found == keywords.end() && !parameter.fallback) {
      fail("{} lacks its argument {}", op.signature, parameter.name);
    }
    positional.push_back(found != keywords.end() ? found->value : *parameter.fallback);
  }
  return positional;
}

}  // namespace frit
