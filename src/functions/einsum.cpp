#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/shape_math.hpp"
#include "kiln/ops/indexing.hpp"
#include "ops/operators.hpp"

// Axes are named by characters: the equation's letters, and for those under an ellipsis the digits, counted
// down to '0' for the last.
namespace kiln::detail {
namespace {

using Labels = std::string;

constexpr std::string_view dots = "...";

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

template <class Predicate>
Labels those_of(Labels labels, const Predicate& is_kept) {
  std::erase_if(labels, [&](char label) { return !is_kept(label); });
  return labels;
}

/// A tensor with a label for each axis.
struct Factor {
  AnyTensor tensor;
  Labels labels;

  Axes axes_of(const Labels& wanted) const {
    Axes axes;
    for (const char label : wanted) axes.push_back(static_cast<std::int64_t>(labels.find(label)));
    return axes;
  }

  Shape sizes_of(const Labels& wanted) const {
    Shape sizes;
    for (const std::int64_t axis : axes_of(wanted)) sizes.push_back(tensor.shape()[static_cast<int>(axis)]);
    return sizes;
  }

  /// As a batch of matrices, each of whose three axes merges some of the labels.
  AnyTensor as_matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    return reshape(permute(tensor, axes_of(batch + rows + columns)),
                   {sizes_of(batch).numel(), sizes_of(rows).numel(), sizes_of(columns).numel()});
  }

  void take_diagonals() {
    for (std::size_t first = 0; first < labels.size();) {
      const char label = labels[first];
      const std::size_t second = labels.find(label, first + 1);
      if (second == Labels::npos) {
        ++first;
        continue;
      }
      const auto a = static_cast<int>(first);
      const auto b = static_cast<int>(second);
      if (tensor.shape()[a] != tensor.shape()[b])
        fail("einsum: '{}' is repeated for axes of sizes {} and {}", label, tensor.shape()[a],
             tensor.shape()[b]);
      tensor = diagonal(std::move(tensor), 0, a, b);
      labels.erase(second, 1).erase(first, 1).push_back(label);
    }
  }

  void sum_all_but(const Labels& kept) {
    const Labels summed = those_of(labels, [&](char label) { return !has(kept, label); });
    if (summed.empty()) return;
    const DType dtype = tensor.dtype();
    const Axes axes = axes_of(summed);
    tensor = cast(sum(std::move(tensor), axes), dtype);
    labels = those_of(labels, [&](char label) { return has(kept, label); });
  }
};

/// The product, summed over the labels that are not `kept`.
Factor contract(Factor a, Factor b, const Labels& kept) {
  a.sum_all_but(kept + b.labels);
  b.sum_all_but(kept + a.labels);
  const Labels batch =
      those_of(a.labels, [&](char label) { return has(b.labels, label) && has(kept, label); });
  const Labels inner = those_of(a.labels, [&](char label) { return !has(kept, label); });
  const Labels rows = those_of(a.labels, [&](char label) { return !has(b.labels, label); });
  const Labels columns = those_of(b.labels, [&](char label) { return !has(a.labels, label); });
  const Shape shape = concat_shapes(a.sizes_of(batch + rows), b.sizes_of(columns));
  const AnyTensor left = a.as_matrices(batch, rows, inner);
  const AnyTensor right = b.as_matrices(batch, inner, columns);
  return {reshape(inner.empty() ? left * right : matmul(left, right), shape), batch + rows + columns};
}

/// A term's labels, with an ellipsis spelled out as `hidden` digits.
Labels spell(std::string_view term, std::int64_t hidden) {
  const std::size_t place = term.find(dots);
  Labels labels(term);
  if (place != std::string_view::npos) labels.erase(place, dots.size());
  for (const char label : labels) {
    if ((label < 'a' || label > 'z') && (label < 'A' || label > 'Z'))
      fail("einsum: expected letters and at most one ellipsis in '{}', got '{}'", term, label);
  }
  for (int i = 0; place != std::string_view::npos && i < hidden; ++i)
    labels.insert(place, 1, static_cast<char>('0' + i));
  return labels;
}

std::vector<Factor> label_operands(std::string_view terms, std::span<AnyTensor> operands) {
  const std::int64_t count = std::ranges::count(terms, ',') + 1;
  if (count != std::ssize(operands))
    fail("einsum: '{}' names {} operands, got {}", terms, count, operands.size());
  DType dtype = operands[0].dtype();
  for (const AnyTensor& operand : operands) dtype = promote_types(dtype, operand.dtype());

  std::vector<Factor> factors;
  for (AnyTensor& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    Labels labels = spell(term, operand.rank() - std::ssize(spell(term, 0)));
    if (std::ssize(labels) != operand.rank())
      fail("einsum: '{}' does not suit an operand of shape {}", term, operand.shape());
    factors.push_back({cast(std::move(operand), dtype), std::move(labels)});
  }
  return factors;
}

/// `given` is what follows the arrow, and `used` all the operands' labels.
Labels label_result(std::optional<std::string_view> given, Labels used) {
  std::int64_t hidden = 0;
  while (has(used, static_cast<char>('0' + hidden))) ++hidden;
  if (!given) {
    std::ranges::sort(used);
    const auto is_lone_letter = [&](char label) {
      return label > '9' && std::ranges::count(used, label) == 1;
    };
    return spell(dots, hidden) + those_of(used, is_lone_letter);
  }
  Labels labels = spell(*given, hidden);
  for (const char label : labels) {
    if (!has(used, label)) fail("einsum: the result has '{}', which no operand has", label);
    if (std::ranges::count(labels, label) > 1) fail("einsum: the result has '{}' twice", label);
  }
  return labels;
}

/// Drops each axis of size 1 whose label has another size elsewhere, which is how it broadcasts.
void drop_broadcast_axes(std::vector<Factor>& factors) {
  std::map<char, std::int64_t> sizes;
  for (const auto& [tensor, labels] : factors) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const char label = labels[axis];
      const std::int64_t size = tensor.shape()[axis];
      if (size != 1 && sizes.try_emplace(label, size).first->second != size) {
        fail("einsum: '{}' has sizes {} and {}, which do not broadcast",
             label > '9' ? std::string_view(&label, 1) : dots, sizes[label], size);
      }
    }
  }
  for (Factor& factor : factors) {
    const auto stays = [&](char label) { return !sizes.contains(label) || factor.sizes_of({label})[0] != 1; };
    const Labels labels = those_of(factor.labels, stays);
    factor = {reshape(factor.tensor, factor.sizes_of(labels)), labels};
  }
}

Labels labels_of(std::span<const Factor> factors) {
  Labels labels;
  for (const Factor& factor : factors) labels += factor.labels;
  return labels;
}

/// The cheapest order in which to contract a few factors. A set of them is a bit for each.
class Contraction {
 public:
  /// The search tries every way to split every set.
  static constexpr std::size_t most_factors = 8;

  Contraction(std::span<Factor> factors, const Labels& kept)
      : factors_(factors), plans_(1U << factors.size()) {
    std::array<double, 128> sizes = {};
    std::vector<Labels> used(plans_.size());
    for (unsigned set = 1; set < plans_.size(); ++set) {
      const Factor& factor = factors[std::countr_zero(set)];
      used[set] = merged(used[set & (set - 1)], factor.labels);
      for (int axis = 0; axis < factor.tensor.rank(); ++axis)
        sizes[factor.labels[axis]] = static_cast<double>(factor.tensor.shape()[axis]);
    }
    const auto count = [&](const Labels& labels) {
      return std::accumulate(labels.begin(), labels.end(), 1.0,
                             [&](double product, char label) { return product * sizes[label]; });
    };
    for (unsigned set = 1; set < plans_.size(); ++set) {
      Plan& plan = plans_[set];
      const Labels& others = used[all() ^ set];
      plan.labels = those_of(used[set], [&](char label) { return has(kept, label) || has(others, label); });
      // An element in memory costs about as much as this many multiply-adds.
      const double storing = std::ssize(plan.labels) > max_rank ? 1e100 : 16 * count(plan.labels);
      const unsigned rest = set ^ std::bit_floor(set);
      for (unsigned left = rest; left != 0; left = (left - 1) & rest) {
        const Plan& a = plans_[left];
        const Plan& b = plans_[set ^ left];
        const double cost = a.cost + b.cost + count(merged(a.labels, b.labels)) + storing;
        if (plan.left != 0 && cost >= plan.cost) continue;
        plan.cost = cost;
        plan.left = left;
      }
    }
  }

  Factor product() const { return product_of(all()); }

 private:
  struct Plan {
    /// The labels of the set's product.
    Labels labels;
    double cost = 0;
    unsigned left = 0;
  };

  static Labels merged(const Labels& a, const Labels& b) {
    return a + those_of(b, [&](char label) { return !has(a, label); });
  }
  unsigned all() const { return (1U << factors_.size()) - 1; }

  Factor product_of(unsigned set) const {
    const Plan& plan = plans_[set];
    if (plan.left == 0) return std::move(factors_[std::countr_zero(set)]);
    Factor left = product_of(plan.left);
    return contract(std::move(left), product_of(set ^ plan.left), plan.labels);
  }

  std::span<Factor> factors_;
  std::vector<Plan> plans_;
};

}  // namespace

AnyTensor outer(AnyTensor a, AnyTensor b) {
  if (a.rank() != 1 || b.rank() != 1)
    fail("outer: expected two vectors, got {} and {}", a.shape(), b.shape());
  return unsqueeze(std::move(a), 1) * std::move(b);
}

AnyTensor einsum(std::string_view equation, std::span<AnyTensor> operands) {
  std::string packed(equation);
  std::erase(packed, ' ');
  const std::string_view text = packed;
  const std::size_t arrow = text.find("->");
  std::vector<Factor> factors = label_operands(text.substr(0, arrow), operands);
  const Labels result =
      label_result(arrow == std::string_view::npos ? std::nullopt : std::optional(text.substr(arrow + 2)),
                   labels_of(factors));
  for (Factor& factor : factors) factor.take_diagonals();
  drop_broadcast_axes(factors);

  std::span rest(factors);
  while (rest.size() > 1) {
    const std::size_t count = std::min(rest.size(), Contraction::most_factors);
    rest[count - 1] = Contraction(rest.first(count), result + labels_of(rest.subspan(count))).product();
    rest = rest.subspan(count - 1);
  }
  Factor& product = rest[0];
  product.sum_all_but(result);
  return permute(product.tensor, product.axes_of(result));
}

}  // namespace kiln::detail
