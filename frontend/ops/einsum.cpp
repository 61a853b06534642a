// Sums of products, in Einstein's notation. Operands are taken from the left, each pair as one
// batched matrix product.

#include <map>

#include "frontend/ir/op.h"
#include "frontend/primitives/operands.h"

namespace frit {
namespace {

// A letter, or below 0 an axis under the ellipsis, counted from the back.
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

int place_of(const Labels& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Labels operator+(Labels a, const Labels& b) { return a.insert(a.end(), b.begin(), b.end()), a; }

struct Term {
  Value x;
  Labels labels;

  Shape sizes(const Labels& some) const {
    Shape shape;
    for (const int label : some)
      shape.push_back(has(labels, label) ? x.size(place_of(labels, label)) : 1);
    return shape;
  }

  // With its axes in that order, and of size 1 for the labels that it lacks.
  Value as(const Labels& order) const {
    std::vector<int> axes;
    for (const int label : order) {
      if (has(labels, label)) axes.push_back(place_of(labels, label));
    }
    return viewed(std::ranges::is_sorted(axes) ? x : permute(x, axes), sizes(order));
  }

  void sum_all_but(const Labels& kept) {
    std::vector<int> axes;
    for (int axis = 0; axis < labels.size(); ++axis) {
      if (!has(kept, labels[axis])) axes.push_back(axis);
    }
    if (!axes.empty()) x = sum(x, axes);
    std::erase_if(labels, [&](int label) { return !has(kept, label); });
  }
};

// Sums over the labels that are not `kept`.
Term contract(Term a, Term b, const Labels& kept) {
  const DType dtype = a.x.dtype();
  a.sum_all_but(kept + b.labels);
  b.sum_all_but(kept + a.labels);
  for (Term* term : {&a, &b}) term->x = cast(term->x, dtype);
  Labels batch, rows, columns, inner;
  for (const int label : a.labels)
    (!has(b.labels, label) ? rows : has(kept, label) ? batch : inner).push_back(label);
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](int label) { return !has(a.labels, label); });
  const Labels all = batch + rows + columns;
  if (inner.empty()) return {a.as(all) * b.as(all), all};

  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    Shape shape = term.sizes(batch);
    shape.insert(shape.end(), {product(term.sizes(down)), product(term.sizes(across))});
    return viewed(term.as(batch + down + across), shape);
  };
  const Value y = matmul(matrices(a, rows, inner), matrices(b, inner, columns));
  Shape shape(y.shape().begin(), y.shape().end() - 2);
  for (const Shape& more : {a.sizes(rows), b.sizes(columns)})
    shape.insert(shape.end(), more.begin(), more.end());
  return {viewed(y, shape), all};
}

struct Einsum {
  static constexpr auto signature = "einsum(equation, operands)";
  static constexpr auto summary =
      "A sum of products, such as \"bij,bjk->bik\", taken from the left.";
  std::string equation;
  std::vector<Value> operands;

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail("in \"{}\", {}", equation, fmt::format(format, std::forward<Args>(args)...));
  }

  // `covered` gives the axes under an ellipsis, from the number of letters.
  Labels read(std::string_view text, const std::function<int(int letters)>& covered) const {
    const size_t dots = text.find("...");
    Labels labels;
    for (size_t at = 0; at < text.size(); ++at) {
      if (dots != std::string_view::npos && at >= dots && at < dots + 3) continue;
      const char c = text[at];
      if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z'))
        refuse("\"{}\" may hold only letters and one \"...\"", text);
      labels.push_back(c);
    }
    const int count = dots != std::string_view::npos ? covered(static_cast<int>(labels.size())) : 0;
    for (int back = 1; back <= count; ++back)
      labels.insert(labels.begin() + static_cast<int>(dots), -back);
    return labels;
  }

  std::vector<Term> read_terms(std::string_view text) const {
    if (const auto count = std::ranges::count(text, ',') + 1; count != std::ssize(operands))
      refuse("there are subscripts for {} operands, but {} are given", count, operands.size());
    DType dtype = operands[0].dtype();
    for (const Value& x : operands) dtype = promote_types(dtype, x.dtype());
    std::vector<Term> terms;
    for (const Value& x : operands) {
      const std::string_view own = text.substr(0, text.find(','));
      text.remove_prefix(std::min(own.size() + 1, text.size()));
      terms.push_back({cast(x, dtype), read(own, [&](int letters) { return x.rank() - letters; })});
      if (terms.back().labels.size() != x.rank())
        refuse("\"{}\" does not fit the {} axes of {}", own, x.rank(), x);
    }
    return terms;
  }

  Labels read_result(std::optional<std::string_view> text, const Labels& all) const {
    const int covered = all.empty() ? 0 : std::max(-std::ranges::min(all), 0);
    Labels result = read(text.value_or("..."), [&](int /*letters*/) { return covered; });
    for (int letter = 'A'; letter <= 'z' && !text; ++letter) {
      if (std::ranges::count(all, letter) == 1) result.push_back(letter);
    }
    for (const int label : result) {
      if (!has(all, label)) refuse("no operand has the result's {}", static_cast<char>(label));
      if (std::ranges::count(result, label) > 1)
        refuse("the result has {} twice", static_cast<char>(label));
    }
    return result;
  }

  // Gives a letter one size in all terms, and takes the diagonal where one has it twice.
  void align(Module& module, std::vector<Term>& terms) const {
    const auto may_be_one = [](Dim size) { return size.constant().value_or(1) == 1; };
    std::map<int, Dim> sizes;
    for (const auto& [x, labels] : terms) {
      for (int axis = 0; axis < x.rank(); ++axis) {
        const Dim own = x.size(axis);
        Dim& size = sizes.try_emplace(labels[axis], own).first->second;
        const Dim twin = x.size(place_of(labels, labels[axis]));
        const bool broadcasts = labels[axis] < 0 || may_be_one(size) || may_be_one(own);
        const Dim wanted = broadcasts ? twin : size;
        module.require(equal(wanted, own), "in \"{}\", {} is both {} and {}", equation,
                       std::string(1, static_cast<char>(labels[axis])), wanted, own);
        if (broadcasts) size = module.broadcast({size}, {own})[0];
      }
    }
    for (auto& [x, labels] : terms) {
      for (int axis = 0; axis < labels.size(); ++axis) {
        const int label = labels[axis];
        const int first = place_of(labels, label);
        if (first == axis) continue;
        x = diagonal(x, 0, first, axis);
        labels.erase(labels.begin() + axis);
        labels.erase(labels.begin() + first);
        labels.push_back(label);
        axis = 0;
      }
      Shape shape;
      for (const int label : labels) shape.push_back(sizes.at(label));
      x = spread(x, shape);
    }
  }

  Value expand(Module& module) const {
    std::string text = equation;
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    std::vector<Term> terms = read_terms(std::string_view(text).substr(0, arrow));
    Labels all;
    for (const Term& term : terms) all = all + term.labels;
    const Labels result = read_result(arrow != std::string::npos
                                          ? std::optional(std::string_view(text).substr(arrow + 2))
                                          : std::nullopt,
                                      all);
    align(module, terms);

    Term total = terms[0];
    for (size_t next = 1; next < terms.size(); ++next) {
      Labels kept = result;
      for (const Term& later : std::span(terms).subspan(next + 1)) kept = kept + later.labels;
      total = contract(total, terms[next], kept);
    }
    total.sum_all_but(result);
    return total.as(result);
  }
};

}  // namespace

Value einsum(const std::string& equation, const std::vector<Value>& operands) {
  return build(Einsum{equation, operands});
}

}  // namespace frit
