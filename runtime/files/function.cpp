// A saved function is a folder. Each constant's file, and its input, is named for a hash of its
// contents. So a new save adds its files beside the old ones, and takes effect when the program's
// file is renamed into place.

#include <fcntl.h>
#include <llvm/Support/xxhash.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>
#include <regex>

#include "frit/files.h"
#include "frontend/ir/node_set.h"
#include "frontend/primitives/primitives.h"
#include "runtime/copy.h"

namespace frit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view program_file = "function.frit";
constexpr std::string_view partial_file = ".frit-partial";
constexpr std::string_view heading =
    "# A saved function. Each input named saved_* has a .npy file.";
constexpr std::string_view note_prefix = "# note: ";

// Inputs with equal values share a file, and all but the first have a number after its name.
std::optional<std::string> file_for(const std::string& input) {
  static const std::regex pattern("(saved_[0-9a-f]{32})(_[0-9]{1,9})?");
  std::smatch parts;
  if (input.size() > 64 || !std::regex_match(input, parts, pattern)) return {};
  return parts.str(1) + ".npy";
}

// `stored` is as its file holds it.
std::string name_for(const Tensor& stored, DType declared) {
  const auto hash = [](const void* data, size_t bytes) {
    return llvm::xxh3_128bits({static_cast<const uint8_t*>(data), bytes});
  };
  const std::string type = fmt::format("{} as {}", stored.str(), name_of(declared));
  const auto of_type = hash(type.data(), type.size());
  const auto of_elements = hash(stored.data(), bytes_of(stored));
  return fmt::format("saved_{:016x}{:016x}", of_type.high64 ^ of_elements.high64,
                     of_type.low64 ^ of_elements.low64);
}

[[noreturn]] void cannot(std::string_view verb, const fs::path& path, int why = errno) {
  fail("cannot {} {}: {}", verb, path.string(), std::generic_category().message(why));
}

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags, std::string_view verb)
      : path_(path), number_(open(path.c_str(), flags | O_CLOEXEC)) {
    if (number_ < 0) cannot(verb, path);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  // Where a file system has no locks, it is up to the callers not to meet.
  void lock(int how) const {
    while (flock(number_, how) != 0 && errno == EINTR) {
    }
  }
  void sync() const {
    if (fsync(number_) != 0 && errno != EINVAL) cannot("write", path_);
  }

 private:
  fs::path path_;
  int number_;
};

void write_whole(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  const fs::path partial = path.parent_path() / partial_file;
  unlink(partial.c_str());
  std::ofstream file(partial, std::ios::binary | std::ios::trunc);
  write(file);
  file.close();
  if (const int why = errno; !file) {
    unlink(partial.c_str());
    cannot("write", path, why);
  }
  Descriptor(partial, O_RDONLY, "write").sync();
  if (rename(partial.c_str(), path.c_str()) != 0) cannot("write", path);
}

// The rest of the line that has `start`, among the file's first few.
std::optional<std::string> line_after(const fs::path& path, std::string_view start) {
  std::ifstream file(path, std::ios::binary);
  std::string line;
  for (int count = 0; count < 3 && std::getline(file, line); ++count) {
    if (const size_t at = line.find(start); at != std::string::npos)
      return line.substr(at + start.size(), line.find('\r', at) - at - start.size());
  }
  return {};
}

void check_constants(const Function& function) {
  const std::vector<Port> inputs = function.graph.inputs();
  for (const auto& [name, tensor] : function.constants) {
    const auto port = std::ranges::find(inputs, name, &Port::name);
    if (port == inputs.end()) fail("there is a constant {}, but no input of that name", name);
    const auto fits = [](Dim size, int64_t actual) {
      return size.constant().value_or(actual) == actual;
    };
    if (!tensor.defined() || tensor.dtype() != port->type.dtype ||
        !std::ranges::equal(port->type.shape, tensor.shape(), fits))
      fail("input {}: expected {}, but its constant is {}", name, port->type,
           tensor.defined() ? tensor.str() : "undefined");
  }
}

Graph with_inputs_renamed(const Graph& graph, const std::map<std::string, std::string>& names) {
  const Module& from = Module::of(graph);
  const std::shared_ptr<Module> to = from.empty_copy();
  std::vector<Value> copies(from.size());
  for (const auto& [old, value] : from.inputs()) {
    const std::string& name = names.contains(old) ? names.at(old) : old;
    copies[id_of(value)] = to->add_bound_input(name, as<Input>(value)->type());
  }
  copy_nodes(from, from.live(), *to, copies, Recheck::if_changed);
  for (const auto& [name, value] : from.outputs()) to->add_output(name, copies[id_of(value)]);
  return to->graph();
}

}  // namespace

std::vector<Port> Function::parameters() const {
  std::vector<Port> ports = graph.inputs();
  std::erase_if(ports, [&](const Port& port) { return constants.contains(port.name); });
  return ports;
}

void save(const Function& function, const fs::path& folder) {
  check_constants(function);
  if (function.note.find_first_of(std::string_view("\n\r\0", 3)) != std::string::npos)
    fail("a function's note must be one line");
  for (const Port& port : function.parameters()) {
    if (file_for(port.name))
      fail("input {} has the name of a saved constant, but no value", port.name);
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) cannot("make the folder", folder, error.value());
  const Descriptor held(folder, O_RDONLY | O_DIRECTORY, "save to");
  held.lock(LOCK_EX);
  const fs::path program = folder / program_file;
  if (fs::exists(fs::symlink_status(program, error)) && !line_after(program, heading))
    fail(
        "cannot write {}: frit did not save the file that is there; move it, or choose another "
        "folder",
        program.string());

  std::map<std::string, std::string> names;
  std::map<std::string, int> uses;  // By file.
  for (const Port& port : function.graph.inputs()) {
    if (!function.constants.contains(port.name)) continue;
    const Tensor& tensor = function.constants.at(port.name);
    const Tensor stored =
        converted(tensor.to(Device::cpu()), tensor.dtype() == bf16 ? f32 : tensor.dtype());
    const std::string name = name_for(stored, tensor.dtype());
    const int use = ++uses[name + ".npy"];
    names[port.name] = use == 1 ? name : fmt::format("{}_{}", name, use);
    if (use == 1)
      write_whole(folder / (name + ".npy"), [&](std::ostream& file) { write_npy(file, stored); });
  }
  const std::string text = with_inputs_renamed(function.graph, names).str();
  held.sync();
  write_whole(program, [&](std::ostream& file) {
    file << heading << '\n' << note_prefix << function.note << '\n' << text;
  });
  held.sync();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (file_for(entry.path().stem()) == name && !uses.contains(name))
      fs::remove(entry.path(), error);
  }
}

Function load_function(const fs::path& path) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  std::optional<Descriptor> held;
  if (is_folder) held.emplace(path, O_RDONLY | O_DIRECTORY, "read").lock(LOCK_SH);
  const fs::path program = is_folder ? path / program_file : path;
  if (is_folder && !fs::exists(program, error))
    fail("cannot read {}: it is a folder, but holds no saved function", path.string());
  Function function{load(program)};
  if (fs::is_regular_file(program, error))
    function.note = line_after(program, note_prefix).value_or("");
  for (const auto& [name, type] : function.graph.inputs()) {
    if (!file_for(name)) continue;
    const fs::path file = program.parent_path() / *file_for(name);
    const Tensor stored = read_npy(file);
    if (!name.starts_with(name_for(stored, type.dtype)))
      fail("cannot read {}: it does not hold the {} that was saved", file.string(), type);
    function.constants[name] = converted(stored, type.dtype);
  }
  return function;
}

BoundProgram::BoundProgram(const Function& function, const CompileOptions& options) {
  check_constants(function);
  program_ = compile(function.graph, options);
  for (const Port& port : function.graph.inputs()) {
    const auto found = function.constants.find(port.name);
    inputs_.push_back(found != function.constants.end() ? found->second.to(options.device)
                                                        : Tensor());
  }
  synchronize(options.device);
}

Outputs BoundProgram::run(const std::vector<Tensor>& parameters, const RunOptions& options) const {
  if (const auto wanted = std::ranges::count(inputs_, false, &Tensor::defined);
      wanted != std::ssize(parameters))
    fail("the function takes {} tensors beside its constants, got {}", wanted, parameters.size());
  std::vector<Tensor> inputs = inputs_;
  auto next = parameters.begin();
  for (Tensor& input : inputs) {
    if (!input.defined()) input = *next++;
  }
  return program_.run(inputs, options);
}

}  // namespace frit
