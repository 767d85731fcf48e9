#pragma once

#include <filesystem>
#include <optional>

#include "model.hpp"

// A model's folder as Hugging Face's transformers reads and writes it: config.json and safetensors weights.
namespace gpt2 {

/// In evaluation mode and in f32, apart from weights that are quantized. The dropout defaults to the
/// folder's.
Model load(const std::filesystem::path& folder, std::optional<double> dropout = {});

void save(const Model& model, const std::filesystem::path& folder);

}  // namespace gpt2
