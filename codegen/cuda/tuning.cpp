#include "codegen/cuda/tuning.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <ranges>
#include <string_view>

#include "support/fail.h"

namespace frit::cuda {
namespace {

struct Setting {
  std::string_view name;
  int Tuning::* field;
  int least, most;
  bool power_of_two;
};

constexpr std::array<Setting, 4> settings{{{"threads", &Tuning::threads, 64, 1024, true},
                                           {"vectors", &Tuning::vectors, 1, 8, true},
                                           {"resident", &Tuning::resident, 0, 1 << 20, false},
                                           {"split", &Tuning::split, 0, 1 << 20, false}}};

void apply(std::string_view assignment, Tuning& tuning) {
  const size_t sign = assignment.find('=');
  const auto setting = std::ranges::find(settings, assignment.substr(0, sign), &Setting::name);
  if (sign == std::string_view::npos || setting == settings.end()) {
    fail("FRIT_CUDA_LAUNCH has \"{}\", which is none of threads=N, vectors=N, resident=N, split=N",
         assignment);
  }
  int value = 0;
  const auto [end, error] = std::from_chars(assignment.begin() + sign + 1, assignment.end(), value);
  if (error != std::errc() || end != assignment.end() || value < setting->least ||
      value > setting->most || (setting->power_of_two && !std::has_single_bit<unsigned>(value))) {
    fail("FRIT_CUDA_LAUNCH has \"{}\", but {} must be {} from {} to {}", assignment, setting->name,
         setting->power_of_two ? "a power of two" : "a whole number", setting->least,
         setting->most);
  }
  tuning.*setting->field = value;
}

}  // namespace

Tuning Tuning::from_environment() {
  Tuning tuning;
  const char* text = secure_getenv("FRIT_CUDA_LAUNCH");
  for (const auto assignment :
       std::views::split(std::string_view(text != nullptr ? text : ""), ','))
    apply(std::string_view(assignment.begin(), assignment.end()), tuning);
  return tuning;
}

}  // namespace frit::cuda
