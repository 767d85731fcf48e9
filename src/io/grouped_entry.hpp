#pragma once

#include <string>

#include "quantization/grouped.hpp"

namespace kiln::detail {

/// What a safetensors file's metadata says of a tensor that is quantized in groups. Its text is a JSON object
/// with "dtype", "shape", "bits", "transposed" and "zero_points".
struct GroupedEntry {
  static GroupedEntry parse(const std::string& text);
  std::string text() const;

  std::size_t parts() const { return has_zero_points ? 3 : 2; }

  TensorSpec spec;
  Grouped::Form form;
  bool has_zero_points = false;
};

}  // namespace kiln::detail
