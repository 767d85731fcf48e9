#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/core/scalar.hpp"
#include "kiln/core/shape.hpp"
#include "kiln/core/small_vector.hpp"
#include "kiln/ir/functions.hpp"
#include "kiln/ir/program.hpp"
#include "kiln/ops/composites.hpp"

/// Ops as data. Each struct's comment gives its inputs and results; axes are never negative here.
namespace kiln::ops {

/// An element-wise function, such as `Fn::add` or `Fn::exp`.
using Fn = detail::ir::Fn;

/// () -> a tensor whose elements are all `value`.
struct Full {
  TensorSpec spec;
  Scalar value;

  friend bool operator==(const Full&, const Full&) = default;
};

/// () -> `start + i * step` for `i` below `count`.
struct Arange {
  std::int64_t count = 0;
  DType dtype = DType::i64;
  Scalar start;
  Scalar step;

  friend bool operator==(const Arange&, const Arange&) = default;
};

/// (seed, offset) -> random numbers from the Philox blocks that follow `offset`. Both inputs are rank-0 i64.
/// `bits` gives i64 that are uniform in [0, 2^63).
struct Random {
  enum class Distribution : std::uint8_t { uniform, normal, bits };

  TensorSpec spec;
  Distribution distribution = Distribution::uniform;

  /// The 32-bit words that one element consumes.
  int words_per_element() const {
    return (size_of(spec.dtype) == 8 ? 2 : 1) * (distribution == Distribution::normal ? 2 : 1);
  }

  friend bool operator==(const Random&, const Random&) = default;
};

/// (operands that are not scalars...) -> `fn` of the broadcast operands, each first converted to `dtype`.
/// A cast is `Fn::copy`.
struct Map {
  Fn fn = Fn::copy;
  DType dtype = DType::f32;
  /// Operand `i` is `scalars[i]` if that is set, and otherwise the next input.
  std::array<std::optional<Scalar>, 3> scalars = {};

  friend bool operator==(const Map&, const Map&) = default;
};

/// (x) -> x combined over `axes`, which stay with size 1. Positions are i64, and so are the sums and products
/// of integers and bools.
struct Reduce {
  enum class Kind : std::uint8_t { sum, mean, max, min, argmax, argmin, prod };

  Kind kind = Kind::sum;
  AxisSet axes;

  friend bool operator==(const Reduce&, const Reduce&) = default;
};

/// (x) -> the running sum or product along `axis`, in x's dtype, which is not bool.
/// For `linear`, (a, b) -> `h[i] = a[i] * h[i - 1] + b[i]` from `h[-1] = 0`, for reals of one shape and
/// dtype.
struct Scan {
  enum class Kind : std::uint8_t { sum, product, linear };

  Kind kind = Kind::sum;
  int axis = 0;
  /// Whether the scan runs from the end of the axis to its start.
  bool reverse = false;

  friend bool operator==(const Scan&, const Scan&) = default;
};

/// (x) -> the i64 positions of the first `count` elements along `axis` in sorted order. Equal elements keep
/// their order, and NaN is above every number.
struct Argsort {
  int axis = 0;
  std::int64_t count = 0;
  bool descending = false;

  friend bool operator==(const Argsort&, const Argsort&) = default;
};

/// (x) -> the same elements in row-major order. A view where the strides allow it.
struct Reshape {
  Shape shape;

  friend bool operator==(const Reshape&, const Reshape&) = default;
};

/// (x) -> a view whose axis `i` is the input's `axes[i]`.
struct Permute {
  Axes axes;

  friend bool operator==(const Permute&, const Permute&) = default;
};

/// (x) -> a view that is broadcast to `shape`.
struct Expand {
  Shape shape;

  friend bool operator==(const Expand&, const Expand&) = default;
};

/// (x) -> a view of `length` positions along `axis`, from `start`, `step` apart.
struct Slice {
  int axis = 0;
  std::int64_t start = 0;
  std::int64_t length = 0;
  std::int64_t step = 1;

  friend bool operator==(const Slice&, const Slice&) = default;
};

/// (x, part) -> x with `part` in place of the slice.
struct SliceScatter {
  Slice slice;

  friend bool operator==(const SliceScatter&, const SliceScatter&) = default;
};

/// (parts...) -> the parts joined along `axis`.
struct Concat {
  int axis = 0;

  friend bool operator==(const Concat&, const Concat&) = default;
};

/// (x, index) -> the elements of x at the i64 positions `index` along `axis`. Other axes have equal sizes.
/// A position outside the axis is reported by the device.
struct Gather {
  int axis = 0;
  /// The function that an out-of-range error names. It must be a string literal.
  std::string_view caller = "gather";
  /// A promise that no position occurs twice along the axis, so that the gradient need not accumulate.
  bool distinct = false;
  /// If not empty, a string literal that the error gives in place of the index. A `{}` in it stands for
  /// the index less the size of the axis.
  std::string_view complaint = {};
  /// A promise that gathering twice gives x back, as with a flip, so that the op is its own gradient.
  bool is_own_inverse = false;

  friend bool operator==(const Gather&, const Gather&) = default;
};

/// (x, index, source) -> x with `source` added at the positions that `Gather` would read.
struct ScatterAdd {
  int axis = 0;
  std::string_view caller = "scatter_add";

  friend bool operator==(const ScatterAdd&, const ScatterAdd&) = default;
};

/// (x, index, source) -> x with `source` written where `Gather` would read. Of duplicates, the last wins.
struct Scatter {
  int axis = 0;
  std::string_view caller = "scatter";
  /// A promise that no position occurs twice along the axis.
  bool distinct = false;

  friend bool operator==(const Scatter&, const Scatter&) = default;
};

/// (a [..., M, K], b [..., K, N], optional addend) -> `activation(a @ b + addend)`, [..., M, N].
/// The batch axes of a and b are equal; the addend broadcasts to the result. All have one dtype.
struct Matmul {
  enum class Activation : std::uint8_t { none, relu };
  enum class Triangle : std::uint8_t { none, lower, upper };

  Activation activation = Activation::none;
  /// Says that a is square, and zero outside this strict triangle. The zeros stand for absent terms, so they
  /// must not turn an infinity or NaN in b into NaN results. Such a product has no addend or activation.
  Triangle triangle = Triangle::none;

  friend bool operator==(const Matmul&, const Matmul&) = default;
};

/// How a window slides along one spatial axis. The defaults describe an unused axis.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  /// Tap `k` of output `o` reads input `o * stride - padding + k * dilation`, or padding if that is outside.
  std::int64_t padding = 0;
  std::int64_t dilation = 1;

  friend bool operator==(const WindowAxis&, const WindowAxis&) = default;
};

/// A window over the `rank` spatial axes, 1 to 3, of tensors that are logically [N, C, spatial...].
struct Window {
  int rank = 0;
  std::array<WindowAxis, 3> axes = {};

  /// The number of positions in the window.
  std::int64_t taps() const { return axes[0].size * axes[1].size * axes[2].size; }

  friend bool operator==(const Window&, const Window&) = default;
};

/// (x [N, Ci, input...], weight [Co, Ci / groups, size...]) -> [N, Co, output...].
struct Conv {
  Window window;
  std::int64_t groups = 1;

  friend bool operator==(const Conv&, const Conv&) = default;
};

/// (gradient [N, Co, output...], weight) -> the gradient of `conv`'s x.
struct ConvDataGrad {
  Conv conv;

  friend bool operator==(const ConvDataGrad&, const ConvDataGrad&) = default;
};

/// (gradient [N, Co, output...], x) -> the gradient of `conv`'s weight.
struct ConvWeightGrad {
  Conv conv;

  friend bool operator==(const ConvWeightGrad&, const ConvWeightGrad&) = default;
};

/// (x [N, C, input...]) -> (maxima, taps), both [N, C, output...]. A tap is the row-major position in the
/// window of the first maximum or the last NaN: u8 for windows of up to 256 positions, else i32.
/// A window that holds only padding gives -infinity, or the least integer, and tap 0.
struct MaxPool {
  Window window;

  friend bool operator==(const MaxPool&, const MaxPool&) = default;
};

/// (gradient [N, C, output...], taps) -> the gradient of `MaxPool`'s x.
struct MaxPoolGrad {
  Window window;

  friend bool operator==(const MaxPoolGrad&, const MaxPoolGrad&) = default;
};

/// (the program's inputs...) -> its outputs. Only a backend that is built on a `Driver` can run it.
struct Kernel {
  ir::Program program;
  std::int64_t threads = 0;
  std::vector<TensorSpec> outputs;
  std::vector<Scalar> scalars;

  friend bool operator==(const Kernel&, const Kernel&) = default;
};

}  // namespace kiln::ops

namespace kiln::detail {

struct FusedNests;

/// Work that the built-in fusion optimizations have merged. Only a backend that registers them receives it.
struct Fused {
  std::shared_ptr<const FusedNests> nests;
  SmallVector<std::uint64_t, 12> arguments;

  friend bool operator==(const Fused& a, const Fused& b);
};

}  // namespace kiln::detail

namespace kiln::ops {

/// Any op. Later releases append alternatives, so a visitor needs a case for the rest.
using Op = std::variant<Map, Full, Arange, Random, Reduce, Reshape, Permute, Expand, Slice, SliceScatter,
                        Concat, Gather, ScatterAdd, Matmul, Conv, ConvDataGrad, ConvWeightGrad, MaxPool,
                        MaxPoolGrad, Scan, Argsort, Scatter, Kernel, Composite, detail::Fused>;

/// An op that has been checked against its inputs, with the shape and dtype of each result.
struct Call {
  Op op;
  detail::SmallVector<TensorSpec, 1> results;
};

/// The op's name in messages, such as "matmul" or "add".
std::string_view name(const Op& op);

}  // namespace kiln::ops
