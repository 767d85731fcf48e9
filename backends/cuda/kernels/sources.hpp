#pragma once

#include <string_view>

// The text of the device code in this folder, which the build embeds.
namespace kiln::detail::cuda {

extern const std::string_view attention_source;
extern const std::string_view attention_mask_source;
extern const std::string_view attention_scores_source;
extern const std::string_view attention_stream_source;
extern const std::string_view dgrad_hopper_source;
extern const std::string_view dgrad_phases_source;
extern const std::string_view dgrad_warps_source;
extern const std::string_view product_tiles_source;
extern const std::string_view tile_nest_source;
extern const std::string_view gated_recurrence_source;
extern const std::string_view prelude_source;
extern const std::string_view product_hopper_source;
extern const std::string_view product_warps_source;
extern const std::string_view recurrence_source;
extern const std::string_view row_products_source;
extern const std::string_view row_tiles_source;
extern const std::string_view tensor_cores_source;
extern const std::string_view thin_conv_source;

}  // namespace kiln::detail::cuda
