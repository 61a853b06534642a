// The kernel cache.

#include <dlfcn.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "runtime/cache/build_id.h"
#include "runtime/cache/store.h"
#include "support/fail.h"
#include "tests/helpers/compiled.h"
#include "tests/helpers/processes.h"

namespace frit {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

std::string contents_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void overwrite(const fs::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

std::string key_of(const std::string& name) {
  return cache::digest(std::array{std::string_view(name)});
}

// Compiles `x * factor` afresh and checks its result. Gives how many kernels that compiled.
int64_t compiles_for(double factor, const CompileOptions& options = {}) {
  Graph graph;
  graph.output("y", graph.input("x", f32, {"n"}) * factor);
  const test::Compiled scaled(graph, options);
  const std::vector<double> y =
      scaled.run({Tensor::from(std::vector{1., -2.}, f32, {2})})[0].values();
  if (y != std::vector{factor, -2 * factor}) fail("x * {} gives {} and {}", factor, y[0], y[1]);
  return scaled.program().stats().kernel_compiles;
}

class Cache : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "frit_cache_XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root = pattern;
    folder = root / "some/kernels";
    set("FRIT_CACHE_DIR", folder);
    set("FRIT_CACHE_SIZE", "");
  }

  void TearDown() override {
    for (const auto& [name, value] : before_)
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    fs::remove_all(root);
  }

  void set(const std::string& name, const std::string& value) {
    const char* old = std::getenv(name.c_str());
    before_.emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    setenv(name.c_str(), value.c_str(), 1);
  }

  // With those that are still under a temporary name.
  std::vector<fs::path> entries() const {
    std::vector<fs::path> paths;
    for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
      if (file.path().filename().string().find(".kernel") != std::string::npos)
        paths.push_back(file);
    }
    return paths;
  }

  fs::path root, folder;

 private:
  std::map<std::string, std::optional<std::string>> before_;
};

TEST_F(Cache, SparesAWarmStartEveryCompile) {
  for (const Device device : test::devices()) {
    EXPECT_EQ(compiles_for(3, {.device = device}), 1);
    EXPECT_EQ(compiles_for(3, {.device = device}), 0);
    EXPECT_EQ(compiles_for(3 + 0x1p-22, {.device = device}), 1);
  }
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(folder.parent_path()).permissions(), fs::perms::owner_all);
  for (const fs::directory_entry& file : fs::directory_iterator(folder))
    EXPECT_EQ(file.status().permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Cache, KeepsTargetsApart) {
  for (const Device device : test::devices()) {
    const bool on_cpu = device == Device::cpu();
    for (const int64_t wanted : {1, 0}) {
      EXPECT_EQ(compiles_for(3, {device, on_cpu ? "x86-64" : "sm_75"}), wanted);
      EXPECT_EQ(compiles_for(3, {device, on_cpu ? "x86-64-v2" : "sm_80"}), wanted);
    }
  }
}

TEST_F(Cache, KnowsTheBuildOfEachLibrary) {
  for (const void* address : {reinterpret_cast<void*>(&build_id_at), dlsym(RTLD_NEXT, "fork")}) {
    Dl_info library{};
    ASSERT_NE(dladdr(address, &library), 0);
    std::string start(4096, '\0');
    std::ifstream(library.dli_fname, std::ios::binary).read(start.data(), std::ssize(start));
    const size_t note = start.find(std::string("\3\0\0\0GNU\0", 8));
    ASSERT_NE(note, std::string::npos);
    EXPECT_EQ(build_id_at(address), start.substr(note + 8, start[note - 4]));
  }
}

TEST_F(Cache, RebuildsAnEntryThatItCannotTrust) {
  compiles_for(5);
  const fs::path other = root / "other";
  fs::rename(entries().at(0), other);
  compiles_for(3);
  const fs::path entry = entries().at(0);
  const std::string sound = contents_of(entry);
  const auto flip = [&](size_t at) {
    std::string bytes = sound;
    bytes[at] ^= 1;
    overwrite(entry, bytes);
  };
  const std::vector<std::function<void()>> harms = {
      [&] { fs::resize_file(entry, 0); },
      [&] { fs::resize_file(entry, sound.size() - 1); },
      [&] { fs::resize_file(entry, uint64_t{1} << 34); },
      [&] { overwrite(entry, sound + "x"); },
      [&] { flip(0); },
      [&] { flip(sound.size() / 2); },
      [&] { overwrite(entry, contents_of(other)); },
      [&] { fs::permissions(entry, fs::perms::others_write, fs::perm_options::add); },
      [&] { fs::rename(entry, other), fs::create_symlink(other, entry); },
      [&] { fs::remove(entry), mkfifo(entry.c_str(), 0600); }};
  for (size_t i = 0; i < harms.size(); ++i) {
    harms[i]();
    EXPECT_EQ(compiles_for(3), 1) << i;
    EXPECT_EQ(compiles_for(3), 0) << i;
  }
}

TEST_F(Cache, OnlyCostsTimeIfItCannotWrite) {
  EXPECT_TRUE(test::succeeded(test::in_child([] {
    const rlimit little{100, 100};
    return setrlimit(RLIMIT_FSIZE, &little) == 0 && compiles_for(3) + compiles_for(3) == 2;
  })));
  overwrite(root / "file", "");
  for (const fs::path& unusable : {root / "file/kernels", fs::path("/proc/self/kernels")}) {
    set("FRIT_CACHE_DIR", unusable);
    EXPECT_EQ(compiles_for(3) + compiles_for(3), 2);
  }
}

TEST_F(Cache, FollowsItsSettings) {
  set("FRIT_CACHE_SIZE", "0");
  EXPECT_EQ(compiles_for(3) + compiles_for(3), 2);
  EXPECT_TRUE(fs::is_empty(root));
  for (const char* size : {"-1", "1.5G", "big", "5T", "99999999999G"}) {
    set("FRIT_CACHE_SIZE", size);
    EXPECT_THAT(test::error_of([] { compiles_for(3); }),
                HasSubstr(fmt::format("FRIT_CACHE_SIZE={} is not a size", size)));
  }
  set("FRIT_CACHE_DIR", "");
  set("HOME", root);
  for (const auto& [base, used] :
       {std::pair<fs::path, fs::path>(root / "xdg", root / "xdg"), {"relative", root / ".cache"}}) {
    set("XDG_CACHE_HOME", base);
    folder = used / "frit/kernels";
    for (const char* size : {"100000", "64k", "2MB", "1GiB"}) {
      set("FRIT_CACHE_SIZE", size);
      compiles_for(3);
      EXPECT_THAT(entries(), SizeIs(1));
    }
  }
}

TEST_F(Cache, EvictsWhatWasUsedLongestAgo) {
  const cache::Store store(folder, uint64_t{10} * 4096);
  const std::string contents(3000, 'x');
  store.write(key_of("favourite"), contents);
  for (int i = 0; i < 30; ++i) {
    for (const fs::path& entry : entries())
      fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1));
    EXPECT_EQ(store.read(key_of("favourite")), contents);
    if (i == 20) fs::remove(folder / "kernel-blocks");
    store.write(key_of(std::to_string(i)), contents);
    EXPECT_LE(entries().size(), 10);
  }
  for (int i = 25; i < 30; ++i) EXPECT_EQ(store.read(key_of(std::to_string(i))), contents);
  store.write(key_of("too large"), std::string(size_t{11} * 4096, 'x'));
  EXPECT_EQ(store.read(key_of("too large")), std::nullopt);
  EXPECT_EQ(store.read(key_of("favourite")), contents);
}

TEST_F(Cache, ClearsNothingButItsOwnFiles) {
  const cache::Store store(folder, 0);
  store.clear();
  compiles_for(3);
  const std::vector mine = {folder / "notes.kernel", folder / (key_of("saved") + ".kernel.backup")};
  for (const fs::path& path : mine) overwrite(path, "mine");
  store.clear();
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(folder), {}),
              testing::UnorderedElementsAreArray(mine));
  EXPECT_EQ(compiles_for(3), 1);
}

TEST_F(Cache, ServesEightProcessesOfWhichSomeAreKilled) {
  compiles_for(2);
  const auto work = [&](bool doomed) {
    // SIGIO then ends the process when a file appears: just after a writer has opened it.
    if (doomed && fcntl(open(folder.c_str(), O_RDONLY), F_NOTIFY, DN_CREATE) != 0) return false;
    for (int i = 0; i < 12; ++i) compiles_for(3 + (i + getpid()) % 6);
    return true;
  };
  int status = 0;
  waitpid(test::in_child([&] { return work(true); }), &status, 0);
  if (!WIFSIGNALED(status)) GTEST_SKIP() << "this system cannot signal changes to a folder";
  ASSERT_THAT(entries(), SizeIs(2));

  // So small that entries are evicted while others read and write them.
  set("FRIT_CACHE_SIZE", "20K");
  std::array<pid_t, 8> children{};
  for (size_t i = 0; i < children.size(); ++i)
    children[i] = test::in_child([&] { return work(i % 3 == 0); });
  for (size_t i = 0; i < children.size(); ++i) {
    waitpid(children[i], &status, 0);
    EXPECT_TRUE(status == 0 || (i % 3 == 0 && WTERMSIG(status) == SIGIO)) << status;
  }
  EXPECT_LE(compiles_for(9) + compiles_for(9), 1);
}

TEST_F(Cache, ServesThreadsThatCompileRunAndDropPrograms) {
  // All but the first element, times the factor cubed.
  const auto compile_for = [](int factor) {
    return compile_vjp(parse(fmt::format(R"(frit 1
input x: f32[n{0}]
y, i = while_loop(fn(y, i) {{ return i < 3 }}, fn(y, i) {{ return y * {0}, i + 1 }}, [x, 0])
output rest = slice(y, 0, 1))",
                                         factor)),
                       {"x"});
  };
  const auto check = [](const Vjp& step, int factor) {
    const int cube = factor * factor * factor;
    const auto [outputs, saved] = step.forward({Tensor::from(std::vector{1., 2., 3.}, f32, {3})});
    EXPECT_THAT(outputs[0].values(), ElementsAre(2 * cube, 3 * cube));
    EXPECT_THAT(step.backward(saved, {Tensor::from(std::vector{1., -1.}, f32, {2})})[0].values(),
                ElementsAre(0, cube, -cube));
  };
  set("FRIT_CACHE_SIZE", "10K");
  const Vjp shared = compile_for(2);
  std::array<std::jthread, 8> threads;
  for (int i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      for (const int factor : {2 + i % 3, 5 + i}) {
        check(compile_for(factor), factor);
        check(shared, 2);
      }
    });
  }
}

}  // namespace
}  // namespace frit
