#pragma once

// Building regions, and reading the control ops that hold them.

#include "frit/control.h"
#include "frontend/control/host_ops.h"

namespace frit {

/// While one is open, every op goes into its region, and outer values that they use become inputs.
class RegionBuilder {
 public:
  /// Opens a region in the innermost open one of `outer`.
  explicit RegionBuilder(Module& outer);
  ~RegionBuilder();
  RegionBuilder(const RegionBuilder&) = delete;
  RegionBuilder& operator=(const RegionBuilder&) = delete;

  Module& module() { return *region_; }
  /// An input for `operand`. Each `varying` size of a tensor becomes a symbol bound on entry.
  Value parameter(const std::string& name, Type type, const Value& operand);

  struct Closed {
    Graph region;
    std::vector<AnyValue> operands;
  };
  Closed close();

 private:
  Module& parent_;
  std::shared_ptr<Module> region_;
};

/// A loop of `count` iterations, whose body is told the number of each.
Values counted_loop(Dim count, const std::function<Values(Dim step, const Values&)>& body,
                    const Values& initial);

/// The first size of each of `xs`, and `length` if that is given. Errors name `origin`.
Dim common_length(Module& module, const OriginPtr& origin, const Values& xs,
                  std::optional<Dim> length);
/// `scan`, for an op of another name.
Values scan_as(const std::string& name, Module& outer, const ScanStep& step, const Values& initial,
               const Values& xs, const ScanOptions& options);

/// One region of a control op.
struct RegionUse {
  Module& region;
  /// One for each of its inputs.
  const std::vector<AnyValue>& operands;
};
/// Empty for any other node.
std::vector<RegionUse> regions_of(const Node& node);

/// The position of the port of that name, or -1.
int find_port(const std::vector<NamedValue>& ports, std::string_view name);

/// `type` as a region's parent sees it: the sizes that are the region's own are `varying`.
Type outside(const Module& region, Type type);

/// The Result of that name, added to the graph if it is not there.
Value result_of(const Value& control, const std::string& name);

/// The symbols of enclosing graphs that a region needs in order to run.
std::vector<Dim> free_symbols(const Module& region);

}  // namespace frit
