#pragma once

#include <filesystem>
#include <vector>

#include "../common/decoder.hpp"
#include "model.hpp"

namespace llama {

/// Reads a folder's config.json. Throws for a model that `Model` would not compute exactly.
Config read_config(const std::filesystem::path& folder);

/// The tokens that end a text.
std::vector<std::int64_t> read_stop_tokens(const std::filesystem::path& folder);

/// The rotary embedding's frequencies, without any scaling.
std::vector<float> frequencies_for(double base, std::int64_t head_width);

/// Both take 32, 16, 8 or 4 bits for a weight, and never hold more than one weight in a wider form. The
/// embedding and the output's weight keep at least 8 bits.
Model load(const std::filesystem::path& folder, const Config& config, int bits);
Model with_random_weights(const Config& config, int bits);

/// The model must outlive it.
Decoder decoder_of(const Model& model, std::int64_t capacity, const kiln::SampleOptions& sampling);

}  // namespace llama
