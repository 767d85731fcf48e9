#pragma once

#include "kiln/io/safetensors.hpp"

namespace kiln::detail {

/// `save_safetensors`, with errors that name neither it nor the path.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                       const io::SafetensorsOptions& options);

}  // namespace kiln::detail
