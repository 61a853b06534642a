// Loops and branches, against the same computation unrolled in C++.

#include <gmock/gmock.h>

#include <thread>

#include "tests/helpers/compiled.h"

namespace frit {
namespace {

using test::error_of;
using testing::HasSubstr;

// Builds a program with control flow or, given the count, the same program without any.
class Builder {
 public:
  explicit Builder(std::optional<int64_t> unrolled)
      : unrolled_(unrolled), count(g.input("count", i64, {})) {}

  Value index(int64_t i) { return from_size(g, i); }

  Values repeat(const std::function<Values(Value i, const Values&)>& body, Values state) {
    if (unrolled_) {
      for (int64_t i = 0; i < *unrolled_; ++i) state = body(index(i), state);
      return state;
    }
    state.push_back(index(0));
    const auto step = [&](Values all) {
      const Value i = all.back();
      all.pop_back();
      all = body(i, all);
      all.push_back(i + 1);
      return all;
    };
    state = while_loop([&](const Values& all) { return all.back() < count; }, step, state);
    state.pop_back();
    return state;
  }

  Value choose(Value predicate, const std::function<Value()>& then,
               const std::function<Value()>& otherwise) const {
    if (unrolled_) return where(predicate, then(), otherwise());
    return cond(
        predicate, [&](const Values&) { return Values{then()}; },
        [&](const Values&) { return Values{otherwise()}; })[0];
  }

  bool unrolled() const { return unrolled_.has_value(); }

 private:
  std::optional<int64_t> unrolled_;

 public:
  Graph g;
  Value count;
};

using Model = std::function<Value(Builder&, Value x, Value w)>;

Graph build(const Model& model, std::optional<int64_t> unrolled, int order) {
  Builder b(unrolled);
  const Value x = b.g.input("x", f64, {"t", "n"});
  const Value w = b.g.input("w", f64, {"n", "n"});
  Value loss = sum(sin(model(b, x, w)));
  b.g.output("loss", loss);
  for (int i = 0; i < order; ++i) {
    const Values found = gradients(loss, {x, w});
    b.g.output("dx" + std::to_string(i), found[0]);
    b.g.output("dw" + std::to_string(i), found[1]);
    loss = sum(found[0] * found[0]) + sum(sin(found[1]));
  }
  return b.g;
}

std::vector<Tensor> inputs_for(double count, int64_t n = 3) {
  std::seed_seq seed{7};
  test::Random random(seed);
  return {Tensor::from({&count, 1}, i64, {}),
          test::random_tensor(random, f64, {std::max<int64_t>(count, 5), n}, {{-1, 1}}),
          test::random_tensor(random, f64, {n, n}, {{-0.5, 0.5}})};
}

// The loss, its first and second derivatives, and the forward/backward pair.
void expect_like_unrolled(const Model& model) {
  for (const Device device : test::devices()) {
    const test::Compiled compiled(build(model, {}, device == Device::cpu() ? 2 : 1),
                                  {.device = device});
    const Vjp pair = compile_vjp(build(model, {}, 0), {"x", "w"}, {.device = device});
    for (const int count : {0, 1, 4}) {
      std::vector<Tensor> inputs = inputs_for(count);
      const std::vector<Tensor> wanted = test::reference_outputs(build(model, count, 2), inputs);
      const std::vector<Tensor> got = compiled.run(inputs);
      for (size_t i = 0; i < got.size(); ++i)
        EXPECT_TRUE(test::is_close(got[i], wanted[i], 1e-11)) << count << " steps, output " << i;

      if (device != Device::cpu()) continue;
      const Vjp::Forward forward = pair.forward(inputs);
      for (int again = 0; again < 2; ++again) {
        const Outputs found =
            pair.backward(forward.saved, {Tensor::from(std::vector{1.0}, f64, {})});
        EXPECT_TRUE(test::is_close(found["x"], wanted[1], 1e-11));
        EXPECT_TRUE(test::is_close(found["w"], wanted[2], 1e-11));
      }
    }
    EXPECT_EQ(compiled.program().stats().specializations, 0);
  }
}

Value row(Value x, Value i) { return index_select(x, 0, unsqueeze(i, 0)); }

Value recurrence(Builder& b, Value x, Value w) {
  return b.repeat(
      [&](Value i, const Values& h) { return Values{tanh(matmul(h[0], w) + row(x, i))}; },
      {row(x, b.index(0))})[0];
}

TEST(Control, Recurrence) { expect_like_unrolled(recurrence); }

// The third iteration takes the root of 0, and the fourth overwrites that.
TEST(Control, WhatIsOverwrittenHasNoGradient) {
  expect_like_unrolled([](Builder& b, Value x, Value w) {
    const Value h = row(x, b.index(0));
    const auto overwrite = [&](Value i, const Values& s) {
      const Value root = matmul(sqrt(h * h * abs(i - 2)), w);
      return Values{root, array_write(s[1], 0, root), s[2] * h};
    };
    const Values state = b.repeat(overwrite, {h, array_of({h}), h});
    return state[0] * array_read(state[1], 0) + state[2] * sum(w);
  });
}

TEST(Control, StateThatGrows) {
  expect_like_unrolled([](Builder& b, Value x, Value w) {
    return b.repeat(
        [&](Value i, const Values& s) {
          return Values{concat({softmax(matmul(s[0], w)), row(x, i)})};
        },
        {x})[0];
  });
}

TEST(Control, SizesThatDependOnData) {
  expect_like_unrolled([](Builder& b, Value x, Value w) {
    const auto body = [&](Value /*i*/, const Values& s) {
      const Value kept = masked_select(s[0], s[0] > -0.2);
      return Values{cos(kept * kept.size(0)) * sum(w)};
    };
    return b.repeat(body, {flatten(x)})[0];
  });
}

TEST(Control, BranchInALoopInALoop) {
  expect_like_unrolled([](Builder& b, Value x, Value w) {
    const auto inner = [&](Value j, const Values& h) {
      return Values{b.choose(
          sum(h[0]) > 0, [&] { return matmul(h[0], w) - 1; },
          [&] { return exp(h[0]) * row(x, j); })};
    };
    const auto outer = [&](Value i, const Values& s) {
      return Values{s[1], b.repeat(inner, {s[0] + row(x, i)})[0], s[2]};
    };
    const Values state = b.repeat(outer, {row(x, b.index(1)), row(x, b.index(2)), w});
    return state[0] * state[2];
  });
}

TEST(Control, ArraysStackedAndConcatenated) {
  expect_like_unrolled([](Builder& b, Value x, Value w) {
    const Value first = row(x, b.index(3));
    Values listed = {first};
    const auto body = [&](Value i, const Values& s) {
      const Value h = tanh(matmul(s[0], w) + row(x, i));
      const Value piece = concat({h, h * h, s[1]});
      if (!b.unrolled())
        return Values{h, piece, array_append(s[2], h), array_write(s[3], i + 1, piece)};
      listed.insert(listed.end(), {h, piece});
      return Values{h, piece};
    };
    if (!b.unrolled()) {
      const Value ragged = array_append(tensor_array(b.g, f64, {-1, "n"}), first);
      const Values state = b.repeat(body, {first, first, array_of({first}), ragged});
      return concat(
          {flatten(array_stack(state[2], 1)), flatten(cumsum(array_concat(state[3]), 0))});
    }
    b.repeat(body, {first, first});
    Values rows = {first};
    Values pieces = {first};
    for (size_t i = 1; i < listed.size(); ++i) (i % 2 == 1 ? rows : pieces).push_back(listed[i]);
    return concat({flatten(stack(rows, 1)), flatten(cumsum(concat(pieces), 0))});
  });
}

TEST(Control, ElementsOverwrittenReadTwiceOrNever) {
  expect_like_unrolled([](Builder& b, Value x, Value w) {
    const auto at = [&](int i) { return squeeze(row(x, b.index(i)), 0); };
    if (b.unrolled()) return at(0) * at(0) + exp(at(1)) * sum(w);
    TensorArray array(array_unstack(x));
    array.write(2, array.read(0) * array.read(0));
    array.write(0, exp(array.read(1)));
    array.write(9, at(4));
    return array.read(2) + array.read(0) * sum(w);
  });
}

TEST(Control, BranchesMayDifferInSizeAndOnlyOneRuns) {
  Graph g;
  const Value x = g.input("x", f32, {"n"});
  const Value y = cond(
      g.input("p", boolean, {}), [&](const Values&) { return Values{flatten(view(x, {-1, 2}))}; },
      [&](const Values&) { return Values{concat({x, x * x})}; })[0];
  g.output("y", y);
  g.output("dx", gradients(sum(y), {x})[0]);
  const Program program = compile(g);
  const auto run = [&](double p) {
    return program.run(
        {Tensor::from(std::vector{1.0, 2.0, 3.0}, f32, {3}), Tensor::from({&p, 1}, boolean, {})});
  };
  EXPECT_THAT(run(0)["y"].values(), testing::ElementsAre(1, 2, 3, 1, 4, 9));
  EXPECT_THAT(run(0)["dx"].values(), testing::ElementsAre(3, 5, 7));
  EXPECT_THAT(error_of([&] { run(1); }), HasSubstr("view: cannot view f32[3] as [-1, 2]"));
}

TEST(Control, MemoryIsConstantWithoutGradientsAndLinearWithThem) {
  const auto peak = [](int order, int steps) {
    const Program program = compile(build(recurrence, {}, order));
    program.run(inputs_for(steps, 16));
    return program.stats().peak_bytes;
  };
  EXPECT_EQ(peak(0, 1000), peak(0, 10));
  EXPECT_LE(peak(1, 1000), 10 * peak(1, 100));
  // The states, and the gradient of x with its one copy.
  EXPECT_LT(peak(1, 1000), 1000 * 16 * 8 * 4.5);
}

TEST(Control, AnEndlessLoopCanBeStopped) {
  Graph g;
  const Value x = g.input("x", f32, {});
  g.output("y", while_loop([](const Values& s) { return s[0] > 0; },
                           [](const Values& s) { return Values{s[0] + 1}; }, {x})[0]);
  const Program program = compile(g);
  const std::vector inputs = {Tensor::from(std::vector{1.0}, f32, {})};
  EXPECT_EQ(error_of([&] { program.run(inputs, {.max_iterations = 50}); }),
            "while_loop: still running after the limit of 50 iterations");
  std::atomic<bool> cancel = false;
  const std::jthread later([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    cancel = true;
  });
  EXPECT_EQ(error_of([&] { program.run(inputs, {.cancel = &cancel}); }), "the call was cancelled");
}

TEST(Control, ALoopKeepsItsOwnLimit) {
  Graph g;
  g.output("y", while_loop([](const Values& s) { return s[0] > 0; },
                           [](const Values& s) { return Values{s[0] - 1}; },
                           {g.input("x", f32, {})}, 3)[0]);
  const auto from = [](double x) { return std::vector{Tensor::from(std::vector{x}, f32, {})}; };
  const Program program = compile(parse(g.str()));
  EXPECT_EQ(error_of([&] { program.run(from(3)); }), "no error");
  EXPECT_THAT(error_of([&] { program.run(from(4)); }), HasSubstr("limit of 3 iterations"));
  EXPECT_THAT(error_of([&] { test::reference_outputs(g, from(4)); }),
              HasSubstr("limit of 3 iterations"));
}

TEST(Control, MistakesNameTheOp) {
  const auto message = [](const std::function<Value(Graph&, Value)>& make) {
    return error_of([&] {
      Graph g;
      g.output("y", make(g, g.input("x", f32, {"n"})));
      compile(g).run({Tensor::from(std::vector{1.0, 2.0}, f32, {2})});
    });
  };
  const auto loop_of = [](const std::function<Value(Value)>& body) {
    return [body](Graph& /*g*/, Value x) {
      return while_loop([](const Values& s) { return sum(s[0]) < 0; },
                        [&](const Values& s) { return Values{body(s[0])}; }, {x})[0];
    };
  };
  EXPECT_EQ(message(loop_of([](Value x) { return cast(x, f64); })),
            "while_loop: as value 0, the loop starts with f32[n], but its body gives f64[n]: the "
            "dtype must be the same");
  EXPECT_THAT(message(loop_of([](Value x) { return sum(x); })),
              HasSubstr("gives f32[]: the rank must be the same"));
  EXPECT_EQ(
      message([](Graph&, Value x) { return array_read(array_write(array_of({x}), 2, x), 1); }),
      "array_read: element 1 of an array of length 3 was never written");
  EXPECT_EQ(message([](Graph&, Value x) { return array_stack(array_of({x, concat({x, x})})); }),
            "array_stack: element 0 is f32[2], but element 1 is f32[4]");
  EXPECT_EQ(message([](Graph& g, Value) { return array_concat(tensor_array(g, f32, {-1})); }),
            "array_concat: the array is empty, so the result has no shape");
  EXPECT_EQ(message([](Graph&, Value x) { return exp(array_of({x})); }),
            "exp: argument x: expected a tensor, got array(f32[n])");
  EXPECT_THAT(message([](Graph&, Value x) { return array_of({x}); }),
              HasSubstr("output y: an output must be a tensor"));
  Value escaped;
  EXPECT_THAT(message([&](Graph& g, Value x) {
                return loop_of([&](Value h) { return escaped = h + 1; })(g, x) + escaped;
              }),
              HasSubstr("was made inside a loop or a branch"));
}

TEST(Control, SizesNeedNotBroadcastInABranchThatIsNotTaken) {
  Graph g;
  const Value x = g.input("x", f32, {"n"});
  const Value y = g.input("y", f32, {"m"});
  const Value loss = cond(
      g.input("mix", boolean, {}), [&](const Values&) { return Values{sum(x * y)}; },
      [&](const Values&) { return Values{sum(x) + sum(y * y)}; })[0];
  g.output("loss", loss);
  g.output("dy", gradients(loss, {y})[0]);
  for (const Device device : test::devices()) {
    const test::Compiled compiled(g, {.device = device});
    const auto run = [&](const std::vector<double>& ys, double mix) {
      return compiled.run({Tensor::from(std::vector{1.0, 2.0}, f32, {2}),
                           Tensor::from(ys, f32, {std::ssize(ys)}),
                           Tensor::from({&mix, 1}, boolean, {})});
    };
    EXPECT_EQ(run({1, 2, 3}, 0)[0].values(), std::vector{17.0});
    EXPECT_EQ(run({1, 2, 3}, 0)[1].values(), (std::vector{2.0, 4.0, 6.0}));
    EXPECT_EQ(run({}, 0)[0].values(), std::vector{3.0});
    EXPECT_EQ(run({5}, 1)[0].values(), std::vector{15.0});
    EXPECT_THAT(error_of([&] { run({1, 2, 3}, 1); }), HasSubstr("cannot broadcast [2] with [3]"));
  }
}

TEST(Control, WhatABodyRequiresNeedNotHoldIfItNeverRuns) {
  Builder b({});
  const Value x = b.g.input("x", f32, {"n"});
  const auto in_pairs = [](Value /*i*/, const Values& s) {
    return Values{reshape(sin(reshape(s[0], {-1, 2})), {-1})};
  };
  const Value y = b.repeat(in_pairs, {x})[0];
  b.g.output("dx", gradients(sum(y * y), {x})[0]);
  const auto run = [program = compile(b.g)](double count) {
    return program.run(
        {Tensor::from({&count, 1}, i64, {}), Tensor::from(std::vector{1.0, 2.0, 3.0}, f32, {3})});
  };
  EXPECT_EQ(run(0)[0].values(), (std::vector{2.0, 4.0, 6.0}));
  EXPECT_THAT(error_of([&] { run(1); }), HasSubstr("3 elements do not divide by 2"));
}

TEST(Control, StateThatStartsEmpty) {
  Builder b({});
  const Value x = b.g.input("x", f32, {2});
  const auto extend = [&](Value i, const Values& s) {
    const Value scale = b.choose(i > 0, [&] { return max(s[0]); }, [&] { return sum(x); });
    return Values{concat({s[0], x * scale})};
  };
  b.g.output("y", b.repeat(extend, {slice(x, 0, 0, 0)})[0]);
  const Outputs out = compile(b.g).run(
      {Tensor::from(std::vector{2.0}, i64, {}), Tensor::from(std::vector{1.0, 2.0}, f32, {2})});
  EXPECT_EQ(out["y"].values(), (std::vector{3.0, 6.0, 6.0, 12.0}));
}

TEST(Control, SaysWhyACarriedSizeDoesNotBroadcast) {
  Builder b({});
  const Value x = b.g.input("x", f32, {"n"});
  const auto add = [&](Value /*i*/, const Values& s) { return Values{s[0] + x}; };
  b.g.output("y", b.repeat(add, {b.g.input("start", f32, {1})})[0]);
  const Tensor one = Tensor::from(std::vector{1.0}, f32, {1});
  const Tensor two = Tensor::from(std::vector{1.0, 2.0}, f32, {2});
  EXPECT_EQ(
      error_of([&] { compile(b.g).run({Tensor::from(std::vector{1.0}, i64, {}), two, one}); }),
      "add: cannot broadcast [1] with [2]: sizes 1 and 2 differ; a computed or loop-carried "
      "size broadcasts only with a constant 1");
}

TEST(Control, NoBackwardWorkBehindStopGradient) {
  const Graph g = build(
      [](Builder& b, Value x, Value w) {
        return b.repeat(
            [&](Value /*i*/, const Values& h) { return Values{h[0] * 2 + stop_gradient(sum(w))}; },
            {x})[0];
      },
      {}, 1);
  EXPECT_EQ(compile(g).report(),
            "the gradient of w is zeros: no differentiable path leads from it to the result\n");
}

}  // namespace
}  // namespace frit
