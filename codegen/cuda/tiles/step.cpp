#include "codegen/cuda/tiles/step.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "codegen/cuda/emit/scalar.h"
#include "fusion/kernel/folding.h"
#include "fusion/kernel/monomials.h"

namespace frit::cuda {
namespace {

bool contains(const std::vector<int>& list, int at) { return std::ranges::count(list, at) > 0; }

bool has_reciprocal(const Instruction& in) {
  return in.opcode == Opcode::constant &&
         std::isnormal(static_cast<float>(1 / to_double(in.number)));
}

class Step {
 public:
  Step(Unit& unit, Body& body, const Tiling& tiling, const Tiling::Pass& pass)
      : unit_(unit), body_(body), tiling_(tiling), pass_(pass) {
    for (const int at : pass.code) {
      if (code_[at].is(ScalarOp::select)) note_mask(code_[at]);
      if (code_[at].opcode == Opcode::check_index) note_check(at);
    }
  }

  void emit() {
    for (const int at : pass_.code) {
      if (tiling_.is_dot(at) || is_sum_of_lines(at))
        out_.line("float w{}[{}][{}];", at, tiling_.own_rows(), tiling_.own_places());
      if (!tiling_.is_dot(at)) continue;
      const int left = code_[at].operands[0];
      const int right = code_[at].operands[1];
      const bool is_turned = kernel_.varies_in_row(code_[left]);
      out_.line("dot_lines(w{}, tile{}, tile{});", at, tiling_.lines[is_turned ? right : left],
                tiling_.lines[is_turned ? left : right]);
    }
    emit_plainness();
    out_.open("if (is_plain)");
    emit_version(true);
    out_.otherwise();
    emit_version(false);
    out_.close();
    for (const int at : pass_.goals) {
      if (is_sum_of_lines(at)) out_.line("add_lines(a{0}, w{0}, tile{1});", at, tiling_.lines[at]);
    }
  }

 private:
  bool is_sum_of_lines(int at) const { return code_[at].is_reduction() && tiling_.is_line(at); }
  bool is_scan(int at) const { return code_[at].opcode == Opcode::scan; }

  // Whether a condition follows from tests whose sign changes along straight lines.
  bool is_of_places(int at) const {
    const Instruction& in = code_[at];
    if (in.opcode == Opcode::test) {
      return in.inputs.empty() && std::ranges::all_of(std::array{1, 2}, [&](int axis) {
               const std::optional<Dim> slope = slope_in(in.size, kernel_.axes[axis].index);
               return slope && slope->constant() && std::abs(*slope->constant()) < 1 << 16;
             });
    }
    return in.opcode == Opcode::map && in.dtype == boolean &&
           std::ranges::all_of(in.operands, [&](int x) { return is_of_places(x); });
  }

  // A mask puts a constant in place of a value, or the smaller of two constants.
  void note_mask(const Instruction& select) {
    const Instruction& then = code_[select.operands[1]];
    const Instruction& otherwise = code_[select.operands[2]];
    const bool drops_if = then.opcode == Opcode::constant;
    const bool drops_unless = otherwise.opcode == Opcode::constant;
    const int condition = select.operands[0];
    if ((!drops_if && !drops_unless) || !is_of_places(condition) ||
        !kernel_.varies_in_row(code_[condition]))
      return;
    masks_.emplace(condition, drops_if && drops_unless
                                  ? to_double(then.number) > to_double(otherwise.number)
                                  : drops_unless);
  }

  // An index that was clamped needs one test for the whole step.
  void note_check(int at) {
    const Instruction& in = code_[at];
    const std::optional<Extremes> index = extremes_of(kernel_, in.operands[0]);
    if (index && index->least >= 0 && in.predicate == none && is_invariant(in.size))
      checks_[at] = index->most;
  }

  bool is_checked(int bind) const {
    return std::ranges::any_of(checks_, [&](const auto& check) {
      return code_[check.first].operands == code_[bind].operands;
    });
  }

  void emit_plainness() {
    out_.line("// A plain step lies within both axes, and no mask drops any of its points.");
    out_.line("bool is_plain = first + {} <= {} && corner + {} <= {};", tiling_.swept,
              swept_extent(), 16 * tiling_.bands, unit_.size(kernel_.axes[1].extent));
    for (const auto& [at, most] : checks_)
      out_.line("is_plain &= {} < {};", most, unit_.size(code_[at].size));
    if (masks_.empty()) return;
    out_.open("if (const Index {} = corner, {} = first; is_plain)", kernel_.axes[1].index.str(),
              kernel_.axes[2].index.str());
    std::set<int> code;
    for (const auto& [at, keeps] : masks_) note_needs(at, code);
    std::map<int, std::string> outside;
    for (const int at : code) outside[at] = body_.value(at);
    body_.emit({code.begin(), code.end()}, {}, false);
    std::string plain;
    for (const auto& [at, keeps] : masks_)
      plain = both(plain, (keeps ? "" : "!") + body_.value(at));
    out_.line("is_plain = {};", plain);
    for (const int at : code) {
      if (code_[at].opcode == Opcode::test) emit_sign(code_[at]);
      body_.name(at, outside[at]);
    }
    out_.close();
  }

  void note_needs(int at, std::set<int>& needs) const {
    if (!needs.insert(at).second) return;
    for (const int operand : code_[at].operands) note_needs(operand, needs);
  }

  void emit_sign(const Instruction& in) {
    const auto reach = [&](int axis, int count) {
      return slope_in(in.size, kernel_.axes[axis].index).value().constant().value() * (count - 1);
    };
    const int64_t down = reach(1, 16 * tiling_.bands);
    const int64_t along = reach(2, tiling_.swept);
    const int64_t least = std::min<int64_t>(down, 0) + std::min<int64_t>(along, 0);
    out_.line("is_plain &= keeps_sign({}, {}, {});", unit_.size(in.size), least,
              down + along - least);
  }

  std::string swept_extent() { return unit_.size(kernel_.axes[2].extent); }

  void emit_version(bool is_plain) {
    std::vector<int> watched;
    std::vector<int> goals;
    for (const int at : pass_.goals) {
      const int x = code_[at].operands[0];
      if (is_scan(x)) continue;
      const auto follows = [&](int other) {
        return is_scan(other) && code_[other].operands[0] == x;
      };
      const bool is_watched =
          code_[at].reduces(Combiner::max) && std::ranges::any_of(pass_.code, follows);
      (is_watched ? watched : goals).push_back(at);
    }
    std::vector<int> kept;
    for (const int at : watched) {
      const int x = kept.emplace_back(code_[at].operands[0]);
      out_.line("float x{}[{}][{}];", x, tiling_.own_rows(), tiling_.own_places());
    }
    emit_loops(watched, is_plain, {}, kept);
    for (const int at : watched) emit_rise(at);
    emit_loops(goals, is_plain, kept, {});
  }

  // The values that are `at_hand` are in arrays, which an earlier call has `kept`.
  void emit_loops(const std::vector<int>& goals, bool is_plain, const std::vector<int>& at_hand,
                  const std::vector<int>& kept) {
    if (goals.empty()) return;
    std::map<int, std::string> known;
    for (const int at : pass_.code) {
      if (tiling_.is_dot(at)) known[at] = fmt::format("w{}[i][j]", at);
      if (is_scan(at)) known[at] = fmt::format("a{}[i]", at);
      if (is_plain && masks_.contains(at)) known[at] = masks_.at(at) ? "true" : "false";
      if (is_plain && checks_.contains(at)) known[at] = "true";
      if (contains(at_hand, at)) known[at] = fmt::format("x{}[i][j]", at);
    }
    for (const auto& [at, name] : known) body_.name(at, name);
    std::vector<int> results;
    for (const int at : goals) {
      const int result = code_[at].is_sink() ? at : term_of(at);
      if (!known.contains(result) && kernel_.varies_in_row(code_[result]))
        results.push_back(result);
    }
    std::ranges::sort(results);
    std::vector<int> of_place;
    std::vector<int> of_point;
    for (const int at : kernel_.needed_for(results, [&](int x) { return known.contains(x); }))
      ((code_[at].axes & held_axis) == 0 ? of_place : of_point).push_back(at);

    const std::string exists = is_plain ? "" : "exists";
    out_.open("EACH(j, {})", tiling_.own_places());
    if (is_plain) {
      out_.line("const Index {} = first + swept_place(j);", kernel_.axes[2].index.str());
    } else {
      out_.line("const bool exists = first + swept_place(j) < {};", swept_extent());
      out_.line("const Index {} = exists ? first + swept_place(j) : first;",
                kernel_.axes[2].index.str());
    }
    emit_points(of_place, is_plain, {"", exists, ""});
    out_.open("EACH(i, {})", tiling_.own_rows());
    out_.line("const Index {} = {};", kernel_.axes[1].index.str(),
              is_plain ? "corner + held_place(i)" : "held[i]");
    const std::string counts = is_plain ? "" : "exists && is_held[i]";
    emit_points(of_point, is_plain, {"", counts, counts});
    for (const int at : kept) out_.line("x{}[i][j] = {};", at, body_.value(at));
    for (const int at : goals) {
      if (!code_[at].is_sink()) accumulate(at, exists);
    }
    out_.close();
    out_.close();
  }

  // Whatever is computed here is rounded for a tensor core, so it may take cheaper instructions.
  void emit_points(const std::vector<int>& code, bool is_plain, const Guards& guards) {
    for (const int at : code) {
      const Instruction& in = code_[at];
      const auto operand = [&](int port) -> const Instruction& { return code_[in.operands[port]]; };
      const auto define = [&](const std::string& expression) {
        body_.define(at, rounded(in.dtype, fmt::format(fmt::runtime(expression),
                                                       body_.value(in.operands[0]))));
      };
      if (in.is(ScalarOp::exp) && in.dtype == f32 && operand(0).is(ScalarOp::sub)) {
        define("quick_exp({})");
      } else if (in.is(ScalarOp::tanh) && in.dtype == bf16) {
        define("quick_tanh({})");
      } else if (in.is(ScalarOp::div) && in.dtype != f64 && has_reciprocal(operand(1))) {
        define("{} * " + literal(1 / to_double(operand(1).number), f32));
      } else if (in.opcode == Opcode::map && fits_index(at)) {
        const std::string a = fmt::format("Index({})", body_.value(in.operands[0]));
        const std::string b = fmt::format("Index({})", body_.value(in.operands[1]));
        body_.define(at, in.is(ScalarOp::add) ? fmt::format("{} + {}", a, b)
                                              : apply(in.op, i64, i64, std::array{a, b}));
      } else if (in.opcode == Opcode::bind && is_plain && is_checked(at)) {
        body_.define(at, body_.value(in.operands[0]));
      } else {
        body_.emit({at}, guards, false);
      }
    }
  }

  // Whether it can be computed in the width of an index, as a clamped distance can.
  bool fits_index(int at) const {
    const Instruction& in = code_[at];
    if (in.dtype != i64) return false;
    if (in.opcode == Opcode::index) return true;
    const auto is_small = [&] {
      const std::optional<Extremes> range = extremes_of(kernel_, at);
      return range && std::in_range<int32_t>(range->least) && std::in_range<int32_t>(range->most);
    };
    if (in.opcode == Opcode::constant) return is_small();
    return (in.is(ScalarOp::minimum) || in.is(ScalarOp::maximum) ||
            (in.is(ScalarOp::add) && is_small())) &&
           std::ranges::all_of(in.operands, [&](int x) { return fits_index(x); });
  }

  int term_of(int at) const {
    const int term = code_[at].operands[0];
    if (!tiling_.is_line(at)) return term;
    const std::vector<int>& factors = code_[term].operands;
    return before_rounding(kernel_, factors[tiling_.is_line(factors[0]) ? 1 : 0], tiling_.dtype);
  }

  void accumulate(int at, const std::string& exists) {
    const Instruction& in = code_[at];
    std::string term = body_.value(term_of(at));
    if (!exists.empty())
      term = fmt::format("exists ? {} : {}", term,
                         literal(identity_of(*in.combiner, in.dtype), in.dtype));
    if (tiling_.is_line(at)) return out_.line("w{}[i][j] = {};", at, term);
    out_.line("a{0}[i] = {1}::merge(a{0}[i], {2});", at, unit_.combiner(*in.combiner, in.dtype),
              term);
  }

  // As the running maximum may lag, most steps need no exchange between threads, and no rescaling.
  void emit_rise(int largest) {
    const int scan = *std::ranges::find_if(pass_.code, [&](int at) {
      return is_scan(at) && code_[at].operands == code_[largest].operands;
    });
    out_.line("bool rises{} = false;", scan);
    out_.line("EACH(i, {0}) rises{1} |= a{2}[i] - a{1}[i] > {3};", tiling_.own_rows(), scan,
              largest, most_lag);
    out_.open("if (__any_sync(~0u, rises{})) EACH(i, {})", scan, tiling_.own_rows());
    out_.line("const float top = across_row<{}>(a{}[i]), old = a{}[i];",
              unit_.combiner(Combiner::max, f32), largest, scan);
    out_.line("if (top - old > {}) a{}[i] = top;", most_lag, scan);
    out_.line("const float factor = quick_exp(old - a{}[i]);", scan);
    for (const int at : pass_.goals) {
      if (code_[at].reduces(Combiner::sum) && running_maximum_of(kernel_, at) == scan)
        out_.line("{}{} *= factor;", each_element_of(tiling_, at), element_of(tiling_, at));
    }
    out_.close();
  }

  Unit& unit_;
  Body& body_;
  const Tiling& tiling_;
  const Tiling::Pass& pass_;
  const Kernel& kernel_ = tiling_.kernel;
  const std::vector<Instruction>& code_ = kernel_.code;
  Writer& out_ = unit_.out;
  // By condition: its value where it keeps a point.
  std::map<int, bool> masks_;
  // By check: the largest index that it can be given.
  std::map<int, int64_t> checks_;
};

}  // namespace

void emit_step(Unit& unit, Body& body, const Tiling& tiling, const Tiling::Pass& pass) {
  Step(unit, body, tiling, pass).emit();
}

int before_rounding(const Kernel& kernel, int at, DType dtype) {
  const auto source = [&](int x, DType from, DType to) {
    const Instruction& in = kernel.code[x];
    return in.is(ScalarOp::cast) && in.dtype == to && kernel.code[in.operands[0]].dtype == from
               ? in.operands[0]
               : x;
  };
  return source(source(at, dtype, f32), f32, dtype);
}

int running_maximum_of(const Kernel& kernel, int at) {
  for (const int read : kernel.needed_for({at})) {
    if (kernel.code[read].opcode == Opcode::scan) return read;
  }
  return none;
}

std::string element_of(const Tiling& tiling, int at) {
  return fmt::format("a{}[i]{}", at, tiling.is_line(at) ? "[j]" : "");
}

std::string each_element_of(const Tiling& tiling, int at) {
  return tiling.is_line(at) ? fmt::format("EACH(j, {}) ", tiling.depth(tiling.lines[at]) / 4) : "";
}

}  // namespace frit::cuda
