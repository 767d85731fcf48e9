#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/stored_array.hpp"

// A safetensors file is the length of a JSON header in 8 bytes, that header, and the tensors' bytes with no
// gaps.
namespace kiln::detail::safetensors {

using Strings = std::map<std::string, std::string>;

/// That of the format's reference reader. It holds for an index too.
inline constexpr std::uint64_t most_header_bytes = 100'000'000;

struct Entry {
  /// Its type is null if Kiln has none for `type_name`.
  StoredArray array;
  std::string type_name;
};

struct Contents {
  std::map<std::string, Entry> entries;
  Strings metadata;
};

/// The result points into `file`.
Contents parse(std::string_view file);

/// All that precedes the data of these tensors, which follow in this order.
std::string header_for(const std::vector<std::pair<std::string, TensorSpec>>& tensors,
                       const Strings& metadata);

/// The index of a sharded model names a file in its own folder for each tensor.
Strings parse_index(std::string_view file);
std::string index_for(const Strings& files, std::uint64_t total_bytes);

}  // namespace kiln::detail::safetensors
