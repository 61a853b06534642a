#include "tests/standin/ptx/body.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <ranges>
#include <unordered_map>

#include "tests/standin/ptx/builder.h"

namespace standin {
namespace {

constexpr uint32_t max_param_bytes = 32764;
constexpr uint32_t max_static_shared_bytes = 48 << 10;
constexpr uint32_t max_frame_bytes = 512 << 10;
constexpr uint32_t max_registers = 1 << 22;
constexpr int max_call_depth = 32;

// No label of the text can be spelled like this.
constexpr std::string_view return_label = "<return>";

uint32_t align_up(uint32_t offset, uint32_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

// Places a variable at the end of a state space that is `used` bytes long.
Extent append(uint32_t& used, const Declaration& declared, uint32_t limit, const char* space) {
  uint32_t offset = align_up(used, declared.alignment);
  if (declared.size > limit || offset + declared.size > limit) {
    reject("{} bytes of {} exceed the limit of {}", offset + declared.size, space, limit);
  }
  used = offset + declared.size;
  return {offset, static_cast<uint32_t>(declared.size)};
}

Operand variable(Space space, uint64_t address) {
  return {.kind = Operand::integer, .space = space, .bits = address};
}

Operand in_register(Reg reg) { return {.kind = Operand::reg, .base = reg}; }

// What one pair of braces declares.
struct Scope {
  std::unordered_map<std::string_view, Operand> names;
  std::vector<std::tuple<std::string_view, Reg, uint32_t>> register_ranges;  // %r<count>
  std::unordered_map<std::string_view, uint32_t> labels;
  std::map<std::string_view, std::vector<std::string_view>> branch_tables;
  std::vector<std::pair<uint32_t, std::string_view>> branches;  // Not yet resolved.
};

class BodyDecoder {
 public:
  BodyDecoder(Tokens& tokens, const Globals& globals, Kernel& kernel)
      : tokens_(tokens), globals_(globals), kernel_(kernel), b_(kernel) {}

  void decode(const Function& entry) {
    Scope arguments;
    for (const Declaration& param : entry.params) {
      kernel_.params.push_back(append(kernel_.param_bytes, param, max_param_bytes, "parameters"));
      arguments.names[param.name] = variable(Space::param, kernel_.params.back().offset);
    }
    function(entry, std::move(arguments));
    kernel_.shared[0].offset = align_up(kernel_.static_shared_bytes, dynamic_alignment_);
    kernel_.frame_bytes = align_up(kernel_.frame_bytes, 16);
    b_.finish();
  }

 private:
  void function(const Function& callee, Scope arguments) {
    if (++depth_ > max_call_depth) reject("recursion is not supported");
    size_t resume = std::exchange(tokens_.position, callee.body);
    std::vector<Scope> outer = std::exchange(scopes_, {});
    scopes_.push_back(std::move(arguments));
    tokens_.expect("{");
    block();
    for (auto [branch, label] : scopes_[0].branches) {
      if (label != return_label) reject("unknown label {}", label);
      b_.set_target(branch, b_.position());
    }
    scopes_ = std::move(outer);
    tokens_.position = resume;
    --depth_;
  }

  // From after an opening brace to after its partner.
  void block() {
    scopes_.emplace_back();
    uint32_t frame = frame_used_;
    while (!tokens_.accept("}")) {
      if (tokens_.accept("{")) {
        block();
      } else if (tokens_.peek().starts_with('.')) {
        directive();
      } else if (tokens_.peek(1) == ":") {
        label();
      } else {
        instruction();
      }
    }
    frame_used_ = frame;
    Scope closed = std::move(scopes_.back());
    scopes_.pop_back();
    for (auto [branch, name] : closed.branches) {
      if (auto found = closed.labels.find(name); found != closed.labels.end()) {
        b_.set_target(branch, found->second);
      } else {
        scopes_.back().branches.emplace_back(branch, name);
      }
    }
  }

  void label() {
    std::string_view name = tokens_.next();
    tokens_.expect(":");
    if (tokens_.accept(".branchtargets")) {
      scopes_.back().branch_tables[name] = names_until(";");
    } else {
      scopes_.back().labels[name] = b_.position();
    }
  }

  std::vector<std::string_view> names_until(std::string_view end) {
    std::vector<std::string_view> names;
    while (!tokens_.accept(end)) {
      if (!names.empty()) tokens_.expect(",");
      names.push_back(tokens_.next());
    }
    return names;
  }

  void directive() {
    std::string_view word = tokens_.next();
    if (word == ".reg") {
      registers();
    } else if (word == ".pragma") {
      tokens_.next();
    } else if (word == ".shared") {
      Declaration declared = tokens_.declaration();
      scopes_.back().names[declared.name] = shared(declared);
    } else if (word == ".local" || word == ".param") {
      Declaration declared = tokens_.declaration();
      Extent extent = append(frame_used_, declared, max_frame_bytes, "local memory");
      kernel_.frame_bytes = std::max(kernel_.frame_bytes, frame_used_);
      if (word == ".local") kernel_.local_bytes = std::max(kernel_.local_bytes, frame_used_);
      scopes_.back().names[declared.name] =
          variable(word == ".local" ? Space::local : Space::call, extent.offset);
    } else {
      reject("unknown directive '{}'", word);
    }
    tokens_.expect(";");
  }

  void registers() {
    Type type = Type::parse(tokens_.next().substr(1));
    auto declare = [&](uint32_t count) {
      Reg first = b_.declare(type.storage(), count);
      first.is_predicate = type == pred;
      return first;
    };
    do {
      std::string_view name = tokens_.next();
      if (tokens_.accept("<")) {
        uint64_t count = tokens_.integer();
        if (count > max_registers) reject("{} registers are too many", count);
        scopes_.back().register_ranges.emplace_back(name, declare(count), count);
        tokens_.expect(">");
      } else {
        scopes_.back().names[name] = in_register(declare(1));
      }
    } while (tokens_.accept(","));
  }

  // A variable takes space only in the kernels that use it, and once however often it is inlined.
  Operand shared(const Declaration& declared) {
    uint64_t region = 0;
    if (declared.size == 0) {
      dynamic_alignment_ = std::max(dynamic_alignment_, declared.alignment);
    } else {
      auto [entry, fresh] = regions_.try_emplace(declared.name.data(), kernel_.shared.size());
      if (fresh) {
        kernel_.shared.push_back(append(kernel_.static_shared_bytes, declared,
                                        max_static_shared_bytes, "static shared memory"));
      }
      region = entry->second;
    }
    return variable(Space::shared, (region + 1) << region_shift);
  }

  Operand look_up(std::string_view name) {
    std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    uint32_t number = max_registers;
    std::from_chars(name.data() + stem.size(), name.data() + name.size(), number);
    for (const Scope& scope : std::views::reverse(scopes_)) {
      for (auto [prefix, first, count] : scope.register_ranges) {
        if (number < count && prefix == stem)
          return in_register({first.id + number, first.bytes, first.is_predicate});
      }
      if (auto found = scope.names.find(name); found != scope.names.end()) return found->second;
    }
    if (auto found = globals_.addresses.find(name); found != globals_.addresses.end()) {
      return variable(Space::global, found->second);
    }
    if (auto found = globals_.shared.find(name); found != globals_.shared.end()) {
      return shared(found->second);
    }
    return predefined(name);
  }

  Operand predefined(std::string_view name) {
    if (name == "_") return {};
    if (name == "WARP_SZ") return {.kind = Operand::integer, .bits = warp_size};
    if (name == "%laneid") return in_register({laneid});
    if (name == "%warpid") return in_register({warpid});
    if (name == "%dynamic_smem_size") return in_register({dynamic_smem_size});
    for (auto [prefix, first] : {std::pair<std::string_view, uint32_t>{"%tid.", tid},
                                 {"%ntid.", ntid},
                                 {"%ctaid.", ctaid},
                                 {"%nctaid.", nctaid}}) {
      uint32_t axis = name.back() - 'x';
      if (name.substr(0, name.size() - 1) == prefix && axis < 3) return in_register({first + axis});
    }
    auto lanes = [&](const Op& chosen) { return in_register(b_.apply(chosen, {Reg{laneid}})); };
    if (name == "%lanemask_eq") return lanes(op([](uint32_t lane) { return 1u << lane; }));
    if (name == "%lanemask_lt") return lanes(op([](uint32_t lane) { return ~(~0u << lane); }));
    if (name == "%lanemask_le") return lanes(op([](uint32_t lane) { return ~(~1u << lane); }));
    if (name == "%lanemask_gt") return lanes(op([](uint32_t lane) { return ~1u << lane; }));
    if (name == "%lanemask_ge") return lanes(op([](uint32_t lane) { return ~0u << lane; }));
    reject("unknown name '{}'", name);
  }

  Operand operand() {
    if (tokens_.at_literal()) return tokens_.literal();
    if (tokens_.accept("{")) {
      Operand list{.kind = Operand::list};
      do {
        list.items.push_back(operand());
      } while (tokens_.accept(","));
      tokens_.expect("}");
      return list;
    }
    if (tokens_.accept("[")) {
      Operand address = operand();
      address.bracketed = true;
      tokens_.expect("]");
      return address;
    }
    bool negated = tokens_.accept("!");
    Operand named = look_up(tokens_.next());
    named.negated = negated;
    if (tokens_.accept("+") || tokens_.peek() == "-") named.bits += tokens_.integer();
    if (tokens_.accept("|")) return {.kind = Operand::list, .items = {named, operand()}};
    return named;
  }

  void instruction() {
    Operand guard = tokens_.accept("@") ? operand() : Operand{};
    std::string_view text = tokens_.next();
    b_.begin_instruction(tokens_.line(), guard);
    Statement& s = statement_;
    s.modifiers.clear();
    s.operands.clear();
    s.in_function = depth_ > 1;
    s.opcode = text.substr(0, text.find('.'));
    for (size_t dot = s.opcode.size(); dot < text.size(); dot += 1 + s.modifiers.back().size()) {
      s.modifiers.push_back(text.substr(dot + 1, text.find('.', dot + 1) - dot - 1));
    }
    auto all_taken = [&] {
      if (!s.modifiers.empty()) reject("unknown modifier .{} in {}", s.modifiers[0], text);
    };
    if (s.opcode == "bra" || s.opcode == "ret" || s.opcode == "call" || s.opcode == "brx") {
      s.take("uni");
      if (s.opcode == "brx") s.take_required({"idx"});
      all_taken();
      return transfer(s.opcode, guard);
    }
    while (!tokens_.accept(";")) {
      if (!s.operands.empty()) tokens_.expect(",");
      s.operands.push_back(operand());
    }
    if (!decode_move(b_, s) && !decode_memory(b_, s) && !decode_integer(b_, s) &&
        !decode_real(b_, s) && !decode_sync(b_, s) && !decode_matrix(b_, s) &&
        !decode_async_copy(b_, s)) {
      reject("unknown opcode {}", text);
    }
    all_taken();
  }

  void branch(std::string_view label) {
    scopes_.back().branches.emplace_back(b_.position(), label);
    b_.emit(Flow::branch);
  }

  void transfer(std::string_view opcode, const Operand& guard) {
    if (opcode == "bra") {
      branch(tokens_.next());
    } else if (opcode == "ret" && depth_ == 1) {
      b_.emit(Flow::exit);
    } else if (opcode == "ret") {
      branch(return_label);
    } else if (guard.kind != Operand::sink) {
      reject("a guard on {} is not supported", opcode);
    } else if (opcode == "call") {
      call();
    } else {
      indexed_branch();
    }
    tokens_.expect(";");
  }

  void indexed_branch() {
    Reg index = b_.read(operand(), b32);
    tokens_.expect(",");
    std::string_view table = tokens_.next();
    if (!scopes_.back().branch_tables.contains(table)) reject("unknown branch table {}", table);
    uint32_t number = 0;
    for (std::string_view label : scopes_.back().branch_tables[table]) {
      b_.begin_instruction(tokens_.line());
      Reg chosen = b_.apply(op([](uint32_t x, uint32_t y) { return truth(x == y); }),
                            {index, b_.constant(number++)});
      b_.begin_instruction(tokens_.line(), in_register(chosen));
      branch(label);
    }
  }

  // Inlines the callee, with its parameters naming the caller's argument variables.
  void call() {
    std::vector<std::string_view> results;
    std::vector<std::string_view> params;
    if (tokens_.accept("(")) {
      results = names_until(")");
      tokens_.expect(",");
    }
    std::string_view name = tokens_.next();
    if (tokens_.accept(",")) {
      tokens_.expect("(");
      params = names_until(")");
    }
    if (name == "__assertfail") {
      b_.emit(Flow::effect, [](Warp& warp, const Step&, Mask mask) {
        warp.lane = std::countr_zero(mask);
        fail(CUDA_ERROR_ASSERT, "an assertion failed");
      });
      return;
    }
    auto callee = globals_.functions.find(name);
    if (callee == globals_.functions.end()) reject("the module does not define {}", name);
    Scope arguments;
    auto bind = [&](const auto& formal, const auto& actual) {
      if (formal.size() != actual.size()) reject("the call does not match {}", name);
      for (size_t i = 0; i < formal.size(); ++i)
        arguments.names[formal[i].name] = look_up(actual[i]);
    };
    bind(callee->second.results, results);
    bind(callee->second.params, params);
    function(callee->second, std::move(arguments));
  }

  Tokens& tokens_;
  const Globals& globals_;
  Kernel& kernel_;
  Builder b_;
  Statement statement_;
  std::vector<Scope> scopes_;
  std::map<const char*, size_t> regions_;  // By the place of the declaration in the text.
  uint32_t dynamic_alignment_ = 1;
  uint32_t frame_used_ = 0;
  int depth_ = 0;
};

}  // namespace

void decode_kernel(Tokens& tokens, const Globals& globals, const Function& entry, Kernel& kernel) {
  BodyDecoder(tokens, globals, kernel).decode(entry);
}

}  // namespace standin
