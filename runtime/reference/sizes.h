#pragma once

// The values of a graph's sizes in one call.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "frit/graph.h"
#include "frit/tensor.h"
#include "frontend/sizes/condition.h"
#include "frontend/sizes/message.h"

namespace frit::reference {

/// Fails unless `input` has the dtype and rank that `port` declares.
void check_type(const Port& port, const Tensor& input);

class SizeValues {
 public:
  SizeValues() = default;
  explicit SizeValues(std::map<std::string, int64_t> values) : values_(std::move(values)) {}
  /// Binds the symbols of the graph's inputs. Fails unless `inputs` are what it declares.
  SizeValues(const Graph& graph, const std::vector<Tensor>& inputs);

  void set(const std::string& symbol, int64_t value) { values_[symbol] = value; }
  const std::map<std::string, int64_t>& values() const { return values_; }
  /// The symbols of `size` that have no value yet.
  std::vector<std::string> unknowns(Dim size) const;
  bool knows(Dim size) const { return unknowns(size).empty(); }
  bool knows(const Condition& condition) const { return knows(condition.a) && knows(condition.b); }

  int64_t operator()(Dim size) const;
  Tensor::Sizes operator()(const Shape& shape) const;
  bool holds(const Condition& condition) const;
  /// With numbers for the sizes that are known.
  std::string spell(const Message& message) const;

  /// If `size` has one unknown symbol, sets it to the least value that makes `size` reach `wanted`.
  /// The two need not be equal afterwards.
  bool solve(Dim size, int64_t wanted);

 private:
  std::map<std::string, int64_t> values_;
};

}  // namespace frit::reference
