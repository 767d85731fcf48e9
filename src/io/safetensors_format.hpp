#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/stored_array.hpp"

// A safetensors file is an 8-byte header length, the JSON header, and the tensors' bytes without gaps.
namespace kiln::detail::safetensors {

using Strings = std::map<std::string, std::string>;

/// The header limit of the format's reference reader. Kiln applies it to an index too.
inline constexpr std::uint64_t most_header_bytes = 100'000'000;

struct Entry {
  /// `array.type` is null if Kiln has no dtype for `type_name`.
  StoredArray array;
  std::string type_name;
};

struct Contents {
  std::map<std::string, Entry> entries;
  Strings metadata;
};

/// The result points into `file`.
Contents parse(std::string_view file);

/// The bytes that precede the data of these tensors, which must follow in this order.
std::string header_for(const std::vector<std::pair<std::string, TensorSpec>>& tensors,
                       const Strings& metadata);

/// Parses the index of a sharded model, which maps each tensor to a file in the index's folder.
Strings parse_index(std::string_view file);
std::string index_for(const Strings& files, std::uint64_t total_bytes);

}  // namespace kiln::detail::safetensors
