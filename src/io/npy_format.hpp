#pragma once

#include <string>
#include <string_view>

#include "io/stored_array.hpp"

// An npy file is a signature, a version, a header length, the header as a Python dict, and the elements.
namespace kiln::detail::npy {

struct Contents {
  /// The array's data points into the file.
  StoredArray array;
  /// In Fortran order the first axis varies fastest, and `array` has the axes in reverse.
  bool is_fortran = false;
};

Contents parse(std::string_view file);

/// The bytes that precede the elements. Throws an `Error` for bf16.
std::string header_for(const TensorSpec& spec);

}  // namespace kiln::detail::npy
