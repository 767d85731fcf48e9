#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "kiln/data/datasets.hpp"

namespace kiln {
namespace detail {
std::int64_t count_windows(const TensorSpec& tokens, std::int64_t context, std::int64_t stride);
std::int64_t window_start(std::int64_t index, std::int64_t count, std::int64_t stride);
}  // namespace detail

/// Reads a plain or gzip text file, turns "\r\n" into "\n" and drops a byte-order mark. UTF-16 and UTF-32
/// with such a mark become UTF-8; other bytes stay as they are.
std::string read_text(const std::filesystem::path& path);

/// The bytes of `read_text` as a tensor with one axis, u8 by default.
template <class B = Default>
Tensor<B> load_text(const std::filesystem::path& path, const TensorOptions<B>& options = {}) {
  const std::string text = read_text(path);
  return tensor<B>(std::span(reinterpret_cast<const std::uint8_t*>(text.data()), text.size()), {text.size()},
                   options);
}

/// Windows of a sequence of integer tokens, which it copies to the host. A sample is `context` tokens and the
/// token after each, both i64. The windows start `stride` apart, by default side by side.
template <class B = Default>
class TextDataset {
 public:
  TextDataset(const Tensor<B>& tokens, std::int64_t context, std::optional<std::int64_t> stride = {})
      : context_(context),
        stride_(stride.value_or(context)),
        size_(detail::count_windows(detail::erase(tokens).spec(), context_, stride_)),
        tokens_("TextDataset", detail::download(detail::erase(tokens))) {}

  std::int64_t size() const { return size_; }

  std::pair<Tensor<B>, Tensor<B>> get(std::int64_t index) const {
    const auto from = [&](std::int64_t first) {
      return detail::typed<B>(tokens_.cut(detail::executor_at<B>({}), first, context_, DType::i64));
    };
    const std::int64_t start = detail::window_start(index, size_, stride_);
    return {from(start), from(start + 1)};
  }

 private:
  std::int64_t context_;
  std::int64_t stride_;
  std::int64_t size_;
  detail::HostRows tokens_;
};

}  // namespace kiln
