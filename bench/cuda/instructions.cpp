#include "bench/cuda/instructions.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <optional>
#include <set>
#include <sstream>
#include <tuple>
#include <utility>
#include <vector>

#include "support/fail.h"
#include "tests/standin/client.h"

namespace frit::bench {
namespace {

// The toolkit's comes first, and then that of ./dev's wheel.
constexpr auto disassembler =
    "PATH=\"" FRIT_CUDA_BIN
    ":$(echo "
    "\"${XDG_CACHE_HOME:-$HOME/.cache}\"/frit/venv/lib/python3*/site-packages/nvidia/cu13/bin)"
    ":$PATH\" nvdisasm --print-code --print-line-info-ptx --no-dataflow";

std::string disassemble(const std::string& cubin) {
  const int file = memfd_create("cubin", 0);
  if (write(file, cubin.data(), cubin.size()) != cubin.size()) fail("cannot write a cubin");
  // NOLINTNEXTLINE(bugprone-command-processor): the shell looks for the program.
  FILE* output = popen(fmt::format("{} /dev/fd/{}", disassembler, file).c_str(), "r");
  if (output == nullptr) fail("cannot start a shell");
  std::string text;
  for (int letter = 0; (letter = std::fgetc(output)) != EOF;) text += static_cast<char>(letter);
  close(file);
  if (pclose(output) != 0) {
    fail(
        "nvdisasm is missing or failed: `./dev test` installs it, and so does `pip install "
        "nvidia-cuda-nvdisasm`, whose nvidia/cu13/bin must then be on PATH");
  }
  return text;
}

// The PTX line of each instruction.
using BasicBlock = std::vector<uint32_t>;

// Leaves out what the assembler adds for rare cases: its subroutines, as for a subnormal divisor,
// with the blocks that call them, and its copies of shuffles for a warp that has diverged. Both
// come after the kernel's own code.
std::vector<BasicBlock> blocks_of(const std::string& listing) {
  std::vector<BasicBlock> blocks(1);
  uint32_t source_line = 0;
  bool calls = false;
  std::set<std::string> for_diverged;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line) && !line.starts_with("$__internal");) {
    const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
    if (has(" BRA.DIV"))
      for_diverged.insert(line.substr(line.find(".L"), line.rfind(')') - line.find(".L")) + ":");
    if (for_diverged.contains(line)) break;
    if (has("//## File")) {
      source_line = std::stoul(line.substr(line.rfind(' ')));
    } else if (has("/*") && !has(" NOP")) {
      blocks.back().push_back(source_line);
      calls |= has(" CALL.");
    }
    if (line.starts_with(".L") || has(" BRA") || has(" EXIT")) {
      if (std::exchange(calls, false)) blocks.pop_back();
      blocks.emplace_back();
    }
  }
  std::erase(blocks, BasicBlock());
  return blocks;
}

struct Machine {
  std::vector<std::string> code;
  std::map<std::string, size_t> labels;

  explicit Machine(const std::string& listing) {
    std::istringstream lines(listing);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(".L")) labels[line.substr(0, line.find(':'))] = code.size();
      if (line.find("/*") != std::string::npos && line.ends_with(';')) code.push_back(line);
    }
  }
  bool has(size_t at, const char* text) const { return code[at].find(text) != std::string::npos; }
  std::optional<size_t> target(size_t at) const {
    if (!has(at, " BRA") || has(at, " BRA.DIV")) return {};
    const size_t start = code[at].find(".L");
    return labels.at(code[at].substr(start, code[at].rfind(')') - start));
  }
};

struct Path {
  int products = 0, fetches = 0, others = 0;

  bool beats(const Path& x) const {
    return std::tie(products, fetches, x.others) > std::tie(x.products, x.fetches, others);
  }
};

// From `first` to the branch at `last`, by forward branches only.
Path best_path(const Machine& machine, size_t first, size_t last) {
  std::map<size_t, Path> best{{first, {}}};
  for (auto from = best.begin(); from != best.end() && from->first <= last; ++from) {
    auto [at, path] = *from;
    ++(machine.has(at, " HMMA") ? path.products : path.others);
    path.fetches += machine.has(at, " LDGSTS") ? 1 : 0;
    if (at == last) return path;
    const auto offer = [&](size_t next) {
      const auto [known, is_new] = best.emplace(next, path);
      if (path.beats(known->second)) known->second = path;
    };
    const std::optional<size_t> target = machine.target(at);
    if (target && *target > at) offer(*target);
    const bool is_sure =
        !machine.has(at, " @") && !machine.has(at, "P0,") && !machine.has(at, "P1,");
    if (!is_sure || !(target || machine.has(at, " EXIT"))) offer(at + 1);
  }
  return {};
}

}  // namespace

double others_for_each_product(const std::string& cubin) {
  const Machine machine(disassemble(cubin));
  std::map<size_t, Path> loops;
  for (size_t at = 0; at < machine.code.size(); ++at) {
    const std::optional<size_t> start = machine.target(at);
    if (!start || *start > at) continue;
    const Path path = best_path(machine, *start, at);
    if (path.products > 0 && path.beats(loops[*start])) loops[*start] = path;
  }
  Path all;
  for (const auto& [start, path] : loops) {
    all.products += path.products;
    all.others += path.others;
  }
  ensure(all.products > 0, "a sweep has a loop of matrix instructions");
  return static_cast<double>(all.others) / all.products;
}

double issued_instructions(const std::string& function, const std::string& cubin) {
  static std::map<std::string, std::vector<BasicBlock>> known;
  std::vector<BasicBlock>& blocks = known[cubin];
  if (blocks.empty()) blocks = blocks_of(disassemble(cubin));
  double issued = 0;
  for (const BasicBlock& block : blocks) {
    std::vector<uint64_t> runs;
    for (const uint32_t line : block)
      runs.push_back(standin::probe()->line_runs(function.c_str(), line));
    // The assembler hoists a few instructions out of loops, and predicates whole branches that the
    // PTX jumps over. So a block runs as often as the top quarter of its lines.
    std::ranges::sort(runs, std::greater());
    issued += static_cast<double>(runs[runs.size() / 4] * runs.size());
  }
  ensure(issued > 0, "the kernel has run");
  return issued;
}

}  // namespace frit::bench
