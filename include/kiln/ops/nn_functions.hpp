#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kiln/ops/any_tensor.hpp"
#include "kiln/ops/nn_options.hpp"
#include "kiln/ops/reductions.hpp"

// The compiled bodies of the functions that layers are made of. The public ones document them. An undefined
// weight, bias or mask means none; `rank` counts the spatial axes.
namespace kiln::detail {

AnyTensor conv_transpose(int rank, AnyTensor x, AnyTensor weight, AnyTensor bias,
                         const ConvTransposeOptions& options);
Picked max_pool_with_indices(int rank, AnyTensor x, const Sizes& kernel_size, const MaxPoolOptions& options);
AnyTensor avg_pool(int rank, AnyTensor x, const Sizes& kernel_size, const AvgPoolOptions& options);
AnyTensor adaptive_avg_pool(int rank, AnyTensor x, const Sizes& output_size);

AnyTensor layer_norm(AnyTensor x, const Shape& normalized_shape, AnyTensor weight, AnyTensor bias,
                     double eps);
AnyTensor rms_norm(AnyTensor x, const Shape& normalized_shape, AnyTensor weight, std::optional<double> eps);
AnyTensor group_norm(AnyTensor x, std::int64_t groups, AnyTensor weight, AnyTensor bias, double eps);
/// Returns the result, followed by the updated running mean and variance if they change.
AnyTensors batch_norm(AnyTensor x, AnyTensor mean, AnyTensor variance, AnyTensor weight, AnyTensor bias,
                      const BatchNormOptions& options);
[[noreturn]] void refuse_constant_statistics();

AnyTensor mse_loss(AnyTensor input, AnyTensor target, Reduction reduction, AnyTensor weight);
AnyTensor l1_loss(AnyTensor input, AnyTensor target, Reduction reduction, AnyTensor weight);
AnyTensor smooth_l1_loss(AnyTensor input, AnyTensor target, Reduction reduction, double beta);
AnyTensor huber_loss(AnyTensor input, AnyTensor target, Reduction reduction, double delta, AnyTensor weight);
AnyTensor binary_cross_entropy_with_logits(AnyTensor logits, AnyTensor target, AnyTensor weight,
                                           Reduction reduction, AnyTensor pos_weight);
AnyTensor kl_div(AnyTensor input, AnyTensor target, Reduction reduction, bool log_target);
AnyTensor nll_loss(AnyTensor input, AnyTensor target, AnyTensor weight, std::int64_t ignore_index,
                   Reduction reduction);

AnyTensor pad(AnyTensor x, std::span<const std::int64_t> amounts, const PadOptions& options);
AnyTensor interpolate(AnyTensor x, const InterpolateOptions& options);
AnyTensor grid_sample(AnyTensor x, AnyTensor grid, const GridSampleOptions& options);
AnyTensor pixel_shuffle(AnyTensor x, std::int64_t factor);
AnyTensor pixel_unshuffle(AnyTensor x, std::int64_t factor);

AnyTensor embedding(AnyTensor indices, AnyTensor weight, const EmbeddingOptions& options);
AnyTensor rotary_embedding(AnyTensor x, AnyTensor positions, const RotaryOptions& options);

}  // namespace kiln::detail
