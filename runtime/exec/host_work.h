#pragma once

// The work of a host step. Control flow is in control_flow.cpp, and arrays are in arrays.cpp.

#include "runtime/exec/call.h"

namespace frit {

/// Each gives the step's result. It may take its operands away.
struct HostWork {
  const step::Host& step;
  std::span<DatumPtr> operands;
  const int64_t* registers;
  const Runnable& runnable;
  CallContext& context;

  DatumPtr operator()(const host::Loop& loop) const;
  DatumPtr operator()(const host::Branch& branch) const;
  DatumPtr operator()(const host::Field& field) const;

  DatumPtr operator()(const host::Pack& pack) const;
  DatumPtr operator()(const host::Empty& empty) const;
  DatumPtr operator()(const host::Set& set) const;
  DatumPtr operator()(const host::Get& get) const;
  DatumPtr operator()(const host::Has& has) const;
  DatumPtr operator()(const host::Measure& measure) const;
  DatumPtr operator()(const host::Sizes& sizes) const;
  DatumPtr operator()(const host::Add& add) const;
  DatumPtr operator()(const host::Join& join) const;
  DatumPtr operator()(const host::Split& split) const;

  /// The result's shape, with -1 for the sizes that the step binds.
  Tensor::Sizes expected_shape() const;

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    throw Error(step.error_prefix + fmt::format(format, std::forward<Args>(args)...));
  }
};

}  // namespace frit
