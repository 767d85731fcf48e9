#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "kiln/core/shape.hpp"

namespace kiln::detail {

/// A tensor's elements in host memory: row-major, in the machine's byte order.
struct HostData {
  TensorSpec spec;
  std::vector<std::byte> bytes;
};

[[noreturn]] void refuse_host_allocation(std::size_t count, std::size_t element_bytes);

/// A vector of `count` elements, or `OutOfMemory`. A broadcast view can be far larger than any memory.
template <class T>
std::vector<T> host_vector(std::size_t count) {
  try {
    return std::vector<T>(count);
  } catch (const std::exception&) {
    refuse_host_allocation(count, sizeof(T));
  }
}

/// Converts elements between dtypes, with the results that a cast on a device gives.
void convert_elements(DType from, std::span<const std::byte> source, DType to, std::span<std::byte> target);

inline constexpr std::int64_t most_elements_in_full = 1000;

/// The elements in nested brackets, aligned. Above `most_elements_in_full`, the middle of long axes is left
/// out. Lines after the first start with `indent` spaces.
std::string format_elements(const HostData& data, std::size_t indent);

}  // namespace kiln::detail
