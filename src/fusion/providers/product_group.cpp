#include "fusion/providers/product_group.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "fusion/providers/nest_outline.hpp"
#include "ops/shape_rules.hpp"

namespace kiln::detail::fusion {
namespace {

using Role = ProductGroup::Role;

/// Every workgroup repeats the prologue, and each segment has a main loop of its own.
constexpr std::size_t most_nodes = 64;
constexpr std::size_t most_products = 4;

struct Matrix {
  explicit Matrix(const Shape& shape)
      : columns(shape.rank() > 0 ? shape[-1] : 1), rows(columns > 0 ? shape.numel() / columns : 0) {}

  bool broadcasts_to(std::int64_t all_rows, std::int64_t all_columns) const {
    return (rows == 1 || rows == all_rows) && (columns == 1 || columns == all_columns);
  }
  friend bool operator==(const Matrix&, const Matrix&) = default;

  std::int64_t columns;
  std::int64_t rows;
};

class Analysis {
 public:
  explicit Analysis(const Group& group) : group_(group), sources_(group.values.size()) {
    found_.roles.assign(group.values.size(), Role::given);
  }

  std::optional<ProductGroup> run() && {
    if (group_.nodes.size() > most_nodes) return std::nullopt;
    for (std::size_t node = 0; node < group_.nodes.size(); ++node) {
      if (!add(node)) return std::nullopt;
    }
    if (!found_.first) return std::move(found_);
    if (!form_segments()) return std::nullopt;
    return std::move(found_);
  }

 private:
  Matrix matrix(std::size_t value) const { return Matrix(group_.values[value].spec.shape); }
  const Group::Node& producer(std::size_t value) const {
    return group_.nodes[*group_.values[value].producer];
  }

  std::size_t without_reshapes(std::size_t value) const {
    const bool is_reshape =
        group_.values[value].producer && std::holds_alternative<ops::Reshape>(producer(value).call.op);
    return is_reshape && matrix(producer(value).inputs[0]) == matrix(value)
               ? without_reshapes(producer(value).inputs[0])
               : value;
  }

  bool add(std::size_t index) {
    const Group::Node& node = group_.nodes[index];
    const std::size_t result = node.results[0];
    const auto is_given = [&](std::size_t value) { return found_.roles[value] == Role::given; };
    if (is_view(node.call.op) && is_given(node.inputs[0])) return true;
    if (const std::optional<FewRows> product = FewRows::of(node.call.op, input_specs(group_, node)))
      return std::ranges::all_of(std::span(node.inputs).subspan(1), is_given) && add_product(index, *product);

    for (const std::size_t input : node.inputs) sources_[result] |= sources_[input];
    found_.roles[result] = sources_[result] != 0 ? Role::after : Role::before;
    const Matrix own = matrix(result);
    if (own.rows < 1 || own.rows > FewRows::most_rows) return false;
    if (std::holds_alternative<ops::Reshape>(node.call.op)) return matrix(node.inputs[0]) == own;
    if (const auto* const reduce = std::get_if<ops::Reduce>(&node.call.op)) {
      const Shape& space = group_.values[node.inputs[0]].spec.shape;
      const bool finds_position =
          reduce->kind == ops::Reduce::Kind::argmax || reduce->kind == ops::Reduce::Kind::argmin;
      return sources_[result] == 0 && !finds_position && own.columns == 1 && own.rows == Matrix(space).rows &&
             space.rank() > 0 && space[-1] > 1 && reduce->axes.contains(space.rank() - 1);
    }
    return std::holds_alternative<ops::Map>(node.call.op) &&
           std::ranges::all_of(node.inputs, [&](std::size_t input) {
             return sources_[input] != 0 ? matrix(input) == own
                                         : matrix(input).broadcasts_to(own.rows, own.columns);
           });
  }

  bool add_product(std::size_t index, const FewRows& product) {
    const Group::Node& node = group_.nodes[index];
    const std::size_t factor = without_reshapes(node.inputs[0]);
    if (sources_[factor] != 0 || products_.size() == most_products) return false;
    if (!found_.first) {
      found_.first = product;
      found_.factor = factor;
    } else if (factor != found_.factor || product.form != found_.first->form ||
               group_.values[node.inputs[1]].spec.dtype !=
                   group_.values[group_.nodes[products_[0]].inputs[1]].spec.dtype) {
      return false;
    }
    found_.roles[node.results[0]] = Role::product;
    sources_[node.results[0]] = 1U << products_.size();
    products_.push_back(index);
    return true;
  }

  /// Whether a nest over `columns` can compute the value, which comes before the products.
  bool fits(std::size_t value, std::int64_t columns, bool may_reduce) const {
    if (!matrix(value).broadcasts_to(found_.first->rows, columns)) return false;
    if (found_.roles[value] != Role::before) return true;
    const Group::Node& node = producer(value);
    if (std::holds_alternative<ops::Reduce>(node.call.op) &&
        (!may_reduce || matrix(node.inputs[0]).columns != columns))
      return false;
    // The group's size bounds the depth, but not the number of paths.
    return --budget_ > 0 && std::ranges::all_of(node.inputs, [&](std::size_t input) {
      return fits(input, columns, may_reduce);
    });
  }

  bool form_segments() {
    std::vector<unsigned> partners(products_.size());
    for (std::size_t value = 0; value < sources_.size(); ++value) {
      for (std::size_t i = 0; i < partners.size(); ++i)
        partners[i] |= (sources_[value] >> i & 1U) != 0 ? sources_[value] : 0;
      if (found_.roles[value] != Role::after) continue;
      const auto suits = [&](std::size_t input) {
        return fits(input, matrix(value).columns, /*may_reduce=*/false);
      };
      if (!std::ranges::all_of(producer(value).inputs, suits)) return false;
    }
    // Were three products combined in pairs, the one in the middle would have two partners.
    if (std::ranges::any_of(partners, [](unsigned set) { return std::popcount(set) > 2; })) return false;
    for (std::size_t i = 0; i < partners.size(); ++i) {
      if (std::countr_zero(partners[i]) == static_cast<int>(i)) add_segment(partners[i]);
    }

    found_.is_complete =
        std::ranges::none_of(found_.segments, [](const auto& segment) { return segment.outputs.empty(); });
    for (std::size_t value = 0; value < sources_.size(); ++value) {
      if (found_.roles[value] == Role::before && group_.values[value].is_output()) found_.is_complete = false;
    }
    return fits(found_.factor, found_.first->depth, /*may_reduce=*/true);
  }

  void add_segment(unsigned members) {
    ProductGroup::Segment& segment = found_.segments.emplace_back();
    for (std::size_t i = 0; i < products_.size(); ++i) {
      if ((members >> i & 1U) != 0) segment.products.push_back(products_[i]);
    }
    for (std::size_t value = 0; value < sources_.size(); ++value) {
      if ((sources_[value] & members) != 0 && group_.values[value].is_output())
        segment.outputs.push_back(value);
    }
  }

  const Group& group_;
  ProductGroup found_;
  std::vector<std::size_t> products_;
  /// For each value, the set of the products that it depends on.
  std::vector<unsigned> sources_;
  mutable int budget_ = 1024;
};

}  // namespace

std::optional<ProductGroup> ProductGroup::of(const Group& group) { return Analysis(group).run(); }

}  // namespace kiln::detail::fusion
