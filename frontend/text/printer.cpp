// The printer reads each line back as it writes it. So it knows, rather than predicts, which short
// spellings give the same node, which types a reader will find, and which requirements the nodes
// restate.

#include "frontend/text/printer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "frontend/text/blocks.h"
#include "frontend/text/parser.h"
#include "support/overloaded.h"

namespace frit::text {
namespace {

// The text form has one division, so exact quotients become ordinary ones. Names count as symbols.
Dim map_symbols(Dim size, const std::function<Dim(const Atom*)>& replace) {
  return map_leaves(size, [&](const Atom* leaf) {
    if (leaf->kind != Atom::Kind::quotient || leaf->is_name()) return replace(leaf);
    return map_symbols(leaf->a, replace) / map_symbols(leaf->b, replace);
  });
}

std::string key_of(const Atom* symbol) {
  return symbol->is_name() ? fmt::format("_n{:016x}", symbol->hash) : symbol->name;
}

Dim without_quotients(Dim size) {
  return map_symbols(size, [](const Atom* symbol) { return to_dim(symbol); });
}

// The shortest literal that gives this constant: 0.1 rather than 0.10000000149011612.
std::string literal(const Constant& constant) {
  if (constant.dtype == boolean) return to_double(constant.value) != 0 ? "true" : "false";
  if (is_floating(constant.dtype) && constant.dtype != f64) {
    const std::string digits = fmt::format("{}", static_cast<float>(to_double(constant.value)));
    double shorter = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), shorter);
    if (convert(shorter, constant.dtype) == constant.value) return to_string(shorter);
  }
  return to_string(constant.value);
}

std::string spell_map(const Map& op, const std::vector<std::string>& operands) {
  const std::string_view name = name_of(op.op);
  if (op.op == ScalarOp::cast) return fmt::format("cast({}, {})", operands[0], name_of(op.dtype));
  const auto* found = std::ranges::find(operators, name, &Operator::op);
  if (found == operators.end() || found->precedence == Precedence::power) {
    return fmt::format("{}({})", name, fmt::join(operands, ", "));
  }
  if (operands.size() == 1) return fmt::format("{}{}", found->sign, operands[0]);
  return fmt::format("{} {} {}", operands[0], found->sign, operands[1]);
}

std::string double_braces(std::string_view text) {
  std::string result;
  for (const char c : text) result.append(c == '{' || c == '}' ? 2 : 1, c);
  return result;
}

std::string indented(std::string_view lines) {
  std::string result;
  for (const char c : lines) {
    if (result.empty() || result.back() == '\n') result += "  ";
    result += c;
  }
  return result;
}

bool is_computed_name(std::string_view name) {
  return name.size() > 2 && name.starts_with("_k") &&
         name.find_first_not_of("0123456789", 2) == std::string_view::npos;
}

// What a region's listing takes over from the one around it.
struct Context {
  const Module* root;
  bool by_id, origins;
  /// What each symbol of the source has become for the reader, and how the text shows that.
  std::map<std::string, Dim> symbols, shown;
  /// The names of the inputs' sizes.
  std::set<std::string> size_names;
  std::set<std::string> computed_names;
  int values = 0, sizes = 0;  ///< How many have been numbered.
};

// Prints a graph, or one region.
class Printer {
 public:
  /// `stated` says which of the module's requirements to write.
  Printer(const Module& source, Context context, std::vector<bool> stated)
      : source_(source),
        context_(std::move(context)),
        waiting_(std::move(stated)),
        listed_(source.size()),
        taken_(context_.size_names),
        copies_(source.size()) {}

  void print_graph() {
    text_ = fmt::format("frit {}\n", format_version);
    name_input_sizes();
    name_inputs();
    for (const NamedValue& input : source_.inputs()) {
      const std::string line = "input " + spell_port(input, input.value.type()) + "\n";
      read(line);
      text_ += line;
    }
    print_statements();
  }

  /// The reader's region is dropped with the printer: the line that holds the text reads it again.
  void print_region(Printer& outer, const RegionUse& use, const std::optional<std::string>& step) {
    name_inputs();
    std::vector<std::string> ports;
    if (step) ports.push_back("step " + declare(Dim::symbol(*step)));
    for (const Dim symbol : source_.sizes().enclosure()->on_entry) {
      if (symbol.str() != step) declare(symbol);
    }
    for (size_t i = 0; i < use.operands.size(); ++i) {
      const NamedValue& input = source_.inputs()[i];
      ports.push_back(spell_port(input, as<Input>(input.value)->type()) + " = " +
                      outer.listed_[id_of(use.operands[i])]);
    }
    const std::string header = fmt::format("region({}{}) {{\n", ports.empty() ? "" : "\n    ",
                                           fmt::join(ports, ",\n    "));

    Lexer lexer(header, "<printed>");
    region_.emplace(Surroundings{lexer, outer.reader(), outer.names()});
    for (const Dim symbol : source_.sizes().enclosure()->on_entry) {
      const Dim placeholder = context_.symbols.at(symbol.str());
      const Dim shown = context_.shown.at(placeholder.str());
      const Dim read = context_.symbols[symbol.str()] = *evaluate(shown.str()).get<Dim>();
      context_.shown[read.str()] = shown;
    }
    print_statements();
    text_ = header + indented(text_) + "}";
  }

  /// A requirement from a type rule is left to its node, unless that node turns out to be gone.
  /// Gives the text, and leaves in `context` how far the numbering has come.
  static std::string print(const Module& source, Context& context,
                           const std::function<void(Printer&)>& write) {
    const std::vector<Requirement>& requirements = source.sizes().requirements();
    const size_t first = source.is_region() ? source.sizes().enclosure()->requirements : 0;
    std::vector<bool> stated(requirements.size());
    for (size_t i = first; i < stated.size(); ++i) stated[i] = !requirements[i].from_type_rule;
    while (true) {
      Printer printer(source, context, stated);
      write(printer);
      bool complete = true;
      for (size_t i = first; i < stated.size(); ++i) {
        if (stated[i] || printer.imposes(requirements[i].condition)) continue;
        stated[i] = true;
        complete = false;
      }
      if (!complete) continue;
      context.values = printer.context_.values;
      context.sizes = printer.context_.sizes;
      return printer.text_;
    }
  }

 private:
  /// Whether reading the listing imposes `condition`, as far as its symbols appear there at all.
  bool imposes(const Condition& condition) {
    for (const Dim side : {condition.a, condition.b}) {
      const size_t before = text_.size();
      if (!can_spell(side)) print_names(side);
      if (text_.size() > before) return false;
    }
    if (!can_spell(condition.a) || !can_spell(condition.b)) return true;
    const Condition wanted{condition.relation, translate(condition.a), translate(condition.b)};
    return std::ranges::count(reader().sizes().requirements(), wanted, &Requirement::condition) >
               0 ||
           reader().facts().proves(wanted);
  }

  // Names.

  std::string unused(std::string name) {
    while (reserved_word(name) || dtype_named(name) || taken_.contains(name)) name += '_';
    return *taken_.insert(name).first;
  }

  void name_input_sizes() {
    std::set<std::string> sizes;
    for (const NamedValue& input : source_.inputs()) {
      for (const Dim size : input.value.shape()) {
        for_each_atom(without_quotients(size), [&](const Atom* atom) {
          if (atom->is_leaf()) sizes.insert(key_of(atom));
        });
      }
    }
    for (const std::string& name : sizes) context_.symbols[name] = Dim::symbol(unused(name));
    context_.size_names = taken_;
  }

  void name_inputs() {
    for (const auto& [name, value] : source_.inputs())
      listed_[id_of(value)] = unused(is_computed_name(name) ? name + "_" : name);
  }

  std::string next_name() {
    while (taken_.contains(fmt::format("v{}", context_.values))) ++context_.values;
    return fmt::format("v{}", context_.values++);
  }

  // Names a computed symbol, which the reader knows as `read`. Beside node ids it keeps the name
  // that plans and kernels have for it, which is the same in a loop and in its gradient.
  std::string name_symbol(Dim symbol, Dim read) {
    std::string name = context_.by_id ? symbol.str() : "";
    while (!is_computed_name(name) || context_.size_names.contains(name) ||
           !context_.computed_names.insert(name).second)
      name = fmt::format("_k{}", context_.sizes++);
    context_.symbols[symbol.str()] = read;
    context_.shown[read.str()] = Dim::symbol(name);
    return name;
  }

  // For a symbol that the reader has yet to make.
  std::string declare(Dim symbol) {
    return name_symbol(symbol, Dim::symbol("_unread" + symbol.str()));
  }

  // Sizes. Lowering removes symbols from the inputs' shapes, but not from the requirements.

  Dim in_listed_symbols(Dim size) const {
    return map_symbols(size, [&](const Atom* symbol) {
      const Dim same = to_dim(symbol);
      if (context_.symbols.contains(key_of(symbol)) || !source_.lowered()) return same;
      return without_quotients(context_.root->facts().simplify(same));
    });
  }

  bool can_spell(Dim size) const {
    bool known = true;
    for_each_atom(in_listed_symbols(size), [&](const Atom* atom) {
      known &= !atom->is_leaf() || context_.symbols.contains(key_of(atom));
    });
    return known;
  }

  // Gives each name in `size` a line, as far as their symbols have values by now.
  void print_names(Dim size) {
    std::set<const Atom*> seen;
    const auto is_done = [&](const Atom* atom) {
      return seen.contains(atom) || context_.symbols.contains(key_of(atom));
    };
    for_each_quotient(in_listed_symbols(size), is_done, [&](const Atom* atom) {
      seen.insert(atom);
      if (!atom->is_name() || !can_spell(atom->a / atom->b)) return;
      const std::string name = declare(Dim::symbol(key_of(atom)));
      const std::string line = fmt::format("size {} = {}\n", name, show(atom->a / atom->b).str());
      read(line);
      text_ += line;
      const Dim known = context_.symbols[key_of(atom)] = *evaluate(name).get<Dim>();
      if (!known.constant()) context_.shown.emplace(key_of(as_atom(known)), Dim::symbol(name));
    });
  }

  static Dim renamed(Dim size, const std::map<std::string, Dim>& symbols) {
    return map_symbols(size, [&](const Atom* symbol) {
      const auto found = symbols.find(key_of(symbol));
      return found != symbols.end() ? found->second : to_dim(symbol);
    });
  }

  Dim translate(Dim size) const { return renamed(in_listed_symbols(size), context_.symbols); }
  Dim show(Dim size) const { return renamed(translate(size), context_.shown); }

  // Reading back.

  Module& reader() { return region_ ? region_->module() : Module::of(reading_.graph); }
  Names& names() { return region_ ? region_->names() : reading_.names; }

  void read(const std::string& statement) {
    Lexer lexer(statement, "<printed>");
    read_block({lexer, reader(), names()}, region_ ? Block::region : Block::graph);
  }

  Argument evaluate(const std::string& expression) {
    Lexer lexer(expression, "<printed>");
    return ExpressionReader({lexer, reader(), names()}).expression();
  }

  // Expressions.

  std::string spell(const Argument& argument) const {
    return std::visit(
        Overloaded{
            [](Argument::None) -> std::string { return "none"; },
            [](bool x) -> std::string { return x ? "true" : "false"; },
            [](int64_t x) { return to_string(x); }, [](double x) { return to_string(x); },
            [&](Dim x) { return show(x).str(); }, [](DType x) { return std::string(name_of(x)); },
            [](const std::string& x) { return quote(x); },
            [&](const Value& x) { return listed_[id_of(x)]; },
            [](const Graph&) -> std::string { broken("a region is spelled with its operands"); },
            [&](const Argument::List& list) {
              std::vector<std::string> items;
              items.reserve(list.size());
              for (const Argument& item : list) items.push_back(spell(item));
              return fmt::format("[{}]", fmt::join(items, ", "));
            }},
        argument.held);
  }

  std::string spell_region(const Node& node, const RegionUse& use) {
    const Loop* loop = as<Loop>(node);
    return print(use.region, context_, [&](Printer& inner) {
      inner.print_region(*this, use, loop != nullptr ? loop->step : std::nullopt);
    });
  }

  // A region's literal stands for its operands and its step too.
  std::string spell_call(const Node& node) {
    const std::vector<RegionUse> uses = regions_of(node);
    auto use = uses.begin();
    std::vector<std::string> items;
    bool named = false;
    for (size_t i = 0; i < node.arguments.size(); ++i) {
      const auto& [name, fallback] = node.def->parameters[i];
      named |= fallback.has_value();
      if (node.arguments[i].is<Graph>()) {
        items.push_back(spell_region(node, *use++));
        ++i;
      } else if (fallback != node.arguments[i] && (uses.empty() || name != "step")) {
        items.push_back((named ? name + "=" : "") + spell(node.arguments[i]));
      }
    }
    return fmt::format("{}({})", node.def->name, fmt::join(items, ", "));
  }

  bool reads_back_as(const std::string& expression, const Map& wanted) {
    Argument result;
    try {
      result = evaluate(expression);
    } catch (const Error&) {
      return false;
    }
    const Map* got = result.is<Value>() ? as<Map>(*result.get<Value>()) : nullptr;
    return got != nullptr && got->op == wanted.op && got->dtype == wanted.dtype &&
           std::ranges::equal(got->operands, wanted.operands, [&](const Value& a, const Value& b) {
             return identical(a, copies_[id_of(b)]);
           });
  }

  std::string spell_node(const Node& node) {
    if (const Map* op = as<Map>(node)) {
      for (const bool bare_constants : {true, false}) {
        std::vector<std::string> operands;
        for (const Value& operand : op->operands) {
          const Constant* constant = bare_constants ? as<Constant>(operand) : nullptr;
          operands.push_back(constant != nullptr ? literal(*constant) : spell({operand}));
        }
        std::string expression = spell_map(*op, operands);
        if (reads_back_as(expression, *op)) return expression;
      }
    }
    return spell_call(node);
  }

  // Statements.

  std::string spell_port(const NamedValue& input, Type type) const {
    const std::string& local = listed_[id_of(input.value)];
    for (Dim& size : type.shape) size = show(size);
    return fmt::format("{}{}: {}", input.name, local == input.name ? "" : " as " + local,
                       type.str());
  }

  void print_statements() {
    for (const NamedValue& input : source_.inputs())
      copies_[id_of(input.value)] = *evaluate(listed_[id_of(input.value)]).get<Value>();
    print_ready_requirements();
    const std::vector<bool> live = source_.live();
    for (int id = 0; id < source_.size(); ++id) {
      if (!live[id] || as<Input>(source_.node(id)) != nullptr) continue;
      print_node(id);
      if (!source_.node(id).binds.empty()) print_ready_requirements();
    }
    for (const auto& [name, value] : source_.outputs()) {
      const std::string& local = listed_[id_of(value)];
      text_ += "output " + name + (local == name ? "" : " = " + local) + "\n";
    }
  }

  void print_ready_requirements() {
    for (size_t i = 0; i < waiting_.size(); ++i) {
      if (waiting_[i] && print_if_ready(source_.sizes().requirements()[i])) waiting_[i] = false;
    }
  }

  bool print_if_ready(const Requirement& requirement) {
    for (const Dim side : {requirement.condition.a, requirement.condition.b}) print_names(side);
    bool ready = can_spell(requirement.condition.a) && can_spell(requirement.condition.b);
    std::string message;
    for (const auto& part : requirement.message.parts) {
      if (const Dim* size = std::get_if<Dim>(&part)) {
        print_names(*size);
        ready &= can_spell(*size);
        const Dim shown = show(*size);
        message += shown.constant() ? shown.str() : "{" + shown.str() + "}";
      } else {
        message += double_braces(std::get<std::string>(part));
      }
    }
    if (!ready) return false;

    const auto& [relation, a, b] = requirement.condition;
    std::string line = "require " + Condition{relation, show(a), show(b)}.str();
    if (requirement.message.str() != default_message(requirement.condition).str()) {
      line += ", " + quote(message);
    }
    const std::vector<Requirement>& known = reader().sizes().requirements();
    const size_t before = known.size();
    read(line);
    if (known.size() > before) text_ += line + "\n";
    return true;
  }

  void print_origin(const Node& node) {
    if (!context_.origins) return;
    const Origin& origin = *node.origin;
    const auto part = [](std::string_view word, const std::string& text) {
      return text.empty() ? "" : fmt::format(" {} {}", word, quote(text));
    };
    std::string line = fmt::format("from {}{}{}{}\n", origin.op, origin.forward ? " backward" : "",
                                   part("at", origin.location), part("as", origin.name));
    if (line != origin_) text_ += origin_ = std::move(line);
  }

  void print_computed_size(int id, const ToSize& op) {
    copies_[id] = copies_[id_of(op.x)];
    listed_[id] = listed_[id_of(op.x)];
    const std::string expression = fmt::format("to_size({})", listed_[id]);
    const Dim read = context_.symbols[op.symbol.str()] = *evaluate(expression).get<Dim>();
    if (context_.shown.contains(read.str())) return;
    const std::string name = name_symbol(op.symbol, read);
    names().own[name] = {Binding::Kind::assigned, {read}};
    print_origin(source_.node(id));
    text_ += fmt::format("{} = {}\n", name, expression);
  }

  void print_new_sizes(const Shape& symbols) {
    std::vector<std::string> declared;
    for (const Dim symbol : symbols) {
      const Dim read = reader().sizes().fresh_symbol();
      names().own[declared.emplace_back(name_symbol(symbol, read))] = {Binding::Kind::assigned,
                                                                       {read}};
    }
    if (!declared.empty()) text_ += fmt::format("size {}\n", fmt::join(declared, ", "));
  }

  void print_node(int id) {
    const Node& node = source_.node(id);
    if (const auto* op = as<ToSize>(node)) return print_computed_size(id, *op);
    std::string& name = listed_[id];
    if (const auto* op = as<Constant>(node)) {
      name = fmt::format("constant({}, {})", literal(*op), name_of(op->dtype));
      copies_[id] = *evaluate(name).get<Value>();
      return;
    }

    print_new_sizes(node.binds);
    for (Argument argument : node.arguments) {
      for_each_leaf(argument, [&](const Argument& leaf) {
        if (const auto* size = leaf.get<Dim>()) print_names(*size);
      });
    }
    const std::string expression = spell_node(node);
    const Value copy = copies_[id] = *evaluate(expression).get<Value>();
    // Nodes that differ only in what the text cannot show read back as one.
    const auto [entry, fresh] = names_of_copies_.try_emplace(id_of(copy));
    if (fresh) {
      entry->second = context_.by_id ? unused(fmt::format("v{}", id)) : next_name();
      names().own[entry->second] = {Binding::Kind::assigned, {copy}};
      for (const Dim size : node.type.shape) print_names(size);
      Type type = copy.type();
      // The reader may have made a name of its own, which the text cannot show.
      bool is_shown = type.nesting >= 0;
      for (Dim& size : type.shape) {
        size = renamed(size, context_.shown);
        is_shown &= makeup_of(size).nesting == 0;
      }
      print_origin(node);
      text_ +=
          fmt::format("{}{} = {}\n", entry->second, is_shown ? ": " + type.str() : "", expression);
    }
    name = entry->second;
  }

  const Module& source_;
  Context context_;
  std::vector<bool> waiting_;
  std::string text_;
  std::string origin_;  ///< The latest `from` line.
  /// How the text refers to each node of the source.
  std::vector<std::string> listed_;
  std::set<std::string> taken_;

  Reading reading_;
  std::optional<RegionReader> region_;
  /// What each node of the source has become for the reader.
  std::vector<Value> copies_;
  std::map<int, std::string> names_of_copies_;
};

std::string print(const Graph& graph, bool by_id, bool origins) {
  Context context{&Module::of(graph), by_id, origins};
  return Printer::print(Module::of(graph), context, &Printer::print_graph);
}

}  // namespace
}  // namespace frit::text

namespace frit {

std::string Graph::str(bool origins) const { return text::print(*this, false, origins); }
std::string print_with_node_ids(const Graph& graph) { return text::print(graph, true, true); }

}  // namespace frit
