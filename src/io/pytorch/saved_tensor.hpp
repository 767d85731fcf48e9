#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/stored_array.hpp"
#include "kiln/core/layout.hpp"

namespace kiln::detail::pytorch {

/// A view of a storage, as `torch.save` describes it.
struct SavedTensor {
  /// PyTorch's name of the dtype, such as "float32".
  std::string_view dtype;
  Layout layout = {};
  /// The storage's key. A number or a NumPy array has none, and brings its own bytes.
  std::string_view storage = {};
  std::string bytes = {};
  bool is_big_endian = false;
  /// PyTorch applies these two lazily.
  bool is_conjugate = false;
  bool is_negative = false;

  /// The type and the shape, without the elements.
  StoredArray outline() const;
  /// The elements in row-major order, which may end up in `buffer`. A broadcast axis has size 1.
  StoredArray elements(std::string_view data, std::string& buffer) const;

  friend bool operator==(const SavedTensor&, const SavedTensor&) = default;
};

/// The dtype of a class such as "FloatStorage", or an empty string.
std::string_view dtype_of_storage(std::string_view name);
/// The dtype that NumPy calls `name`, such as "f4", or an empty string.
std::string_view dtype_of_numpy(std::string_view name);
/// Zero for a dtype that Kiln cannot read.
std::size_t bytes_of(std::string_view dtype);

}  // namespace kiln::detail::pytorch
