#pragma once

#include <functional>
#include <optional>
#include <span>

#include "ops/fused_nests.hpp"
#include "runtime/cache/compile_pool.hpp"
#include "runtime/engine.hpp"
#include "runtime/run/row_split.hpp"

// A product and the nest that reads its result. A driver can run the nest's first sweep inside its own kernel
// for the product, and the other sweeps follow as stages.
namespace kiln::detail::runtime {

/// A matmul of two matrices, or a pass of a pointwise convolution, as `a @ b + bias` into a row-major result.
struct MatrixProduct {
  struct Factor {
    std::byte* data = nullptr;
    /// Whether the elements along the sum are adjacent, and the stride of the other axis.
    bool is_k_major = true;
    std::int64_t stride = 0;
  };

  /// Empty for other products, and where an operand would have to be copied. The inputs are the fused op's.
  static std::optional<MatrixProduct> of(const FusedEpilogue& op, std::span<const ArrayRef> inputs);

  DType dtype = DType::f32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  Factor a;
  Factor b;
  /// Null, or one element for each column.
  std::byte* bias = nullptr;
};

/// The first sweep of a nest, over the rows and columns of a product.
class Epilogue {
 public:
  /// Which of the product's lines each reduction goes along, and so gives one result for.
  enum class Lines : std::uint8_t { none, rows, columns };

  struct Operand {
    enum class Kind : std::uint8_t { product, input, index, output, partial };

    Kind kind = Kind::input;
    std::byte* data = nullptr;
    std::int64_t row_stride = 0;
    /// Otherwise all columns have the same element.
    bool has_columns = false;
    /// An index's value at the first element.
    std::int64_t start = 0;
  };

  /// `whole` has two axes, in the order that `lines` implies.
  Epilogue(Engine& engine, NestLaunch whole, Lines lines, std::byte* product, bool is_product_kept);

  const ir::Nest& nest() const { return *stages_[0].nest; }
  std::span<const ir::Word> arguments() const { return whole_.arguments; }
  Lines lines() const { return lines_; }
  /// The nest's inputs, and then its outputs. A partial result has no memory until `allocate_parts`.
  std::span<const Operand> operands() const { return operands_; }
  /// Where the kernel must store the product itself, or null.
  std::byte* stored_product() const { return stored_product_; }

  /// Gives each reduction room for [parts, lines] results, all of which the kernel must write.
  void allocate_parts(std::int64_t parts);
  /// Launches the other stages, which must come after the kernel.
  void finish();

 private:
  Engine& engine_;
  NestLaunch whole_;
  Lines lines_;
  const std::vector<ir::Stage>& stages_;
  SmallVector<Operand, 12> operands_;
  std::byte* stored_product_ = nullptr;
  std::optional<RowSplit> split_;
};

/// Binds the op's nest and calls `launch`. Returns nothing, with the inputs intact, if that declines, or
/// unless every operand is a matrix or a vector beside the product.
Arrays run_as_epilogue(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                       const MatrixProduct& product, const std::function<bool(Epilogue&)>& launch);

/// Runs the product, and then the nest.
Arrays run_separately(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs);

/// A driver that has kernels for products with an epilogue.
class EpilogueDriver {
 public:
  /// Returns nothing if the op is better run separately. It may move from the inputs.
  virtual Arrays run_with_epilogue(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs) = 0;
  /// Lists the kernels that `run_with_epilogue` would compile. The arrays are those of a rehearsal's `stage`.
  virtual void rehearse_epilogue(Engine& stage, const ops::Call& call, std::span<const ArrayRef> inputs,
                                 std::vector<Compilation>& missing) = 0;

 protected:
  ~EpilogueDriver() = default;
};

}  // namespace kiln::detail::runtime
