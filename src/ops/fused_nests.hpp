#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/nest.hpp"
#include "kiln/core/layout.hpp"
#include "kiln/ops/descriptors.hpp"
#include "ops/fused_products.hpp"

namespace kiln::detail {

/// A product, and one nest that reads its result.
///
/// The op's inputs are the nest's other inputs, and then the product's operands. Its results are the nest's,
/// and then the product if it is kept.
struct FusedEpilogue {
  bool is_place(std::size_t input) const { return std::ranges::count(places, input) > 0; }

  /// A `Matmul`, a `Conv` or a `ConvDataGrad`.
  ops::Op product;
  TensorSpec product_spec;
  std::size_t operands = 2;
  bool keeps_product = false;
  /// It has one member, which has no tables and stores no parts.
  std::shared_ptr<const FusedNests> nest;
  /// The positions among the nest's inputs that the product takes, reshaped to `seen_shape`.
  SmallVector<std::size_t, 2> places;
  Shape seen_shape;

  friend bool operator==(const FusedEpilogue& a, const FusedEpilogue& b);
};

/// One element-wise nest, and a product whose first factor is among its results.
///
/// The op's inputs are the product's other inputs, and then the nest's. Its results are the product's, and
/// then the nest's. Its arguments are the nest's.
struct FusedPrologue {
  /// It has one member, which has no tables and stores no parts.
  std::shared_ptr<const FusedNests> nest;
  std::size_t nest_inputs = 0;
  std::size_t nest_results = 0;
  /// The nest's result that the product reads, reshaped to `factor_shape`.
  std::size_t factor = 0;
  Shape factor_shape;
  /// If not, that result may be left unwritten.
  bool keeps_factor = true;
  /// A `Matmul`, a `Conv` or a `ConvDataGrad`, or a `Fused` op with one and its epilogue.
  ops::Op product;
  /// The factor's position among that op's inputs.
  std::size_t place = 0;

  friend bool operator==(const FusedPrologue& a, const FusedPrologue& b);
};

/// The body of a `Fused` op: nests that do not depend on each other, for one launch.
///
/// For each nest, the op has an input for each of its non-index inputs, and then one for each table that it
/// is the first to add to. Results are numbered in the order of their first stores. The op's arguments are,
/// for each nest, the start of each slice among its views and then the nest's own arguments.
struct FusedNests {
  /// The operand is broadcast to `shape`, and then `op` views it.
  struct View {
    Shape shape;
    ops::Op op;

    friend bool operator==(const View&, const View&) = default;
  };

  /// How a gather or a scatter indexes its table.
  struct Lookup {
    int axis = 0;
    /// The number of indices along the axis. The views see a table that has this size there.
    std::int64_t count = 0;
    /// The error for a bad index is made of these, as for `ops::Gather`.
    std::string_view caller;
    std::string_view complaint = {};

    friend bool operator==(const Lookup&, const Lookup&) = default;
  };

  /// How a nest's input is read. After the views it broadcasts to the space.
  struct Access {
    /// For an index input, the layout that the views apply to, in place of a tensor's layout.
    std::optional<Layout> index;
    std::vector<View> views;
    std::optional<Lookup> lookup = {};

    friend bool operator==(const Access&, const Access&) = default;
  };

  /// Where a nest's output goes. The parts of a concatenation share a result, and so do scatters in a row.
  struct Store {
    std::size_t result = 0;
    /// Set if the output is only this part of the result.
    std::optional<ops::Slice> part = {};
    /// Set if the output is added to a table, which becomes the result.
    std::optional<Lookup> lookup = {};

    friend bool operator==(const Store&, const Store&) = default;
  };

  struct Member {
    ir::NestRef nest;
    Shape space;
    AxisSet reduced;
    std::vector<Access> inputs;
    std::vector<Store> outputs;

    friend bool operator==(const Member&, const Member&) = default;
  };

  std::vector<Member> members;
  /// If set, the nests are those around these products, and there are no members.
  std::optional<FusedProducts> products = {};
  /// Likewise.
  std::optional<FusedEpilogue> epilogue = {};
  /// Likewise. Its size would otherwise count for every fused op.
  std::shared_ptr<const FusedPrologue> prologue = {};

  friend bool operator==(const FusedNests& a, const FusedNests& b);
};

/// Null for any other op.
inline const FusedEpilogue* epilogue_in(const ops::Op& op) {
  const auto* const fused = std::get_if<Fused>(&op);
  return fused != nullptr && fused->nests->epilogue ? &*fused->nests->epilogue : nullptr;
}

/// Null for any other op.
inline const FusedPrologue* prologue_in(const ops::Op& op) {
  const auto* const fused = std::get_if<Fused>(&op);
  return fused != nullptr ? fused->nests->prologue.get() : nullptr;
}

/// The product inside an op with a prologue, an epilogue or both.
ops::Call product_of(const ops::Call& call);

/// Whether the op is a matmul, or a pass of a convolution that is one for channels-last images.
bool is_matrix_product(const ops::Op& op);

}  // namespace kiln::detail
