#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/divisor.hpp"
#include "kiln/ops/descriptors.hpp"

// The problem of kernels/product.glsl, which explains it. The structs up to `ProductParameters` mirror the
// shader's.

namespace kiln::detail::vulkan {

/// The shaders count in 32 bits, and a tile may hang over the end.
inline constexpr std::int64_t most_product_elements = (std::int64_t{1} << 31) - (1 << 17);

/// In folded weights, negative zero stands for a tap that is absent. These are its bits in GLSL.
constexpr const char* absent_tap(std::size_t element_bytes) {
  return element_bytes == 8 ? "uvec2(0, 0x80000000U)" : element_bytes == 4 ? "0x80000000U" : "0x8000U";
}

/// Strides count elements. An image's `stride` is that from one sample to the next.
struct Matrix {
  /// This is a byte offset from the array's first element, until a launch turns it into an address.
  std::uint64_t data = 0;
  std::int32_t stride = 0;
  std::int32_t depth_stride = 0;
  std::int32_t batch_stride = 0;
  std::int32_t unused = 0;
};

/// Tap `t` of pixel `i` reads the image at `origin + i * stride + t * dilation`, or zero outside `size`.
struct WindowAxis {
  Divisor pixels;
  Divisor taps;
  std::int32_t size = 0;
  std::int32_t stride = 0;
  std::int32_t dilation = 0;
  std::int32_t origin = 0;
  std::int32_t image_stride = 0;
  /// The data gradient steps by this through the weights from tap to tap, or with folded phases through the
  /// result from block to block. One field for both keeps two axes within 256 bytes of push constants.
  std::int32_t step = 0;
  /// Only the data gradient uses this stride, from one pixel of its result to the next.
  std::int32_t result_stride = 0;
  // For folded phases only: digit `j` of a column of pixel `i` lies at `first + i * step + j` in the result,
  // if that is below `extent`. The last axis counts channels too.
  Divisor width = {};
  std::int32_t first = 0;
  std::int32_t extent = 0;
};

struct ProductParameters {
  Matrix a;
  Matrix b;
  Matrix result;
  Matrix addend;
  std::int32_t m = 0;
  std::int32_t n = 0;
  std::int32_t depth = 0;
  /// One workgroup sums this much of the depth, which is less than all of it with split-K.
  std::int32_t part_depth = 0;
  std::int32_t batch = 0;
  /// This counts the image's channels in one group.
  Divisor channels;
  std::array<WindowAxis, 3> axes;
};

/// What a product's shader is compiled for, apart from its tiling.
struct ProductForm {
  enum class Pass : std::uint8_t { matmul, conv, data_grad, weight_grad, folded_data_grad };

  Pass pass = Pass::matmul;
  /// The number of spatial axes.
  int rank = 0;
  DType dtype = DType::f32;
  bool a_runs_along_k = true;
  bool b_runs_along_k = true;
  bool has_addend = false;
  bool has_relu = false;
  ops::Matmul::Triangle triangle = ops::Matmul::Triangle::none;
  /// Whether an `EpilogueProgram` follows.
  bool has_nest = false;

  /// How much of `ProductParameters` the shader declares.
  std::size_t parameter_bytes() const {
    return rank == 0 ? offsetof(ProductParameters, channels)
                     : offsetof(ProductParameters, axes) + rank * sizeof(WindowAxis);
  }

  friend bool operator==(const ProductForm&, const ProductForm&) = default;
};

}  // namespace kiln::detail::vulkan
