#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "core/arithmetic.hpp"
#include "ir/device_program.hpp"
#include "kiln/core/small_vector.hpp"

namespace kiln::detail::vulkan {

/// A shader's parameters, laid out as GLSL lays out a struct of scalars.
class ParameterBlock {
 public:
  ParameterBlock() = default;
  /// Starts with parameters that the host has a struct for.
  explicit ParameterBlock(std::span<const std::byte> first)
      : words_(ceil_div(first.size(), sizeof(ir::Word))), size_(first.size()) {
    std::memcpy(words_.data(), first.data(), size_);
  }

  void add_address(std::uint64_t address) { add(address, DType::i64); }
  void add(ir::Word word, DType type) {
    const std::size_t bytes = std::max<std::size_t>(size_of(type), 4);
    const std::size_t offset = round_up(size_, bytes);
    if (offset % sizeof(ir::Word) == 0) words_.push_back(0);
    std::memcpy(reinterpret_cast<std::byte*>(words_.data()) + offset, &word, bytes);
    size_ = offset + bytes;
  }

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(words_)).first(size_); }

 private:
  SmallVector<ir::Word, 32> words_;
  std::size_t size_ = 0;
};

}  // namespace kiln::detail::vulkan
