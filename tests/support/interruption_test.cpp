// A watcher ends a call or a compile, and the program stays usable.

#include <gmock/gmock.h>

#include "frit/frit.h"

namespace frit {
namespace {

struct Stop {};

// Throws at its `limit`th look.
class Impatient final : Watcher {
 public:
  explicit Impatient(int limit) : limit_(limit) {}

 private:
  void look() override {
    if (--limit_ == 0) throw Stop();
  }

  int limit_;
};

TEST(Watcher, EndsACompileThatWouldGoOnForEver) {
  const Graph graph = parse("frit 1\ninput x: f32[m, n]\noutput y = softmax(x)");
  const Impatient watcher(3);
  const auto for_ever = [&] {
    for (;;) compile(graph);
  };
  EXPECT_THROW(Watcher::ask_during(for_ever), Stop);
  EXPECT_EQ(compile(graph).stats().kernels, 1);
}

TEST(Watcher, EndsACallAtAnyStep) {
  const Program program =
      compile(parse("frit 1\ninput x: f32[n, n]\noutput y = matmul(x + 1, x) * 2"));
  const Tensor x = Tensor::from(std::vector{3.}, f32, {1, 1});
  for (int limit = 1; limit <= 3; ++limit) {
    const Impatient watcher(limit);
    EXPECT_THROW(program.run({x}), Stop);
    EXPECT_THAT(program.run({x})[0].values(), testing::ElementsAre(24));
  }
}

}  // namespace
}  // namespace frit
