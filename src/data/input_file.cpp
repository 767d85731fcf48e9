#include "data/input_file.hpp"

#include <algorithm>
#include <cerrno>
#include <limits>
#include <system_error>

#include "core/error_context.hpp"

namespace kiln::detail {
namespace {

constexpr std::size_t buffer_bytes = 1 << 16;
constexpr std::byte gzip_magic[] = {std::byte{0x1f}, std::byte{0x8b}};
/// The largest window, plus 16 for zlib to expect gzip's header and trailer.
constexpr int gzip_window_bits = MAX_WBITS + 16;
std::string last_system_error() { return std::generic_category().message(errno); }

}  // namespace

InputFile::InputFile(std::string_view op, const std::filesystem::path& path)
    : subject_(about_file(op, path)), buffer_(buffer_bytes) {
  std::error_code error;
  if (is_directory(path, error)) refuse("expected a file, got a directory");
  if (const std::uintmax_t size = file_size(path, error); !error) stored_size_ = size;

  file_.reset(std::fopen(path.c_str(), "rbe"));
  if (!file_) refuse("cannot open the file: {}", last_system_error());

  is_gzip_ = has_input() && unread_.size() >= 2 && std::ranges::equal(unread_.first(2), gzip_magic);
  if (!is_gzip_) return;
  const int status = inflateInit2(&stream_, gzip_window_bits);
  if (status != Z_OK) refuse("cannot start zlib: {}", zError(status));
}

InputFile::~InputFile() {
  if (is_gzip_) inflateEnd(&stream_);
}

std::size_t InputFile::read(std::span<std::byte> target) {
  std::size_t filled = 0;
  while (filled < target.size() && (has_input() || inside_member_)) {
    const std::span<std::byte> rest = target.subspan(filled);
    filled += is_gzip_ ? inflate_some(rest) : copy_some(rest);
  }
  return filled;
}

std::string InputFile::read_rest() {
  std::string content;
  for (std::size_t filled = 0;;) {
    content.resize(std::max<std::size_t>(2 * filled, stored_size_.value_or(0) + 1));
    filled += read(std::as_writable_bytes(std::span(content)).subspan(filled));
    if (filled == content.size()) continue;
    content.resize(filled);
    break;
  }
  return content;
}

bool InputFile::is_too_small_for(std::uint64_t bytes) const {
  return stored_size_ && *stored_size_ < (is_gzip_ ? bytes / best_compression : bytes);
}

bool InputFile::has_input() {
  if (unread_.empty()) {
    unread_ = std::span(buffer_).first(std::fread(buffer_.data(), 1, buffer_.size(), file_.get()));
    if (std::ferror(file_.get()) != 0) refuse("cannot read the file: {}", last_system_error());
  }
  return !unread_.empty();
}

std::size_t InputFile::copy_some(std::span<std::byte> target) {
  const std::size_t count = std::min(target.size(), unread_.size());
  std::ranges::copy(unread_.first(count), target.begin());
  unread_ = unread_.subspan(count);
  return count;
}

std::size_t InputFile::inflate_some(std::span<std::byte> target) {
  if (!inside_member_) {
    if (unread_.front() != gzip_magic[0]) refuse("trailing data after the gzip stream");
    inflateReset(&stream_);
  }
  const std::size_t room = std::min<std::size_t>(target.size(), std::numeric_limits<uInt>::max());
  stream_.next_in = reinterpret_cast<Bytef*>(unread_.data());
  stream_.avail_in = static_cast<uInt>(unread_.size());
  stream_.next_out = reinterpret_cast<Bytef*>(target.data());
  stream_.avail_out = static_cast<uInt>(room);

  const int status = inflate(&stream_, Z_NO_FLUSH);
  if (status == Z_BUF_ERROR) refuse("the gzip stream is truncated");
  if (status != Z_OK && status != Z_STREAM_END) {
    const std::string_view cause = stream_.msg != nullptr ? stream_.msg : zError(status);
    refuse("the gzip stream is damaged: {}", cause == "incorrect data check" ? "its CRC is wrong" : cause);
  }
  inside_member_ = status == Z_OK;
  unread_ = unread_.last(stream_.avail_in);
  return room - stream_.avail_out;
}

}  // namespace kiln::detail
