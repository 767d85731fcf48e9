#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "fusion/work.hpp"
#include "ops/few_rows.hpp"

namespace kiln::detail::fusion {

/// A group seen as products of the same few rows, with the ops that compute the rows and the ops on the
/// results.
struct ProductGroup {
  enum class Role : std::uint8_t {
    given,    ///< An input of the group, or a view of one.
    before,   ///< It depends on no product.
    product,  ///< A product's result.
    after,    ///< It has a product's elements, and is element-wise in products' results.
  };

  /// Products that are combined element by element, and the values after them that must be stored.
  struct Segment {
    std::vector<std::size_t> products;
    std::vector<std::size_t> outputs;
  };

  /// Empty if no further ops can make the group one launch.
  static std::optional<ProductGroup> of(const Group& group);

  /// Whether the group is one launch as it stands: it has a product, and stores nothing that comes before
  /// one.
  bool is_complete = false;
  /// The sizes and the form of the first product.
  std::optional<FewRows> first;
  /// The value that has the rows.
  std::size_t factor = 0;
  /// Indexed by value.
  std::vector<Role> roles;
  /// Their products are numbers of nodes.
  std::vector<Segment> segments;
};

}  // namespace kiln::detail::fusion
