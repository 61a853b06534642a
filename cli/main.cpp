#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "frit/cache.h"

namespace frit::cli {
namespace {

enum ExitStatus : uint8_t { success, failure, bad_usage, bug };

// One value for each use of the option, so that it does not swallow the inputs after it.
void add_repeatable(CLI::App& command, const std::string& name, std::vector<std::string>& values,
                    const std::string& form, const std::string& help) {
  command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
}

void add_folder(CLI::App& command, Request& request, const std::string& help, bool required) {
  const auto not_empty = [](const std::string& path) {
    return path.empty() ? "the name is empty" : "";
  };
  command.add_option("--out", request.out, help)
      ->type_name("FOLDER")
      ->check(not_empty)
      ->required(required);
}

CLI::App& add_command(CLI::App& app, Request& request, const std::string& name,
                      const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("program", request.program, "The program, in the text format")
      ->type_name("FILE.frit")
      ->required();
  command.add_option("--device", request.device,
                     name == "run"
                         ? "cpu (the default), cuda, cuda:N, or reference for the interpreter"
                         : "cpu (the default), cuda or cuda:N");
  command.add_option("--arch", request.arch,
                     "Generate code for this target, such as sm_90 or haswell");
  command.add_flag("--no-fuse", request.no_fuse, "Give each op a kernel of its own");
  add_repeatable(command, "--unfused", request.unfused, "OP",
                 "Keep this op out of its neighbours' kernels");
  return command;
}

void add_input_options(CLI::App& command, Request& request, const std::string& size_form) {
  command.add_option("inputs", request.files, "The inputs; with none, all are random")
      ->type_name("NAME=FILE.npy");
  add_repeatable(command, "--size", request.sizes, size_form, "Fix a size of the random inputs");
  command.add_option("--seed", request.seed, "The seed of the random inputs (0 by default)")
      ->type_name("N");
  command.add_flag("--random", request.random, "Make up the inputs that have no file");
  command
      .add_option("--max-iterations", request.max_iterations,
                  "Fail if a loop runs longer than this")
      ->type_name("N");
}

ExitStatus dispatch(int argc, char** argv) {
  CLI::App app("Compiles tensor programs with symbolic sizes into fused kernels.", "frit");
  app.set_version_flag("--version", "frit " FRIT_VERSION);
  app.require_subcommand(0, 1);
  Request request;

  CLI::App& running =
      add_command(app, request, "run", "Run a program on .npy files or random inputs");
  add_input_options(running, request, "NAME=N");
  add_folder(running, request, "Write each output to FOLDER/NAME.npy", false);
  running.add_flag("--check", request.check,
                   "Compare the outputs with the reference interpreter's");

  CLI::App& dumping = add_command(app, request, "dump", "Write every stage, group and kernel");
  add_folder(dumping, request, "Where to write them", true);

  CLI::App& timing =
      add_command(app, request, "bench", "Time a program and its kernels beside a copy");
  add_input_options(timing, request, "NAME=N,N,...");
  add_folder(timing, request, "Write a dump there, whose page has the times", false);
  timing
      .add_option("--seconds", request.seconds,
                  "How long to repeat each measurement (0.3 by default)")
      ->check(CLI::Range(0.0, 3600.0));

  std::string filter;
  CLI::App& listing = *app.add_subcommand("ops", "List the ops");
  listing.add_option("filter", filter, "Only those with this in their name");

  const CLI::App& clearing =
      *app.add_subcommand("clear-cache", "Delete the kernels cached on disk");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? success : bad_usage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return bad_usage;
  }
  if (running.parsed()) run(request);
  if (dumping.parsed()) dump(request);
  if (timing.parsed()) bench(request);
  if (listing.parsed()) ops(filter);
  if (clearing.parsed()) clear_cache();
  if (std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot print");
  return success;
}

ExitStatus report(ExitStatus status, const char* message) {
  std::fflush(stdout);
  std::fprintf(stderr, "frit: %s\n", message);
  return status;
}

}  // namespace
}  // namespace frit::cli

int main(int argc, char** argv) {
  using namespace frit::cli;
  // A limit on file size then fails the write, which cleans up after itself.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return dispatch(argc, argv);
  } catch (const std::bad_alloc&) {
    return report(failure, "out of memory");
  } catch (const UsageError& error) {
    return report(bad_usage, error.what());
  } catch (const std::runtime_error& error) {
    return report(failure, error.what());
  } catch (const std::exception& error) {
    return report(bug, error.what());
  }
}
