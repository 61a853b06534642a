#include "codegen/cuda/tiles/emit.h"

#include <algorithm>
#include <limits>

#include "codegen/cuda/emit/scalar.h"
#include "codegen/cuda/tiles/step.h"
#include "support/rounding.h"

namespace frit::cuda {
namespace {

class Emitter {
 public:
  Emitter(const Tiling& tiling, Memory memory)
      : tiling_(tiling),
        unit_(nest_, {Strategy::Kind::sweep, memory, tiling.most_depth, tiling.threads()}) {}

  Source emit() {
    place_block();
    find_range();
    emit_rows(false);
    declare_tiles(tiling_.held_matrices, tiling_.held(), "ROOM");
    out_.open("if (from < to)");
    fetch(tiling_.held_matrices, "tile", held_, "first_held");
    out_.close();
    for (const Tiling::Pass& pass : tiling_.passes) {
      out_.heading(fmt::format("Pass {}", &pass - tiling_.passes.data() + 1));
      const std::vector<int> states = declare_states(pass);
      emit_loop(pass);
      if (can_split_) merge_chunks(states);
      finish(pass);
      emit_rows(true);
    }
    Source source = unit_.finish();
    source.shared_bytes = tiling_.shared_bytes();
    source.phases = 2;
    source.ends_unsplit = true;
    return source;
  }

 private:
  std::string size(Dim size) { return unit_.size(size); }
  void open_rows() {
    out_.open("EACH(i, {})", tiling_.own_rows());
    out_.line("const Index {} = held[i];", held_.index.str());
  }

  void place_block() {
    const Dim blocks = divide_up(held_.extent, tiling_.held());
    out_.line("const Index group = divide(Index(blockIdx.x), {});",
              unit_.argument(Argument::Kind::chunks));
    out_.line("const Index chunk = blockIdx.x - group * chunks.value;");
    unit_.split_number("group", {"item", "block"}, {kernel_.axes[0].extent, blocks});
    // Under a causal mask the last rows and the first columns have the most work, so they go first.
    out_.line("const Index first_held = {} * {};",
              holds_rows(kernel_) ? fmt::format("({} - 1 - block)", size(blocks)) : "block",
              tiling_.held());
    out_.line("const Index corner = first_held + WARP * {};", 16 * tiling_.bands);
    out_.line("Index held[{}];", tiling_.own_rows());
    out_.line("bool is_held[{}];", tiling_.own_rows());
    out_.open("EACH(i, {})", tiling_.own_rows());
    out_.line("is_held[i] = corner + held_place(i) < {};", size(held_.extent));
    out_.line("held[i] = is_held[i] ? corner + held_place(i) : first_held;");
    out_.close();
  }

  void find_range() {
    out_.heading("What the block sweeps over");
    const auto ranges = std::ranges::find_if(
        kernel_.buffers, [](const Parameter& x) { return x.range_offset.has_value(); });
    const std::string extent = size(swept_.extent);
    if (ranges == kernel_.buffers.end()) {
      out_.line("Index from = 0, to = {};", extent);
    } else {
      out_.line("const Index end_held = min(first_held + {}, Index({}));", tiling_.held(),
                size(held_.extent));
      out_.line("Index from = {}, to = 0;", extent);
      const bool is_own = holds_rows(kernel_);
      out_.line("#pragma unroll {}", is_own ? 1 : 8);
      out_.open("for (Index row = {}THREAD; row < {}; row += THREADS)",
                is_own ? "first_held + " : "", is_own ? "end_held" : extent);
      out_.line("const i64* const range = {} + ({});",
                unit_.buffer(static_cast<int>(ranges - kernel_.buffers.begin())),
                size(ranges->range_offset.value()));
      out_.line("// A row that is all masked gives what it would with nothing skipped.");
      out_.line("const bool is_empty = range[0] >= range[1];");
      out_.line("const Index low = is_empty ? 0 : range[0], high = is_empty ? {} : range[1];",
                size((is_own ? swept_ : held_).extent));
      out_.line_if(is_own ? "" : "low < end_held && high > first_held",
                   is_own ? "from = min(from, low), to = max(to, high);"
                          : "from = min(from, row), to = max(to, row + 1);");
      out_.close();
      out_.line("join_ranges(from, to);");
      out_.line("from -= from % {};", tiling_.swept);
    }
    if (!can_split_) return;
    out_.line("from = max(from, chunk * {});", unit_.argument(Argument::Kind::span));
    out_.line("to = {} == 1 ? 0 : min(to, (chunk + 1) * span);",
              unit_.argument(Argument::Kind::phase));
  }

  // What is the same along the swept axis, as far as it can be known by now.
  void emit_rows(bool may_store) {
    std::vector<int> of_rows;
    std::vector<int> lines;
    for (int at = 0; at < code_.size(); ++at) {
      const Instruction& in = code_[at];
      if (is_done_[at] || kernel_.varies_in_row(in) || in.is_reduction() ||
          (in.is_sink() && !may_store) ||
          !std::ranges::all_of(in.inputs, [&](int x) -> bool { return is_done_[x]; }))
        continue;
      is_done_[at] = true;
      if (tiling_.is_line(at)) {
        if (in.is_sink()) lines.push_back(at);
      } else if (in.axes <= 1) {
        body_.emit({at}, {}, true);
      } else {
        of_rows.push_back(at);
      }
    }
    const std::vector<int> values =
        kernel_.find_all(of_rows, [](const Instruction& in) { return !in.is_sink(); });
    for (const int at : values) {
      out_.line("{} h{}[{}];",
                code_[at].opcode == Opcode::bind ? "Index" : register_type(code_[at].dtype), at,
                tiling_.own_rows());
    }
    if (of_rows.empty() && lines.empty()) return;
    open_rows();
    body_.emit(of_rows, {"", "is_held[i]", "is_held[i] && LANE % 4 == 0"}, false);
    for (const int at : values) {
      out_.line("h{}[i] = {};", at, body_.value(at));
      body_.name(at, fmt::format("h{}[i]", at));
    }
    for (const int at : lines) store_line(at);
    out_.close();
  }

  void store_line(int at) {
    const Instruction& in = code_[at];
    const int value = before_rounding(kernel_, in.operands[0], in.dtype);
    std::vector<int> code;
    for (int link = value; !code_[link].is_reduction();
         link =
             *std::ranges::find_if(code_[link].operands, [&](int x) { return tiling_.is_line(x); }))
      code.insert(code.begin(), link);
    const int count = tiling_.depth(in.buffer) / 4;
    out_.open("if (is_held[i])");
    out_.line("float line[{}];", count);
    out_.open("EACH(j, {})", count);
    body_.emit(code, {}, false);
    out_.line("line[j] = {};", body_.value(value));
    out_.close();
    const Parameter& matrix = kernel_.buffers[in.buffer];
    out_.line("store_line<Cores_{}>(&{}, {}, {}, line);", name_of(in.dtype), body_.place(at),
              size(matrix.line_step.value()), size(matrix.shape.back()));
    out_.close();
  }

  void declare_tiles(std::span<const int> matrices, int count, const std::string& base,
                     const std::string& name = "tile") {
    for (size_t at = 0; at < matrices.size(); ++at) {
      const int offset = tiling_.bytes(matrices.first(at), count);
      out_.line("const Tile<Cores_{}, {}, {}> {}{}{{{}{}}};", name_of(tiling_.dtype), count,
                tiling_.depth(matrices[at]), name, matrices[at], base,
                offset == 0 ? "" : fmt::format(" + {}", offset));
    }
  }

  void fetch(const std::vector<int>& matrices, const std::string& name, const Axis& axis,
             const std::string& first) {
    for (const int matrix : matrices) {
      const Dim offset = std::ranges::find(code_, matrix, &Instruction::buffer)->size;
      const auto spell = [&](Dim index) { return index == axis.index ? first : index.str(); };
      out_.line("{}{}.fetch({} + ({}), {}, {} - {}, {});", name, matrix, unit_.buffer(matrix),
                unit_.size(offset, spell), size(slope_in(offset, axis.index).value()),
                size(axis.extent), first, size(kernel_.buffers[matrix].shape.back()));
    }
  }

  bool is_last_of_scan(int at) const { return code_[code_[at].operands[0]].opcode == Opcode::scan; }

  // The running maxima come first.
  std::vector<int> declare_states(const Tiling::Pass& pass) {
    std::vector<int> states = kernel_.find_all(
        pass.code, [](const Instruction& in) { return in.opcode == Opcode::scan; });
    std::ranges::copy_if(pass.goals, std::back_inserter(states),
                         [&](int at) { return code_[at].is_reduction() && !is_last_of_scan(at); });
    for (const int at : states) {
      const Instruction& in = code_[at];
      const Number initial = in.opcode == Opcode::scan
                                 ? Number(double{std::numeric_limits<float>::lowest()})
                                 : identity_of(*in.combiner, in.dtype);
      out_.line("{} a{}[{}]{};", register_type(in.dtype), at, tiling_.own_rows(),
                tiling_.is_line(at) ? fmt::format("[{}]", width_of(at)) : "");
      out_.line("EACH(i, {}) {}{} = {};", tiling_.own_rows(), each_element_of(tiling_, at),
                element_of(tiling_, at), literal(initial, in.dtype));
    }
    return states;
  }

  int width_of(int at) const {
    return tiling_.is_line(at) ? tiling_.depth(tiling_.lines[at]) / 4 : 1;
  }

  void emit_loop(const Tiling::Pass& pass) {
    const int stage = tiling_.bytes(pass.matrices, tiling_.swept);
    const std::string base =
        fmt::format("ROOM + {}", tiling_.bytes(tiling_.held_matrices, tiling_.held()));
    out_.open("if (from < to)");
    out_.line("unsigned now = {0}, next = {0} + {1};", base, stage);
    declare_tiles(pass.matrices, tiling_.swept, "now", "opening");
    fetch(pass.matrices, "opening", swept_, "from");
    out_.line("#pragma unroll 1");
    out_.open("for (Index first = from; first < to; first += {})", tiling_.swept);
    out_.line("await_tiles();");
    declare_tiles(pass.matrices, tiling_.swept, "now");
    out_.open("if (const Index ahead = first + {}; ahead < to)", tiling_.swept);
    declare_tiles(pass.matrices, tiling_.swept, "next", "coming");
    fetch(pass.matrices, "coming", swept_, "ahead");
    out_.close();
    out_.line("const unsigned spent = now;");
    out_.line("now = next, next = spent;");
    out_.line("if (corner >= {}) continue;", size(held_.extent));
    emit_step(unit_, body_, tiling_, pass);
    out_.close();
    if (&pass != &tiling_.passes.back()) out_.line("__syncthreads();");
    out_.close();
  }

  void merge_chunks(const std::vector<int>& states) {
    const auto partial = [&](int at, const char* chunk) {
      const DType dtype = code_[at].dtype;
      const int count = tiling_.own_rows() * width_of(at);
      return fmt::format(
          "{}[((i64(group) * {} + {}) * {} + {}) * THREADS + THREAD]",
          unit_.partials(at, register_type(dtype),
                         count * tiling_.threads() * static_cast<int>(size_of(dtype))),
          unit_.argument(Argument::Kind::splits), chunk, count,
          tiling_.is_line(at) ? fmt::format("i * {} + j", width_of(at)) : "i");
    };
    out_.heading("Where blocks share the swept axis, a second launch merges their states in order");
    out_.open("if (phase == 0)");
    out_.open("EACH(i, {}) if (is_held[i])", tiling_.own_rows());
    for (const int at : states) {
      out_.line("{}{} = {};", each_element_of(tiling_, at), partial(at, "chunk"),
                element_of(tiling_, at));
    }
    out_.close();
    out_.line("return;");
    out_.close();
    out_.line("#pragma unroll 1");
    out_.open("for (Index part = 0; phase == 1 && part < {}; ++part) EACH(i, {}) if (is_held[i])",
              unit_.argument(Argument::Kind::splits), tiling_.own_rows());
    for (const int at : states) {
      const Instruction& in = code_[at];
      const std::string own = element_of(tiling_, at);
      const int scan = running_maximum_of(kernel_, at);
      if (scan == at) {
        out_.line("const float top{} = max({}, {});", at, own, partial(at, "part"));
        out_.line("const float mine{0} = quick_exp({1} - top{0});", at, own);
        out_.line("const float theirs{0} = quick_exp({1} - top{0});", at, partial(at, "part"));
        out_.line("{} = top{};", own, at);
      } else if (scan != none) {
        out_.line("{0}{1} = {1} * mine{2} + {3} * theirs{2};", each_element_of(tiling_, at), own,
                  scan, partial(at, "part"));
      } else {
        out_.line("{0}{1} = {2}::merge({1}, {3});", each_element_of(tiling_, at), own,
                  unit_.combiner(*in.combiner, in.dtype), partial(at, "part"));
      }
    }
    out_.close();
  }

  void finish(const Tiling::Pass& pass) {
    for (const int at : pass.goals) {
      const Instruction& in = code_[at];
      if (in.is_sink()) continue;
      is_done_[at] = true;
      body_.name(at, element_of(tiling_, is_last_of_scan(at) ? in.operands[0] : at));
      if (tiling_.is_line(at) || is_last_of_scan(at)) continue;
      out_.line("EACH(i, {0}) a{1}[i] = across_row<{2}>(a{1}[i]);", tiling_.own_rows(), at,
                unit_.combiner(*in.combiner, in.dtype));
    }
  }

  const Tiling& tiling_;
  const Kernel& kernel_ = tiling_.kernel;
  const std::vector<Instruction>& code_ = kernel_.code;
  const Axis& held_ = kernel_.axes[1];
  const Axis& swept_ = kernel_.axes[2];
  const bool can_split_ = tiling_.passes.size() == 1;
  // It takes one element at a time.
  const Nest nest_{kernel_, Memory::general};
  Unit unit_;
  Body body_{unit_};
  Writer& out_ = unit_.out;
  std::vector<bool> is_done_ = std::vector<bool>(code_.size());
};

}  // namespace

Source emit_sweep(const Tiling& tiling, Memory memory) { return Emitter(tiling, memory).emit(); }

}  // namespace frit::cuda
