#include <fmt/core.h>
#include <gmock/gmock.h>

#include <numeric>
#include <set>
#include <sstream>

#include "tests/codegen/cpu/ulp.h"

namespace frit::cpu::harness {
// In the named namespace, so that these hide the functions that share their names.
using enum ScalarOp;

namespace {

using Bytes = std::vector<char>;

constexpr std::array dtypes = {boolean, u8, i8, i32, i64, f16, bf16, f32, f64};

/// One use of an op.
struct Case {
  ScalarOp op;
  std::vector<DType> inputs;
  DType result;
};

std::vector<Case> cases_for(DType dtype) {
  std::vector<Case> cases;
  const auto with = [&](size_t arity, DType result, std::initializer_list<ScalarOp> ops) {
    for (const ScalarOp op : ops) cases.push_back({op, std::vector(arity, dtype), result});
  };
  for (const DType to : dtypes) with(1, to, {cast});
  with(2, boolean, {eq, ne, lt, le});
  cases.push_back({select, {boolean, dtype, dtype}, dtype});
  if (dtype != boolean) {
    with(1, dtype, {neg, abs});
    with(2, dtype, {add, sub, mul, fmod, minimum, maximum});
  }
  if (is_floating(dtype)) {
    with(1, dtype, {sqrt, exp, expm1, log, log1p, sin, cos, tanh, erf, floor, ceil, round, trunc});
    with(2, dtype, {div, pow, copysign});
  } else {
    with(1, dtype, {bit_not});
    with(2, dtype, {bit_and, bit_or, bit_xor});
  }
  if (is_integer(dtype)) with(2, dtype, {trunc_div, shift_left, shift_right});
  return cases;
}

/// 32 awkward values.
std::vector<Number> samples(DType dtype) {
  std::vector<Number> values = {lowest(dtype), highest(dtype)};
  if (is_floating(dtype)) {
    for (const double x : {0.0, 1.0, 0.5, 2.5, 3.0, 0.3, 300.7, 3e-7, 1e-40, 65519.0, 1e19}) {
      values.insert(values.end(), {x, -x});
    }
    values.insert(values.end(),
                  {std::nan(""), 2.0, 65520.0, 1.00390625, 1.00048828125, 3.4e38, 5e-324, 5e9});
  } else {
    for (const int64_t x : {1L, 2L, 3L, 7L, 8L, 31L, 32L, 63L, 64L, 100L, 257L, 65520L,
                            (1L << 24) + 1, (1L << 60) + (1L << 36) + 1}) {
      values.insert(values.end(), {x, -x});
    }
    values.insert(values.end(), {0L, 5L});
  }
  for (Number& value : values) value = convert(value, dtype);
  return values;
}

template <class T>
std::optional<Number> compared(ScalarOp op, T a, T b) {
  switch (op) {
    case eq: return int64_t{a == b};
    case ne: return int64_t{a != b};
    case lt: return int64_t{a < b};
    case le: return int64_t{a <= b};
    default: return std::nullopt;
  }
}

double on_floats(ScalarOp op, double a, double b) {
  switch (op) {
    case neg: return -a;
    case abs: return std::abs(a);
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case div: return a / b;
    case minimum: return std::isnan(b) ? b : std::min(a, b);
    case maximum: return std::isnan(b) ? b : std::max(a, b);
    case copysign: return std::copysign(a, b);
    case sqrt: return std::sqrt(a);
    case floor: return std::floor(a);
    case ceil: return std::ceil(a);
    case round: return std::nearbyint(a);
    case trunc: return std::trunc(a);
    default: return c_library(op, a, b);
  }
}

// The caller wraps the result to its dtype.
int64_t on_integers(ScalarOp op, __int128 a, __int128 b, DType dtype) {
  const bool shifts_out = b < 0 || b / 8 >= size_of(dtype);
  switch (op) {
    case neg: return -a;
    case abs: return a < 0 ? -a : a;
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case fmod: return a % b;
    case trunc_div: return a / b;
    case minimum: return std::min(a, b);
    case maximum: return std::max(a, b);
    case shift_left: return shifts_out ? 0 : a << b;
    case shift_right: return a >> (shifts_out ? 64 : b);
    case bit_not: return dtype == boolean ? 1 - a : ~a;
    case bit_and: return a & b;
    case bit_or: return a | b;
    case bit_xor: return a ^ b;
    default: throw std::invalid_argument("not an integer op");
  }
}

/// Nothing, where any result will do. Floats are not yet rounded.
std::optional<Number> expected(const Case& use, const std::vector<Number>& x) {
  if (use.op == cast) return convert(x[0], use.result);
  if (use.op == select) return x[std::get<int64_t>(x[0]) != 0 ? 1 : 2];
  if (is_floating(use.inputs[0])) {
    const double a = to_double(x[0]);
    const double b = to_double(x.back());
    if (const auto truth = compared(use.op, a, b)) return truth;
    return on_floats(use.op, a, b);
  }
  const int64_t a = std::get<int64_t>(x[0]);
  const int64_t b = std::get<int64_t>(x.back());
  if (const auto truth = compared(use.op, a, b)) return truth;
  if (b == 0 && (use.op == fmod || use.op == trunc_div)) return std::nullopt;
  return convert(on_integers(use.op, a, b, use.result), use.result);
}

bool agrees(const Case& use, Number found, Number wanted) {
  if (!is_floating(use.result)) return found == wanted;
  const double a = to_double(found);
  const double exact = to_double(wanted);
  const auto rounded = [&](double x) { return to_double(convert(x, use.result)); };
  if (std::isnan(exact)) return std::isnan(a);
  if (use.op == minimum || use.op == maximum) return a == exact;
  const bool approximates = use.op == pow || (use.op >= exp && use.op <= erf);
  if (!approximates) return ulp_error(a, rounded(exact)) == 0;
  if (use.result == f64) return ulp_error(a, exact) <= 4;
  if (use.result == f32) return ulp_error(static_cast<float>(a), exact) <= 4;
  // A half is the rounding of such an f32, so beside a tie it may be either neighbour.
  return ulp_error(a, rounded(exact * (1 - 0x1p-22))) == 0 ||
         ulp_error(a, rounded(exact * (1 + 0x1p-22))) == 0;
}

Bytes stored(const std::vector<Number>& values, DType dtype) {
  Bytes bytes(values.size() * size_of(dtype));
  for (size_t i = 0; i < values.size(); ++i) {
    write_number(&bytes[i * size_of(dtype)], dtype, values[i]);
  }
  return bytes;
}

// Every op of a dtype goes into one function, which is much quicker to compile than one each.
// The arguments are x, y, the condition, and then an output for each case.
Emitter all_cases(DType dtype, int lanes) {
  return [=](Builder& builder) {
    builder.loop(builder.begin(), builder.end(), builder.integer(lanes), [&](Reg i) {
      int position = 0;
      const auto next_array = [&](DType of) {
        return builder.advance(builder.pointer_argument(position++, of, "array"), i);
      };
      const Reg x = builder.load(next_array(dtype), lanes);
      const Reg y = builder.load(next_array(dtype), lanes);
      const Reg condition = builder.load(next_array(boolean), lanes);
      for (const Case& use : cases_for(dtype)) {
        std::vector<Reg> operands = {x, y};
        if (use.op == select) operands.insert(operands.begin(), condition);
        operands.resize(use.inputs.size());
        builder.store(next_array(use.result), apply(use.op, use.result, operands));
      }
    });
  };
}

void check_all_cases(const Target& target, DType dtype, int lanes) {
  std::vector<Number> x;
  std::vector<Number> y;
  std::vector<Number> condition;
  for (const Number a : samples(dtype)) {
    for (const Number b : samples(dtype)) {
      x.push_back(a);
      y.push_back(b);
      condition.emplace_back(int64_t{x.size() % 3 == 0});
    }
  }
  const std::vector<Case> cases = cases_for(dtype);
  std::vector<Bytes> arrays = {stored(x, dtype), stored(y, dtype), stored(condition, boolean)};
  for (const Case& use : cases) arrays.emplace_back(x.size() * size_of(use.result));
  std::vector<const void*> pointers(arrays.size());
  std::ranges::transform(arrays, pointers.begin(), [](const Bytes& b) { return b.data(); });
  Function(target, all_cases(dtype, lanes))(pointers, 0, x.size());

  for (size_t k = 0; k < cases.size(); ++k) {
    const Case& use = cases[k];
    for (size_t i = 0; i < x.size(); ++i) {
      const Number found = read_number(&arrays[3 + k][i * size_of(use.result)], use.result);
      const auto wanted = expected(
          use, use.op == select ? std::vector{condition[i], x[i], y[i]} : std::vector{x[i], y[i]});
      if (!wanted || agrees(use, found, *wanted)) continue;
      ADD_FAILURE() << fmt::format("{} x{}: {}({} {}, {}) is {} {}, not {}", target.name, lanes,
                                   name_of(use.op), name_of(dtype), to_string(x[i]),
                                   to_string(y[i]), name_of(use.result), to_string(found),
                                   to_string(*wanted));
      break;
    }
  }
}

TEST(CpuArithmetic, TheCasesCoverEveryOp) {
  std::set<ScalarOp> covered;
  for (const DType dtype : dtypes) {
    for (const Case& use : cases_for(dtype)) covered.insert(use.op);
  }
  EXPECT_EQ(covered.size(), static_cast<size_t>(select) + 1);
}

TEST(CpuArithmetic, EveryOpAndDtypeAgreesWithTheStandardLibrary) {
  for (const Target& target : runnable_targets()) {
    for (const DType dtype : dtypes) {
      for (const int lanes : {1, target.vector_bytes / 4}) check_all_cases(target, dtype, lanes);
    }
  }
  for (const DType dtype : dtypes) {
    for (const int lanes : {2, 16}) check_all_cases(Target::host(), dtype, lanes);
  }
}

TEST(CpuArithmetic, NothingButTheRareBranchesCallsALibrary) {
  if (!Target::host().is_x86()) GTEST_SKIP() << "this build generates no x86 code";
  for (const char* name : {"haswell", "skylake-avx512", "sapphirerapids"}) {
    const Target target = Target::named(name);
    for (const DType dtype : {i64, f16, bf16, f32, f64}) {
      std::istringstream assembly(
          compile_listing(build(target, all_cases(dtype, target.vector_bytes / 4))).assembly);
      std::set<std::string> called;
      for (std::string word; assembly >> word;) {
        if (word.ends_with("@PLT")) called.insert(word.substr(0, word.find('@')));
      }
      std::set<std::string> allowed;
      if (is_floating(dtype)) allowed = {"sinf", "cosf", "fmodf"};
      if (dtype == f64) allowed = {"sin", "cos", "fmod"};
      EXPECT_EQ(called, allowed) << name << ' ' << name_of(dtype);
    }
  }
}

TEST(CpuArithmetic, EveryHalfSurvivesARoundTripAndEveryTieGoesToEven) {
  std::vector<uint16_t> codes(1 << 16);
  std::iota(codes.begin(), codes.end(), 0);
  for (const Target& target : runnable_targets()) {
    for (const DType dtype : {f16, bf16}) {
      std::vector<float> x(codes.size());
      Function(target, map({dtype}, 8, applying(cast, f32)))({codes.data(), x.data()}, 0, x.size());
      for (const uint16_t code : codes) {
        ASSERT_EQ(ulp_error(x[code], to_double(read_number(&code, dtype))), 0) << code;
      }
      for (size_t i = 1; i < codes.size(); ++i) x.push_back(std::midpoint(x[i - 1], x[i]));
      x.push_back(std::bit_cast<float>(0x7fffffff));
      std::vector<uint16_t> rounded(x.size());
      Function(target, map({f32}, 8, applying(cast, dtype)))({x.data(), rounded.data()}, 0,
                                                             x.size());
      for (size_t i = 0; i < x.size(); ++i) {
        ASSERT_EQ(ulp_error(to_double(read_number(&rounded[i], dtype)),
                            to_double(convert(double{x[i]}, dtype))),
                  0)
            << target.name << ' ' << x[i];
      }
    }
  }
}

TEST(CpuArithmetic, AProductIsRoundedBeforeItIsAdded) {
  const float x = 1 + 0x1p-12F;
  float result = 0;
  const Elementwise square_less_one = [](std::span<const Reg> v) { return v[0] * v[0] - 1; };
  Function(Target::host(), map({f32}, 1, square_less_one))({&x, &result}, 0, 1);
  EXPECT_EQ(result, 0x1p-11F);
}

TEST(CpuArithmetic, MaximumWithAConstantKeepsNan) {
  const std::array<float, 4> x = {std::nanf(""), -1, 2, -HUGE_VALF};
  std::array<float, 4> result{};
  const Elementwise relu = [](std::span<const Reg> v) { return cpu::maximum(v[0], 0); };
  Function(Target::host(), map({f32}, 4, relu))({x.data(), result.data()}, 0, 4);
  EXPECT_THAT(result, testing::ElementsAre(testing::IsNan(), 0, 2, 0));
}

TEST(CpuArithmetic, FloorDivisionRoundsDownAndToleratesZero) {
  for (const int64_t divisor : {-3, -1, 0, 1, 3, 4}) {
    for (const bool is_known : {false, true}) {
      const Function function(Target::host(), [&](Builder& builder) {
        const Reg a = builder.begin();
        const Reg b = is_known ? builder.integer(divisor) : builder.end();
        const Pointer out = builder.pointer_argument(0, i64, "out");
        int64_t slot = 0;
        for (const Reg x : {floor_divide(a, b), floor_modulo(a, b), floor_divide(a, b, true),
                            floor_modulo(a, b, true)}) {
          builder.store(builder.advance(out, builder.integer(slot++)), x);
        }
      });
      for (int64_t a = -9; a <= 9; ++a) {
        std::array<int64_t, 4> out{};
        function({out.data()}, a, divisor);
        const int64_t quotient = divisor == 0 ? 0 : std::floor(static_cast<double>(a) / divisor);
        for (int first = 0; first < (a >= 0 && divisor >= 0 ? 4 : 2); first += 2) {
          EXPECT_EQ(out[first], quotient) << a << " / " << divisor;
          EXPECT_EQ(out[first + 1], a - quotient * divisor) << a << " % " << divisor;
        }
      }
    }
  }
}

TEST(CpuArithmetic, IntegerIdentitiesAndAbsentMasksEmitNothing) {
  Builder builder(Target::host(), "kernel");
  const Reg x = builder.begin();
  const Reg mask = x < builder.end();
  EXPECT_EQ((1 * x + 0 - 0).value, x.value);
  EXPECT_EQ(builder.known(x * 0), 0);
  EXPECT_EQ(builder.known(cpu::minimum(builder.integer(3) * 4, 7)), 7);
  EXPECT_EQ((Reg{} & mask).value, mask.value);
  EXPECT_FALSE(Reg{} & Reg{});
  const Reg real = cpu::cast(x, f32);
  EXPECT_NE((real + 0).value, real.value);
}

}  // namespace
}  // namespace frit::cpu::harness
