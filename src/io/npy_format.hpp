#pragma once

#include <string>
#include <string_view>

#include "io/stored_array.hpp"

// An npy file is a signature, a version, the length of a header, that header as a Python dict, and the
// elements.
namespace kiln::detail::npy {

struct Contents {
  /// It points into the file.
  StoredArray array;
  /// If so, the first axis runs fastest, and `array` has the axes in reverse.
  bool is_fortran = false;
};

Contents parse(std::string_view file);

/// All that precedes the elements. An `Error` for bf16.
std::string header_for(const TensorSpec& spec);

}  // namespace kiln::detail::npy
