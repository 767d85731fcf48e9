#pragma once

#include <string_view>

// The text of the GLSL files in this folder, which the build embeds.

namespace kiln::detail::vulkan {

extern const std::string_view prelude_source;
extern const std::string_view elements_source;
extern const std::string_view integers_source;
extern const std::string_view reals_source;
extern const std::string_view exponentials_source;
extern const std::string_view trigonometry_source;
extern const std::string_view atomics_source;
extern const std::string_view divisor_source;
extern const std::string_view matrices_source;
extern const std::string_view matrix_layout_source;
extern const std::string_view attention_tiles_source;
extern const std::string_view attention_source;
extern const std::string_view gated_step_source;
extern const std::string_view dgrad_packing_source;
extern const std::string_view dgrad_weights_source;
extern const std::string_view dgrad_direct_source;
extern const std::string_view fold_weights_source;
extern const std::string_view product_source;
extern const std::string_view product_tiles_source;
extern const std::string_view product_registers_source;
extern const std::string_view product_cooperative_source;
extern const std::string_view product_parts_source;
extern const std::string_view product_nest_source;

}  // namespace kiln::detail::vulkan
