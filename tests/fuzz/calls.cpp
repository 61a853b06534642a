#include "tests/fuzz/calls.h"

#include <algorithm>

#include "tests/helpers/tensors.h"

namespace frit::fuzz {
namespace {

using reference::SizeValues;

constexpr int calls_per_program = 7;
constexpr int64_t most_small_elements = 3000;
constexpr int64_t most_elements = 400'000;

// Each has one long axis, of a length that makes back ends choose a different variant.
enum class Scale : uint8_t { small, many_tiny_rows, resident, split };

std::vector<std::string> symbols_of(const Graph& graph) {
  std::set<std::string> names;
  for (const Port& port : graph.inputs()) {
    for (const Dim size : port.type.shape) {
      for (const std::string& name : SizeValues().unknowns(size)) names.insert(name);
    }
  }
  return {names.begin(), names.end()};
}

int64_t draw_size(Dice& dice, Scale scale, bool is_long) {
  switch (scale) {
    case Scale::small:
      if (is_long) return dice.pick({4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33});
      return dice.pick({1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9});
    case Scale::many_tiny_rows: return is_long ? dice.between(64, 140) : dice.between(1, 3);
    case Scale::resident:
      if (is_long) return dice.pick({129, 132, 255, 256, 257, 600, 1024, 1031, 2052, 4100});
      return dice.pick({1, 2, 3, 4, 9, 17});
    case Scale::split:
      return is_long ? dice.pick({32772, 66000, 131072, 131077}) : dice.between(1, 4);
  }
  broken("unknown scale");
}

// Moves one symbol at a time so that a requirement holds. Gives whether they all do in the end.
bool meet_requirements(const Module& module, SizeValues& sizes, Dice& dice, bool may_broadcast) {
  for (int round = 0; round < 8; ++round) {
    const auto unmet =
        std::ranges::find_if(module.sizes().requirements(), [&](const Requirement& r) {
          return sizes.knows(r.condition) && !sizes.holds(r.condition);
        });
    if (unmet == module.sizes().requirements().end()) return true;
    const Condition& condition = unmet->condition;
    const std::vector<std::string> symbols = SizeValues().unknowns(condition.a - condition.b);
    if (symbols.empty()) return false;
    const std::string symbol = dice.pick(symbols);
    const int64_t now = sizes.values().at(symbol);
    const bool broadcasts = condition.relation == Condition::Relation::broadcastable;
    const Condition wanted = broadcasts && !(may_broadcast && dice.chance(60))
                                 ? equal(condition.a, condition.b)
                                 : condition;
    const int64_t a = sizes(condition.a);
    const int64_t b = sizes(condition.b);
    for (const int64_t guess : {int64_t{broadcasts ? 1 : now + 1}, a, b, now + 2, now + 3, now + 9,
                                a / 2, b / 2, a / 4, b / 4, a - 1, b - 1}) {
      sizes.set(symbol, std::max<int64_t>(guess, 0));
      if (sizes.holds(wanted)) break;
      sizes.set(symbol, now);
    }
  }
  return false;
}

// The most elements in any value, if each computed size is as large as the values before it.
double largest_value(const Module& module, SizeValues sizes) {
  double largest = 1;
  for (int id = 0; id < module.size() && largest < 1e7; ++id) {
    double elements = 1;
    for (const Dim size : module.node(id).type.shape) {
      for (const std::string& symbol : sizes.unknowns(size))
        sizes.set(symbol, static_cast<int64_t>(largest / 2));
      elements *= static_cast<double>(std::max<int64_t>(sizes(size), 1));
    }
    largest = std::max(largest, elements);
  }
  return largest;
}

struct Wish {
  Scale scale;
  /// A size that some symbols are to have.
  std::optional<int64_t> edge;
  bool may_broadcast;
  bool valid;
};

std::map<std::string, int64_t> draw_sizes(const Graph& graph, Dice& dice, Wish wish) {
  const Module& module = Module::of(graph);
  const std::vector<std::string> symbols = symbols_of(graph);
  SizeValues sizes;
  for (int tries = 0; tries < 24 && !symbols.empty(); ++tries) {
    if (tries == 8) wish.scale = Scale::small;
    const std::string longest = dice.pick(symbols);
    for (const std::string& symbol : symbols)
      sizes.set(symbol,
                tries < 16 ? draw_size(dice, wish.scale, symbol == longest) : dice.between(1, 3));
    for (const std::string& symbol : symbols) {
      if (wish.edge && tries < 12 && dice.below(symbols.size()) == 0) sizes.set(symbol, *wish.edge);
    }
    if (wish.valid && !meet_requirements(module, sizes, dice, wish.may_broadcast)) continue;
    const int64_t most = wish.scale == Scale::small   ? most_small_elements
                         : wish.scale == Scale::split ? most_elements
                                                      : most_elements / 16;
    if (largest_value(module, sizes) <= static_cast<double>(most)) return sizes.values();
  }
  for (const std::string& symbol : symbols) sizes.set(symbol, 1);
  return sizes.values();
}

// The same memory, with axes in another order, which is the same in each call.
Tensor with_permuted_strides(const Tensor& tensor, const std::string& name) {
  const std::vector<int> order =
      dice_for({}, name.back() % 3 == 0 ? name : "").order(tensor.rank());
  Tensor::Sizes strides(tensor.rank());
  int64_t step = 1;
  for (const int axis : order)
    strides[axis] = std::exchange(step, step * std::max<int64_t>(tensor.shape()[axis], 1));
  return Tensor::borrow(tensor.data(), tensor.dtype(), tensor.shape(), strides, {}, tensor.owner());
}

}  // namespace

text::Reading read_program(const Case& test, const std::map<std::string, int64_t>& fixed) {
  text::Reading reading;
  for (const auto& [symbol, size] : fixed)
    reading.names.own[symbol] = {text::Binding::Kind::assigned, pack(size)};
  std::string lines;
  for (const std::string& statement : test.statements) lines += statement + "\n";
  text::Lexer lexer(lines, "case");
  text::read_statements(lexer, reading);
  Module::of(reading.graph).builder().set_place("");
  return reading;
}

std::vector<Call> draw_calls(const Graph& graph, uint64_t seed, size_t most_calls) {
  Dice dice(~seed);
  const int lot = dice.below(100);
  const Scale scale = lot < 72   ? Scale::small
                      : lot < 80 ? Scale::many_tiny_rows
                      : lot < 98 ? Scale::resident
                                 : Scale::split;
  const bool strided = scale != Scale::split && dice.chance(22);
  const int count = scale == Scale::split                                ? 1
                    : scale != Scale::small || symbols_of(graph).empty() ? 2
                                                                         : calls_per_program;
  // These compile other kernels, so all calls of a program share them.
  Dice memory(seed + 1);
  std::set<std::string> flags;
  if (!strided && memory.chance(20)) flags.insert("permuted_inputs");
  if (memory.chance(50)) flags.insert("keep_layout");
  if (memory.chance(35)) flags.insert("in_place");
  std::vector<Call> calls(count, {.flags = flags});
  for (int i = 0; i < count; ++i) {
    Call& call = calls[i];
    call.seed = dice.below(1000);
    Wish wish{scale, {}, i % 2 == 1, i != 6 || dice.chance(50)};
    if (i == 2 || i == 5) wish.edge = 0;
    if (i == 3) wish.edge = 1;
    call.sizes = draw_sizes(graph, dice, wish);
    if (dice.chance(45)) call.flags.insert(dice.pick({"coarse", "coarse", "special"}));
    if (dice.chance(8)) call.flags.insert("bad_indices");
    if (memory.chance(10)) call.flags.insert("aliased_inputs");
    if (!strided) continue;
    const int sides = dice.pick({1, 1, 2, 3, 3, 3});
    if ((sides & 1) != 0) call.flags.insert("strided_inputs");
    if ((sides & 2) != 0) call.flags.insert("strided_outputs");
  }
  while (calls.size() > most_calls) calls.erase(calls.begin() + 1 + dice.below(calls.size() - 1));
  return calls;
}

Dice dice_for(const Call& call, const std::string& name) {
  uint64_t seed = call.seed;
  for (const char c : name) seed = mix_hash(seed, c);
  return Dice(seed);
}

Tensor make_tensor(const Call& call, const std::string& name, DType dtype,
                   const Tensor::Sizes& shape, std::optional<int64_t> below) {
  Dice dice = dice_for(call, name);
  Tensor tensor;
  if (below) {
    const double margin = call.has("bad_indices") ? 1 : 0;
    tensor = test::random_tensor(dice.engine, dtype, shape,
                                 test::Interval{-margin, static_cast<double>(*below) + margin});
  } else {
    tensor = call.has("coarse") ? test::coarse_tensor(dice.engine, dtype, shape)
                                : test::random_tensor(dice.engine, dtype, shape);
    if (call.has("special"))
      tensor = test::with_special_values(dice.engine, tensor, dice.pick({0.01, 0.05, 0.3}));
  }
  if (call.has("permuted_inputs")) return with_permuted_strides(tensor, name);
  if (!call.has("strided_inputs")) return tensor;
  tensor = test::strided_copy(dice.engine, tensor);
  Tensor::Sizes strides = tensor.strides();
  for (int64_t& stride : strides) stride = dice.chance(8) ? 0 : stride;
  return Tensor::borrow(tensor.data(), dtype, shape, strides, tensor.device(), tensor.owner());
}

std::vector<Tensor> make_inputs(const text::Reading& program, const Call& call) {
  SizeValues sizes;
  for (const std::string& symbol : symbols_of(program.graph))
    sizes.set(symbol, call.sizes.contains(symbol) ? call.sizes.at(symbol) : 1);
  std::vector<Tensor> inputs;
  for (const auto& [name, type] : program.graph.inputs()) {
    std::optional<int64_t> below;
    if (const text::Binding* limit = program.names.find("below_" + name)) {
      const auto size = unpacked<Dim>(limit->value);
      below = sizes.knows(size) ? sizes(size) : 1;
    }
    // No tensor can have a negative size, so such a call is one to refuse.
    Tensor::Sizes shape = sizes(type.shape);
    for (int64_t& size : shape) size = std::max<int64_t>(size, 0);
    const auto alike = std::ranges::find_if(inputs, [&](const Tensor& other) {
      return other.dtype() == type.dtype && other.shape() == shape;
    });
    const bool aliases = call.has("aliased_inputs") && !below && alike != inputs.end();
    inputs.push_back(aliases ? *alike : make_tensor(call, name, type.dtype, shape, below));
  }
  return inputs;
}

}  // namespace frit::fuzz
