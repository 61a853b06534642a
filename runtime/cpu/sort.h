#pragma once

#include "runtime/backend.h"

namespace frit::cpu {

void sort_rows(const Sorting& sorting);

}  // namespace frit::cpu
