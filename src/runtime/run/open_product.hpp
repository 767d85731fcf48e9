#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/fused_nests.hpp"
#include "runtime/cache/compile_pool.hpp"
#include "runtime/engine.hpp"
#include "runtime/run/row_split.hpp"

// A product with open ends: a nest may compute its first factor, and another read its result. A driver can
// run all three in one kernel.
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

/// A nest of one sweep over the rows and columns of a matrix, which a product's kernel runs tile by tile.
struct TileNest {
  /// Which of the matrix's lines each reduction goes along, and so gives one result for.
  enum class Lines : std::uint8_t { none, rows, columns };

  struct Operand {
    enum class Kind : std::uint8_t { product, input, index, output, partial };

    /// `given` has two axes.
    static Operand of(Kind kind, const NestLaunch::Operand& given, int row_axis) {
      return {kind, given.data, given.strides[row_axis], given.strides[1 - row_axis] != 0, given.start};
    }

    Kind kind = Kind::input;
    std::byte* data = nullptr;
    std::int64_t row_stride = 0;
    /// Otherwise all columns have the same element.
    bool has_columns = false;
    /// An index's value at the first element.
    std::int64_t start = 0;
  };

  /// The most adjacent columns, up to 8, that every operand is aligned for, and that take one access of 16
  /// bytes in each whole matrix.
  int widest_vector(std::int64_t columns) const;

  const ir::Nest* nest = nullptr;
  std::span<const ir::Word> arguments;
  Lines lines = Lines::none;
  /// The nest's inputs, and then its outputs.
  SmallVector<Operand, 12> operands;
};

/// The nest that computes a product's first factor. Its matrix is [rows, depth], and it does not reduce.
struct Prologue : TileNest {
  /// The factor's position among the operands.
  std::size_t factor = 0;
  /// Whether the kernel must also store the factor.
  bool keeps_factor = true;
};

/// The first sweep of the nest that reads a product. The other sweeps follow the kernel as stages.
class Epilogue : public TileNest {
 public:
  /// `whole` has two axes, in the order that `reduced` implies.
  Epilogue(Engine& engine, NestLaunch whole, Lines reduced, std::byte* product, bool is_product_kept);

  /// The product's memory, which an output may share.
  std::byte* product_memory() const { return product_; }
  /// Whether the kernel must store the product there.
  bool stores_product() const { return stores_product_; }

  /// Gives each reduction room for [parts, lines] results, all of which the kernel must write. Until then
  /// the partial results have no memory.
  void allocate_parts(std::int64_t parts);
  /// Counts the kernel's launch, and launches the other stages.
  void finish();

 private:
  Engine& engine_;
  NestLaunch whole_;
  const std::vector<ir::Stage>& stages_;
  std::byte* product_;
  bool stores_product_ = false;
  std::optional<RowSplit> split_;
};

struct OpenProduct {
  const MatrixProduct& product;
  /// Null if the factor is in memory.
  const Prologue* prologue;
  Epilogue& epilogue;
};

/// Launches one kernel for all of it, or returns false.
using LaunchProduct = std::function<bool(const OpenProduct&)>;

// These take a `Fused` op with a prologue or an epilogue.

/// Binds the op's nests and calls `launch`. Returns nothing, with the inputs intact, if that declines, or
/// unless every operand is a matrix or a vector beside the product.
Arrays run_in_one_kernel(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs,
                         const LaunchProduct& launch);

/// Calls `visit` where `run_in_one_kernel` would call `launch`. Nothing runs.
void inspect(Engine& engine, const ops::Call& call, std::span<const ArrayRef> inputs,
             const std::function<void(const OpenProduct&)>& visit);

/// Runs the outermost nest apart from the product.
Arrays run_separately(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs);

/// A driver that has kernels for products with open ends.
class OpenProductDriver {
 public:
  /// Returns nothing if the op is better run separately. It may move from the inputs.
  virtual Arrays run_open_product(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs) = 0;
  /// Lists the kernels that `run_open_product` would compile. The arrays are those of a rehearsal's `stage`.
  virtual void rehearse_open_product(Engine& /*stage*/, const ops::Call& /*call*/,
                                     std::span<const ArrayRef> /*inputs*/,
                                     std::vector<Compilation>& /*missing*/) {}

 protected:
  ~OpenProductDriver() = default;
};

/// A driver's kernels for open products, which the tuner times against running separately.
class ProductKernels {
 public:
  /// This is `OpenProductDriver::run_open_product`.
  Arrays run_fastest(Engine& engine, const ops::Call& call, std::span<ArrayRef> inputs);

 protected:
  ~ProductKernels() = default;

  /// Whether a kernel may gain on a product of this size, or a candidate is forced.
  bool is_worth_trying(const ops::Call& call) const;

 private:
  virtual bool fills_device(std::int64_t rows, std::int64_t columns) const = 0;
  /// The names of the kernels that can run it.
  virtual std::vector<std::string> kernels_for(const OpenProduct& open) const = 0;
  /// Launches one of those, or returns false if it cannot run this call.
  virtual bool launch(const OpenProduct& open, std::string_view kernel) = 0;
};

}  // namespace kiln::detail::runtime
