#include "kiln/data/text.hpp"

#include <string_view>

#include "data/input_file.hpp"
#include "platform/host.hpp"

namespace kiln {

using namespace std::string_view_literals;

std::string read_text(const std::filesystem::path& path) {
  detail::InputFile file("read_text", path);
  std::string text = file.read_rest();
  if (text.starts_with("version https://git-lfs"))
    file.refuse("it is a Git LFS pointer, and not the text itself");
  const bool is_utf32 = text.starts_with("\xFF\xFE\0\0"sv) || text.starts_with("\0\0\xFE\xFF"sv);
  if (is_utf32 || text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    const char* const encoding = is_utf32 ? "UTF-32" : "UTF-16";
    std::string_view rest = text;
    std::string converted = detail::to_utf8(rest, encoding);
    if (!rest.empty())
      file.refuse("it starts like {}, but is not from byte {} on", encoding, text.size() - rest.size());
    text = std::move(converted);
  }
  std::size_t kept = 0;
  for (std::size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
  return text;
}

std::int64_t detail::count_windows(const TensorSpec& tokens, std::int64_t context, std::int64_t stride) {
  if (tokens.shape.rank() != 1 || is_floating(tokens.dtype))
    fail("TextDataset: expected integer tokens with one axis, got {} {}", tokens.dtype, tokens.shape);
  if (context < 1 || stride < 1)
    fail("TextDataset: expected a positive context and stride, got {} and {}", context, stride);
  if (tokens.shape[0] <= context)
    fail("TextDataset: a context of {} needs more tokens than that, got {}", context, tokens.shape[0]);
  return (tokens.shape[0] - context - 1) / stride + 1;
}

std::int64_t detail::window_start(std::int64_t index, std::int64_t count, std::int64_t stride) {
  if (index < 0 || index >= count) fail("TextDataset: index {} is out of range for {} samples", index, count);
  return index * stride;
}

}  // namespace kiln
