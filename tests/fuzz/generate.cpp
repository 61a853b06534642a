#include "tests/fuzz/generate.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "runtime/reference/sizes.h"
#include "tests/fuzz/draft.h"

namespace frit::fuzz {
namespace {

constexpr int most_outputs = 3;

bool is_input(const Named& value) { return value.name.starts_with('x'); }

std::vector<Named> floating_inputs(const Draft& draft) {
  std::vector<Named> inputs = draft.values;
  std::erase_if(inputs, [](const Named& v) { return !is_input(v) || !is_floating(v.type.dtype); });
  return inputs;
}

// Differentiates the latest value, for one or two inputs.
void add_gradients(Draft& draft) {
  const Named y = draft.values.back();
  const std::vector<Named> inputs = floating_inputs(draft);
  if (inputs.empty() || is_input(y) || !is_floating(y.type.dtype)) return;
  const std::string cotangent = draft.dice.chance(70) ? draft.alike(y, y.type.dtype).name : y.name;
  for (const Named& x : {draft.dice.pick(inputs), inputs.front()}) {
    if (x.name == inputs.front().name || draft.dice.chance(70))
      draft.assign(fmt::format("gradients([{}], [{}], [{}])", y.name, x.name, cotangent));
    if (x.name == inputs.front().name) break;
  }
}

// The front end may refuse a step, which then leaves nothing that an output could need.
void attempt(Draft& draft, void (*add)(Draft&)) {
  const size_t before = draft.values.size();
  try {
    add(draft);
  } catch (const Error&) {
    draft.values.resize(before);
  }
}

void add_steps(Draft& draft, int count) {
  for (int tries = 0; count > 0 && tries < 100; ++tries) {
    const size_t before = draft.values.size();
    attempt(draft, add_step);
    if (draft.values.size() > before && !is_input(draft.values.back())) {
      --count;
    } else {
      draft.values.resize(before);
    }
  }
}

// Whether what was added since the marks is valid and small in a call with these sizes. A new
// symbol gets the first value that makes it so.
bool suits(const Module& module, reference::SizeValues& sizes, int nodes, size_t requirements) {
  constexpr double most_elements = 2000;
  const auto is_met = [&](const Requirement& requirement) {
    return sizes.knows(requirement.condition) && sizes.holds(requirement.condition);
  };
  const auto is_fine = [&] {
    for (int id = nodes; id < module.size(); ++id) {
      double elements = module.node(id).type.shape.size() <= 5 ? 1 : 0;
      for (const Dim size : module.node(id).type.shape)
        elements *= sizes.knows(size) ? static_cast<double>(sizes(size)) : 0;
      if (elements < 1 || elements > most_elements) return false;
    }
    return std::ranges::all_of(std::span(module.sizes().requirements()).subspan(requirements),
                               is_met);
  };
  std::set<std::string> fresh;
  for (const NamedValue& input : module.inputs()) {
    for (const Dim size : input.value.shape()) {
      for (const std::string& symbol : sizes.unknowns(size)) fresh.insert(symbol);
    }
  }
  // A long size is printed as a name. In an input that reads as a new symbol, which nothing binds.
  if (std::ranges::any_of(fresh, [](const std::string& x) { return x.starts_with("_n"); }))
    return false;
  for (const int64_t value : {4, 3, 2, 6, 8, 1}) {
    for (const std::string& symbol : fresh) sizes.set(symbol, value);
    if (is_fine()) return true;
  }
  return false;
}

void add_outputs(Draft& draft, int most = most_outputs) {
  std::set<std::string> used;
  for (const std::string& statement : draft.statements) {
    const std::vector<std::string> names = names_in(statement);
    if (statement.starts_with('v')) used.insert(names.begin() + 1, names.end());
  }
  int outputs = 0;
  for (auto v = draft.values.rbegin(); v != draft.values.rend() && outputs < most; ++v) {
    const bool is_last = !is_input(*v) && !used.contains(v->name);
    if (outputs == 0 || is_last || draft.dice.chance(is_input(*v) ? 1 : 10))
      draft.state(fmt::format("output y{} = {}", outputs++, v->name));
  }
}

}  // namespace

std::vector<std::string> names_in(const std::string& statement) {
  std::vector<std::string> names;
  std::string word;
  for (const unsigned char c : statement.substr(0, statement.find('#')) + " ") {
    if (std::isalnum(c) != 0 || c == '_') {
      word += static_cast<char>(c);
      continue;
    }
    const bool numbered = word.size() > 1 && std::isdigit(static_cast<unsigned char>(word[1])) != 0;
    if (numbered && (word[0] == 'x' || word[0] == 'v' || word[0] == 'n')) names.push_back(word);
    word.clear();
  }
  return names;
}

void drop_unused(Case& test) {
  std::set<std::string> needed;
  for (size_t at = test.statements.size(); at-- > 0;) {
    const std::string& statement = test.statements[at];
    const std::vector<std::string> names = names_in(statement);
    const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
    const auto declares = [&](const std::string& name) {
      const auto mentions = [&](const std::string& earlier) {
        return std::ranges::count(names_in(earlier), name) > 0;
      };
      return is_needed(name) &&
             std::none_of(test.statements.begin(), test.statements.begin() + at, mentions);
    };
    bool keep = true;
    if (statement.starts_with("below_")) {
      keep = is_needed(statement.substr(6, statement.find(' ') - 6));
    } else if (statement.starts_with("input x")) {
      keep = std::ranges::any_of(names, declares);
    } else if (statement.starts_with('v') && !names.empty()) {
      keep = is_needed(names[0]);
    }
    if (keep) {
      needed.insert(names.begin(), names.end());
    } else {
      test.statements.erase(test.statements.begin() + at);
    }
  }
  std::erase_if(test.sources, [&](const std::string& name) {
    return name.starts_with('x') && !names_in(name).empty() && !needed.contains(name);
  });
}

Case generate_long(uint64_t seed, int ops) {
  Draft draft(seed);
  reference::SizeValues sizes;
  std::vector<std::string> kept;
  // A step that does not suit the call leaves facts behind, so the draft is read again without it.
  const auto try_to = [&](void (*add)(Draft&)) {
    const Module& module = draft.module();
    const std::vector<Named> values = draft.values;
    const int nodes = module.size();
    const size_t requirements = module.sizes().requirements().size();
    reference::SizeValues tried = sizes;
    attempt(draft, add);
    const bool fits =
        draft.values.size() > values.size() && suits(module, tried, nodes, requirements);
    if (fits) {
      sizes = tried;
      kept = draft.statements;
    } else {
      draft.restart(kept, values);
    }
    return fits;
  };
  try {
    while (!try_to([](Draft& at) { at.input(at.real, at.shape(at.dice.between(2, 3))); })) continue;
    for (int tries = 0, made = 0; made < ops && tries < 4 * ops; ++tries)
      made += int{try_to(add_step)};
    if (draft.dice.chance(40)) try_to(add_gradients);
    add_outputs(draft, ops);
  } catch (const InternalError&) {
    return {.statements = draft.statements};
  }
  return {.statements = draft.statements, .calls = {{.seed = seed, .sizes = sizes.values()}}};
}

Case generate(uint64_t seed) {
  Draft draft(seed);
  Dice& dice = draft.dice;
  const int derivatives = dice.pick({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2});
  const bool paired = derivatives < 2 && dice.chance(derivatives == 0 ? 18 : 8);
  const bool differentiates = paired || derivatives > 0;
  Case test;
  try {
    const DType dtype = differentiates ? draft.real : draft.dtype();
    draft.input(dtype, draft.shape(dice.pick({1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4})));
    add_steps(draft, differentiates ? dice.between(1, 4 - derivatives / 2)
                                    : dice.pick({2, 2, 3, 3, 3, 4, 4, 5, 6, 9}));
    for (int i = 0; i < derivatives; ++i) attempt(draft, add_gradients);
    if (derivatives > 0 && dice.chance(20)) add_steps(draft, 1);
    add_outputs(draft);
  } catch (const InternalError&) {
    // The statement is kept, so that checking the case meets the same fault.
    return {.statements = draft.statements};
  }
  test.statements = draft.statements;
  for (const Named& x : floating_inputs(draft)) {
    if (paired && (test.sources.empty() || dice.chance(50))) test.sources.push_back(x.name);
  }
  test.fuse = !dice.chance(3);
  for (const char* op : {"add", "mul", "sum", "softmax", "concat", "reshape", "slice", "gather"}) {
    if (dice.chance(4)) test.unfused.emplace_back(op);
  }
  drop_unused(test);
  return test;
}

}  // namespace frit::fuzz
