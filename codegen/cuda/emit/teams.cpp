// The pointwise, resident and streamed strategies, for rows and for columns.
//
// Control flow is the same for all threads of a block, so that shuffles and barriers are safe
// anywhere. A thread with nothing to do is not `live`, and takes part with identities.
//
// A split row takes a launch, or phase, for each pass: it merges the partial results of the earlier
// passes, runs its own over one chunk, stores its partials and stops.

#include <algorithm>

#include "codegen/cuda/emit/accumulator.h"
#include "codegen/cuda/emit/sweeps.h"

namespace frit::cuda {
namespace {

using Kind = Argument::Kind;

class TeamsEmitter {
 public:
  TeamsEmitter(const Nest& nest, const Strategy& strategy)
      : nest_(nest),
        code_(nest.kernel.code),
        unit_(nest, strategy),
        out_(unit_.out),
        body_(unit_),
        streamed_(strategy.kind == Strategy::Kind::streamed),
        chunked_(strategy.kind != Strategy::Kind::resident) {}

  Source emit() {
    const bool strides_grid = nest_.memory == Memory::general;
    out_.line("int member = threadIdx.y, members = blockDim.y;");
    if (strides_grid) {
      out_.open("for (Index block = blockIdx.x; block < {}; block += gridDim.x)",
                unit_.argument(Kind::blocks));
    } else {
      out_.line("const Index block = blockIdx.x;");
    }
    stop_ = strides_grid || nest_.has_totals() ? "continue" : "return";
    find_chunk();
    nest_.has_totals() ? rows_of_part() : one_row();
    if (strides_grid) out_.close();

    Source source = unit_.finish();
    source.phases = last_phase() + 1;
    source.ends_unsplit = !nest_.order.passes.empty() && reduces(nest_.order.passes.size() - 1);
    return source;
  }

 private:
  std::vector<int> scans_in(const std::vector<int>& among) const {
    return nest_.kernel.find_all(among,
                                 [](const Instruction& in) { return in.opcode == Opcode::scan; });
  }
  // One for each state.
  std::vector<int> reductions_of(size_t pass) const {
    std::vector<int> all =
        nest_.kernel.find_all(nest_.order.goals[pass], &Instruction::is_reduction);
    std::erase_if(all, [&](int at) { return sharing_a_state(nest_.kernel, at).front() != at; });
    return all;
  }
  bool reduces(size_t pass) const { return !reductions_of(pass).empty(); }

  // A pass with a scan takes a phase before its own, in which each chunk is summed.
  bool sums_chunks(size_t pass) const {
    return !scans_in(nest_.order.passes[pass]).empty() && !has_nested_scans(nest_.kernel);
  }
  int last_phase() const {
    int phases = 0;
    for (size_t pass = 0; pass < nest_.order.passes.size(); ++pass)
      phases += static_cast<int>(reduces(pass)) + static_cast<int>(sums_chunks(pass));
    return phases;
  }

  void for_each(const std::vector<int>& accumulators, void (Accumulator::*action)()) {
    for (const int at : accumulators) (Accumulator(unit_, body_, at).*action)();
  }
  Guards step_guards() const { return {"live", "live", "live", nest_.has_partial_vectors()}; }

  void find_chunk() {
    const std::string steps = unit_.size(nest_.steps());
    if (!chunked_) return out_.line("const Index group = block, begin = 0, end = {};", steps);
    out_.line("const Index group = divide(block, {0}), chunk = block - group * {0}.value;",
              unit_.argument(Kind::chunks));
    out_.line("const Index begin = chunk * {0}, end = min(begin + {0}, Index({1}));",
              unit_.argument(Kind::span), steps);
  }

  void one_row() {
    out_.line("const Index first_row = group * Index(blockDim.z);");
    row();
  }

  void rows_of_part() {
    std::vector<Total> totals;
    for (int at = 0; at < code_.size() && !streamed_; ++at) {
      if (code_[at].opcode == Opcode::total) totals.emplace_back(unit_, body_, at).declare();
    }
    out_.line("const Index teams = blockDim.z;");
    out_.open("for (Index first_row = group * teams; first_row < {}; first_row += ({}) * teams)",
              unit_.size(nest_.rows()), unit_.size(nest_.kernel.parts));
    row();
    out_.close();
    if (streamed_) return;
    out_.heading("The first team writes the totals of the block's part.");
    open_steps("begin", "threadIdx.z == 0");
    for (Total& total : totals) total.store(step_guards());
    out_.close();
  }

  // Declares the indices of the kept or of the reduced axes, from their flat `number`.
  void find_indices(const std::string& number, bool reduced) {
    std::vector<std::string> names;
    std::vector<Dim> counts;
    for (size_t axis = 0; axis < nest_.kernel.axes.size(); ++axis) {
      if (nest_.kernel.axes[axis].reduced != reduced) continue;
      names.push_back(nest_.kernel.axes[axis].index.str());
      counts.push_back(nest_.count(axis));
    }
    const bool vectors = nest_.last().reduced == reduced && nest_.width > 1;
    if (vectors) names.back() = "vector";
    unit_.split_number(number, names, counts);
    if (!vectors) return;
    std::string shift;
    if (nest_.lead != none) {
      const Instruction& lead = code_[nest_.lead];
      shift = fmt::format(" - skew_of<{}>(&{}[{}])", nest_.width, unit_.buffer(lead.buffer),
                          unit_.size(lead.size - nest_.last().index));
    }
    out_.line("const Index {} = vector * {}{};", nest_.last().index.str(), nest_.width, shift);
  }

  // Whether a streamed row has a loop without guards, for where every element is live.
  bool has_whole_blocks() const {
    return streamed_ && nest_.memory != Memory::general &&
           (!nest_.has_partial_vectors() || nest_.kernel.reduced_axes() == nest_.last_axis());
  }

  void find_whole_end() {
    const std::string whole =
        nest_.has_partial_vectors()
            ? fmt::format("min(end, {})", unit_.size(nest_.last().extent / nest_.width))
            : "end";
    out_.line("const Index whole_end = (first_row + int(blockDim.z)) * ACROSS <= {} ? {} : 0;",
              unit_.size(nest_.rows()), whole);
  }

  void row() {
    if (has_whole_blocks()) find_whole_end();
    out_.line("const Index seat = {};",
              nest_.has_columns() ? "(first_row + int(threadIdx.z)) * ACROSS + int(threadIdx.x)"
                                  : "first_row + int(threadIdx.z)");
    out_.line("const bool has_row = seat < {};", unit_.size(nest_.rows()));
    out_.line("const Index row = has_row ? seat : {} - 1;", unit_.size(nest_.rows()));
    find_indices("row", false);
    if (std::ranges::any_of(code_, &Instruction::per_row)) {
      std::string writes =
          chunked_ ? "has_row && member == 0 && chunk == 0" : "has_row && member == 0";
      if (streamed_)
        writes +=
            fmt::format(" && ({0} < 0 || {0} == {1})", unit_.argument(Kind::phase), last_phase());
      out_.line("const bool writes_row = {};", writes);
    }

    const Residency residency = streamed_ ? Residency() : residency_of(nest_);
    for (const int at : residency.held) body_.hold(at);
    for (size_t stage = 0; stage < nest_.order.rows.size(); ++stage) {
      body_.emit(nest_.order.rows[stage], {"", "has_row", "writes_row"}, true);
      if (stage == nest_.order.passes.size()) break;
      out_.heading(fmt::format("Pass {}.", stage + 1));
      const std::vector<int> reductions = reductions_of(stage);
      for_each(reductions, &Accumulator::declare);
      streamed_ ? streamed_pass(stage) : resident_pass(residency.sweeps[stage], reductions);
      for_each(reductions, &Accumulator::finish);
    }
  }

  // Opens the loop over the steps in hand, from step `first` on.
  void open_steps(const std::string& first, const std::string& present) {
    out_.open("EACH(k, {})", unit_.strategy.vectors);
    out_.line("const Index next = {} + k * members + member, step = {};", first,
              whole_ ? "next" : "next < end ? next : 0");
    find_indices("step", true);
    if (whole_) {
      out_.line("const unsigned live = {};",
                nest_.has_partial_vectors() ? (1 << nest_.width) - 1 : 1);
    } else if (nest_.has_partial_vectors()) {
      out_.line("const unsigned live = {} && next < end ? inside<{}>({}, {}) : 0;", present,
                nest_.width, nest_.last().index.str(), unit_.size(nest_.last().extent));
    } else {
      out_.line("const bool live = {} && next < end;", present);
    }
  }

  void sweep(const Sweep& sweep, const std::string& first, bool summing) {
    for (const std::vector<int>* code : {&sweep.loads, &sweep.rest}) {
      if (code->empty()) continue;
      open_steps(first, "has_row");
      body_.emit(*code, step_guards(), false, summing);
      out_.close();
    }
  }

  void resident_pass(const Sweep& steps, const std::vector<int>& reductions) {
    if (unit_.strategy.vectors > 2) out_.line("forget(member);");
    for_each(scans_in(steps.rest), &Accumulator::declare);
    sweep(steps, "begin", false);
    for_each(reductions, &Accumulator::merge_team);
  }

  void stream(const std::vector<int>& wanted, const std::vector<int>& accumulators, bool summing) {
    const Sweep steps = sweep_for(nest_, wanted);
    const auto block = [&](bool whole) {
      whole_ = whole;
      for (const int at : steps.loads) body_.hold(at);
      for_each(accumulators, &Accumulator::begin_block);
      sweep(steps, "first", summing);
      for_each(accumulators, &Accumulator::end_block);
      for (const int at : steps.loads) body_.release(at);
    };
    const std::string stride = fmt::format("{} * members", unit_.strategy.vectors);
    out_.line("#pragma unroll 1");
    out_.open("for (Index first = begin; first < end; first += {})", stride);
    if (has_whole_blocks()) {
      // A shifted row's first vector begins before it.
      out_.line("#pragma unroll 1");
      out_.open("for (; {1}first + {0} <= whole_end; first += {0})", stride,
                nest_.lead != none ? "first > 0 && " : "");
      block(true);
      out_.close();
      out_.line("if (first >= end) break;");
    }
    block(false);
    out_.close();
  }

  // Accumulates over the chunk up to the next phase, and in later ones over `chunks` partials.
  void phase(const std::vector<int>& accumulators, const std::string& chunks,
             const std::function<void()>& accumulate) {
    out_.open("if ({} <= {})", unit_.argument(Kind::phase), phase_);
    accumulate();
    out_.otherwise();
    out_.line("#pragma unroll 1");
    out_.open("for (Index other = member; other < {}; other += members)", chunks);
    for_each(accumulators, &Accumulator::merge_partial);
    out_.close();
    out_.close();
    for_each(accumulators, &Accumulator::merge_team);
    out_.open("if (phase == {})", phase_++);
    for_each(accumulators, &Accumulator::store_partial);
    out_.line("{};", stop_);
    out_.close();
  }

  void streamed_pass(size_t pass) {
    const std::vector<int> reductions = reductions_of(pass);
    const std::vector<int> scans = scans_in(nest_.order.passes[pass]);
    // The phase that sums chunks for a scan comes first, though it is written inside the pass's
    // own.
    const int summing_phase = sums_chunks(pass) ? phase_++ : none;
    const auto run = [&] {
      for_each(scans, &Accumulator::declare);
      if (summing_phase != none) {
        const int resumed = std::exchange(phase_, summing_phase);
        out_.open("if ({} >= 0)", unit_.argument(Kind::phase));
        phase(scans, "chunk", [&] { stream(scans, scans, true); });
        out_.close();
        phase_ = resumed;
      }
      stream(nest_.order.goals[pass], reductions, false);
    };
    reductions.empty() ? run() : phase(reductions, unit_.argument(Kind::splits), run);
  }

  const Nest& nest_;
  const std::vector<Instruction>& code_;
  Unit unit_;
  Writer& out_;
  Body body_;
  bool streamed_;
  bool chunked_;
  bool whole_ = false;
  const char* stop_ = nullptr;
  int phase_ = 0;
};

}  // namespace

Source emit_teams(const Nest& nest, const Strategy& strategy) {
  return TeamsEmitter(nest, strategy).emit();
}

}  // namespace frit::cuda
