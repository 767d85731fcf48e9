#include "cuda/conv/thin.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/arithmetic.hpp"
#include "cuda/api/algorithm.hpp"
#include "cuda/compile/dialect.hpp"
#include "cuda/compile/module.hpp"
#include "cuda/kernels/sources.hpp"

namespace kiln::detail::cuda {
namespace {

constexpr std::int64_t channels_per_thread = 4;
constexpr std::int64_t max_threads = 256;

/// A thread holds five registers for each value under the window.
constexpr std::int64_t max_patch_size = 32;
/// The weights must fit in shared memory.
constexpr std::int64_t max_out_channels = 256;
/// Pixel numbers and positions along an axis must fit in 32 bits, with room to step past the end.
constexpr std::int64_t max_position = std::int64_t{1} << 30;

std::int64_t patch_size(const ConvProblem& problem) { return problem.window.taps() * problem.in_channels; }

std::int64_t output_pixels(const ConvProblem& problem) {
  std::int64_t pixels = problem.batch;
  for (const ops::WindowAxis& axis : problem.window.axes) pixels *= axis.output;
  return pixels;
}

std::int64_t pixels_per_block(const ConvProblem& problem) {
  return max_threads / (problem.out_channels / channels_per_thread);
}

int block_threads(const ConvProblem& problem) {
  return static_cast<int>(pixels_per_block(problem) * problem.out_channels / channels_per_thread);
}

bool has_small_positions(const ops::WindowAxis& axis) {
  return std::max({axis.input, axis.stride, axis.dilation, axis.padding, -axis.padding}) < max_position &&
         axis.output * axis.stride + axis.size * axis.dilation < max_position;
}

std::string axis_constants(std::string_view name, const ops::Window& window, int index) {
  const ops::WindowAxis& axis = window.axes[index];
  return fmt::format(
      "struct {} {{ enum : int {{ size = {}, stride = {}, padding = {}, dilation = {}, present = {} }}; "
      "}};\n",
      name, axis.size, axis.stride, axis.padding, axis.dilation, index < window.rank);
}

// These two mirror the kernels' structs.
struct Extent {
  std::uint32_t input;
  std::uint32_t output;
  std::uint32_t multiplier;
  std::uint32_t shift;
};
struct Sizes {
  std::array<Extent, 3> axes;
  std::uint32_t pixels;
};

/// The divisor's reciprocal is rounded up as by Granlund and Montgomery (1994).
Extent extent_of(const ops::WindowAxis& axis) {
  const auto output = static_cast<std::uint32_t>(axis.output);
  const auto shift = static_cast<std::uint32_t>(std::bit_width(output - 1));
  const std::uint64_t reciprocal = (std::uint64_t{1} << (32 + shift)) / output + 1;
  return {static_cast<std::uint32_t>(axis.input), output, static_cast<std::uint32_t>(reciprocal), shift};
}

Sizes sizes_of(const ConvProblem& problem) {
  Sizes sizes{.axes = {}, .pixels = static_cast<std::uint32_t>(output_pixels(problem))};
  std::ranges::transform(problem.window.axes, sizes.axes.begin(), extent_of);
  return sizes;
}

/// A kernel whose blocks all run at once, and share the output pixels between them.
struct PixelKernel {
  PixelKernel(const Module& module, const std::string& name, const ConvProblem& problem)
      : function(module.function(name, block_threads(problem))),
        sizes(sizes_of(problem)),
        blocks(std::min(static_cast<int>(ceil_div(output_pixels(problem), pixels_per_block(problem))),
                        function.resident_blocks())) {}

  void launch(const std::byte* first, const std::byte* second, std::byte* output) const {
    function.launch_with(blocks, first, second, output, sizes);
  }

  Function function;
  Sizes sizes;
  int blocks;
};

class ThinForward final : public Algorithm {
 public:
  ThinForward(const PrimaryContext& context, const std::string& image, const ConvProblem& problem)
      : module_(context, image), convolve_(module_, "kiln_thin_conv", problem) {}

  std::size_t workspace_bytes() const override { return 0; }
  std::size_t retained_bytes() const override { return module_.bytes(); }

  void launch(const Addresses& addresses, std::byte* /*workspace*/) const override {
    convolve_.launch(addresses[0], addresses[1], addresses[2]);
  }

 private:
  Module module_;
  PixelKernel convolve_;
};

class ThinWeightGrad final : public Algorithm {
 public:
  ThinWeightGrad(const PrimaryContext& context, const std::string& image, const ConvProblem& problem)
      : module_(context, image),
        make_parts_(module_, "kiln_thin_conv_weight_grad", problem),
        add_parts_(module_.function("kiln_thin_conv_add_parts", warp_size)),
        weights_(problem.out_channels * patch_size(problem)) {}

  std::size_t workspace_bytes() const override { return weights_ * make_parts_.blocks * sizeof(float); }
  std::size_t retained_bytes() const override { return module_.bytes(); }

  void launch(const Addresses& addresses, std::byte* workspace) const override {
    make_parts_.launch(addresses[0], addresses[2], workspace);
    add_parts_.launch_with(weights_, workspace, addresses[1], make_parts_.blocks);
  }

 private:
  Module module_;
  PixelKernel make_parts_;
  Function add_parts_;
  std::int64_t weights_;
};

}  // namespace

bool is_thin(const ConvProblem& problem) {
  const auto y_access_bytes = static_cast<int>(channels_per_thread * size_of(problem.dtype));
  return problem.pass != ConvProblem::Pass::data_grad && compute_type(problem.dtype) == DType::f32 &&
         problem.groups == 1 && patch_size(problem) <= max_patch_size &&
         problem.out_channels % channels_per_thread == 0 && problem.out_channels <= max_out_channels &&
         problem.alignments[2] >= y_access_bytes && output_pixels(problem) < max_position &&
         std::ranges::all_of(problem.window.axes, has_small_positions);
}

std::string thin_conv_kernels(const ConvProblem& problem) {
  return fmt::format(
      "using Element = {};\nconstexpr int in_channels = {}, out_channels = {}, threads = {};\n{}{}{}{}{}",
      storage_type(problem.dtype), problem.in_channels, problem.out_channels, block_threads(problem),
      axis_constants("Depth", problem.window, 0), axis_constants("Height", problem.window, 1),
      axis_constants("Width", problem.window, 2), tensor_cores_source, thin_conv_source);
}

std::unique_ptr<Algorithm> load_thin_conv(const PrimaryContext& context, Compiler& compiler,
                                          const ConvProblem& problem) {
  const std::string image = compiler.image("thin_conv", thin_conv_kernels(problem));
  if (problem.pass == ConvProblem::Pass::forward)
    return std::make_unique<ThinForward>(context, image, problem);
  return std::make_unique<ThinWeightGrad>(context, image, problem);
}

}  // namespace kiln::detail::cuda
